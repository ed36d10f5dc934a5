"""Which kernel a job gets."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import torch

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.kernels import KERNELS, Kernel
from transformer_lens_bigram.model.workspace import recycling, setting

KERNEL_VARIABLE = "TL_BIGRAM_KERNEL"
_WORTH_COPYING = 5000  # tokens
_WORTH_ONEDNN = 1e11  # floating-point operations


def _has_quick_onednn() -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return is_x86 and torch.backends.mkldnn.is_available()


@dataclass
class _Jobs:
    tokens: int = 0
    flops: float = 0
    kernels: dict[str, Kernel] = field(default_factory=dict)


_SHARED: ContextVar[_Jobs | None] = ContextVar("jobs", default=None)


@contextmanager
def weights_unchanged() -> Iterator[None]:
    """The jobs in the block count as one, and share memory and a kernel's copies of the weights."""
    with setting(_SHARED, _SHARED.get() or _Jobs()), recycling():
        yield


def choose_kernel(tokens: int, weights: int) -> Kernel:
    """A kernel for one job of about this size. It may copy weights, so choose anew for each."""
    name = os.environ.get(KERNEL_VARIABLE)
    if name and name not in KERNELS:
        raise InputError(f"{KERNEL_VARIABLE} must be one of {', '.join(KERNELS)}, not {name!r}.")
    jobs = _SHARED.get() or _Jobs()
    jobs.tokens += tokens
    jobs.flops += 2 * weights * tokens
    name = name or ("onednn" if jobs.flops > _WORTH_ONEDNN and _has_quick_onednn() else "torch")
    kernel = jobs.kernels.setdefault(name, KERNELS[name]())
    kernel.may_copy = jobs.tokens >= _WORTH_COPYING
    return kernel
