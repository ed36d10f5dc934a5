"""A fitted pattern against FL, and one bigram's context words against whole sentences.

python benchmarks/beyond.py MODEL PATTERN
"""

import sys

import torch
from measure import describe_machine, seconds

import transformer_lens_bigram as tlb


@torch.no_grad()
def whole_sentences(model, pair, candidates):
    """`The d, c` for each candidate d, with only the last position unembedded."""
    bos, ids = model.tokenizer.bos_token_id, model.tokenizer.encode
    before, between = (ids(text, add_special_tokens=False) for text in ("The", ","))
    rows = torch.tensor([[bos, *before, word, *between, pair[0]] for word in candidates])
    for batch in rows.split(250):
        model(batch, logits_to_keep=1, use_cache=False)[:, -1].log_softmax(-1)[:, pair[1]]


def main(name, file):
    describe_machine()
    model, pattern = tlb.load_model(name, device="cpu"), tlb.load_pattern(file)
    for count in (100, 4000):
        plain, fitted = (
            seconds(tlb.next_words, model, range(1000, 1000 + count), pattern=one, k=100)
            for one in ("fl", pattern)
        )
        print(f"{count} queries: fl {plain:.2f} s, fitted {fitted / plain:.2f}x that")
    pair, candidates = (
        tlb.next_words(model, [" New", " York"], pattern="fl").query_ids.tolist(),
        range(2000, 3000),
    )
    ours = seconds(tlb.context_words, model, [pair], candidates)
    plain = seconds(whole_sentences, model, pair, candidates)
    print(f"1,000 candidates in context: {ours:.2f} s, {plain / ours:.2f}x whole sentences")


if __name__ == "__main__":
    main(*sys.argv[1:])
