"""Context scores against a loop, and the next-word evaluation against its own forward passes.

python benchmarks/evaluation.py wikipedia.counts --lexicon wordnet_en/lemmas.txt.xz
"""

import argparse
from collections import deque

import torch
from measure import describe_machine, seconds

import transformer_lens_bigram as tlb
from transformer_lens_bigram.bigram.read_out import next_logits
from transformer_lens_bigram.corpus.selection import select_pairs
from transformer_lens_bigram.heads.lone_tokens import run_lone_tokens

SAMPLE = 100


def fl_hooks(model, outputs):
    """Hand-written FL, in which the heads of each later block output the given tensor."""
    hooks = [("hook_pos_embed", lambda x, hook: torch.zeros_like(x))]
    for layer, output in enumerate(outputs, 1):
        hooks.append((f"blocks.{layer}.attn.hook_z", lambda z, hook, out=output: out.expand_as(z)))
    return hooks


def candidate_states(model, candidates):
    states, later = [], range(1, model.cfg.n_layers)
    keep = [(f"blocks.{i}.hook_resid_pre", lambda x, hook: states.append(x[:, 0])) for i in later]
    with torch.no_grad():
        hooks = fl_hooks(model, [torch.zeros(()) for _ in later]) + keep
        model.run_with_hooks(candidates[:, None], fwd_hooks=hooks, stop_at_layer=model.cfg.n_layers)
    return torch.cat(states, dim=1)


def one_at_a_time(model, pairs, states):
    values, rows = [block.attn.W_V.detach().contiguous() for block in model.blocks[1:]], []
    for first, second in pairs:
        x = torch.zeros(len(values), model.cfg.d_model, requires_grad=True)
        hooks = fl_hooks(model, [x[i] @ value for i, value in enumerate(values)])
        logits = model.run_with_hooks(first.view(1, 1), fwd_hooks=hooks)
        rows.append(torch.autograd.grad(logits[0, 0].log_softmax(-1)[second], x)[0].flatten())
    return torch.stack(rows) @ states.T


def forward_passes(model, ids):
    patterns = [
        "flqk",
        "fl",
        "first-two",
        "mlp",
        "second",
        "direct-fl",
        "direct-flqk",
        "direct-mlp",
    ]
    for pattern in patterns:
        deque(run_lone_tokens(model, ids, pattern), 0)
    for control in ("untouched", "after-bos"):
        deque(next_logits(model, ids, control), 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", help="saved by tl-bigram count gpt2")
    parser.add_argument("--lexicon", required=True)
    args = parser.parse_args()
    describe_machine()
    model, counts = tlb.load_model("gpt2", device="cpu"), tlb.load_counts(args.counts)
    model.requires_grad_(False)
    queries = tlb.select_queries(counts, lexicon=args.lexicon)
    ids = torch.from_numpy(queries.token_ids)
    pairs = torch.from_numpy(select_pairs(counts, queries.lexicon, 1000))

    states = candidate_states(model, ids)
    expected = one_at_a_time(model, pairs[:5], states)
    gap = (
        tlb.context_scores(model, pairs[:5], ids, pattern="fl") - expected
    ).abs().max() / expected.abs().max()
    per_pair = seconds(one_at_a_time, model, pairs[:SAMPLE], states, repeats=1) / SAMPLE
    loop = seconds(candidate_states, model, ids) + per_pair * len(pairs)
    ours = seconds(tlb.context_scores, model, pairs, ids)
    print(
        f"{len(pairs)} bigrams x {len(ids)} candidates: loop {loop:.0f} s (from {SAMPLE} bigrams), "
        f"ours {ours:.1f} s ({loop / ours:.1f}x); they differ by {gap:.0e} of the largest score"
    )

    passes = seconds(forward_passes, model, ids)
    whole = seconds(
        lambda: tlb.evaluate_next_words(model, tlb.load_counts(args.counts), lexicon=args.lexicon)
    )
    print(f"forward passes {passes:.1f} s, the whole table {whole:.1f} s ({whole / passes:.2f}x)")


if __name__ == "__main__":
    main()
