"""Average precision, its chance level, divergence, and intervals for means."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.special import entr

from transformer_lens_bigram.bootstrap import Resamples, interval
from transformer_lens_bigram.model.fast.memory import in_row_blocks

TOP_N = (10, 50, 100)
BITS = "Jensen-Shannon divergence, bits"
_RESAMPLES = 2000


def best_first(scores: Float[np.ndarray, " item"], count: int) -> Int[np.ndarray, " best"]:
    """The places of the highest scores, equal ones in order of place."""
    if not 0 < 4 * count < len(scores):
        return np.argsort(-scores, kind="stable")[:count]
    rivals = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return rivals[np.argsort(-scores[rivals], kind="stable")[:count]]


def ranks_of(scores: Float[np.ndarray, " item"], gold: Int[np.ndarray, " gold"]) -> np.ndarray:
    """The gold items' ranks from 1, equal scores in order of place. Lower items go unsorted."""
    own = scores[gold]
    high = scores >= own.min()
    rivals = np.compress(high, scores) if 4 * np.count_nonzero(high) < len(high) else scores.copy()
    rivals.sort()
    above = np.searchsorted(rivals, own, "right")
    ranks = len(rivals) - above + 1
    for tied in np.flatnonzero(above - np.searchsorted(rivals, own, "left") > 1):
        ranks[tied] += np.count_nonzero(scores[: gold[tied]] == own[tied])
    return ranks


def ranks_in_rows(
    scores: Float[Tensor, "row item"],
    gold: Sequence[Int[np.ndarray, " gold"]],
    among: Int[np.ndarray, " kept"] | None = None,
) -> list[np.ndarray]:
    """`ranks_of` for each row, or for its columns `among`. A GPU does better to sort them all."""
    if scores.is_cpu:
        return [
            ranks_of(row if among is None else row.take(among), own) if len(own) else own
            for row, own in zip(scores.numpy(), gold, strict=True)
        ]
    kept = scores if among is None else scores[:, torch.from_numpy(among)]
    order = kept.argsort(dim=1, descending=True, stable=True)
    places = torch.arange(1, order.shape[1] + 1, device=order.device).expand_as(order)
    sizes = list(map(len, gold))
    wanted = np.arange(len(gold)).repeat(sizes), np.concatenate(gold).astype(np.int64)
    ranks = torch.empty_like(order).scatter_(1, order, places)[tuple(map(torch.from_numpy, wanted))]
    return np.split(ranks.cpu().numpy(), np.cumsum(sizes)[:-1])


def average_precisions(
    scores: Float[np.ndarray, " item"], gold: Int[np.ndarray, " gold"], top_n: Sequence[int]
) -> list[float]:
    """AP of the ranking, taking the first N of `gold` as right, for each N. NaN with no gold."""
    return precisions_of_ranks([ranks_of(scores, gold) if len(gold) else gold], top_n)[0].tolist()


def precisions_of_ranks(
    ranks: Sequence[Int[np.ndarray, " gold"]], top_n: Sequence[int]
) -> Float[np.ndarray, "row top_n"]:
    sizes = np.array(list(map(len, ranks)))
    padded = np.full((len(ranks), sizes.max()), np.inf)
    padded[np.arange(sizes.max()) < sizes[:, None]] = np.concatenate(ranks)
    found = np.arange(1, sizes.max() + 1)
    sums = np.stack([(found[:n] / np.sort(padded[:, :n])).sum(1) for n in top_n], axis=1)
    return sums / np.minimum(np.where(sizes, sizes, np.nan)[:, None], top_n)


def chance_precision(items: int, gold: int) -> float:
    """The expected AP of a uniformly random ranking."""
    if items == 1:
        return 1.0
    harmonic = (1 / np.arange(1, items + 1)).sum()
    return float((gold - 1 + (items - gold) * harmonic / items) / (items - 1))


def jensen_shannon(
    first: Float[Tensor, "row outcome"], second: Float[Tensor, "row outcome"]
) -> Float[np.ndarray, " row"]:
    """In bits: 0 for the same distribution, and 1 for two that share no outcome."""
    nats = first.new_empty(len(first))

    def work(rows: slice) -> None:
        p, q = first[rows], second[rows]
        nats[rows] = (entr((p + q) / 2) - (entr(p) + entr(q)) / 2).sum(1)

    in_row_blocks(work, first)
    return nats.clamp(min=0).cpu().double().numpy() / np.log(2)


def paired_differences(scores: Mapping[str, pd.Series], seed: int) -> Iterator[dict[str, Any]]:
    """For each two, the difference of their means over the same items, with its interval."""
    values = np.stack([own.to_numpy(np.float32) for own in scores.values()], axis=1)
    means = Resamples(len(values), _RESAMPLES, seed).sums(values) / len(values)
    for (one, pattern), (two, other) in permutations(enumerate(scores), 2):
        low, high = interval(means[:, one] - means[:, two])
        difference = scores[pattern].mean() - scores[other].mean()
        yield {
            "pattern": pattern,
            "other": other,
            "difference": difference,
            "low": low,
            "high": high,
        }


def summarise(
    per_item: pd.DataFrame,
    item: str,
    measures: dict[str, str],
    seed: int,
    by: Sequence[str] = ("pattern", "top_n"),
) -> pd.DataFrame:
    """Each measure's mean in each cell of `by`, with a 95% percentile bootstrap over the items.

    `measures` maps a column to the prefix of its interval's columns. An item whose value is
    NaN is left out of that mean.
    """
    resamples, rows = Resamples(per_item[item].nunique(), _RESAMPLES, seed), []
    for cell, group in per_item.groupby(list(by), sort=False):
        row = dict(zip(by, cell, strict=True))
        for measure, prefix in measures.items():
            values = group[measure].to_numpy(np.float32)
            known = ~np.isnan(values)
            total, drawn = resamples.sums(np.stack([np.where(known, values, 0), known], 1)).T
            low, high = interval(total / np.where(drawn > 0, drawn, np.nan))
            row |= {measure: group[measure].mean(), f"{prefix}_low": low, f"{prefix}_high": high}
        rows.append(row)
    return pd.DataFrame(rows)
