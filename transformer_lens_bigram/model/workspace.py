"""Memory for the passes over large CPU tensors that lie between matrix products."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from transformer_lens_bigram.model.slicing import slices_of

_CACHED_FLOATS = 2**18  # what one core works through without leaving its cache
_LARGE_FLOATS = 2**18

_SPARE: ContextVar[list[np.ndarray] | None] = ContextVar("spare", default=None)

T = TypeVar("T")


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def recycling() -> Iterator[None]:
    """Reuse `large_empty`'s memory: fresh pages can cost as much as the product that fills them."""
    spare = _SPARE.get()
    with setting(_SPARE, [] if spare is None else spare):
        yield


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


def large_empty(rows: int, columns: int) -> Float[Tensor, "rows columns"]:
    """Float32 memory that is handed out again only after its last view is gone."""
    size, spare = rows * columns, _SPARE.get()
    if size < _LARGE_FLOATS or spare is None:
        return torch.empty(rows, columns, dtype=torch.float32, device="cpu")
    fitting = (place for place, buffer in enumerate(spare) if size <= len(buffer) < 2 * size)
    place = next(fitting, None)
    # The slack lets batches that differ by a row share one buffer.
    buffer = np.empty(size + columns, np.float32) if place is None else spare.pop(place)
    view = buffer[:size].reshape(rows, columns)
    weakref.finalize(view, spare.append, buffer)
    return torch.from_numpy(view)


@torch.no_grad()
def in_row_blocks(work: Callable[[slice], object], matrix: Float[Tensor, "rows columns"]) -> None:
    """Call `work` on slices of rows that fit the cache, for jobs that pass over them many times."""
    rows, columns = matrix.shape
    step = max(1, _CACHED_FLOATS // columns) * torch.get_num_threads() if matrix.is_cpu else rows
    for block in slices_of(rows, max(step, 1)):
        work(block)
