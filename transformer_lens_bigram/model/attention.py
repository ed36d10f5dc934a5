"""Attention weights in one layout, and what block 0 makes of a lone token."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor, nn

from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.hooking import activations
from transformer_lens_bigram.model.taps import Stage, Tap

Role = Literal["q", "k", "v", "o"]


@dataclass(frozen=True)
class Projection:
    """Views of a linear map's weights. Keys and values may have fewer heads than queries."""

    weight: Float[Tensor, "head d_in d_out"]
    bias: Float[Tensor, "..."]  # [head, d_head], or [d_model] for the output


def projection(model: Model, layer: int, role: Role) -> Projection:
    attention = model.blocks[layer].attn
    if not anatomy.is_bridge(model):
        weight, bias = (getattr(attention, f"{kind}_{role.upper()}") for kind in "Wb")
        if not weight.is_floating_point():
            raise anatomy.not_whole(model, "This needs")
        return Projection(weight.detach(), bias.detach())
    cfg = model.cfg
    width = cfg.n_heads * cfg.d_head if role == "o" else cfg.d_model
    if anatomy.is_general(model):
        whole = _linear_map(model, attention.maps[role], width)
        weight, bias = (attention.share_of(role, part) for part in whole)
    else:
        weight, bias = _linear_map(model, getattr(attention, role).original_component, width)
    if role == "o":
        return Projection(rearrange(weight, "(head d) model -> head d model", d=cfg.d_head), bias)
    weight = rearrange(weight, "model (head d) -> head model d", d=cfg.d_head)
    return Projection(weight, bias.reshape(-1, cfg.d_head))


@torch.no_grad()
def _linear_map(
    model: Model, linear: Any, width: int
) -> tuple[Float[Tensor, "d_in d_out"], Float[Tensor, " d_out"]]:
    """The weight and the bias. Those that cannot be read are measured, a row at a time."""
    device = anatomy.device_of(model)
    if type(linear).__name__ in ("Linear", "Conv1D") and _is_bare(linear):
        # GPT-2's Conv1D stores [in, out]; the bridge's own W_Q has to guess for a square matrix.
        weight = linear.weight.T if isinstance(linear, nn.Linear) else linear.weight
        bias = weight.new_zeros(weight.shape[1]) if linear.bias is None else linear.bias
        return weight.detach().to(device), bias.detach().to(device)
    inputs = torch.eye(width + 1, width, dtype=anatomy.dtype_of(model), device=device)
    outputs = linear.forward(inputs[None])[0].to(device)
    return outputs[:-1] - outputs[-1], outputs[-1]


def _is_bare(linear: nn.Module) -> bool:
    """An adapter, such as LoRA's, has modules inside it."""
    return anatomy.is_whole(linear) and not list(linear.children())


def per_query_head(grouped: Tensor, n_heads: int, axis: int) -> Tensor:
    """Repeat each key or value head for the query heads that share it."""
    shared_by = n_heads // grouped.shape[axis]
    return grouped if shared_by == 1 else grouped.repeat_interleave(shared_by, dim=axis)


def without_position(model: Model) -> list[Tap]:
    """The position embedding is zero. Rotary and ALiBi models add none."""
    if not anatomy.has_position_embedding(model):
        return []
    return [Tap(anatomy.POSITION, Stage.REPLACE, torch.zeros_like)]


def embeddings(model: Model, token_ids: Int[Tensor, " token"]) -> Float[Tensor, "token d_model"]:
    """What enters block 0, with no position: after Gemma's scaling and Bloom's embedding norm."""
    entry = anatomy.RESID_PRE.format(0)
    tokens = token_ids[:, None].to(anatomy.device_of(model))
    return activations(model, tokens, [], edits=without_position(model), stop_at=entry)[entry][:, 0]


def queries_and_keys(
    model: Model, inputs: Float[Tensor, "token d_model"]
) -> tuple[Float[Tensor, "token head d_head"], Float[Tensor, "token head d_head"]]:
    """Block 0's own queries and keys for these inputs: after every norm, at position 0."""
    stages = {
        role: [f"blocks.0.attn.hook_{stage}" for stage in (role, f"{role}_normed", f"rot_{role}")]
        for role in "qk"
    }
    seen = _fed(model, inputs, [0], stages["q"] + stages["k"], anatomy.HEAD_OUTPUT.format(0))

    def last_stage(role: str) -> Tensor:
        latest = [value for name, value in seen.items() if name in stages[role]][-1]
        heads = latest.reshape(len(inputs), -1, model.cfg.d_head)
        return per_query_head(heads, model.cfg.n_heads, axis=1).float()

    return last_stage("q"), last_stage("k")


def values_of(
    model: Model, inputs: Float[Tensor, "token d_model"], n_layers: int
) -> list[Float[Tensor, "token head d_head"]]:
    """On the CPU, the values of each of the first blocks, if these inputs entered that block."""
    names = [anatomy.VALUE.format(layer) for layer in range(n_layers)]
    seen = _fed(model, inputs, range(n_layers), names, stop_at=names[-1])
    return [per_query_head(seen[name][:, 0], model.cfg.n_heads, 1).float().cpu() for name in names]


def _fed(
    model: Model, inputs: Tensor, layers: Iterable[int], names: list[str], stop_at: str
) -> dict[str, Tensor]:
    tokens = torch.zeros(len(inputs), 1, dtype=torch.long, device=anatomy.device_of(model))
    feeds = [
        Tap(anatomy.RESID_PRE.format(layer), Stage.REPLACE, lambda resid: inputs[:, None].to(resid))
        for layer in layers
    ]
    return activations(model, tokens, names, edits=without_position(model) + feeds, stop_at=stop_at)
