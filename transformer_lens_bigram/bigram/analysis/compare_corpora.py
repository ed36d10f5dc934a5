"""Which of several corpora a model's followers resemble."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from jaxtyping import Int
from scipy import sparse

from transformer_lens_bigram.bigram.evaluation.metrics import (
    BITS,
    best_first,
    jensen_shannon,
    summarise,
)
from transformer_lens_bigram.bigram.read_out import next_logits
from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.corpus.lexicon import LexiconSource
from transformer_lens_bigram.corpus.selection import require_counts, select_queries
from transformer_lens_bigram.errors import InputError, require_count, require_seed
from transformer_lens_bigram.heads.fitted import saw_a_corpus
from transformer_lens_bigram.heads.patterns import (
    DEFAULT,
    Pattern,
    fits_behind,
    pattern_name,
    resolve,
)
from transformer_lens_bigram.model.anatomy import Model, device_of, require_decoder
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.fast.ranking import require_finite
from transformer_lens_bigram.model.processed.twin import Checkpoint, name_checkpoint
from transformer_lens_bigram.model.tokens.vocabulary import vocabulary_of
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEWEST_FOLLOWERS = 20
_MEASURES = {"divergence": "divergence", "behind": "behind"}


@dataclass(frozen=True, eq=False, repr=False)
class CorpusComparison(Result):
    """How far a model's followers are from those of each corpus.

    Attributes:
        summary: Each corpus's mean `divergence` in bits, the nearest first, and how far it is
            `behind` the nearest, with 95% intervals.
        per_query: The same for each corpus and query, and how many `followers` were compared.
    """

    summary: pd.DataFrame
    per_query: pd.DataFrame

    @property
    def nearest(self) -> str:
        """The name of the corpus with the lowest divergence."""
        return self.summary["corpus"].iloc[0]

    def to_dataframe(self) -> pd.DataFrame:
        """A copy of `summary`."""
        return self.summary.copy()

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Draw each corpus's divergence with its interval, and save that to any `path`."""
        return self._dots(
            self.summary, path, label="corpus", value="divergence", interval="divergence", axis=BITS
        )


@borrows_model
def compare_corpora(
    model: Model,
    corpora: Mapping[str, BigramCounts],
    *,
    pattern: Pattern = DEFAULT,
    lexicon: LexiconSource | None = None,
    n_queries: int = 1000,
    seed: int = 0,
    batch_size: int | None = None,
    checkpoint: Checkpoint | None = None,
) -> CorpusComparison:
    """The Jensen-Shannon divergence of the model's followers from each corpus's, in bits.

    Each query's followers are thinned to the same number in every corpus, so size wins nothing.

    Args:
        model: A causal model.
        corpora: The counts of two or more corpora, by their names.
        pattern: Which attention heads are on, or a reference. One fitted to a corpus is refused.
        lexicon: The words that may be queries.
        n_queries: The most words to ask about. Each must have 20 followers in every corpus.
        seed: For the thinning and the intervals.
        batch_size: How many inputs run at once. Lower it if memory is short.
        checkpoint: The source of processed weights, if the model does not name it.
    """
    require_decoder(model)
    require_count("n_queries", n_queries)
    require_seed(seed)
    name_checkpoint(model, checkpoint)
    if not isinstance(corpora, Mapping) or len(corpora) < 2:
        raise InputError("Give two or more corpora, as a dictionary of their names and counts.")
    function = resolve(pattern)
    for counts in corpora.values():
        require_counts(counts)
        counts.require_model(model)
    first, size = next(iter(corpora.values())), vocabulary_of(model).size
    words = select_queries(first, lexicon=lexicon, n=1).word_mask
    fewest = np.min([np.asarray(c.matrix.sum(1)).ravel() for c in corpora.values()], 0) * words
    ids = best_first(fewest, min(n_queries, int(np.sum(fewest >= _FEWEST_FOLLOWERS))))
    if len(ids) == 0:
        raise InputError(
            f"No word occurs {_FEWEST_FOLLOWERS} times in every corpus. Use larger ones."
        )
    if saw_a_corpus(fits_behind(model, function, torch.from_numpy(ids))):
        raise InputError("A pattern fitted to a corpus resembles it. Use one fitted to none.")
    random = np.random.default_rng(seed)
    thinned = [_thinned(c.matrix[ids], fewest[ids], size, random) for c in corpora.values()]
    possible = torch.from_numpy(vocabulary_of(model).countable).to(device_of(model))
    divergences = np.empty((len(corpora), len(ids)))
    batches = next_logits(model, torch.from_numpy(ids), function, batch_size=batch_size)
    for rows, logits in batches:
        expected = logits.float().masked_fill(~possible, -torch.inf).softmax(-1)
        require_finite(expected.sum(1))
        for own, shares in zip(divergences, thinned, strict=True):
            own[rows] = jensen_shannon(
                expected, torch.from_numpy(shares[rows].toarray()).to(expected)
            )
    order, names = divergences.mean(1).argsort(kind="stable"), list(corpora)
    described = pd.DataFrame({"query": [first.texts[i] for i in ids], "followers": fewest[ids]})
    per_query = pd.concat(
        [
            described.assign(
                corpus=names[place],
                divergence=divergences[place],
                behind=divergences[place] - divergences[order[0]],
            )
            for place in order
        ],
        ignore_index=True,
    )
    summary = summarise(per_query, "query", _MEASURES, seed, by=["corpus"])
    return CorpusComparison(
        summary.assign(queries=len(ids), pattern=pattern_name(pattern)), per_query
    )


def _thinned(
    rows: sparse.csr_matrix, kept: Int[np.ndarray, " query"], size: int, random: np.random.Generator
) -> sparse.csr_matrix:
    """The shares of so many of each row's pairs, drawn without replacement."""
    shares = [
        random.multivariate_hypergeometric(rows.data[start:stop], count) / count
        for start, stop, count in zip(rows.indptr, rows.indptr[1:], kept, strict=False)
    ]
    entries = np.concatenate(shares, dtype=np.float32), rows.indices, rows.indptr
    return sparse.csr_matrix(entries, shape=(len(kept), size))
