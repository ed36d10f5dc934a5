"""The paper's test items: frequent words as queries, and pairs of tokens that spell a word."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.corpus.lexicon import Lexicon, LexiconSource, read_lexicon
from transformer_lens_bigram.errors import InputError, require_count
from transformer_lens_bigram.model.tokens.unknown import require_mostly_known, unknown_notes
from transformer_lens_bigram.model.tokens.words import is_letters
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

_TOKENS = "the corpus's tokens"
_MOST_PER_FIRST = 3
_MOST_PREDICTABLE = 0.8


@dataclass(frozen=True, eq=False, repr=False)
class Queries(Result):
    """A corpus's frequent words, the most frequent first. It serves wherever tokens are asked for.

    Attributes:
        tokens: Their exact texts, beside their `token_ids` and `frequencies`.
        word_mask: For every token of the vocabulary, whether it counts as a word.
    """

    token_ids: Int[np.ndarray, " query"]
    tokens: list[str]
    frequencies: Int[np.ndarray, " query"]
    lexicon: Lexicon | None
    word_mask: Bool[np.ndarray, " vocabulary"]
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.token_ids)

    def __iter__(self) -> Iterator[int]:
        return iter(self.token_ids.tolist())

    def __repr__(self) -> str:
        return f"{len(self)} queries: {self.tokens[:10]}"

    def to_dataframe(self) -> pd.DataFrame:
        """Each query's text, id and frequency."""
        columns = {"query": self.tokens, "query_id": self.token_ids, "frequency": self.frequencies}
        return pd.DataFrame(columns)

    def _shown(self) -> tuple[pd.DataFrame, tuple[str, ...]]:
        return self.to_dataframe(), self.notes

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Draw the first queries' frequencies, and save that to any `path`."""
        return self._dots(self.to_dataframe(), path, label="query", value="frequency")


def require_counts(counts: BigramCounts) -> None:
    if not isinstance(counts, BigramCounts):
        raise InputError("counts must come from count_bigrams() or load_counts().")


def select_queries(
    counts: BigramCounts, *, lexicon: LexiconSource | None = None, n: int = 1000
) -> Queries:
    """The most frequent tokens that are words, and that anything follows: the paper's set F.

    Args:
        counts: The corpus's counts.
        lexicon: The words that may be queries.
        n: How many to choose.
    """
    require_count("n", n)
    require_counts(counts)
    words = None if lexicon is None else read_lexicon(lexicon)
    require_mostly_known(counts.unknown_share, _TOKENS)
    mask = counts.forms.word_mask(words) & ~_mostly_endings(counts)
    usable = np.flatnonzero(mask & (np.diff(counts.matrix.indptr) > 0) & (counts.unigrams > 0))
    ids = usable[np.argsort(-counts.unigrams[usable], kind="stable")][:n]
    if len(ids) == 0 and words is not None and counts.forms.numbered:
        raise InputError("With no tokenizer, tokens spell no words. Leave out the lexicon.")
    if len(ids) == 0:
        kind = "a word" if words is None else f"a lemma of {words.name}"
        raise InputError(
            f"No token of this corpus is {kind}. Check that the corpus, the lexicon and the "
            "model are of one language."
        )
    notes = unknown_notes(counts.unknown_share, _TOKENS)
    every_token = words is None and counts.forms.numbered
    if every_token:
        notes.append(f"With no tokenizer, any token can be a query: {len(usable)} have followers.")
    elif words is None:
        notes.append("No lexicon was given, so any token of letters that starts a word counts.")
    if len(ids) < n and not every_token:
        notes.append(f"The corpus has only {len(ids)} of the {n} queries asked for.")
    for note in notes:
        logger.warning(note)
    tokens = [counts.texts[i] for i in ids]
    return Queries(ids, tokens, counts.unigrams[ids], words, mask, tuple(notes))


def _mostly_endings(counts: BigramCounts) -> Bool[np.ndarray, " vocabulary"]:
    """Where ends are marked, only the corpus tells a word from an ending such as "ing</w>"."""
    forms, size = counts.forms, len(counts.texts)
    if not forms.marks_ends:
        return np.zeros(size, bool)
    unfinished = np.array([not forms.at_word_edge(i) for i in range(size)], np.int64)
    return 2 * (counts.matrix.T @ unfinished) > counts.unigrams


def select_pairs(
    counts: BigramCounts, lexicon: Lexicon | None, n: int
) -> Int[np.ndarray, "pair 2"]:
    """Section 6.3's bigrams: lemmas of two tokens, where the first leaves the second open."""
    pairs = counts.matrix.tocoo()
    open_ended = np.flatnonzero(pairs.data < _MOST_PREDICTABLE * counts.unigrams[pairs.row])
    chosen: list[tuple[int, int]] = []
    taken = Counter[int]()
    for place in open_ended[np.argsort(-pairs.data[open_ended], kind="stable")]:
        first, second = int(pairs.row[place]), int(pairs.col[place])
        if taken[first] == _MOST_PER_FIRST or not (word := counts.forms.joined(first, second)):
            continue
        if is_letters(word.replace(" ", "")) if lexicon is None else word in lexicon:
            taken[first] += 1
            chosen.append((first, second))
            if len(chosen) == n:
                break
    return np.array(chosen, np.int64).reshape(-1, 2)
