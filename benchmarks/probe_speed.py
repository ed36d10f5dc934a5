"""The default recipe against the paper's formulation and against our `paper` recipe.

python benchmarks/probe_speed.py MODEL TRAIN DEV TEST
"""

import sys
import time

import numpy as np
import torch
from measure import describe_machine, seconds
from torch.nn.utils.rnn import pad_sequence

import transformer_lens_bigram as tlb
from transformer_lens_bigram.probing.analysis.trees import tree_distances

SAMPLED_STEPS = 24


def baseline_epoch(states, layer, device="cpu"):
    """Seconds an epoch, from a sample of steps: one probe, padded batches, the difference tensor.

    A step's time follows its padded pairs, so the sample is scaled by those. Reading the states
    and the pass over the dev sentences are not counted.
    """
    width, order = states.width, np.random.default_rng(0).permutation(states.kept)
    batches = [order[start : start + 32] for start in range(0, len(order), 32)]
    pairs = [len(batch) * max(len(states.sentences[i]) for i in batch) ** 2 for batch in batches]
    b, a, gamma = (
        torch.empty(shape, device=device).uniform_(-0.05, 0.05).requires_grad_()
        for shape in ((width, width), (layer + 1,), ())
    )
    optimiser, spent = torch.optim.Adam([b, a, gamma], lr=1e-3), []
    for batch in [batches[-1], *batches[:SAMPLED_STEPS]]:
        words = pad_sequence([states[i][: layer + 1].transpose(0, 1) for i in batch], True)
        gold, weights = torch.zeros(2, len(batch), words.shape[1], words.shape[1])
        for row, index in enumerate(batch):
            tree = torch.from_numpy(tree_distances(states.sentences[index].heads))
            gold[row, : len(tree), : len(tree)] = tree
            weights[row, : len(tree), : len(tree)] = 1 / (tree.numel() * len(batch))
        words, gold, weights = (part.to(device) for part in (words, gold, weights))
        start = time.perf_counter()
        points = gamma * (a.softmax(0) @ words) @ b
        distances = (points[:, :, None] - points[:, None]).square().sum(-1)
        optimiser.zero_grad()
        ((distances - gold).abs() * weights).sum().backward()
        optimiser.step()
        gamma.item()  # waits for a GPU
        spent.append(time.perf_counter() - start)
    return sum(spent[1:]) / sum(pairs[:SAMPLED_STEPS]) * sum(pairs)  # the first only warms up


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start


def compare(model, train, dev, test):
    words, middle = (
        np.mean([len(sentence) for sentence in train.sentences]),
        model.cfg.n_layers // 2,
    )
    print(f"\n{len(train):,} training sentences of {words:.1f} words")
    paper, paper_seconds = timed(tlb.train_probes, model, train, dev, layers=middle, recipe="paper")
    epochs, epoch = paper.probes[0].epochs, baseline_epoch(train, middle)
    probes, sweep = timed(tlb.train_probes, model, train, dev)
    each = sweep / len(probes.layers)

    def evaluate():
        result = probes.evaluate(model, test)
        return (
            result.to_dataframe(),
            result.expected_layers(),
            result.expected_layers_by_length(),
            result.global_lag(),
        )

    print(f"baseline: {epoch:.0f} s an epoch x {epochs} epochs = {epoch * epochs:.0f} s a probe")
    print(f"paper recipe: {paper_seconds:.0f} s, {epoch * epochs / paper_seconds:.1f}x")
    print(
        f"fast recipe: {each:.1f} s a probe, {epoch * epochs / each:.0f}x, "
        f"and {paper_seconds / each:.1f}x the paper recipe"
    )
    print(f"evaluation: {seconds(evaluate, repeats=1) / sweep:.1%} of the sweep's {sweep:.0f} s")


def main(name, *files):
    describe_machine()
    model = tlb.load_model(name, device="cpu")
    splits = [tlb.word_states(model, tlb.read_treebank(file), progress=True) for file in files]
    compare(model, *splits)
    compare(model, *(s.subset(i for i in s.kept if 8 <= len(s.sentences[i]) <= 19) for s in splits))


if __name__ == "__main__":
    main(*sys.argv[1:])
