"""Gold trees as distances, and distances as trees."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from transformer_lens_bigram.treebank.sentence import Sentence, top_down


def _ancestry(heads: Sequence[int]) -> Float[np.ndarray, "word word"]:
    """Row i marks word i and every word above it."""
    above = np.eye(len(heads), dtype=np.float32)
    for word in top_down(heads)[1:]:
        above[word] += above[heads[word] - 1]
    return above


def tree_depths(heads: Sequence[int]) -> Int[np.ndarray, " word"]:
    return (_ancestry(heads).sum(1) - 1).astype(np.int16)


def tree_distances(heads: Sequence[int]) -> Int[np.ndarray, "word word"]:
    above = _ancestry(heads)
    sizes = above.sum(1)
    return (sizes[:, None] + sizes - 2 * above @ above.T).astype(np.int16)


def spanning_trees(
    distances: Float[np.ndarray, "tree word word"], roots: Int[np.ndarray, " tree"] | int = 0
) -> Int[np.ndarray, "tree word"]:
    """Each word's parent in a minimum spanning tree that hangs from the root, whose own is -1.

    Prim's algorithm on all the trees at once. A zero is an edge, and a tie goes to the word
    that is earlier, or joined earlier.
    """
    count, size, _ = distances.shape
    trees, parents = np.arange(count), np.zeros((count, size), np.int64)
    nearest, outside = np.full((count, size), np.inf), np.ones((count, size), bool)
    newest = np.broadcast_to(roots, count)
    for _ in range(size - 1):
        outside[trees, newest], nearest[trees, newest] = False, np.inf
        offered = distances[trees, newest]
        closer = outside & (offered < nearest)
        np.copyto(nearest, offered, where=closer)
        np.copyto(parents, newest[:, None], where=closer)
        newest = nearest.argmin(1)
    parents[trees, roots] = -1
    return parents


def predicted_trees(
    distances: Float[np.ndarray, "probe sentence word word"], sentences: Sequence[Sentence]
) -> Int[np.ndarray, "probe sentence word"]:
    """The spanning trees of the words that are not punctuation, which alone are numbered."""
    marks = np.array([sentence.punctuation for sentence in sentences])
    order, rows = marks.argsort(1, kind="stable"), np.arange(len(marks))[:, None]
    distances = distances[:, rows[..., None], order[:, :, None], order[:, None, :]]
    # Punctuation, now at the end, is so far off that it joins last and changes nothing.
    marks = marks[rows, order]
    distances[:, marks[:, :, None] | marks[:, None, :]] = np.finfo(distances.dtype).max
    return spanning_trees(distances.reshape(-1, *distances.shape[2:])).reshape(distances.shape[:3])


def arcs_found(
    trees: Int[np.ndarray, "probe sentence word"], sentences: Sequence[Sentence]
) -> Bool[np.ndarray, "probe arc"]:
    """Whether the trees hold each gold arc between words, by sentence and then by dependent."""
    words = ~np.array([sentence.punctuation for sentence in sentences])
    heads, place = np.array([sentence.heads for sentence in sentences]) - 1, words.cumsum(1) - 1
    rows, dependents = np.nonzero(words & (heads >= 0) & np.take_along_axis(words, heads, 1))
    one, other = place[rows, dependents], place[rows, heads[rows, dependents]]
    return (trees[:, rows, one] == other) | (trees[:, rows, other] == one)
