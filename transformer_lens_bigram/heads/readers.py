"""What the fast path can read from lone tokens besides logits, in the trained model's terms."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.heads.runner import Batch, Reader
from transformer_lens_bigram.heads.weighting import taps_for
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import frozen
from transformer_lens_bigram.model.hooking import activations, undisturbed
from transformer_lens_bigram.model.recovery import HeadMaps, uncentred_twin, with_original_means
from transformer_lens_bigram.model.taps import Stage, Tap, tapped
from transformer_lens_bigram.model.vocabulary import vocabulary_of
from transformer_lens_bigram.model.workspace import in_row_blocks


def original_activations(model: Model, names: Sequence[str]) -> Reader:
    """Vectors of the residual stream, [token, name, d_model]. The pass ends at the last name."""
    twin = uncentred_twin(model)

    def stacked(one: Model, tokens: Tensor, edits: list[Tap]) -> Tensor:
        seen = activations(one, tokens, names, edits=edits, stop_at=names[-1])
        return torch.stack([seen[name].reshape(len(tokens), -1) for name in names], dim=1).float()

    def read(batch: Batch) -> Float[Tensor, "token name d_model"]:
        with batch.weighted():
            live = stacked(model, batch.tokens, [])
        if twin is None:
            return live
        with undisturbed(twin):
            tokens = batch.tokens.to(anatomy.device_of(twin))
            original = stacked(twin, tokens, taps_for(twin, batch.intervention))
        return with_original_means(model, live, original.to(live))

    return read


def context_gradients(
    model: Model, targets: Int[Tensor, " token"], heads: Sequence[HeadMaps]
) -> Reader:
    """d log p(target) / d x_l at 0, where the switched-off heads of block l add `x_l W_V`."""
    size, targets = vocabulary_of(model).size, targets.to(anatomy.device_of(model))

    def read(batch: Batch) -> Float[Tensor, "token layer d_model"]:
        switched_off = 1 - batch.intervention.head_weights.float()
        layers = switched_off.any(dim=2).any(dim=0).nonzero()[:, 0].tolist()
        with torch.enable_grad(), batch.weighted(), _nudged(model, layers) as nudges:
            logits = anatomy.run(model, batch.tokens)
        where = torch.stack([torch.arange(len(logits)).to(targets), targets[batch.places]])
        upstream = cross_entropy_gradient(logits.detach(), where, torch.ones(1), size)
        gradients = torch.autograd.grad(
            logits, list(nudges.values()), upstream, materialize_grads=True
        )
        result = targets.new_zeros(len(logits), len(heads), model.cfg.d_model, dtype=torch.float32)
        for layer, gradient in zip(nudges, gradients, strict=True):
            by_head = gradient[:, 0].float()
            if by_head.ndim == 2:  # taken after the output projection
                output = heads[layer].output.to(by_head)
                by_head = (by_head @ output.flatten(0, 1).T).unflatten(1, output.shape[:2])
            by_head = by_head * switched_off[:, layer, :, None].to(by_head)
            value = rearrange(
                heads[layer].value.weight.to(by_head), "head model d -> (head d) model"
            )
            result[:, layer] = -by_head.flatten(1) @ value
        return result

    return read


@contextmanager
def _nudged(model: Model, layers: list[int]) -> Iterator[dict[int, Tensor]]:
    """Add a zero to these blocks' head outputs, to take gradients by.

    Where a shortcut skips the attention, the zero goes on the attention's output instead.
    """
    nudges: dict[int, Tensor] = {}

    def nudge(layer: int, activation: Tensor) -> Tensor:
        if layer in nudges:
            return activation
        nudges[layer] = torch.zeros_like(activation, requires_grad=True)
        return activation + nudges[layer]

    def after_attention(layer: int, module: Any, inputs: Any, output: Any) -> Any:
        if isinstance(output, Tensor):
            return nudge(layer, output)
        return (nudge(layer, output[0]), *output[1:])

    at_heads = [Tap(anatomy.HEAD_OUTPUT.format(i), Stage.EDIT, partial(nudge, i)) for i in layers]
    with frozen(model), tapped(model, at_heads), ExitStack() as stack:
        for layer in layers:
            attention = model.blocks[layer].attn
            stack.enter_context(attention.register_forward_hook(partial(after_attention, layer)))
        yield nudges


def cross_entropy_gradient(
    logits: Float[Tensor, "token 1 d_vocab"],
    where: Int[Tensor, "2 entry"],
    shares: Float[Tensor, " entry"],
    size: int,
) -> Float[Tensor, "token 1 d_vocab"]:
    """With respect to the logits: softmax less the shares at distinct (row, token) places."""
    gradient = torch.empty_like(logits)
    gradient[..., size:] = 0

    def work(rows: slice) -> None:
        gradient[rows, :, :size] = logits[rows, :, :size].softmax(-1)

    in_row_blocks(work, logits[:, 0])
    gradient[where[0], 0, where[1]] -= shares.to(gradient)
    return gradient
