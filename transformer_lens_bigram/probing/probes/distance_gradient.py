"""The probes' loss and its gradients, for the probes of many layers in one pass.

Distances come from each row's Gram matrix, so no [word, word, rank] tensor is formed. The
gradients are written out, so that the large tensors are reused and the mixing gradient, which
is a third of the work, can be left out.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from transformer_lens_bigram.probing.probes.batches import Batch, Buffer


def mixed(
    states: Float[Tensor, "layer *word d_model"],
    mixing: Float[Tensor, "probe layer"],
    buffer: Buffer,
) -> Float[Tensor, "probe words d_model"]:
    out = buffer.shaped(len(mixing), states[0].numel())
    torch.mm(mixing[:, : len(states)], states.flatten(1), out=out)
    return out.view(len(mixing), -1, states.shape[-1])


def squared_distances(points: Float[Tensor, "*set word rank"]) -> Float[Tensor, "*set word word"]:
    gram = points @ points.mT
    norms = gram.diagonal(dim1=-2, dim2=-1).clone()
    return gram.mul_(-2).add_(norms[..., None]).add_(norms[..., None, :])


class Objective:
    """Each call makes a forward pass, whose gradients can be asked for until the next."""

    def __init__(self, device: torch.device) -> None:
        self._mixed, self._points = Buffer(device), Buffer(device)

    def forward(
        self,
        batch: Batch,
        projections: Float[Tensor, "probe d_model rank"],
        mixing: Float[Tensor, "probe layer"],
    ) -> None:
        self._batch, self._projections = batch, projections
        self._inputs = mixed(batch.states, mixing, self._mixed)
        out = self._points.shaped(*self._inputs.shape[:2], projections.shape[2])
        points = torch.bmm(self._inputs, projections, out=out).unflatten(1, batch.targets.shape[:2])
        self._pairs = batch.targets.ndim == 3
        predicted = squared_distances(points) if self._pairs else points.square().sum(-1)
        self._outputs, self._errors = points, predicted.sub_(batch.targets)

    def losses(self) -> Float[Tensor, " probe"]:
        return self._errors.abs().flatten(1) @ self._batch.weights.flatten()

    def projection_gradient(self, out: Float[Tensor, "probe d_model rank"]) -> None:
        if self._pairs:  # the gradient is a graph Laplacian times the points
            pulls = self._errors.sign().mul_(-4 * self._batch.weights)
            pulls.diagonal(dim1=-2, dim2=-1).sub_(pulls.sum(-1))
            slopes = pulls @ self._outputs
        else:
            slopes = self._errors.sign().mul_(2 * self._batch.weights)[..., None] * self._outputs
        self._slopes = slopes.flatten(1, 2)
        torch.bmm(self._inputs.mT, self._slopes, out=out)

    def mixing_gradient(self) -> Float[Tensor, "probe layer"]:
        """Call it last: it overwrites what the projections' gradient is made from."""
        torch.bmm(self._slopes, self._projections.mT, out=self._inputs)
        return self._inputs.flatten(1) @ self._batch.states.flatten(1).T
