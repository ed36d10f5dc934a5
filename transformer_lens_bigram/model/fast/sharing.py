"""Reading the beginning that several texts share, such as that of a minimal pair, only once.

The texts of a batch become trees. A tree is one row, in which each token has its own position, and
a mask lets it see only its ancestors.
"""

from collections.abc import Sequence
from itertools import takewhile
from operator import eq
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

LONGEST_TEXT, WIDEST_ROW = 48, 64


class Forest(NamedTuple):
    """`nodes` gives the place, in the flattened rows, of each token of the texts."""

    tokens: Int[np.ndarray, "row node"]
    positions: Int[np.ndarray, "row node"]
    sees: Bool[np.ndarray, "row node node"]
    nodes: Int[np.ndarray, "text pos"]


def forest_of(texts: Sequence[list[int]]) -> Forest:
    """Each text joins the row of the one before it in sorted order, if that has room."""
    paths: dict[int, tuple[int, np.ndarray]] = {}
    row, used, before, path = 0, 0, list[int](), np.zeros(0, int)
    for number in sorted(range(len(texts)), key=texts.__getitem__):
        text = texts[number]
        shared = sum(takewhile(bool, map(eq, before, text)))
        if used + len(text) - shared > WIDEST_ROW:
            row, used, shared = row + 1, 0, 0
        path = np.append(path[:shared], np.arange(used, used := used + len(text) - shared))
        paths[number], before = (row, path), text
    width = 1 + max(path.max() for _, path in paths.values())
    tokens, positions = np.zeros((2, row + 1, width), np.int64)
    sees = np.tile(np.eye(width, dtype=bool), (row + 1, 1, 1))
    nodes = np.zeros((len(texts), max(map(len, texts))), np.int64)
    for number, (row, path) in paths.items():
        tokens[row, path], positions[row, path] = texts[number], np.arange(len(path))
        sees[row, path[:, None], path] = np.tri(len(path), dtype=bool)
        nodes[number, : len(path)] = row * width + path
    return Forest(tokens, positions, sees, nodes)
