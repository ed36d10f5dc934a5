"""Each kind of probe's training time, as a multiple of the single-layer distance probe's.

python benchmarks/probe_kinds.py MODEL TREEBANK
"""

import sys
from functools import partial
from pathlib import Path

from measure import describe_machine, medians

import transformer_lens_bigram as tlb

POLAR = f"{Path(__file__).parent.parent}/hooks/polar_probe.py:Polar"
KINDS = ["single", "labelled", "depprobe", "tags", "tags:Number", POLAR]


def main(name, treebank):
    describe_machine()
    model, recipe = tlb.load_model(name), tlb.Recipe(most_epochs=3)
    states = tlb.word_states(model, tlb.read_treebank(treebank), layers=range(9))
    train = partial(tlb.train_probes, model, states, states.subset(range(100)), recipe=recipe)
    for layers in ([8], range(9)):
        times = medians([partial(train, kind=kind, layers=layers) for kind in KINDS], rounds=3)
        for kind, time in zip(KINDS, times, strict=True):
            print(f"{len(layers)} layers, {Path(kind).name}: {time:.2f} s, {time / times[0]:.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
