"""Kinds whose loss is a mean over words. A whole batch of theirs goes through autograd at once."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from transformer_lens_bigram.probing.kinds.kind import Parameters, ProbeKind

NO_TARGET = -1


@dataclass(frozen=True)
class Rows:
    """Sentences that share rows. At each place are the first place and the length of its own."""

    targets: Int[Tensor, "row place target"]
    starts: Int[Tensor, "row place"]
    lengths: Int[Tensor, "row place"]
    sentences: int

    @classmethod
    def of(
        cls,
        places: Sequence[tuple[int, slice]],
        targets: Sequence[Int[Tensor, "word target"]],
        points: Float[Tensor, "probe row place rank"],
    ) -> "Rows":
        laid = np.full((*points.shape[1:3], 2 + max(own.shape[1] for own in targets)), NO_TARGET)
        for (row, words), own in zip(places, targets, strict=True):
            laid[row, words, :2] = words.start, len(own)
            laid[row, words, 2 : 2 + own.shape[1]] = own.cpu().numpy()
        moved = torch.from_numpy(laid).to(points.device)
        return cls(moved[..., 2:], moved[..., 0], moved[..., 1], len(targets))

    @property
    def together(self) -> Bool[Tensor, "row place place"]:
        """Which two places are of one sentence."""
        return self.starts[:, :, None] == self.starts[:, None, :]

    def mean(self, losses: Float[Tensor, "probe row place"]) -> Float[Tensor, " probe"]:
        """Over each sentence's words, and then over the sentences."""
        weights = (self.lengths > 0) / (self.lengths * self.sentences)
        return losses.flatten(1) @ weights.flatten()


class WordKind(ProbeKind):
    """Its `targets` are whole numbers, as [word, target]."""

    @abstractmethod
    def word_losses(
        self, points: Float[Tensor, "probe row place rank"], rows: Rows, parameters: Parameters
    ) -> Float[Tensor, "probe row place"]:
        """Each word's loss. That of padding must only be finite."""

    def loss(self, points: Tensor, targets: Tensor, parameters: Parameters) -> Tensor:
        rows = Rows.of([(0, slice(0, len(targets)))], [targets], points[:, None])
        return rows.mean(self.word_losses(points[:, None], rows, parameters))


def cross_entropy(
    logits: Float[Tensor, "probe *word choice"], targets: Int[Tensor, "*word"]
) -> Float[Tensor, "probe *word"]:
    """It is 0 where there is no target."""
    chosen = targets.clamp(min=0).expand(logits.shape[:-1])[..., None]
    losses = -logits.log_softmax(-1).gather(-1, chosen)[..., 0]
    return losses.masked_fill(targets == NO_TARGET, 0)
