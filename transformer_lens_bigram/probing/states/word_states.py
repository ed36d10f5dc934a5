"""Word states on disk, as a sequence."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.devices import free_bytes
from transformer_lens_bigram.model.identity import ModelIdentity
from transformer_lens_bigram.probing.states.float16 import Float16States
from transformer_lens_bigram.treebank.alignment import Aligned
from transformer_lens_bigram.treebank.sentence import Sentence, treebank_hash


@dataclass(frozen=True)
class Origin:
    """What made some states. A temporary folder lasts as long as it is held as `scratch`."""

    model: ModelIdentity
    special_tokens: tuple[list[int], list[int]]
    hooks: list[str]
    scratch: object


class _Place(NamedTuple):
    states: Float16States
    words: slice
    merged: int
    unknown: int


class WordStates(Sequence[Tensor | None]):
    """A sequence in which item i is sentence i's `[layer, word, d_model]`, or None if skipped.

    Attributes:
        layers: The layers along the first axis.
        skipped: Why a sentence has no states, by its index in `sentences`.
    """

    def __init__(
        self,
        sentences: list[Sentence],
        layers: list[int],
        files: list[tuple[list[int], list[Aligned], Float16States]],
        skipped: dict[int, str],
        origin: Origin,
    ) -> None:
        # Set first, and so freed first: Windows cannot remove `origin.scratch` while it is mapped.
        self._where: dict[int, _Place] = {}
        self.sentences, self.layers, self.skipped, self.origin = sentences, layers, skipped, origin
        self.width: int = origin.model.sizes[1]
        for members, tokens, states in files:
            start = 0
            for index, aligned in zip(members, tokens, strict=True):
                words = slice(start, start := start + len(aligned.ranges))
                self._where[index] = _Place(states, words, aligned.merged, aligned.unknown)

    def __len__(self) -> int:
        return len(self.sentences)

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        if isinstance(index, range):
            return [self[place] for place in index]
        if index in self.skipped:
            return None
        shape = len(self.layers), len(self.sentences[index]), self.width
        self.read(index, states := torch.empty(shape, dtype=torch.float32))
        return states

    def __repr__(self) -> str:
        return (
            f"WordStates({len(self)} sentences, {len(self.skipped)} skipped, layers {self.layers})"
        )

    def of_layers(self, layers: list[int]) -> "WordStates":
        """The states of only these `layers`, with nothing copied."""
        if not set(layers) <= set(self.layers):
            raise InputError(f"This needs the states of layers {layers}, not only {self.layers}.")
        fewer = copy.copy(self)
        fewer.layers = layers
        return fewer

    def subset(self, indices: Iterable[int]) -> "WordStates":
        """The states of the sentences at these `indices`, with nothing copied or read again."""
        chosen, some = [range(len(self))[index] for index in indices], copy.copy(self)
        some.sentences = [self.sentences[index] for index in chosen]
        some.skipped = {
            new: self.skipped[old] for new, old in enumerate(chosen) if old in self.skipped
        }
        some._where = {
            new: self._where[old] for new, old in enumerate(chosen) if old in self._where
        }
        return some

    def near(self, device: torch.device) -> "WordStates":
        """For reading many times: on an accelerator, as many files as fit in half of its memory."""
        if device.type == "cpu":
            return self
        room, moved = free_bytes(device) // 2, {}
        for key, file in {id(place.states): place.states for place in self._where.values()}.items():
            room -= file.values.nbytes
            moved[key] = file.to(device) if room >= 0 else file
        near = copy.copy(self)
        near._where = {i: p._replace(states=moved[id(p.states)]) for i, p in self._where.items()}
        return near

    def gathered(self, device: torch.device) -> Float16States:
        """On a `device`, the states of the `kept` sentences' words in order, and then zeros."""
        places = [self._where[index] for index in self.kept]
        starts = np.cumsum([0, *(place.words.stop - place.words.start for place in places)])
        whole = Float16States.empty(self.layers, starts[-1] + 1, self.width, device)
        whole.values[-1], whole.exponents[-1] = 0, 0
        by_file: dict[int, list[int]] = {}
        for number, place in enumerate(places):
            by_file.setdefault(id(place.states), []).append(number)
        for numbers in by_file.values():
            file = places[numbers[0]].states
            here = torch.from_numpy(np.r_[tuple(slice(*starts[n : n + 2]) for n in numbers)])
            there = torch.from_numpy(np.r_[tuple(places[n].words for n in numbers)])
            layers = [file.layers.index(layer) for layer in self.layers]
            whole.values[here] = file.values.to(device)[there][:, layers]
            whole.exponents[here] = file.exponents[there][:, layers]
        return whole

    @property
    def kept(self) -> list[int]:
        """The indices of the sentences that have states."""
        return sorted(self._where)

    def summary(self) -> dict[str, Any]:
        """What ties a result to these sentences."""
        sizes = {"sentences": len(self._where), "skipped": len(self.skipped)}
        shares = {"merged_share": self.merged_share, "unknown_share": self.unknown_share}
        return sizes | shares | {"hash": treebank_hash(self.sentences)}

    @property
    def merged_share(self) -> float:
        """The share of words whose tokens, and so whose states, are those of the word before."""
        return self._share(sum(place.merged for place in self._where.values()))

    @property
    def unknown_share(self) -> float:
        """The share of words that the model reads, in whole or in part, as an unknown token."""
        return self._share(sum(place.unknown for place in self._where.values()))

    def _share(self, count: int) -> float:
        return count / max(sum(len(self.sentences[index]) for index in self._where), 1)

    def read(
        self, index: int, out: Float[Tensor, "layer word d_model"], layers: slice = slice(None)
    ) -> None:
        """Write a sentence's states, for a slice of `self.layers`, into `out`."""
        states, words, *_ = self._where[index]
        states.read(self.layers[layers], words, out)
