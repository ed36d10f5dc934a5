"""Whether two models differ in what probes find of the same sentences."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from transformer_lens_bigram.bootstrap import interval
from transformer_lens_bigram.errors import InputError, require_seed
from transformer_lens_bigram.probing.analysis.estimates import ArcEstimates, Estimate
from transformer_lens_bigram.probing.analysis.evaluation import ProbeEvaluation, kinds_of
from transformer_lens_bigram.probing.runs import ProbeRun


def compare_probes(
    first: ProbeEvaluation | ProbeRun,
    second: ProbeEvaluation | ProbeRun,
    *,
    clamp: bool = False,
    literal: bool = False,
    seed: int = 0,
) -> pd.DataFrame:
    """Paired tests of two models' UUAS and Expected Layers, for all, global and local arcs.

    UUAS is that of each one's `best_layer`. If they differ in depth, the Expected Layer is also
    compared as a share of it. The interval and the two-sided `p` come from resampling the sentences
    that both models read, and cover the seeds of a model that has several.

    Args:
        first: One model's scores, or its run.
        second: The other's, on the same test sentences. The `difference` is this less the first.
        clamp: Whether Expected Layers count no losses.
        literal: Whether Expected Layers count losses, as the paper's formula does.
        seed: For the resampling.
    """
    require_seed(seed)
    results = _on_shared_sentences([_evaluation(first), _evaluation(second)])
    rows = []
    for structure, arcs in kinds_of(results[0].arcs):
        both = [dict(_measures(result, arcs, clamp, literal, seed)) for result in results]
        depths = {len(result.scores["layer"].unique()) for result in results}
        for measure in (name for name in both[0] if name in both[1]):
            if measure != "relative_depth" or len(depths) > 1:
                test = _paired(both[0][measure], both[1][measure])
                rows.append({"measure": measure, "structure": structure} | test)
    return pd.DataFrame(rows).sort_values(
        "measure", ascending=False, kind="stable", ignore_index=True
    )


def _evaluation(result: Any) -> ProbeEvaluation:
    scores = result.scores if isinstance(result, ProbeRun) else result
    if not isinstance(scores, ProbeEvaluation):
        raise InputError(
            "A paired test needs two results of distance probes, with their arcs. If one was saved "
            "by version 0.1.0, run its command again, which reuses the probes."
        )
    return scores


def _on_shared_sentences(results: list[ProbeEvaluation]) -> list[ProbeEvaluation]:
    first, second = ([(s.words, s.heads, s.punctuation) for s in r.sentences] for r in results)
    if first != second:
        raise InputError("A paired test needs the same test sentences. Score both on one treebank.")
    shared = np.intersect1d(*(result.arcs["sentence"] for result in results))
    if len(shared) == 0:
        raise InputError("No test sentence was read by both models. Check what each one skipped.")
    kept = [result.arcs["sentence"].isin(shared).to_numpy() for result in results]
    return [
        replace(result, arcs=result.arcs[rows].reset_index(drop=True), found=result.found[rows])
        for result, rows in zip(results, kept, strict=True)
    ]


def _measures(
    result: ProbeEvaluation, arcs: pd.DataFrame, clamp: bool, literal: bool, seed: int
) -> Iterator[tuple[str, Estimate]]:
    layers = result.scores["layer"].unique().tolist()
    by_layer = ArcEstimates(result.arcs, result.found, seed).uuas(arcs)
    yield "uuas", by_layer[layers.index(result.best_layer)]
    if result.has_expected_layers:
        found, depth = result.estimates(clamp, literal, seed).expected_layer(arcs), layers[-1]
        yield "expected_layer", found
        bounds = found.bounds[0] / depth, found.bounds[1] / depth
        yield "relative_depth", Estimate(found.by_seed / depth, found.resampled / depth, bounds)


def _paired(first: Estimate, second: Estimate) -> dict[str, float]:
    gaps, means = second.draws(1) - first.draws(0), (first.by_seed.mean(), second.by_seed.mean())
    low, high = interval(gaps)
    # An undefined draw counts in both tails, so that it cannot make a result look rare.
    tail = min(np.sum(~(gaps > 0)), np.sum(~(gaps < 0)))
    p = np.nan if np.isnan(low) else min(1.0, 2 * (tail + 1) / (len(gaps) + 1))
    values = {"first": means[0], "second": means[1], "difference": means[1] - means[0]}
    return values | {"low": low, "high": high, "p": p}
