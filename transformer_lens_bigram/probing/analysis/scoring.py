"""Probes' predictions for each sentence, held against its gold tree."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Float, Int
from scipy.stats import rankdata
from torch import Tensor

from transformer_lens_bigram.probing.analysis.trees import (
    spanning_trees,
    tree_depths,
    tree_distances,
)
from transformer_lens_bigram.probing.probes.distance_gradient import squared_distances
from transformer_lens_bigram.probing.probes.probe import Probe, project
from transformer_lens_bigram.probing.states.word_states import WordStates
from transformer_lens_bigram.treebank.sentence import Sentence

_SPEARMAN_LENGTHS = range(5, 51)


def exact_distances(points: Float[Tensor, "*set word rank"]) -> Float[Tensor, "*set word word"]:
    """Through float64, so that two words with one vector are equally far from any other."""
    points = points.cpu() if points.is_mps else points  # which has no float64
    return squared_distances(points.double()).clamp_(min=0).float().cpu()


def predicted_depths(points: Float[Tensor, "*set word rank"]) -> Float[Tensor, "*set word"]:
    return points.square().sum(-1).cpu()


def predicted_trees(
    distances: Float[np.ndarray, "probe sentence word word"], sentences: Sequence[Sentence]
) -> Int[np.ndarray, "probe sentence word"]:
    """The spanning trees of the words that are not punctuation, which alone are numbered."""
    marks = np.array([sentence.punctuation for sentence in sentences])
    order, rows = marks.argsort(1, kind="stable"), np.arange(len(marks))[:, None]
    distances = distances[:, rows[..., None], order[:, :, None], order[:, None, :]]
    # Punctuation, now at the end, is so far off that it joins last and changes nothing.
    marks = marks[rows, order]
    distances[:, marks[:, :, None] | marks[:, None, :]] = np.finfo(distances.dtype).max
    return spanning_trees(distances.reshape(-1, *distances.shape[2:])).reshape(distances.shape[:3])


class _Spearman:
    """Hewitt and Manning's mean: within each sentence length, then over the lengths 5 to 50."""

    def __init__(self, probes: int) -> None:
        self._probes = probes
        self._by_length: dict[int, list[np.ndarray]] = {}

    def add(
        self, predicted: Float[np.ndarray, "probe *row word"], gold: Int[np.ndarray, "*row word"]
    ) -> None:
        if (length := gold.shape[-1]) in _SPEARMAN_LENGTHS:
            ours, theirs = (rankdata(v, axis=-1) - (length + 1) / 2 for v in (predicted, gold))
            norms = np.linalg.norm(ours, axis=-1) * np.linalg.norm(theirs, axis=-1)
            # A constant prediction counts as no correlation.
            correlations = (ours * theirs).sum(-1) / np.maximum(norms, 1e-9)
            self._by_length.setdefault(length, []).append(correlations.reshape(self._probes, -1))

    def means(self) -> Float[np.ndarray, " probe"]:
        means = [np.concatenate(parts, 1).mean(1) for parts in self._by_length.values()]
        return np.mean(means, 0) if means else np.full(self._probes, np.nan)


def score_distances(
    probes: Sequence[Probe], states: WordStates, arcs: pd.DataFrame, device: torch.device
) -> tuple[Bool[np.ndarray, "arc probe"], Float[np.ndarray, " probe"]]:
    """Which of the gold arcs each probe's trees hold, and each probe's Spearman correlation."""
    found, spearman = np.zeros((len(arcs), len(probes)), bool), _Spearman(len(probes))
    rows_of = arcs.groupby("sentence").indices
    dependents, heads = arcs["dependent"].to_numpy(), arcs["head"].to_numpy()
    for members, points in project(probes, states, device):
        sentences = [states.sentences[index] for index in members]
        distances = exact_distances(points).numpy()
        spearman.add(distances, np.stack([tree_distances(s.heads) for s in sentences]))
        trees = predicted_trees(distances, sentences).swapaxes(0, 1)
        for index, parents in zip(members, trees, strict=True):
            if (rows := rows_of.get(index)) is not None:
                one, other = dependents[rows], heads[rows]
                found[rows] = ((parents[:, one] == other) | (parents[:, other] == one)).T
    return found, spearman.means()


def score_depths(
    probes: Sequence[Probe], states: WordStates, device: torch.device
) -> dict[str, Float[np.ndarray, " probe"]]:
    """The root is right if it is the shallowest of the words that are not punctuation."""
    right, count, spearman = np.zeros(len(probes)), 0, _Spearman(len(probes))
    for members, points in project(probes, states, device):
        sentences = [states.sentences[index] for index in members]
        depths = predicted_depths(points).numpy()
        gold = np.stack([tree_depths(sentence.heads) for sentence in sentences])
        spearman.add(depths, gold)
        marks = np.array([sentence.punctuation for sentence in sentences])
        has_words = ~marks.all(1)
        right += ((np.where(marks, np.inf, depths).argmin(2) == gold.argmin(1)) & has_words).sum(1)
        count += has_words.sum()
    return {"spearman": spearman.means(), "root_accuracy": right / (count or np.nan)}
