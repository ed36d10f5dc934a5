"""Spanning trees over what the authors' released code lets into them.

It pads each batch of 32 test sentences with zero vectors, and then cuts the last row from every
distance matrix, meaning to drop the full stop. So only the longest sentences lose their full stop,
and those that are two or more words shorter also keep padding, which lies at the probe's origin.
Several padding points coincide, so they act as one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import transformer_lens_bigram as tlb

BATCH = 32


class Extras(NamedTuple):
    """What a sentence's tree has beside its words."""

    full_stop: bool
    padding: bool


def as_batched(sentences: Sequence[tlb.Sentence]) -> list[Extras]:
    lengths = [len(sentence) for sentence in sentences]
    longest = [max(lengths[first : first + BATCH]) for first in range(0, len(lengths), BATCH)]
    spare = [longest[place // BATCH] - length for place, length in enumerate(lengths)]
    return [Extras(full_stop=room > 0, padding=room > 1) for room in spare]


class PaddedTrees(tlb.DistanceProbe):
    """Scores the same gold arcs as the distance probe, against trees that may have extras."""

    def __init__(self, sentences: Sequence[tlb.Sentence], extras: Sequence[Extras]) -> None:
        self._extras = dict(zip(map(id, sentences), extras, strict=True))

    def scores(
        self, points: Tensor, sentences: Sequence[tlb.Sentence], parameters: dict[str, Tensor]
    ) -> dict[str, np.ndarray]:
        longer, is_gold = [], []
        for sentence in sentences:
            (stop, padding), marks = self._extras[id(sentence)], sentence.punctuation
            joined = [*(not mark for mark in marks[:-1]), stop or not marks[-1], padding]
            heads = [*sentence.heads, sentence.heads.index(0) + 1]
            upos = ["X" if joins else "PUNCT" for joins in joined]
            longer.append(tlb.Sentence([*sentence.words, "pad"], heads, upos=upos))
            scored = [w for w, head in enumerate(heads) if head and joined[w] and joined[head - 1]]
            marks.append(True)
            is_gold += [not (marks[word] or marks[heads[word] - 1]) for word in scored]
        padded = torch.cat([points, torch.zeros_like(points[:, :, :1])], dim=2)
        found = super().scores(padded, longer, parameters)["uuas"][:, is_gold]
        return {"uuas": found} | _around_the_root(points, sentences)


def _around_the_root(points: Tensor, sentences: Sequence[tlb.Sentence]) -> dict[str, np.ndarray]:
    """Squared distances from the root to the origin, and for each of its dependents, whether the
    origin is nearer to both of them than they are to each other. Then the tree cannot have the arc.
    """
    roots = [sentence.heads.index(0) for sentence in sentences]
    root = points[:, range(len(sentences)), roots][:, :, None]
    is_dependent = [
        [head == own + 1 and not mark for head, mark in zip(s.heads, s.punctuation, strict=True)]
        for s, own in zip(sentences, roots, strict=True)
    ]
    via_origin = torch.maximum(points.square().sum(-1), root.square().sum(-1))
    displaced = via_origin < (points - root).square().sum(-1)
    return {
        "root_to_origin": root.square().sum(-1).cpu().numpy(),
        "displaced": displaced[:, torch.tensor(is_dependent)].cpu().numpy(),
    }
