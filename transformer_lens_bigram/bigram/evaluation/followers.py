"""Scoring rankings of the next token against the followers that a corpus gives each query."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from scipy import sparse
from torch import Tensor

from transformer_lens_bigram.bigram.evaluation.metrics import (
    best_first,
    precisions_of_ranks,
    ranks_in_rows,
)
from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.corpus.selection import Queries
from transformer_lens_bigram.model.fast.ranking import score_dtype, top_log_probabilities

MEASURES = {"average_precision": "ap", "lexicon_ap": "lexicon", "cross_entropy_gain": "gain"}

_EXAMPLE_WORDS = 12
_EXAMPLE_RANKS = (8, 45, 155, 807)  # of the queries in the paper's Table 4


@dataclass(frozen=True)
class _Followers:
    ranked: np.ndarray
    gold: np.ndarray
    gold_words: np.ndarray  # as places among the word tokens
    unigram_log_prob: float


class Followers:
    """What the corpus says of each query, over a model's vocabulary of `size` tokens.

    `rows` are the queries' followers, if they are not single tokens.
    """

    def __init__(
        self,
        counts: BigramCounts,
        queries: Queries,
        size: int,
        top_n: Sequence[int],
        rows: sparse.csr_matrix | None = None,
    ) -> None:
        self.queries, self.top_n, self.texts = queries, top_n, counts.texts
        self.unigrams = np.zeros(size)
        self.unigrams[: len(counts.unigrams)] = counts.unigrams[:size]
        self.word_ids = np.flatnonzero(queries.word_mask[:size])
        self.example_rows = sorted({min(rank, len(queries)) - 1 for rank in _EXAMPLE_RANKS})
        self.of_query, total = [], self.unigrams.sum()
        matrix = (counts.matrix[queries.token_ids] if rows is None else rows).sorted_indices()
        self.shares = sparse.csr_array(matrix.multiply(1 / matrix.sum(1)))
        self.shares.sum_duplicates()  # there are none, but then SciPy looks entries up by bisection
        for start, stop in zip(matrix.indptr[:-1], matrix.indptr[1:], strict=True):
            ids, shares = matrix.indices[start:stop], matrix.data[start:stop].astype(float)
            shares /= shares.sum()
            ranked = ids[best_first(shares, len(ids))]
            words = np.searchsorted(self.word_ids, ranked[queries.word_mask[ranked]][: max(top_n)])
            baseline = (shares * np.log(self.unigrams[ids] / total)).sum()
            self.of_query.append(_Followers(ranked, ranked[: max(top_n)], words, baseline))

    def corpus_examples(self) -> list[pd.DataFrame]:
        shown = {row: self.of_query[row] for row in self.example_rows}
        return [
            self.example("corpus", row, of.gold, self.word_ids[of.gold_words])
            for row, of in shown.items()
        ]

    def example(
        self, pattern: str, row: int, tokens: np.ndarray, words: np.ndarray
    ) -> pd.DataFrame:
        rows = [
            (self.queries.tokens[row], pattern, among, rank, self._text(token_id))
            for among, ids in (("all", tokens), ("lexicon", words))
            for rank, token_id in enumerate(ids[:_EXAMPLE_WORDS], 1)
        ]
        return pd.DataFrame(rows, columns=["query", "pattern", "among", "rank", "token"])

    def listing(self, count: int, best: Mapping[str, "_Best"]) -> pd.DataFrame:
        """Each ranking's first tokens, and the share that each has of the query's followers."""
        own = np.full((len(self.queries), min(count, len(self.unigrams))), -1)
        for row, of in zip(own, self.of_query, strict=True):
            row[: len(of.ranked)] = of.ranked[: len(row)]
        tables, texts = [], np.array([self._text(i) for i in range(len(self.unigrams))], object)
        for name, (ids, probabilities) in {"corpus": (own, None), **best}.items():
            rows, places = np.nonzero(ids >= 0)
            listed, width = ids[rows, places], self.shares.shape[1]
            shares = self.shares[rows, listed.clip(max=width - 1)].ravel() * (listed < width)
            columns = {
                "query": np.array(self.queries.tokens, object)[rows],
                "pattern": name,
                "rank": places + 1,
                "token": texts[listed],
                "probability": shares if probabilities is None else probabilities[rows, places],
                "corpus_share": shares,
            }
            tables.append(pd.DataFrame(columns))
        return pd.concat(tables, ignore_index=True)

    def _text(self, token_id: int) -> str:
        return self.texts[token_id] if token_id < len(self.texts) else f"<{token_id}>"


class _Best(NamedTuple):
    ids: Int[np.ndarray, "query rank"]
    probabilities: Float[np.ndarray, "query rank"]


class Scores:
    """One ranking's results, filled in a batch of queries at a time."""

    def __init__(self, followers: Followers, listed: int = 0) -> None:
        self._followers = followers
        shape = len(followers.queries), len(followers.top_n)
        self.precision, self._word_precision = np.empty(shape), np.empty(shape)
        self.gain = np.zeros(shape[0])
        self._examples: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        shape = shape[0], min(listed, len(followers.unigrams))
        self.best = _Best(np.empty(shape, np.int64), np.empty(shape))

    def add_logits(self, rows: slice, logits: Float[Tensor, "query vocabulary"]) -> None:
        """Only a few numbers for each query leave the model's device."""
        followers, logits = self._followers, logits.to(score_dtype(logits.dtype))
        own, listed = followers.of_query[rows], self.best.ids.shape[1]
        log_probs, ids = top_log_probabilities(logits, max(listed, 1))
        normalisers = (logits.gather(1, ids[:, :1]) - log_probs[:, :1]).cpu().numpy()[:, 0]
        self.best.ids[rows] = ids[:, :listed].cpu().numpy()
        self.best.probabilities[rows] = log_probs[:, :listed].exp().cpu().numpy()

        for precision, gold, among in (
            (self.precision, [of.gold for of in own], None),
            (self._word_precision, [of.gold_words for of in own], followers.word_ids),
        ):
            precision[rows] = precisions_of_ranks(
                ranks_in_rows(logits, gold, among), followers.top_n
            )
        seen = followers.shares[rows].tocoo()
        weighted = (
            seen.data * logits[tuple(map(torch.from_numpy, (seen.row, seen.col)))].cpu().numpy()
        )
        log_prob = np.bincount(seen.row, weighted, len(own)) - normalisers
        self.gain[rows] = log_prob - [of.unigram_log_prob for of in own]
        for row in followers.example_rows:
            if rows.start <= row < rows.stop:
                self._keep_example(row, logits[row - rows.start].cpu().numpy())

    def add_unigram(self) -> None:
        """The same ranking for every query: the corpus's most frequent tokens."""
        followers, unigrams = self._followers, self._followers.unigrams
        ranks, word_ranks = (
            best_first(scores, len(scores)).argsort() + 1
            for scores in (unigrams, unigrams[followers.word_ids])
        )
        own, top_n = followers.of_query, followers.top_n
        self.precision = precisions_of_ranks([ranks[of.gold] for of in own], top_n)
        self._word_precision = precisions_of_ranks([word_ranks[of.gold_words] for of in own], top_n)
        for row in followers.example_rows:
            self._keep_example(row, unigrams)
        self.best.ids[:] = frequent = best_first(unigrams, self.best.ids.shape[1])
        self.best.probabilities[:] = unigrams[frequent] / unigrams.sum()

    def _keep_example(self, row: int, scores: np.ndarray) -> None:
        word_ids = self._followers.word_ids
        words = word_ids[best_first(scores[word_ids], _EXAMPLE_WORDS)]
        self._examples[row] = best_first(scores, _EXAMPLE_WORDS), words

    def per_query(self, pattern: str) -> pd.DataFrame:
        followers = self._followers
        queries = followers.queries.to_dataframe()
        sizes = [len(of.gold) for of in followers.of_query]
        frames = [
            queries.assign(
                pattern=pattern,
                top_n=n,
                gold=np.minimum(sizes, n),
                average_precision=self.precision[:, column],
                lexicon_ap=self._word_precision[:, column],
                cross_entropy_gain=self.gain,
            )
            for column, n in enumerate(followers.top_n)
        ]
        return pd.concat(frames)

    def examples(self, pattern: str) -> list[pd.DataFrame]:
        return [
            self._followers.example(pattern, row, *self._examples[row])
            for row in sorted(self._examples)
        ]
