"""A quick form of the activation that GPT-2 and its kin use."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from transformer_lens_bigram.model.fast.memory import MemoryPool, in_row_blocks, is_plain


def tanh_gelu(values: Float[Tensor, "... d_mlp"], memory: MemoryPool) -> Float[Tensor, "... d_mlp"]:
    """GPT-2's GELU as x * sigmoid(ax + bx^3): twice as quick as torch's, whose tanh is slow."""
    if not is_plain(values):
        return nn.functional.gelu(values, approximate="tanh")
    return _TanhGelu.apply(values.reshape(-1, values.shape[-1]), memory).view(values.shape)


class _TanhGelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, memory: MemoryPool) -> Tensor:
        ctx.save_for_backward(values)
        ctx.memory = memory
        result, slope = memory.empty(*values.shape), (8 / torch.pi) ** 0.5
        linear_term = values.new_tensor(slope)

        def work(rows: slice) -> None:
            x = values[rows]
            torch.addcmul(linear_term, x, x, value=0.044715 * slope, out=result[rows])
            result[rows].mul_(x).sigmoid_().mul_(x)

        in_row_blocks(work, values)
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        (values,), result = ctx.saved_tensors, ctx.memory.empty(*upstream.shape)

        def work(rows: slice) -> None:
            derivative = torch.ops.aten.gelu_backward.grad_input
            derivative(upstream[rows], values[rows], approximate="tanh", grad_input=result[rows])

        in_row_blocks(work, values)
        return result, None
