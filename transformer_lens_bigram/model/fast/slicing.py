"""Cutting work into batches."""

import math
from collections.abc import Iterator, Sequence


def slices_of(count: int, most: int, multiple: int = 1) -> list[slice]:
    """Near-equal slices of at most `most` items, as few as can be a multiple of `multiple`."""
    parts = min(count, multiple * -(-count // (most * multiple)))
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def runs_of(lengths: Sequence[int], most: int, padding: float = math.inf) -> Iterator[slice]:
    """Cut rising lengths into runs of one item, or within both limits when they are padded."""
    start = total = 0
    for place, length in enumerate(lengths):
        padded, total = (place + 1 - start) * length, total + length
        if place > start and (padded > most or padded - total > padding):
            yield slice(start, place)
            start, total = place, length
    if len(lengths):
        yield slice(start, len(lengths))
