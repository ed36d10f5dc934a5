"""Float32 matrix products on a CPU, where torch's default can be far from the quickest.

Other devices and dtypes keep plain torch.
"""

import os
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.anatomy import agree
from transformer_lens_bigram.model.fast.memory import MemoryPool, is_plain
from transformer_lens_bigram.model.fast.slicing import slices_of

KERNEL_VARIABLE = "TL_BIGRAM_KERNEL"

_WORTH_COPYING = 5000  # tokens
_WORTH_ONEDNN = 1e11  # floating-point operations
_PACKED_BYTES = 2**30
_FEWEST_ROWS = 16
_COLUMNS = 4096  # the unembedding goes in parts, so that temporary copies stay small
_CACHED_COLUMNS = 1024  # for torch's product, parts of this width save a quarter of its time


class _Product(torch.autograd.Function):
    """A kernel's product with constant weights. The libraries give it no backward pass."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, kernel: Any) -> Any:
        ctx.weight, ctx.kernel = weight, kernel
        return kernel.product(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        return ctx.kernel.product(upstream, ctx.weight.T, None), None, None, None


def _are_constant(*tensors: Tensor | None) -> bool:
    return not (torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors))


class Kernel(TorchFunctionMode):
    """While entered, sends the linear layers of any model to `product`.

    Gradients flow to a layer's inputs. A layer whose weights need one is left to torch.
    """

    name = "torch"
    may_copy = True  # whether the job is long enough to repay a copy of the weights

    def __init__(self, memory: MemoryPool) -> None:
        super().__init__()
        self.memory = memory

    def product(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """`inputs [row, in] @ weight [in, out] + bias [out]`."""
        result = self.memory.empty(len(inputs), weight.shape[1])
        width = weight.shape[1]
        for columns in slices_of(width, _CACHED_COLUMNS if width > _COLUMNS else width):
            if bias is None:
                torch.mm(inputs, weight[:, columns], out=result[:, columns])
            else:
                torch.addmm(bias[columns], inputs, weight[:, columns], out=result[:, columns])
        return result

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        operands = None if kwargs else _linear_operands(func, args)
        if operands is None or not (is_plain(*operands) and _are_constant(*operands[1:])):
            return func(*args, **(kwargs or {}))
        inputs, weight, bias = operands
        result = _Product.apply(inputs.reshape(-1, len(weight)), weight, bias, self)
        return result.view(*inputs.shape[:-1], -1)


def _linear_operands(func: Any, args: tuple[Any, ...]) -> tuple[Any, Any, Any] | None:
    if func is nn.functional.linear and args[1].ndim == 2:
        inputs, weight, bias = args[0], args[1].T, args[2] if len(args) > 2 else None
    elif func is torch.addmm:
        bias, inputs, weight = args
    elif func in (torch.matmul, Tensor.matmul, Tensor.__matmul__):
        (inputs, weight), bias = args, None
    else:
        return None
    fits = weight.ndim == 2 and inputs.shape[-1:] == weight.shape[:1]
    fits = fits and (bias is None or bias.shape == weight.shape[1:])
    worthwhile = fits and weight.numel() and inputs.numel() >= _FEWEST_ROWS * len(weight)
    return (inputs, weight, bias) if worthwhile else None


class _OneDnn(Kernel):
    """A short job reads the weights where they lie. A long one packs them, and gains a tenth."""

    name = "onednn"

    def __init__(self, memory: MemoryPool) -> None:
        super().__init__(memory)
        self._packed: dict[Any, tuple[Tensor, Tensor]] = {}
        self._packed_bytes = 0

    def _packed_copy(self, weight: Tensor, rows: int) -> Tensor | None:
        """A parameter in oneDNN's own layout, kept as long as this kernel."""
        key = (weight.data_ptr(), weight.shape, weight.stride())
        owner = weight if weight._base is None else weight._base
        if key not in self._packed:
            has_room = self.may_copy and self._packed_bytes <= _PACKED_BYTES
            if not (has_room and isinstance(owner, nn.Parameter)):
                return None
            self._packed_bytes += weight.nbytes
            dense = weight.detach().T.contiguous()
            packed = torch.ops.mkldnn._reorder_linear_weight(dense, max(rows, 1024))
            self._packed[key] = owner, packed
        return self._packed[key][1]

    def _part(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        by_output = self._packed_copy(weight, len(inputs))
        if by_output is None and weight.stride(1) == 1:
            # Stored [in, out], which a linear layer's backward pass reads with no transposing.
            result = torch.ops.aten.mkldnn_linear_backward_input(
                [len(inputs), weight.shape[1]], inputs.to_mkldnn(), weight.detach().contiguous()
            ).to_dense()
            return result if bias is None else result.add_(bias)
        if by_output is None:  # on a strided view the product is thousands of times slower
            by_output = weight.detach().T.contiguous()
        return torch.ops.mkldnn._linear_pointwise(inputs, by_output, bias, "none", [], "")

    def product(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        inputs = inputs.detach().contiguous()

        def part(columns: slice) -> Tensor:
            shift = None if bias is None else bias[columns].detach().contiguous()
            return self._part(inputs, weight[:, columns], shift)

        if weight.shape[1] <= _COLUMNS:
            return part(slice(None))
        result = self.memory.empty(len(inputs), weight.shape[1])
        for columns in slices_of(weight.shape[1], _COLUMNS):
            result[:, columns] = part(columns)
        return result


class Checked(Kernel):
    """Compares each of a kernel's products with torch's, which it then gives.

    Some models magnify rounding so much that their logits cannot tell it from a fault.
    """

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel.memory)
        self._kernel = kernel

    def product(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        expected = super().product(inputs, weight, bias)
        if not agree(expected, self._kernel.product(inputs, weight, bias), torch.float32):
            raise ArithmeticError(f"The {self._kernel.name} kernel miscomputes a product.")
        return expected


KERNELS: dict[str, type[Kernel]] = {kind.name: kind for kind in (Kernel, _OneDnn)}


class KernelChooser:
    """Kernels for jobs on the same weights, which share memory and any copies of those weights."""

    def __init__(self, weights: int) -> None:
        self.memory = MemoryPool()
        self._kernels = {name: kind(self.memory) for name, kind in KERNELS.items()}
        self._weights, self._tokens = weights, 0

    def for_job(self, tokens: int) -> Kernel:
        name = os.environ.get(KERNEL_VARIABLE)
        if name and name not in KERNELS:
            raise InputError(f"{KERNEL_VARIABLE} must be {' or '.join(KERNELS)}, not {name!r}.")
        self._tokens += tokens
        is_large = 2 * self._weights * self._tokens > _WORTH_ONEDNN
        kernel = self._kernels[name or ("onednn" if is_large and _has_quick_onednn() else "torch")]
        kernel.may_copy = self._tokens >= _WORTH_COPYING
        return kernel


def _has_quick_onednn() -> bool:
    """With only AVX2, torch's default is the quicker. It leaves AMD's AVX-512 unused."""
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return has_avx512 and torch.backends.mkldnn.is_available()
