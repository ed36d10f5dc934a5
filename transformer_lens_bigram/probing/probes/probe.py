"""One trained probe, and what a list of them says of some sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import torch
from jaxtyping import Float
from torch import Tensor

from transformer_lens_bigram.model.fast.memory import MemoryPool
from transformer_lens_bigram.model.fast.slicing import runs_of, slices_of
from transformer_lens_bigram.probing.probes.objective import mixed
from transformer_lens_bigram.probing.states.word_states import WordStates

_RUN_WORDS = 512
_GROUP_FLOATS = 2**28

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Probe:
    """`mixing` is gamma * softmax(a), over the layers that end at `layer`. `projection` is B.T."""

    seed: int
    layer: int
    projection: Float[Tensor, "d_model rank"] = field(repr=False)
    mixing: Float[Tensor, " layer"] = field(repr=False)
    epochs: int
    dev_loss: float
    parameters: dict[str, Tensor] = field(default_factory=dict, repr=False)  # its kind's others

    @property
    def reads(self) -> range:
        return range(self.layer + 1 - len(self.mixing), self.layer + 1)


def in_groups(items: Sequence[T], width: int, rank: int) -> list[Sequence[T]]:
    """As many probes together as train in about a gigabyte."""
    floats = 6 * width * rank + 2048 * (width + rank)
    most = max(1, min(_GROUP_FLOATS // floats, 32))
    return [items[group] for group in slices_of(len(items), most)]


def project(
    probes: Sequence[Probe], states: WordStates, device: torch.device
) -> Iterator[tuple[list[int], Float[Tensor, "probe sentence word rank"]]]:
    """The words of sentences of one length, in each probe's space, until all have come."""
    mixing = torch.zeros(len(probes), len(states.layers))
    for row, probe in zip(mixing, probes, strict=True):
        row[[states.layers.index(layer) for layer in probe.reads]] = probe.mixing
    mixing, projections = mixing.to(device), torch.stack([p.projection for p in probes]).to(device)
    memory = MemoryPool(device)
    order = sorted(states.kept, key=lambda index: len(states.sentences[index]))
    lengths = [len(states.sentences[index]) for index in order]
    for run in runs_of(lengths, _RUN_WORDS, padding=0):
        members = order[run]
        batch = memory.empty(len(states.layers), len(members), lengths[run.start], states.width)
        for place, index in enumerate(members):
            states.read(index, batch[:, place])
        yield members, (mixed(batch, mixing, memory) @ projections).unflatten(1, batch.shape[1:3])
