"""Which of TransformerLens's weight-processing steps a model has been through.

No flag records them, so each is read from the mark that it leaves. The tests go by
majorities, so that a few edited weights do not hide a step.
"""

from typing import Any

import torch
from torch import Tensor

from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.attention import per_query_head, projection


def _may_be_processed(model: Model) -> bool:
    return not anatomy.is_bridge(model) or getattr(model, "_weights_processed", True)


def _mostly(marks: Tensor) -> bool:
    return marks.float().mean().item() > 0.5


def _has_zero_mean(rows: Tensor) -> bool:
    """Whether most rows sum to zero more exactly than chance would have them."""
    noise = max(torch.finfo(rows.dtype).eps, 1e-5)
    rows = rows.float()
    return _mostly(rows.sum(-1).abs() < noise * rows.norm(dim=-1))


def value_biases_folded(model: Model) -> bool:
    if not _may_be_processed(model):
        return False
    layers = range(model.cfg.n_layers)
    values = torch.stack(
        [(projection(model, i, "v").bias == 0).float().mean().cpu() for i in layers]
    )
    return _mostly(values > 0.5) and any(projection(model, i, "q").bias.any() for i in layers)


def norms_folded(model: Model) -> bool:
    if not _may_be_processed(model):
        return False
    if not anatomy.is_bridge(model):
        # A model that was built here with such norms has no checkpoint, and nothing folded.
        bare = str(model.cfg.normalization_type).endswith("Pre")
        weight = projection(model, 0, "q").weight
        return bare and (bool(model.cfg.original_architecture) or _has_zero_mean(weight.mT))
    gain = norm_parameter(model, 0, "weight")
    return gain is not None and (_mostly(gain == 1) or _mostly(gain == 0))


def norms_dropped(model: Model) -> bool:
    """Asked to fold the norms of a mixture of experts, version 2 discards their gains instead."""
    experts = not anatomy.is_bridge(model) and (model.cfg.num_experts or 1) > 1
    return experts and norms_folded(model) and anatomy.lens_version() < (3, 0)


def embeddings_centred(model: Model) -> bool:
    return _may_be_processed(model) and _has_zero_mean(next(model.embed.parameters())[:1024])


def heads_refactored(model: Model) -> bool:
    """Refactoring splits each head's QK product evenly, so both sides have one Gram matrix."""
    if not _may_be_processed(model):
        return False
    sides = [projection(model, 0, part) for part in ("q", "k")]
    full = [torch.cat([side.weight, side.bias[:, None]], dim=1).float() for side in sides]
    query, key = (per_query_head(side.mT @ side, model.cfg.n_heads, axis=0) for side in full)
    noise = max(anatomy.unit_roundoff(anatomy.dtype_of(model)), 1e-3)
    return _mostly((query - key).norm(dim=(1, 2)) < noise * query.norm(dim=(1, 2)))


def norm_parameter(model: Model, layer: int, kind: str) -> Tensor | None:
    """The "weight" or "bias" of a block's first norm, where it has one."""
    norm: Any = getattr(model.blocks[layer], "ln1", None)
    value = getattr(norm, kind if anatomy.is_bridge(model) else kind[0], None)
    return None if value is None else value.detach()
