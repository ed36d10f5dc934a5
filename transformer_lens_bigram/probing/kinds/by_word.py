"""Kinds whose loss is a mean over words. A whole batch of theirs goes through autograd at once."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from transformer_lens_bigram.probing.kinds.kind import Parameters, ProbeKind

NO_TARGET = -1


@dataclass(frozen=True)
class Rows:
    """A batch in which several sentences share a row. Padding has -1 everywhere.

    Attributes:
        targets: What the kind's `targets` gave for the word at each place.
        starts: The place of the first word of its sentence.
        lengths: The number of words in its sentence.
        sentences: The number of sentences in the batch.
    """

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

    def pair_means(
        self, loss: Callable[[Tensor], Tensor], first: int
    ) -> Float[Tensor, "probe row place"]:
        """Each word's mean loss over the words of its sentence, for targets that concern pairs.

        Args:
            loss: From those targets, as `[row, place, place]`, to each probe's loss on each pair.
            first: Where among a word's targets those for its sentence's words begin.
        """
        within = (
            torch.arange(self.starts.shape[1], device=self.starts.device) - self.starts[..., None]
        )
        by_pair = self.targets.gather(2, (first + within).clamp(0, self.targets.shape[2] - 1))
        return (loss(by_pair) * self.together).sum(-1) / self.lengths

    def mean(self, losses: Float[Tensor, "probe row place"]) -> Float[Tensor, " probe"]:
        """Over each sentence's words, and then over the sentences."""
        weights = (self.lengths > 0) / (self.lengths * self.sentences)
        return losses.flatten(1) @ weights.flatten()


class WordKind(ProbeKind):
    """A `ProbeKind` that gives `word_losses` in place of `loss`, and so trains much faster.

    Its `targets` are whole numbers, as `[word, target]`.
    """

    @abstractmethod
    def word_losses(
        self, points: Float[Tensor, "probe row place rank"], rows: Rows, parameters: Parameters
    ) -> Float[Tensor, "probe row place"]:
        """Each word's loss, as `[probe, row, place]`. That of padding must only be finite.

        Args:
            points: The batch's words in each probe's space, as `[probe, row, place, rank]`.
            rows: Their targets, and which sentence each belongs to.
            parameters: The probes' weights, but for the projection.
        """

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
