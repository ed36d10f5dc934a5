"""Large CPU tensors: reusing their memory, and passing over them in blocks that fit the cache."""

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from transformer_lens_bigram.model.fast.slicing import slices_of

_CACHED_FLOATS = 2**18  # what one core works through without leaving its cache
_LARGE_FLOATS = 2**18


class MemoryPool:
    """Float32 memory that is handed out again once its last view is gone.

    On a CPU, fresh pages can cost as much as the product that fills them. Accelerators have a
    pool of torch's own.
    """

    def __init__(self, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)
        self._spare: list[np.ndarray] = []

    def empty(self, *shape: int) -> Tensor:
        size = math.prod(shape)
        if size < _LARGE_FLOATS or self.device.type != "cpu":
            return torch.empty(shape, dtype=torch.float32, device=self.device)
        buffer = self._buffer_for(size)
        view = buffer[:size].reshape(shape)
        weakref.finalize(view, self._spare.append, buffer)
        return torch.from_numpy(view)

    def _buffer_for(self, size: int) -> np.ndarray:
        for place, buffer in enumerate(self._spare):
            if size <= len(buffer) < 2 * size:
                return self._spare.pop(place)
        # The slack, which costs nothing until it is touched, serves batches that differ a little.
        self._spare[:] = [old for old in self._spare if not 2 * size // 3 <= len(old) < size]
        return np.empty(size + size // 4, np.float32)


def is_plain(*tensors: Any) -> bool:
    """Whether these are ordinary float32 CPU tensors."""
    return all(
        type(tensor) in (Tensor, nn.Parameter)
        and tensor.is_cpu
        and tensor.dtype == torch.float32
        and tensor.layout == torch.strided
        for tensor in tensors
        if tensor is not None
    )


@torch.no_grad()
def in_row_blocks(work: Callable[[slice], object], matrix: Float[Tensor, "rows columns"]) -> None:
    """Call `work` on slices of rows that fit the cache, for jobs that pass over them many times."""
    rows, columns = matrix.shape
    step = max(1, _CACHED_FLOATS // columns) * torch.get_num_threads() if matrix.is_cpu else rows
    for block in slices_of(rows, max(step, 1)):
        work(block)
