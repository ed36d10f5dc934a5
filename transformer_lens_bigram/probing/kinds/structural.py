"""The structural probes of Hewitt and Manning, and of section 2 of Derivational Probing.

1. A word's state h is its residual stream at layer k. A cumulative probe reads
   `gamma * sum of softmax(a)_l h_l` over the layers 0 to k instead (equation 1).
2. The word's point is `B h`.
3. The squared distance of two points should be the number of arcs between their words (equation 2).
4. The predicted tree is the minimum spanning tree of those distances.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.stats import rankdata
from torch import Tensor

from transformer_lens_bigram.probing.analysis.trees import (
    arcs_found,
    predicted_trees,
    tree_depths,
    tree_distances,
)
from transformer_lens_bigram.probing.kinds.kind import Parameters, ProbeKind, Scores
from transformer_lens_bigram.treebank.sentence import Sentence

_SPEARMAN_LENGTHS = range(5, 51)


def squared_distances(points: Float[Tensor, "*set word rank"]) -> Float[Tensor, "*set word word"]:
    """|p - q|^2 = |p|^2 + |q|^2 - 2 p.q, which needs no tensor of all the differences."""
    gram = points @ points.mT
    norms = gram.diagonal(dim1=-2, dim2=-1).clone()
    return gram.mul_(-2).add_(norms[..., None]).add_(norms[..., None, :])


def exact_distances(points: Float[Tensor, "*set word rank"]) -> Float[Tensor, "*set word word"]:
    """Through float64, so that two words with one vector are equally far from any other."""
    points = points if points.is_cuda else points.cpu()  # other devices may have no float64
    return squared_distances(points.double()).clamp_(min=0).float().cpu()


def squared_norms(points: Float[Tensor, "*set word rank"]) -> Float[Tensor, "*set word"]:
    return points.square().sum(-1)


class _Structural(ProbeKind):
    def pooled(self, measure: str, by_length: Mapping[int, np.ndarray]) -> np.ndarray:
        """Hewitt and Manning average correlations within each length, then over lengths 5 to 50."""
        if measure == "spearman":
            by_length = {
                length: items.mean(1, keepdims=True) if length in _SPEARMAN_LENGTHS else items
                for length, items in by_length.items()
            }
        return super().pooled(measure, by_length)


class DistanceProbe(_Structural):
    """The kind "cumulative": two words' squared distance should be their distance in the tree.

    This is the paper's probe. Subclasses get Expected Layers too.
    """

    def targets(self, sentence: Sentence) -> Int[Tensor, "word word"]:
        """The number of arcs between every two words."""
        return torch.from_numpy(tree_distances(sentence.heads))

    def loss(self, points: Tensor, targets: Tensor, parameters: Parameters) -> Tensor:
        """The mean absolute error of the squared distances."""
        return (squared_distances(points) - targets).abs().mean((1, 2))

    def scores(
        self, points: Tensor, sentences: Sequence[Sentence], parameters: Parameters
    ) -> Scores:
        """Whether each gold arc is in the predicted tree, and each word's rank correlation."""
        distances = exact_distances(points).numpy()
        gold = np.stack([tree_distances(sentence.heads) for sentence in sentences])
        found = arcs_found(predicted_trees(distances, sentences), sentences)
        return {"uuas": found, "spearman": _spearman(distances, gold)}


class SingleLayerProbe(DistanceProbe):
    """Hewitt and Manning's distance probe, and the kind "single"."""

    cumulative = False


class DepthProbe(_Structural):
    """Their depth probe, and the kind "depth": a point's squared norm is its depth in the tree."""

    cumulative = False

    def targets(self, sentence: Sentence) -> Int[Tensor, " word"]:
        return torch.from_numpy(tree_depths(sentence.heads))

    def loss(self, points: Tensor, targets: Tensor, parameters: Parameters) -> Tensor:
        return (squared_norms(points) - targets).abs().mean(1)

    def scores(
        self, points: Tensor, sentences: Sequence[Sentence], parameters: Parameters
    ) -> Scores:
        """The root is right if it is the shallowest of the words that are not punctuation."""
        depths = squared_norms(points).cpu().numpy()
        gold = np.stack([tree_depths(sentence.heads) for sentence in sentences])
        marks = np.array([sentence.punctuation for sentence in sentences])
        right = np.where(marks, np.inf, depths).argmin(2) == gold.argmin(1)
        return {"root_accuracy": right[:, ~marks.all(1)], "spearman": _spearman(depths, gold)}


def _spearman(
    predicted: Float[np.ndarray, "probe *row word"], gold: Int[np.ndarray, "*row word"]
) -> Float[np.ndarray, "probe row"]:
    """Each row's rank correlation. A constant prediction counts as none."""
    if (length := gold.shape[-1]) not in _SPEARMAN_LENGTHS:
        return np.empty((len(predicted), 0))
    ours, theirs = (rankdata(values, axis=-1) - (length + 1) / 2 for values in (predicted, gold))
    norms = np.linalg.norm(ours, axis=-1) * np.linalg.norm(theirs, axis=-1)
    return ((ours * theirs).sum(-1) / np.maximum(norms, 1e-9)).reshape(len(predicted), -1)
