"""Phrases as queries, against a corpus's n-grams and against their last token alone."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from transformer_lens_bigram.bigram.evaluation.followers import MEASURES, Followers, Scores
from transformer_lens_bigram.bigram.evaluation.held_out import Fits
from transformer_lens_bigram.bigram.evaluation.metrics import TOP_N, best_first, summarise
from transformer_lens_bigram.bigram.evaluation.result import (
    Evaluation,
    Patterns,
    checked_sizes,
    named_patterns,
    provenance,
    telling_sizes,
)
from transformer_lens_bigram.bigram.phrases import run_phrases
from transformer_lens_bigram.bigram.read_out import next_logits
from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.corpus.lexicon import LexiconSource
from transformer_lens_bigram.corpus.ngrams import growing_phrases
from transformer_lens_bigram.corpus.selection import select_queries
from transformer_lens_bigram.errors import TooLittleError, require_count, require_seed
from transformer_lens_bigram.heads.patterns import Pattern
from transformer_lens_bigram.heads.references import UNTOUCHED, Reference
from transformer_lens_bigram.heads.support import prepare
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.processed.twin import Checkpoint
from transformer_lens_bigram.model.tokens.unknown import unknown_notes
from transformer_lens_bigram.model.tokens.vocabulary import text_of, vocabulary_of
from transformer_lens_bigram.model.tokens.words import is_letters
from transformer_lens_bigram.progress import progress_bar

logger = logging.getLogger(__name__)

_MOST_PIECES, _LONGEST = 4, 16

_Set = tuple[str, list[list[int]], sparse.csr_matrix]


@dataclass(frozen=True, eq=False, repr=False)
class PhraseEvaluation(Evaluation):
    """How well the followers of phrases are ranked, with the scores of `NextWordEvaluation`.

    Attributes:
        summary: A row for each kind of `phrases`, `pattern` and `top_n`. `reads` says whether the
            model saw the whole "phrase" or only its "last token".
        per_query: The same for each phrase.
        examples: The followers of a few phrases.
    """

    per_query: pd.DataFrame

    TASK = "phrases"
    ROWS = ("phrases", "pattern", "reads")


@borrows_model
def evaluate_phrases(
    model: Model,
    counts: BigramCounts,
    *,
    lexicon: LexiconSource | None = None,
    patterns: Patterns = ("fl",),
    longest: int = 3,
    n_queries: int = 1000,
    top_n: int | Iterable[int] = TOP_N,
    seed: int = 0,
    batch_size: int | None = None,
    checkpoint: Checkpoint | None = None,
    progress: bool = False,
) -> PhraseEvaluation:
    """Score the followers of a corpus's frequent phrases, and of its words of several tokens.

    The untouched model and each pattern read the whole phrase, and then only its last token.

    Args:
        model: A causal model.
        counts: The corpus's counts, which must have kept their tokens.
        lexicon: The words that a phrase may end with.
        patterns: The patterns to score, in a list or in a dictionary that names them.
        longest: The most words in a phrase, up to 16. Each length from 2 is scored apart.
        n_queries: How many of the most frequent phrases of each kind to ask about.
        top_n: How many of a query's most frequent followers count as right: one size, or several.
        seed: For the intervals.
        batch_size: How many inputs run at once. Lower it if memory is short.
        checkpoint: The source of processed weights, if the model does not name it.
        progress: Whether to show progress bars.
    """
    prepare(model, checkpoint)
    named = named_patterns(patterns, controls=["unigram"], included=[UNTOUCHED])
    sizes = checked_sizes(top_n)
    require_count("longest", longest, most=_LONGEST)
    require_seed(seed)
    words = select_queries(counts, lexicon=lexicon, n=n_queries)
    sets = list(_sets(counts, words.word_mask, longest))
    read = {token_id for _, phrases, _ in sets for ids in phrases for token_id in ids}
    fits = Fits(model, counts, named, np.union1d(words.token_ids, np.fromiter(read, np.int64)))
    sizes, resized = telling_sizes(sizes, counts)
    tables, examples, notes = [], [], [*fits.notes, *resized]
    notes += unknown_notes(counts.unknown_share, "the corpus's tokens")
    for kind, phrases, rows in progress_bar(progress, sets, total=longest, unit="set"):
        totals = np.asarray(rows.sum(1)).ravel() * fits.unseen[[ids[-1] for ids in phrases]]
        best = sorted(
            best_first(totals, min(n_queries, int(np.count_nonzero(totals)))),
            key=lambda i: len(phrases[i]),
        )
        if len(best) < n_queries:
            notes.append(f"The corpus has only {len(best)} queries of the kind: {kind}.")
        if not best:
            continue
        chosen = [phrases[place] for place in best]
        texts = [text_of(map(counts.forms.spelling, ids)) for ids in chosen]
        queries = replace(
            words, token_ids=np.arange(len(best)), tokens=texts, frequencies=totals[best]
        )
        followers = Followers(counts, queries, vocabulary_of(model).size, sizes, rows[best])
        examples += [
            frame.assign(phrases=kind, reads="phrase") for frame in followers.corpus_examples()
        ]
        for (name, reads), scores in _scored(model, followers, chosen, named, batch_size):
            tables.append(scores.per_query(name).assign(phrases=kind, reads=reads))
            examples += [frame.assign(phrases=kind, reads=reads) for frame in scores.examples(name)]
    if not tables:
        raise TooLittleError("This corpus has no phrase to score. Use a larger one.")
    for note in notes:
        logger.warning(note)
    per_query = pd.concat(tables, ignore_index=True)
    cells = [*PhraseEvaluation.ROWS, "top_n"]
    summaries = [
        summarise(rows, "query_id", MEASURES, seed, cells).assign(
            queries=rows["query_id"].nunique()
        )
        for _, rows in per_query.groupby("phrases", sort=False)
    ]
    settings = {"patterns": list(named), "longest": longest, "seed": seed}
    return PhraseEvaluation(
        summary=fits.labelled(pd.concat(summaries, ignore_index=True)),
        examples=pd.concat(examples, ignore_index=True),
        notes=tuple(notes),
        provenance=provenance(model, counts, words, **settings),
        per_query=per_query.drop(columns="query_id"),
    )


def _sets(counts: BigramCounts, is_word: np.ndarray, longest: int) -> Iterator[_Set]:
    forms = counts.forms
    letters = forms.word_mask(None)
    # Only the last token need be in the lexicon, so that it is a query of the paper's kind.
    for phrases, rows in islice(growing_phrases(counts, letters, letters), longest - 1):
        kept = is_word[phrases[:, -1]]
        yield f"{phrases.shape[1]} words", phrases[kept].tolist(), rows[kept]
    if forms.numbered:
        return
    pieces = np.array(
        [not forms.at_word_edge(i) and is_letters(forms.spelling(i)) for i in range(len(letters))]
    )
    first, later = (pieces, pieces | letters) if forms.marks_ends else (letters, pieces)
    found, matrices = [], []
    for phrases, rows in islice(growing_phrases(counts, first, later), _MOST_PIECES - 1):
        if forms.marks_ends:
            whole = letters[phrases[:, -1]] & pieces[phrases[:, :-1]].all(1)
        else:
            whole = rows @ pieces.astype(np.int64) < 0.1 * np.asarray(rows.sum(1)).ravel()
        found += phrases[whole].tolist()
        matrices.append(rows[whole])
    yield "1 word in pieces", found, sparse.vstack(matrices, "csr")


def _scored(
    model: Model,
    followers: Followers,
    phrases: list[list[int]],
    named: Mapping[str, Pattern],
    batch_size: int | None,
) -> Iterator[tuple[tuple[str, str], Scores]]:
    """The phrases come shortest first, which is the order that they run in."""

    def of_phrases(rows: list[list[int]], pattern: Pattern | None) -> Scores:
        scores = Scores(followers)
        for places, logits in run_phrases(model, rows, pattern, batch_size):
            scores.add_logits(slice(places[0], places[-1] + 1), logits)
        return scores

    yield (UNTOUCHED.name, "phrase"), of_phrases(phrases, None)
    yield (UNTOUCHED.name, "last token"), of_phrases([ids[-1:] for ids in phrases], None)
    for name, pattern in named.items():
        if not isinstance(pattern, Reference):
            yield (name, "phrase"), of_phrases(phrases, pattern)
        lone, last = Scores(followers), torch.tensor([ids[-1] for ids in phrases])
        for rows, logits in next_logits(model, last, pattern, batch_size=batch_size):
            lone.add_logits(rows, logits)
        yield (name, "last token"), lone
    unigram = Scores(followers)
    unigram.add_unigram()
    yield ("unigram", "nothing"), unigram
