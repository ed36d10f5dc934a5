"""Training batches, in which several sentences share a row and almost nothing is padding."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.probing.analysis.trees import tree_depths, tree_distances
from transformer_lens_bigram.probing.states.word_states import WordStates

TARGETS = {"distance": tree_distances, "depth": tree_depths}
_SHORTEST_ROW = 32


@dataclass(frozen=True)
class Batch:
    """`weights` turn absolute errors into the loss. They are 0 on padding and across sentences."""

    states: Float[Tensor, "layer row place d_model"]
    targets: Float[Tensor, "row place *other_place"]
    weights: Float[Tensor, "row place *other_place"]
    sentences: int


class Buffer:
    """Memory that is used again at every step, since fresh pages are slow."""

    def __init__(self, device: torch.device) -> None:
        self._memory = torch.empty(0, dtype=torch.float32, device=device)

    def shaped(self, *shape: int) -> Tensor:
        size = int(np.prod(shape))
        if size > len(self._memory):
            self._memory = self._memory.new_empty(size + size // 4)
        return self._memory[:size].view(shape)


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

    def __init__(self, states: WordStates, target: str, device: torch.device, name: str) -> None:
        self._kept = states.kept
        if not self._kept:
            raise InputError(f"There is no {name} sentence that this model can read.")
        self.states, self.device, self._buffer = states, device, Buffer(device)
        self._near = states.near(device)
        self._targets = [TARGETS[target](states.sentences[index].heads) for index in self._kept]

    def __len__(self) -> int:
        return len(self._targets)

    def batches(self, order: Sequence[int], size: int, layers: slice) -> Iterator[Batch]:
        """A batch's states are overwritten by the next one's."""
        for first in range(0, len(order), size):
            yield self._batch(order[first : first + size], layers)

    def _batch(self, members: Sequence[int], layers: slice) -> Batch:
        gold = [self._targets[member] for member in members]
        places, rows, length = packed(list(map(len, gold)))
        depth, axes = len(self.states.layers[layers]), gold[0].ndim
        states = self._buffer.shaped(depth, rows, length, self.states.width)
        targets, weights = np.zeros((2, rows, *[length] * axes), np.float32)
        filled = [0] * rows
        for member, values, (row, start) in zip(members, gold, places, strict=True):
            words = slice(start, start + len(values))
            self._near.read(self._kept[member], states[:, row, words], layers)
            block = (row, *[words] * axes)
            targets[block], weights[block] = values, 1 / (values.size * len(members))
            filled[row] = max(filled[row], words.stop)
        for row, end in enumerate(filled):
            if end < length:
                states[:, row, end:] = 0
        moved = (torch.from_numpy(array).to(self.device) for array in (targets, weights))
        return Batch(states, *moved, sentences=len(members))  # type: ignore[misc,arg-type]
