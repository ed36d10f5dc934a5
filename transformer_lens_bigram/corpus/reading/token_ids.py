"""A corpus that is already token ids, checked and cut into the blocks that text would give."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
import xxhash
from jaxtyping import Bool, Int

from transformer_lens_bigram.corpus.encoding import LINE_END
from transformer_lens_bigram.corpus.reading.given import Ids, is_array
from transformer_lens_bigram.errors import InputError

_BLOCK = 2**20
_END = np.array([LINE_END], np.int32)

Block = Int[np.ndarray, " token"]


class IdReader:
    def __init__(self, ids: Ids, line_breaks: Bool[np.ndarray, " vocabulary"]) -> None:
        self._ids, self._size = ids, len(line_breaks)
        self._ends_line = np.append(line_breaks, True)  # the last entry is for LINE_END
        self._hashed = xxhash.xxh3_128()

    @property
    def record(self) -> dict[str, str]:
        """As with text, the hash is the same however the ids are cut into lines."""
        content = self._hashed.hexdigest()
        return {"name": self._ids.name, "markup": "none", "form": "ids", "content": content}

    def blocks(self) -> Iterator[Block]:
        """With one LINE_END after each sequence or line. A long one runs over several blocks."""
        at_start = True
        for ids in _gathered(self._pieces()):
            ends = self._ends_line[ids]
            self._hashed.update(ids[~ends].data)
            blank = ends & np.append(at_start, ends[:-1])
            at_start = bool(ends[-1])
            if not blank.all():
                yield np.where(ends, _END, ids)[~blank]

    def _pieces(self) -> Iterator[Block]:
        items = self._ids.items
        if self._ids.flat:
            yield from map(self._checked, iter(lambda: list(islice(items, _BLOCK)), []))
            yield _END
            return
        for item in items:
            if item is None:
                continue
            if is_array(item) and item.ndim == 2 and item.shape[1] <= _BLOCK:
                step = _BLOCK // max(item.shape[1], 1)
                for start in range(0, len(item), step):
                    rows = self._checked(item[start : start + step], ndim=2)
                    yield np.column_stack([rows, _END.repeat(len(rows))]).ravel()
                continue
            for row in item if is_array(item) and item.ndim == 2 else [item]:
                if not (isinstance(row, list | tuple | range) or (is_array(row) and row.ndim)):
                    raise _misshapen(type(row).__name__)
                # A slice at a time, since the array may be mapped from a file.
                for start in range(0, len(row), _BLOCK):
                    yield self._checked(row[start : start + _BLOCK])
                yield _END

    def _checked(self, values: Any, ndim: int = 1) -> Block:
        try:
            ids = values.cpu().numpy() if torch.is_tensor(values) else np.asarray(values)
        except (TypeError, RuntimeError):  # NumPy has no bfloat16, and takes no gradients
            raise _not_whole(getattr(values, "dtype", "these values")) from None
        except ValueError:
            raise _misshapen("lists within a sequence") from None
        if ids.ndim != ndim:
            raise _misshapen("more axes than that")
        if ids.size and ids.dtype.kind not in "iu":
            raise _not_whole(ids.dtype)
        if ids.size and ids.min() < 0:
            raise InputError(
                f"Token id {ids.min()} is negative. If it is padding or a masked label, give the "
                "input ids with no padding, as a list of sequences."
            )
        if ids.size and ids.max() >= self._size:
            raise InputError(
                f"Token id {ids.max()} is outside the range 0 to {self._size - 1}. Give ids of "
                "this model's vocabulary."
            )
        return ids.astype(np.int32)


def _gathered(pieces: Iterator[Block]) -> Iterator[Block]:
    held, size = [], 0
    for piece in pieces:
        held.append(piece)
        size += len(piece)
        if size >= _BLOCK and (piece[-1] == LINE_END or size >= 2 * _BLOCK):
            yield np.concatenate(held)
            held, size = [], 0
    if size:
        yield np.concatenate(held)


def _not_whole(kind: object) -> InputError:
    return InputError(f"Token ids are whole numbers, not {kind}. Give them as integers.")


def _misshapen(found: str) -> InputError:
    return InputError(
        f"Token ids are one sequence or several, [sequence, pos], but these have {found}. "
        "Give the input ids alone, in that shape."
    )
