"""The unigram and the smoothed bigram of a corpus, as predictors of the next token."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from scipy import sparse
from torch import Tensor

from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.corpus.passages import Passage


def pairs_in(
    passages: Sequence[Passage], ordinary: Bool[np.ndarray, " vocabulary"]
) -> Int[np.ndarray, "2 pair"]:
    pairs = [pair for passage in passages for pair in pairwise(passage.ids)]
    found = np.array(pairs, np.int64).reshape(-1, 2).T
    return found[:, ordinary[found].all(0)]


class CountModels:
    """Over the `ordinary` tokens of a model's vocabulary, with some passages taken out."""

    def __init__(
        self,
        counts: BigramCounts,
        left_out: Sequence[Passage],
        ordinary: Bool[np.ndarray, " vocabulary"],
    ) -> None:
        size, pairs = len(ordinary), pairs_in(left_out, ordinary)
        matrix = counts.matrix.astype(np.float64)
        matrix.resize(size, size)
        matrix -= sparse.csr_matrix((np.ones(pairs.shape[1]), tuple(pairs)), shape=(size, size))
        matrix.data *= (matrix.data > 0) & ordinary[matrix.indices]
        matrix.eliminate_zeros()
        self._matrix, self.pairs = matrix, int(matrix.sum())
        # One is added to every count, so that no token is impossible.
        followed, contexts = np.asarray(matrix.sum(0))[0], matrix.getnnz(0)
        self._unigram, self._fallback = (
            (own + 1) * ordinary / (own.sum() + ordinary.sum()) for own in (followed, contexts)
        )
        once, twice = (np.count_nonzero(matrix.data == times) for times in (1, 2))
        self._discount = once / (once + 2 * twice) if once and twice else 0.75

    def unigram(self, ids: Int[Tensor, " token"]) -> Float[Tensor, "token vocabulary"]:
        return torch.from_numpy(self._unigram).float().log().expand(len(ids), -1)

    def bigram(self, ids: Int[Tensor, " token"]) -> Float[Tensor, "token vocabulary"]:
        """Interpolated Kneser-Ney smoothing, with one discount."""
        rows = self._matrix[ids.numpy()]
        totals, kinds = np.asarray(rows.sum(1))[:, 0], rows.getnnz(1)
        spared = np.where(totals > 0, self._discount * kinds / totals.clip(min=1), 1)
        table = np.outer(spared.astype(np.float32), self._fallback.astype(np.float32))
        seen = rows.tocoo()
        table[seen.row, seen.col] += (seen.data - self._discount) / totals[seen.row]
        return torch.from_numpy(table).log_()
