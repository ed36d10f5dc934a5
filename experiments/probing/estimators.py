"""The bias of the three estimators of the Expected Layer, and how often their intervals hold it.

An arc is found if its difficulty, plus noise, lies under the layer's threshold. The thresholds are
set so that UUAS follows a known curve. Arcs of one sentence share part of their difficulty, and
each probe is a little better or worse than its layer deserves.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm

import transformer_lens_bigram as tlb

LAYERS, ARCS = np.arange(13), 8
CURVES = {
    "early": 0.6 + 0.25 * np.minimum(LAYERS / 5, 1),
    "steady": 0.6 + 0.25 * LAYERS / 12,
    "small gain": 0.5 + 0.04 * np.minimum(LAYERS / 5, 1),
    "no gain": np.full(13, 0.5),
}
# The variances of an arc's difficulty, which sum to 1. The last moves UUAS by about 0.01.
SENTENCE, ARC, NOISE, PROBE = 0.2, 0.5, 0.299, 0.001
ESTIMATORS = {"monotone": {}, "literal": {"literal": True}, "clamped": {"clamp": True}}


def simulated(
    curve: np.ndarray, sentences: int, seeds: int, random: np.random.Generator
) -> tlb.ProbeEvaluation:
    full = (sentences, ARCS, seeds, len(curve))
    shapes = {SENTENCE: (sentences, 1, 1, 1), ARC: (*full[:2], 1, 1), NOISE: full, PROBE: full[2:]}
    difficulty = sum(random.normal(0, variance**0.5, shape) for variance, shape in shapes.items())
    found = (difficulty < norm.ppf(curve)).reshape(-1, *full[2:])
    arcs = pd.DataFrame({"sentence": np.repeat(np.arange(sentences) + 1, ARCS), "set": "all"})
    probes = pd.DataFrame(product(range(seeds), LAYERS), columns=["seed", "layer"])
    about = {"model": {"sizes": [len(curve) - 1]}, "settings": {"kind": "cumulative"}}
    return tlb.ProbeEvaluation(probes, {}, about, arcs, found)


def main(argv: list[str] | None = None) -> None:
    prog = "python -m experiments.probing.estimators"
    parser = argparse.ArgumentParser(prog=prog, description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--out", type=Path, required=True, help="a CSV file")
    args, random, rows = parser.parse_args(argv), np.random.default_rng(0), []
    for (shape, curve), (sentences, seeds) in product(
        CURVES.items(), [(100, 1), (1000, 1), (1000, 3)]
    ):
        truth = tlb.expected_layer(curve, "literal")
        for trial in range(args.trials):
            result = simulated(curve, sentences, seeds, random)
            for estimator, options in ESTIMATORS.items():
                found = result.expected_layers_by("set", seed=trial, **options).iloc[0]
                error, has_interval = (
                    found["expected_layer"] - truth,
                    pd.notna(found["low"] + truth),
                )
                rows.append(
                    {"curve": shape, "sentences": sentences, "seeds": seeds, "estimator": estimator}
                    | {"given": pd.notna(found["expected_layer"]), "bias": error}
                    | {"mean_error": abs(error)}
                    | {"coverage": found["low"] <= truth <= found["high"] if has_interval else None}
                )
    table = pd.DataFrame(rows).astype({"given": float, "coverage": float})
    table = table.groupby(["curve", "sentences", "seeds", "estimator"], sort=False).mean()
    args.out.parent.mkdir(parents=True, exist_ok=True)
    tlb.save_csv(table.reset_index().round(3), args.out)


if __name__ == "__main__":
    main()
