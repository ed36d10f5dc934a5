"""The context gradient, from section 5 of Yoshida and Matsumoto.

Which context word d would steer the token c toward its follower n?

1. Let f = log p(n | c), with c running alone under the pattern.
2. Suppose that each switched-off head of block l also output `x_l W_V`, as if it attended to a
   word whose residual stream is x_l. Take the direction `z_l = df/dx_l` at `x_l = 0`.
3. Let h_l(d) be the stream that enters block l when d runs alone under the same pattern.
4. d scores the sum over the blocks of `z_l . h_l(d)`.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.errors import TooLittleError
from transformer_lens_bigram.heads.intervention import Intervention
from transformer_lens_bigram.heads.lone_tokens import (
    LoneBatch,
    original_activations,
    run_lone_tokens,
)
from transformer_lens_bigram.heads.patterns import PatternFunction, intervene
from transformer_lens_bigram.heads.support import require_supported
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import frozen
from transformer_lens_bigram.model.devices import rows_that_fit
from transformer_lens_bigram.model.fast.ranking import cross_entropy_gradient
from transformer_lens_bigram.model.processed.recovery import HeadMaps, original_heads
from transformer_lens_bigram.model.taps import Stage, Tap, tapped
from transformer_lens_bigram.model.tokens.vocabulary import vocabulary_of


def gradient_scores(
    model: Model,
    pairs: Int[Tensor, "pair 2"],
    candidates: Int[Tensor, " candidate"],
    pattern: PatternFunction,
    value_bias: bool,
    batch_size: int | None,
) -> Float[Tensor, "pair candidate"]:
    require_supported(model)
    z = _directions(model, pairs, pattern, value_bias, batch_size).flatten(1)
    entering = [anatomy.RESID_PRE.format(layer) for layer in range(model.cfg.n_layers)]
    read = original_activations(model, entering)
    streams = run_lone_tokens(model, candidates, pattern, read=read, batch_size=batch_size)
    return torch.cat([z @ h.flatten(1).T for _, h in streams], dim=1)


def _directions(
    model: Model, pairs: Tensor, pattern: PatternFunction, value_bias: bool, batch_size: int | None
) -> Float[Tensor, "pair layer d_model"]:
    """Steps 1 and 2. With `value_bias`, the switched-off heads also output `b_V`."""
    cfg, heads = model.cfg, original_heads(model)

    def at_the_gradients_point(model: Model, token_ids: Tensor) -> Intervention:
        asked = intervene(model, pattern, token_ids, None)
        if (asked.head_weights[:, : asked.depth] == 1).flatten(1).all(1).any():
            raise TooLittleError(
                "This pattern leaves no head switched off, so context has no way in. "
                "Use one that does, such as fl or mlp."
            )
        if not value_bias:
            return asked
        biases = torch.stack([own.value.bias.to(asked.head_weights.device) for own in heads])
        return replace(asked, fill=biases if asked.fill is None else asked.fill + biases)

    if batch_size is None:  # the backward pass keeps several tensors of the stream's size alive
        batch_size = rows_that_fit(model, 7 * cfg.n_layers * cfg.d_model + cfg.d_vocab, on_cpu=1024)
    read = partial(_gradients, model, pairs[:, 1].to(anatomy.device_of(model)), heads)
    batches = run_lone_tokens(
        model, pairs[:, 0], at_the_gradients_point, read=read, batch_size=batch_size
    )
    return torch.cat([z for _, z in batches])


def _gradients(
    model: Model, followers: Int[Tensor, " pair"], heads: Sequence[HeadMaps], batch: LoneBatch
) -> Float[Tensor, "token layer d_model"]:
    """By the chain rule, `z_l` is the sum over the heads of `(1 - w) * df/d(output) @ W_V.T`."""
    switched_off = 1 - batch.intervention.head_weights.float()
    layers = switched_off.any(dim=2).any(dim=0).nonzero()[:, 0].tolist()
    with torch.enable_grad(), _nudged(model, layers) as nudges:
        logits = anatomy.run(model, batch.tokens)
    wanted = torch.stack([torch.arange(len(logits)).to(followers), followers[batch.places]])
    size = vocabulary_of(model).size
    df_dlogits = cross_entropy_gradient(logits.detach(), wanted, torch.ones(1), size).neg_()
    by_layer = torch.autograd.grad(logits, [*nudges.values()], df_dlogits, materialize_grads=True)
    z = followers.new_zeros(len(logits), len(heads), model.cfg.d_model, dtype=torch.float32)
    for layer, gradient in zip(nudges, by_layer, strict=True):
        by_head = gradient[:, 0].to(z)
        if by_head.ndim == 2:  # taken after the output projection
            w_o = heads[layer].output.to(by_head)
            by_head = (by_head @ w_o.flatten(0, 1).T).unflatten(1, w_o.shape[:2])
        w_v = rearrange(heads[layer].value.weight.to(by_head), "head model d -> (head d) model")
        z[:, layer] = (switched_off[:, layer, :, None].to(by_head) * by_head).flatten(1) @ w_v
    return z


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
            attention = anatomy.attention_of(model.blocks[layer])
            stack.enter_context(attention.register_forward_hook(partial(after_attention, layer)))
        yield nudges
