"""`score_sentences` against minicons' batched scorers, which you must install.

python benchmarks/sentence_scores.py MODEL PAIRS SENTENCES
"""

import sys

import torch
from measure import describe_machine, seconds
from minicons import scorer

import transformer_lens_bigram as tlb
from transformer_lens_bigram.model.anatomy import is_causal


def main(name, file, count):
    describe_machine()
    texts = [text for pair in tlb.read_pairs(file) for text in (pair.good, pair.bad)][: int(count)]
    model = tlb.load_model(name, device="cpu")
    causal = is_causal(model)
    theirs = (scorer.IncrementalLMScorer if causal else scorer.MaskedLMScorer)(name, "cpu")
    theirs.tokenizer.batch_encode_plus = theirs.tokenizer  # gone from transformers 5
    tlb.score_sentences(model, ["a " * 40 + str(n) for n in range(14 if causal else 1)])  # warms up
    texts.sort(key=lambda text: len(model.tokenizer.tokenize(text)))  # spares minicons padding
    scores = {}

    def minicons(size, options):
        batches = (texts[start : start + size] for start in range(0, len(texts), size))
        scores["theirs"] = [
            score
            for batch in batches
            for score in theirs.sequence_score(batch, lambda x: x.sum(0).item(), **options)
        ]

    def ours(masking):
        scores["ours"] = tlb.score_sentences(model, texts, masking=masking)

    variants = {"token": {"bos_token": True} if causal else {"PLL_metric": "original"}}
    variants |= {} if causal else {"within-word": {"PLL_metric": "within_word_l2r"}}
    for masking, options in variants.items():
        sizes = (32, 128) if causal else (4, 16)
        plain = min(seconds(minicons, size, options, repeats=1) for size in sizes)
        quick = seconds(ours, masking, repeats=1)
        gap = (scores["ours"] - torch.tensor(scores["theirs"])).abs().max()
        print(f"{masking}: {quick:.1f} s, {plain / quick:.2f}x, largest difference {gap:.0e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
