"""The mean loss of a batch and its gradients, for the probes of many layers in one pass.

The mixing and the projection, which are most of the work, are the same for every kind. Their
gradients are written out, so that memory is reused and the mixing's can be left out. A kind only
decides the loss of the points.
"""

from collections.abc import Iterable

import torch
from jaxtyping import Float
from torch import Tensor

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.fast.memory import MemoryPool
from transformer_lens_bigram.probing.kinds.by_word import Rows, WordKind
from transformer_lens_bigram.probing.kinds.kind import Parameters, ProbeKind
from transformer_lens_bigram.probing.kinds.structural import DistanceProbe, squared_distances
from transformer_lens_bigram.probing.probes.batches import PackedPairs, PackedSentences

Points = Float[Tensor, "probe row place rank"]


def mixed(
    states: Float[Tensor, "layer *word d_model"],
    mixing: Float[Tensor, "probe layer"],
    memory: MemoryPool,
) -> Float[Tensor, "probe words d_model"]:
    out = memory.empty(len(mixing), states[0].numel())
    torch.mm(mixing[:, : len(states)], states.flatten(1), out=out)
    return out.view(len(mixing), -1, states.shape[-1])


def has_the_papers_loss(kind: ProbeKind, parameters: Iterable[str]) -> bool:
    own = type(kind).loss, type(kind).targets, list(parameters)
    return own == (DistanceProbe.loss, DistanceProbe.targets, ["projection"])


class Objective:
    """One forward pass. `parameters` are the stacked probes' weights, with the "projection"."""

    def __init__(
        self,
        kind: ProbeKind,
        batch: PackedSentences | PackedPairs,
        parameters: Parameters,
        mixing: Float[Tensor, "probe layer"],
        memory: MemoryPool,
    ) -> None:
        self._batch, self._memory, self._projections = batch, memory, parameters["projection"]
        self._inputs = mixed(batch.states, mixing, memory)
        out = memory.empty(*self._inputs.shape[:2], self._projections.shape[2])
        points = torch.bmm(self._inputs, self._projections, out=out)
        points = points.unflatten(1, batch.states.shape[1:3])
        others = {name: value for name, value in parameters.items() if name != "projection"}
        if isinstance(batch, PackedSentences) and has_the_papers_loss(kind, parameters):
            batch = batch.as_pairs()
        self._loss = (
            _ByHand(batch, points)
            if isinstance(batch, PackedPairs)
            else _ByAutograd(kind, batch, points, others)
        )

    def losses(self) -> Float[Tensor, " probe"]:
        return self._loss.values()

    def gradients(self, *, of_mixing: bool) -> Parameters:
        """Of each parameter by its name, and if it is wanted, of the "mixing". Call it once."""
        slopes, found = self._loss.gradients()
        slopes, out = slopes.flatten(1, 2), self._memory.empty(*self._projections.shape)
        found["projection"] = torch.bmm(self._inputs.mT, slopes, out=out)
        if of_mixing:
            torch.bmm(slopes, self._projections.mT, out=self._inputs)
            found["mixing"] = self._inputs.flatten(1) @ self._batch.states.flatten(1).T
        return found


class _ByAutograd:
    """Any kind's own loss: a sentence at a time, unless the kind takes whole rows."""

    @torch.enable_grad()
    def __init__(
        self, kind: ProbeKind, batch: PackedSentences, points: Points, parameters: Parameters
    ) -> None:
        self._points = points
        self._parameters = {name: p.detach().requires_grad_() for name, p in parameters.items()}
        if isinstance(kind, WordKind) and type(kind).loss is WordKind.loss:
            rows = Rows.of(batch.places, batch.targets, points)
            self._places, self._leaves = [], [whole := points.detach().requires_grad_()]
            self._values = rows.mean(kind.word_losses(whole, rows, self._parameters))
            return
        self._places = batch.places
        self._leaves = [points[:, row, words].requires_grad_() for row, words in batch.places]
        losses = [
            kind.loss(own, targets.to(points.device), self._parameters)
            for own, targets in zip(self._leaves, batch.targets, strict=True)
        ]
        if stray := [loss for loss in losses if getattr(loss, "shape", None) != points.shape[:1]]:
            shape = list(getattr(stray[0], "shape", ()))
            raise InputError(
                f"The loss of {kind.name} must have one value for each of the {len(points)} probes "
                f"on the first axis of the points, not the shape {shape}."
            )
        self._values = torch.stack(losses).mean(0)

    def values(self) -> Float[Tensor, " probe"]:
        return self._values.detach()

    def gradients(self) -> tuple[Points, Parameters]:
        leaves, each = [*self._leaves, *self._parameters.values()], torch.ones_like(self._values)
        found = torch.autograd.grad(self._values, leaves, each, materialize_grads=True)
        slopes = torch.zeros_like(self._points) if self._places else found[0]
        for (row, words), gradient in zip(self._places, found, strict=False):
            slopes[:, row, words] = gradient
        return slopes, dict(zip(self._parameters, found[len(self._leaves) :], strict=True))


class _ByHand:
    """`DistanceProbe.loss` on whole rows at once."""

    def __init__(self, batch: PackedPairs, points: Points) -> None:
        self._points, self._weights = points, batch.weights
        self._errors = squared_distances(points).sub_(batch.distances)

    def values(self) -> Float[Tensor, " probe"]:
        return self._errors.abs().flatten(1) @ self._weights.flatten()

    def gradients(self) -> tuple[Points, Parameters]:
        """A graph Laplacian times the points."""
        pulls = self._errors.sign().mul_(-4 * self._weights)
        pulls.diagonal(dim1=-2, dim2=-1).sub_(pulls.sum(-1))
        return pulls @ self._points, {}
