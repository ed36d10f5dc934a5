"""Labelled, directed trees, after DepProbe (Müller-Eberstein, van der Goot and Plank, 2022).

1. One linear map gives the distances between words, and another each word's relation.
2. The word that is likeliest to be the root starts the tree.
3. The tree grows by the free word that is nearest to it, which becomes that neighbour's dependent.

UAS and LAS are those of the CoNLL 2018 shared task: punctuation counts, and subtypes do not.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.probing.analysis.trees import spanning_trees, tree_distances
from transformer_lens_bigram.probing.kinds.by_word import NO_TARGET, Rows, WordKind, cross_entropy
from transformer_lens_bigram.probing.kinds.kind import Parameters, Scores
from transformer_lens_bigram.probing.kinds.structural import squared_distances
from transformer_lens_bigram.treebank.sentence import Sentence

Points = Float[Tensor, "probe set word rank"]
_UNREACHABLE = -1e9


def _relations(sentence: Sentence) -> list[str]:
    return [label.partition(":")[0] for label in sentence.labels]


class LabelledTrees(WordKind):
    """What both kinds share. The relations leave out the root's, which its place decides."""

    @abstractmethod
    def costs(self, points: Points, parameters: Parameters) -> Float[Tensor, "probe set head word"]:
        """How far each word is from each head, and on the diagonal, from being the root."""

    @abstractmethod
    def relation_logits(
        self, points: Points, heads: Int[Tensor, "#probe set word"], parameters: Parameters
    ) -> Float[Tensor, "probe set word relation"]: ...

    def learn(self, sentences: Sequence[Sentence]) -> dict[str, Any]:
        arcs = [arc for s in sentences for arc in zip(s.heads, _relations(s), strict=True)]
        root = Counter(label for head, label in arcs if not head).most_common(1)[0][0]
        if not (relations := sorted({label for head, label in arcs if head} - {root, "_"})):
            raise InputError("The training sentences' arcs have no labels. Use the kind single.")
        return {"relations": relations, "root": root}

    @cached_property
    def _places(self) -> dict[str, int]:
        return {relation: place for place, relation in enumerate(self.learnt["relations"])}

    def targets(self, sentence: Sentence) -> Int[Tensor, "word 2"]:
        """The place of each word's head, or the root's own, and that of its relation."""
        arcs = enumerate(zip(sentence.heads, _relations(sentence), strict=True))
        return torch.tensor(
            [
                [head - 1, self._places.get(label, NO_TARGET)] if head else [word, NO_TARGET]
                for word, (head, label) in arcs
            ]
        )

    def _parsed(self, points: Points, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """Each word's head, counted from 1, and its relation. Both are [probe, set, word]."""
        costs = self.costs(points, parameters).flatten(0, 1).cpu().numpy()
        parents = spanning_trees(costs, costs.diagonal(axis1=1, axis2=2).argmin(1))
        parents = parents.reshape(points.shape[:3])
        heads = torch.from_numpy(parents).clamp(min=0).to(points.device)
        chosen = self.relation_logits(points, heads, parameters).argmax(-1).cpu().numpy()
        names = np.array(self.learnt["relations"], object)[chosen]
        return parents + 1, np.where(parents < 0, self.learnt["root"], names)

    def scores(
        self, points: Tensor, sentences: Sequence[Sentence], parameters: Parameters
    ) -> Scores:
        heads, relations = self._parsed(points, parameters)
        attached = heads == np.array([sentence.heads for sentence in sentences])
        named = relations == np.array(list(map(_relations, sentences)), object)
        return {"las": attached & named, "uas": attached}

    def predictions(
        self, points: Points, sentences: Sequence[Sentence], parameters: Parameters
    ) -> list[Sentence]:
        """The sentences with the first probe's trees."""
        heads, relations = self._parsed(points, parameters)
        trees = zip(sentences, heads[0].tolist(), relations[0].tolist(), strict=True)
        return [replace(sentence, heads=own, labels=labels) for sentence, own, labels in trees]


class DepProbe(LabelledTrees):
    """The kind "depprobe", as it was published: a distance probe, and a classifier of each word."""

    cumulative = False

    def parameters(self, projection: Tensor) -> Parameters:
        bias = torch.zeros(len(self._places) + 1)  # the last is the root's
        return {"projection": nn.functional.pad(projection, (0, len(bias))), "bias": bias}

    def _parts(self, points: Points, parameters: Parameters) -> tuple[Tensor, Tensor]:
        bias = parameters["bias"][:, None, None]
        tree, relations = points.split([points.shape[-1] - bias.shape[-1], bias.shape[-1]], -1)
        return squared_distances(tree), relations + bias

    def targets(self, sentence: Sentence) -> Int[Tensor, "word target"]:
        """Each word's relation, and then its distance in the tree from every word."""
        relations = super().targets(sentence)[:, 1:]
        relations[sentence.heads.index(0)] = len(self._places)
        return torch.cat([relations, torch.from_numpy(tree_distances(sentence.heads))], 1)

    def word_losses(self, points: Tensor, rows: Rows, parameters: Parameters) -> Tensor:
        distances, logits = self._parts(points, parameters)
        errors = rows.pair_means(lambda gold: (distances - gold).abs(), first=1)
        return errors + cross_entropy(logits, rows.targets[..., 0])

    def costs(self, points: Points, parameters: Parameters) -> Tensor:
        distances, logits = self._parts(points, parameters)
        return distances.diagonal_scatter(-logits.log_softmax(-1)[..., -1], dim1=-2, dim2=-1)

    def relation_logits(self, points: Points, heads: Tensor, parameters: Parameters) -> Tensor:
        return self._parts(points, parameters)[1][..., :-1]


class LabelledProbe(LabelledTrees):
    """The kind "labelled": DepProbe with two changes, and still with only linear maps.

    A word has one point as a dependent and another as a head, and is trained to lie nearer to its
    own head than to other words. Its relation is read from its head's state as well as its own.
    """

    cumulative = False

    def parameters(self, projection: Tensor) -> Parameters:
        relations, half = len(self._places), projection[:, : (projection.shape[1] + 1) // 2]
        others = torch.zeros(len(projection), 2 * relations + 1)
        return {
            "projection": torch.cat([half, half, others], 1),
            "bias": torch.zeros(relations + 1),
        }

    def _parts(self, points: Points) -> tuple[Tensor, ...]:
        """As a dependent and as a head: the point, and the relation's logits. Then the root's."""
        relations = len(self._places)
        rank = points.shape[-1] // 2 - relations
        return points.split([rank, rank, relations, relations, 1], -1)

    def _head_logits(self, points: Points, parameters: Parameters) -> Tensor:
        """Minus the squared distance, less the word's own norm, which its softmax would drop."""
        dependents, heads, _, _, root = self._parts(points)
        logits = 2 * dependents @ heads.mT - heads.square().sum(-1)[..., None, :]
        as_root = root[..., 0] + parameters["bias"][:, -1:, None]
        return logits.diagonal_scatter(as_root, dim1=-2, dim2=-1)

    def costs(self, points: Points, parameters: Parameters) -> Tensor:
        return -self._head_logits(points, parameters).log_softmax(-1).mT

    def relation_logits(self, points: Points, heads: Tensor, parameters: Parameters) -> Tensor:
        _, _, own, as_head, _ = self._parts(points)
        from_head = as_head.gather(2, heads[..., None].expand_as(own))
        return own + from_head + parameters["bias"][:, None, None, :-1]

    def word_losses(self, points: Tensor, rows: Rows, parameters: Parameters) -> Tensor:
        heads = (rows.starts + rows.targets[..., 0]).clamp(min=NO_TARGET)
        logits = self._head_logits(points, parameters).masked_fill(~rows.together, _UNREACHABLE)
        relations = self.relation_logits(points, heads.clamp(min=0)[None], parameters)
        return cross_entropy(logits, heads) + cross_entropy(relations, rows.targets[..., 1])
