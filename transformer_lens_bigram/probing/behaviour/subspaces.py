"""Removing a subspace from the residual stream, and drawing random ones to compare it with."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.probing.states.word_states import WordStates

Basis = Float[np.ndarray, "d_model rank"]
_STEEPEST, _HALVINGS = 16, 20


@dataclass(frozen=True)
class Spread:
    """The mean of the words' states at one layer, and the principal axes around it."""

    mean: Float[np.ndarray, " d_model"]
    variances: Float[np.ndarray, " axis"]
    axes: Float[np.ndarray, "d_model axis"]

    @classmethod
    def of(cls, states: WordStates, layer: int) -> "Spread":
        # With no token before it, the first word's state is an outlier, and is spared.
        own, first = states.of_layers([layer]), 0 if states.origin.special_tokens[0] else 1
        sums = torch.zeros(own.width + 1, own.width + 1, dtype=torch.float64)
        for index in own.kept:
            words = torch.nn.functional.pad(own[index][0, first:].double(), (0, 1), value=1)
            sums.addmm_(words.T, words)
        if (count := int(sums[-1, -1])) <= own.width:
            raise InputError(
                f"The states' variance needs over {own.width:,} words, and these sentences have "
                f"{count:,}. Give more, such as the probes' dev set."
            )
        moments = sums[:-1].numpy() / count
        variances, axes = np.linalg.eigh(moments[:, :-1] - np.outer(moments[:, -1], moments[:, -1]))
        return cls(moments[:, -1], variances.clip(min=1e-9 * variances[-1]), axes)

    def share(self, basis: Basis) -> float:
        """The share of the variance that lies in a subspace."""
        return self.variances @ np.square(self.axes.T @ basis).sum(1) / self.variances.sum()

    def random_like(self, basis: Basis, random: np.random.Generator) -> dict[str, Basis]:
        """The second is the first, tilted to the large or small axes until its share is right."""
        noise, wanted = random.normal(size=basis.shape), self.share(basis)
        logs = np.log(self.variances / np.median(self.variances))

        def tilted(power: float) -> Basis:
            return self.axes @ np.linalg.qr(np.exp(power * logs / 2)[:, None] * noise)[0]

        low, high = -float(_STEEPEST), float(_STEEPEST)
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (middle, high) if self.share(tilted(middle)) < wanted else (low, middle)
        return {"random, same rank": tilted(0), "random, same variance": tilted(low)}


class Removal:
    """The first position is spared, since a model's opening token has a huge state of its own."""

    def __init__(self, basis: Basis, spread: Spread) -> None:
        self._basis, self._mean = (torch.from_numpy(a).float() for a in (basis, spread.mean))

    def __call__(self, stream: Float[Tensor, "batch pos d_model"], hook: Any = None) -> Tensor:
        basis, rest = self._basis.to(stream.device), stream[:, 1:].float()
        inside = (rest - self._mean.to(stream.device)) @ basis @ basis.T
        return torch.cat([stream[:, :1], (rest - inside).to(stream.dtype)], dim=1)
