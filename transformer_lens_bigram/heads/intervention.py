"""What a pattern asks of the model."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from transformer_lens_bigram.errors import InputError, require_count
from transformer_lens_bigram.model.anatomy import Model, device_of, dtype_of


@dataclass(frozen=True)
class Intervention:
    """What a pattern asks of the model. Any axis may have size 1, for a value that is constant.

    Head h of block l outputs `w * v + (1 - w) * fill[l, h]`, where v is the token's own value.

    Attributes:
        head_weights: The weights w, as `[token, layer, head]`.
        fill: What a switched-off head outputs, as `[layer, head, d_head]`. By default, zero.
        position: A vector `[d_model]` that stands in for the position embedding.
        mlp_weights: What each MLP's output is multiplied by, as `[token, layer]`.
        depth: The output of the first so many blocks goes straight to the final norm.
        fits: The fitted patterns that it came from, so that evaluations hold their tokens out.
    """

    head_weights: Float[Tensor, "#token #layer #head"]
    fill: Float[Tensor, "#layer #head #d_head"] | None = None
    position: Float[Tensor, " #d_model"] | None = None
    mlp_weights: Float[Tensor, "#token #layer"] | None = None
    depth: int | None = None
    fits: tuple[Any, ...] = field(default=(), kw_only=True, repr=False, compare=False)

    @property
    def depends_on_tokens(self) -> bool:
        """Whether the weights have a row for each token."""
        return any(w is not None and len(w) > 1 for w in (self.head_weights, self.mlp_weights))

    def checked(self, model: Model, n_tokens: int) -> "Intervention":
        """A valid copy on the model's device, with every axis but the token's at full size."""
        cfg = model.cfg
        token, layer, head = ("token", n_tokens), ("layer", cfg.n_layers), ("head", cfg.n_heads)
        axes = {
            "head_weights": [token, layer, head],
            "fill": [layer, head, ("d_head", cfg.d_head)],
            "position": [("d_model", cfg.d_model)],
            "mlp_weights": [token, layer],
        }
        if self.depth is not None:
            require_count("depth", self.depth, most=cfg.n_layers)
        # A pattern made with NumPy is in float64, which not every device has.
        device, dtype = device_of(model), torch.promote_types(dtype_of(model), torch.float32)
        tensors: dict[str, Any] = {
            name: _checked(name, getattr(self, name), dict(shape)).to(dtype).to(device)
            for name, shape in axes.items()
            if getattr(self, name) is not None or name == "head_weights"
        }
        return replace(self, **tensors)

    def for_tokens(self, rows: slice | Tensor) -> "Intervention":
        """The part that concerns some of the tokens."""

        def part(weights: Any) -> Any:
            return weights if weights is None or len(weights) == 1 else weights[rows]

        return replace(
            self, head_weights=part(self.head_weights), mlp_weights=part(self.mlp_weights)
        )


def _checked(name: str, value: Any, axes: dict[str, int]) -> Tensor:
    expected = ", ".join(f"{axis}={size}" for axis, size in axes.items())
    requirement = f"A pattern's {name} must be a tensor of shape [{expected}], or 1 on any axis"
    try:
        tensor = torch.as_tensor(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{requirement}, not {type(value).__name__}.") from error
    sizes = zip(tensor.shape, axes.values(), strict=False)
    if tensor.ndim != len(axes) or any(size not in (1, full) for size, full in sizes):
        raise InputError(f"{requirement}, not {list(tensor.shape)}.")
    if tensor.is_complex() or not tensor.isfinite().all():
        raise InputError(f"A pattern's {name} must be finite real numbers, with no NaN.")
    return tensor.expand([-1 if axis == "token" else size for axis, size in axes.items()])
