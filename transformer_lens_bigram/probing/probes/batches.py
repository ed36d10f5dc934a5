"""Training batches, in which several sentences share a row and almost nothing is padding."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.fast.memory import MemoryPool
from transformer_lens_bigram.probing.kinds.kind import ProbeKind
from transformer_lens_bigram.probing.states.word_states import WordStates

_SHORTEST_ROW = 32


@dataclass(frozen=True)
class PackedSentences:
    """Each sentence has its `targets`, on the CPU, and its words' `places` in one of the rows."""

    states: Float[Tensor, "layer row place d_model"]
    places: list[tuple[int, slice]]
    targets: list[Tensor]

    def as_pairs(self) -> "PackedPairs":
        """For targets that are tree distances."""
        rows, width = self.states.shape[1:3]
        distances, weights = both = np.zeros((2, rows, width, width), np.float32)
        for (row, words), own in zip(self.places, self.targets, strict=True):
            distances[row, words, words] = own.numpy()
            weights[row, words, words] = 1 / (own.numel() * len(self.targets))
        return PackedPairs(self.states, *torch.from_numpy(both).to(self.states.device))


@dataclass(frozen=True)
class PackedPairs:
    """Each two words' distance and weight in the loss, which is 0 across sentences."""

    states: Float[Tensor, "layer row place d_model"]
    distances: Float[Tensor, "row place place"]
    weights: Float[Tensor, "row place place"]


def packed(lengths: Sequence[int]) -> tuple[list[tuple[int, int]], int, int]:
    """Each sentence's row and first place, the number of rows, and their length."""
    count = max(1, sum(lengths) // max(*lengths, _SHORTEST_ROW))
    rows, places = [(0, row) for row in range(count)], [(0, 0)] * len(lengths)
    for item in sorted(range(len(lengths)), key=lambda item: -lengths[item]):
        start, row = rows[0]
        places[item] = row, start
        heapq.heapreplace(rows, (start + lengths[item], row))
    return places, count, max(rows)[0]


class Examples:
    """The sentences that have states, with what a probe should say of each."""

    def __init__(
        self, states: WordStates, kind: ProbeKind, device: torch.device, name: str
    ) -> None:
        self._kept = states.kept
        if not self._kept:
            raise InputError(f"There is no {name} sentence that this model can read.")
        self.states, self.device, self._memory = states, device, MemoryPool(device)
        given = (torch.as_tensor(kind.targets(states.sentences[i])) for i in self._kept)
        # The points are in float32, and not every device has NumPy's float64.
        self.targets = [own.float() if own.is_floating_point() else own for own in given]

    @cached_property
    def _near(self) -> WordStates:
        return self.states.near(self.device)

    def __len__(self) -> int:
        return len(self.targets)

    def batches(self, order: Sequence[int], size: int, layers: slice) -> Iterator[PackedSentences]:
        for first in range(0, len(order), size):
            yield self._batch(order[first : first + size], layers)

    def _batch(self, members: Sequence[int], layers: slice) -> PackedSentences:
        lengths = [len(self.states.sentences[self._kept[member]]) for member in members]
        starts, rows, width = packed(lengths)
        states = self._memory.empty(len(self.states.layers[layers]), rows, width, self.states.width)
        places, filled = [], [0] * rows
        for member, length, (row, start) in zip(members, lengths, starts, strict=True):
            places.append((row, words := slice(start, start + length)))
            self._near.read(self._kept[member], states[:, row, words], layers)
            filled[row] = max(filled[row], words.stop)
        for row, end in enumerate(filled):
            if end < width:
                states[:, row, end:] = 0
        return PackedSentences(states, places, [self.targets[member] for member in members])
