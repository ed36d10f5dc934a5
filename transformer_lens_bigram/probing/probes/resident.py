"""Batches that an accelerator puts together itself, from a list of their words.

Copying each sentence, and building its targets on the host, takes a GPU far longer than the step.
"""

from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from transformer_lens_bigram.model.devices import free_bytes
from transformer_lens_bigram.probing.probes.batches import Examples, PackedPairs, packed

_ROWS, _WIDTH = 2, 16  # batches are padded to multiples of these, so that few shapes occur


_COPIES: WeakKeyDictionary[Examples, "ResidentExamples | None"] = WeakKeyDictionary()


def resident_copy(examples: Examples) -> "ResidentExamples | None":
    """None on a CPU, or if the states would take over half of the device's free memory."""
    if examples not in _COPIES:
        states, device = examples.states, examples.device
        needed = 2 * sum(map(len, examples.targets)) * len(states.layers) * states.width
        fits = device.type != "cpu" and needed < free_bytes(device) // 2
        _COPIES[examples] = ResidentExamples(examples) if fits else None
    return _COPIES[examples]


class ResidentExamples:
    """The states and tree distances of all the sentences. The last word is padding."""

    def __init__(self, examples: Examples) -> None:
        states, self.device = examples.states, examples.device
        self._lengths = np.array(list(map(len, examples.targets)))
        self._starts = np.cumsum([0, *self._lengths])
        whole = states.gathered(self.device)
        self._values, self._scales = whole.values, whole.exponents.float().exp2().to(self.device)

        lengths = np.append(self._lengths, 1)
        sentence = np.repeat(np.arange(len(lengths)), lengths)
        place, length = np.arange(len(sentence)) - self._starts[sentence], lengths[sentence]
        row_start = np.cumsum([0, *self._lengths**2])[sentence] + place * length
        self._facts = torch.from_numpy(np.stack([sentence, place, row_start])).to(self.device)
        self._shares = torch.tensor(np.append(1 / length[:-1] ** 2, 0)).float().to(self.device)
        flat = [own.flatten().float() for own in examples.targets]
        self._distances = torch.cat([*flat, torch.zeros(1)]).to(self.device)

    def word_lists(self, order: Sequence[int], size: int) -> Iterator[Int[Tensor, "row place"]]:
        """Each batch's words. Those of all the batches go to the device in one copy."""
        lists = []
        for first in range(0, len(order), size):
            members = order[first : first + size]
            places, rows, width = packed(self._lengths[members].tolist())
            words = np.full((rows + -rows % _ROWS, width + -width % _WIDTH), self._starts[-1])
            for member, (row, start) in zip(members, places, strict=True):
                words[row, start : start + self._lengths[member]] = range(
                    *self._starts[member : member + 2]
                )
            lists.append(words)
        flat = torch.from_numpy(np.concatenate([words.ravel() for words in lists])).to(self.device)
        parts = flat.split([words.size for words in lists])
        return (part.view(words.shape) for part, words in zip(parts, lists, strict=True))

    def batch(self, words: Int[Tensor, "row place"], layers: slice) -> PackedPairs:
        """It neither waits for the device nor copies to it, so it can be part of a CUDA graph."""
        sentence, place, row_start = self._facts[:, words]
        together = sentence[:, :, None] == sentence[:, None]
        distances = self._distances[(row_start[:, :, None] + place[:, None]) * together]
        shares = self._shares[words]
        count = ((place == 0) & (shares > 0)).sum()
        states = self._values[:, layers][words] * self._scales[:, layers][words][..., None]
        weights = together * (shares / count)[:, :, None]
        return PackedPairs(states.movedim(2, 0).contiguous(), distances, weights)
