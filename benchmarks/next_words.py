"""The top 100 next words on gpt2 in float32, against hand-written hooks. Use an idle machine.

python benchmarks/next_words.py
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from measure import best_matrix_rate, describe_machine, medians, seconds

import transformer_lens_bigram as tlb

K, PATTERNS = 100, ("fl", "flqk")


def hand_written_hooks(model, ids, batch_size):
    """What a careful user writes: a lone token attends to itself, so FL only has to zero things."""
    names = [f"blocks.{i}.attn.hook_z" for i in range(1, model.cfg.n_layers)]
    names += ["hook_pos_embed"] * (model.cfg.positional_embedding_type != "rotary")
    hooks = [(name, lambda x, hook: torch.zeros_like(x)) for name in names]
    with torch.no_grad():
        tops = [
            model.run_with_hooks(batch[:, None], fwd_hooks=hooks)[:, 0].log_softmax(-1).topk(K)
            for batch in ids.split(batch_size)
        ]
    return torch.cat([top.values for top in tops])


def needed_flops(cfg):
    """For one token under FL: the MLPs, block 0's values and output, and the unembedding."""
    return 2 * cfg.d_model * (2 * cfg.n_layers * cfg.d_mlp + 2 * cfg.d_model + cfg.d_vocab)


def table_command():
    """Run first: a child's peak memory starts from its parent's."""
    command = Path(sys.executable).with_name("tl-bigram")
    start = time.perf_counter()
    subprocess.run([command, "--help"], check=True, capture_output=True)
    print(f"tl-bigram --help: {time.perf_counter() - start:.2f} s")
    for pattern in PATTERNS:
        with tempfile.TemporaryDirectory() as folder:
            arguments = ["table", "gpt2", "--device=cpu", "--pattern", pattern, f"--out={folder}/t"]
            start = time.perf_counter()
            subprocess.run([command, *arguments], check=True, capture_output=True)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
        print(
            f"tl-bigram table, {pattern}: {time.perf_counter() - start:.0f} s, peak {peak:.2f} GB"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=8000)
    parser.add_argument("--skip-table", action="store_true")
    args = parser.parse_args()
    describe_machine()
    if not args.skip_table:
        table_command()

    model = tlb.load_model("gpt2", device="cpu")
    shuffled = torch.randperm(model.cfg.d_vocab, generator=torch.Generator().manual_seed(1))
    ids, sample = shuffled[: args.queries], shuffled[-2048:]
    gap = (
        hand_written_hooks(model, sample, 512)
        - tlb.next_words(model, sample, k=K, pattern="fl", whole="tokens").log_probs
    )
    print(f"largest difference from the baseline: {gap.abs().max():.1e}")
    sizes = (256, 512, 1024, 2048)
    best = min(sizes, key=lambda size: seconds(hand_written_hooks, model, sample, size, repeats=1))

    for count in (3, 100, 1000, len(ids)):
        runs = [partial(hand_written_hooks, model, ids[:count], best)]
        runs += [
            partial(tlb.next_words, model, ids[:count], p, k=K, whole="tokens") for p in PATTERNS
        ]
        baseline, fl, flqk = medians(runs, rounds=15 if count <= 100 else 3)
        print(
            f"{count} queries: hooks (batches of {best}) {baseline:.3g} s, fl {fl:.3g} s "
            f"({baseline / fl:.2f}x), flqk {flqk:.2f} s ({flqk / fl:.2f} of fl's time)"
        )
    rate, flops = best_matrix_rate(), needed_flops(model.cfg) * len(ids)
    print(
        f"fl: {len(ids) / fl:.0f} tokens/s, {flops / fl / 1e9:.0f} GFLOP/s, "
        f"{flops / fl / rate:.0%} of the best rate; the limit is {baseline * rate / flops:.2f}x"
    )


if __name__ == "__main__":
    main()
