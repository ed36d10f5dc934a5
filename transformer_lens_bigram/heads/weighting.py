"""Head weighting, the method of section 4 of Yoshida and Matsumoto, as functions at hook points.

Three of them make each position give what its token gives alone:

1. `without_position` drops the position embedding.
2. `own_values` makes each head output its token's own value v, whatever it attends to.
3. `weighted` turns that into `w * v`, where w is the head's weight in the pattern.

The user's forward passes and our own batches run these same functions.
"""

from collections.abc import Iterable
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from transformer_lens_bigram.heads.intervention import Intervention
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.attention import per_query_head, without_position
from transformer_lens_bigram.model.taps import Stage, Tap

HeadVectors = Float[Tensor, "batch pos head d_head"]


def own_values(model: Model, layers: Iterable[int]) -> list[Tap]:
    """z = v, for every head of these blocks."""
    values: dict[int, HeadVectors] = {}

    def keep(layer: int, value: HeadVectors) -> None:
        values[layer] = value

    def as_output(layer: int, z: HeadVectors) -> HeadVectors:
        return per_query_head(values.pop(layer), model.cfg.n_heads, axis=-2).to(z)

    taps = []
    for layer in layers:
        taps.append(Tap(anatomy.VALUE.format(layer), Stage.READ, partial(keep, layer)))
        taps.append(
            Tap(anatomy.HEAD_OUTPUT.format(layer), Stage.REPLACE, partial(as_output, layer))
        )
    return taps


def weighted(
    z: HeadVectors,
    weights: Float[Tensor, "#token head"],
    fill: Float[Tensor, "head d_head"] | None,
) -> HeadVectors:
    """w * z + (1 - w) * fill. The paper's patterns have no fill."""
    w = weights.to(z).view(*(z.shape[:2] if len(weights) > 1 else (1, 1)), -1, 1)
    # A head that is off stays off even if it overflowed, and its weight keeps a gradient.
    output = w * torch.where(w == 0, z.nan_to_num(0, 0, 0), z)
    return output if fill is None else output + (1 - w) * fill.to(z)


def weighted_heads(intervention: Intervention, layers: Iterable[int], stage: Stage) -> list[Tap]:
    weights, fill = intervention.head_weights, intervention.fill
    return [
        Tap(
            anatomy.HEAD_OUTPUT.format(layer),
            stage,
            partial(
                weighted, weights=weights[:, layer], fill=None if fill is None else fill[layer]
            ),
        )
        for layer in layers
    ]


def _weighted_mlps(weights: Float[Tensor, "#token layer"]) -> list[Tap]:
    def scaled(layer: int, output: Float[Tensor, "*token d_model"]) -> Tensor:
        w = weights[:, layer].to(output)
        return output * (w.view(*output.shape[:-1], 1) if len(w) > 1 else w)

    return [
        Tap(anatomy.MLP_OUTPUT.format(layer), Stage.EDIT, partial(scaled, layer))
        for layer in range(weights.shape[1])
    ]


def _early_read_out(depth: int, n_layers: int) -> list[Tap]:
    """What leaves the first `depth` blocks goes straight to the final norm."""
    kept: list[Tensor] = []

    def keep(stream: Tensor) -> None:
        kept[:] = [stream.clone()]  # later hooks may edit the stream in place

    return [
        Tap(anatomy.RESID_POST.format(depth - 1), Stage.READ, keep),
        Tap(anatomy.RESID_POST.format(n_layers - 1), Stage.REPLACE, lambda x: kept.pop().to(x)),
    ]


def taps_for(
    model: Model,
    intervention: Intervention,
    *,
    keep_context: bool = False,
) -> list[Tap]:
    """All that applies a checked intervention to a pass over its tokens."""
    n_layers, position = model.cfg.n_layers, intervention.position
    layers = range(n_layers)
    if keep_context:
        taps = weighted_heads(intervention, layers, Stage.ABLATE)
    else:
        taps = own_values(model, layers) + weighted_heads(intervention, layers, Stage.EDIT)
        taps += without_position(model)
        if position is not None:
            taps.append(Tap(anatomy.RESID_PRE.format(0), Stage.EDIT, lambda x: x + position.to(x)))
    if intervention.mlp_weights is not None and not model.cfg.attn_only:
        taps += _weighted_mlps(intervention.mlp_weights)
    if intervention.depth is not None and intervention.depth < n_layers:
        taps += _early_read_out(intervention.depth, n_layers)
    return taps
