"""Section 6.3: context words against the PMI of a corpus, beside the baseline and chance."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from transformer_lens_bigram.bigram.context_words import IN_CONTEXT, context_scores
from transformer_lens_bigram.bigram.evaluation import metrics
from transformer_lens_bigram.bigram.evaluation.held_out import Fits
from transformer_lens_bigram.bigram.evaluation.result import (
    PAPER_PATTERNS,
    Evaluation,
    Patterns,
    checked_sizes,
    named_patterns,
    provenance,
)
from transformer_lens_bigram.bigram.in_context import frames_for
from transformer_lens_bigram.bigram.shortlist import guesses_for, shortlisted
from transformer_lens_bigram.corpus.cooccurrence import count_cooccurrence
from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.corpus.lexicon import LexiconSource
from transformer_lens_bigram.corpus.selection import select_pairs, select_queries
from transformer_lens_bigram.errors import TooLittleError, require_count, require_seed
from transformer_lens_bigram.heads.references import Reference
from transformer_lens_bigram.heads.support import prepare
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.processed.twin import Checkpoint
from transformer_lens_bigram.progress import progress_bar

logger = logging.getLogger(__name__)

_EXAMPLE_PAIRS, _EXAMPLE_WORDS = 8, 12
_WITHOUT_IN_CONTEXT = "Leave that method out with --no-in-context (in_context=False)."


@dataclass(frozen=True, eq=False, repr=False)
class ContextEvaluation(Evaluation):
    """How well each method finds the words that accompany a bigram in a corpus.

    Attributes:
        summary: The `average_precision` of each `pattern` and `top_n`, with its interval (Table 6).
        per_pair: The same for each bigram, with its number of `candidates`.
        examples: The best words of a few bigrams, by each method and in the corpus (Table 8).
    """

    per_pair: pd.DataFrame

    TASK, PER_ITEM = "context", "per_pair"


@dataclass(frozen=True)
class _Item:
    pair: np.ndarray
    candidates: np.ndarray  # as places among the words
    gold: np.ndarray  # as places among the candidates, best first


@borrows_model
def evaluate_context_words(
    model: Model,
    counts: BigramCounts,
    *,
    lexicon: LexiconSource | None = None,
    patterns: Patterns = PAPER_PATTERNS,
    n_queries: int = 1000,
    n_pairs: int = 1000,
    top_n: int | Iterable[int] = metrics.TOP_N,
    min_sentences: int = 30,
    min_candidates: int = 100,
    value_bias: bool = False,
    in_context: bool = True,
    seed: int = 0,
    batch_size: int | None = None,
    checkpoint: Checkpoint | None = None,
    progress: bool = False,
) -> ContextEvaluation:
    """Score context words against those with the highest pointwise mutual information in a corpus.

    The baselines "embedding" and "chance" are always included.

    Args:
        model: A causal model.
        counts: The corpus's counts, which must have kept their tokens.
        lexicon: The words that candidates may be, and that bigrams must spell.
        patterns: The patterns to score, in a list or in a dictionary that names them.
        n_queries: How many of the corpus's most frequent words may be candidates.
        n_pairs: How many of the most frequent bigrams to try.
        top_n: How many of the corpus's best context words count as right: one size, or several.
        min_sentences: The sentences that a candidate must share with a bigram's first token.
        min_candidates: The candidates that a bigram must occur with to be scored.
        value_bias: Whether the switched-off heads output their value bias, as in `context_scores`.
        in_context: Whether to score the method "in-context" too, which is the slowest.
        seed: For the intervals.
        batch_size: How many inputs run at once. Lower it if memory is short.
        checkpoint: The source of processed weights, if the model does not name it.
        progress: Whether to show progress bars.
    """
    prepare(model, checkpoint)
    if model.tokenizer is None:
        raise TooLittleError(
            "This evaluation needs words and sentences, which a model with no tokenizer lacks. "
            "Compare context_scores() with what you know of its data."
        )
    named = named_patterns(patterns, controls=[IN_CONTEXT, "embedding", "chance", "corpus"])
    references = [name for name, own in named.items() if isinstance(own, Reference)]
    named = {name: own for name, own in named.items() if name not in references}
    sizes = checked_sizes(top_n)
    require_seed(seed)
    limits = {"n_pairs": n_pairs, "min_sentences": min_sentences, "min_candidates": min_candidates}
    for name, value in limits.items():
        require_count(name, value)
    queries = select_queries(counts, lexicon=lexicon, n=n_queries)
    words, selected = np.sort(queries.token_ids), select_pairs(counts, queries.lexicon, n_pairs)
    fits = Fits(model, counts, named, np.union1d(selected[:, 0], words))
    notes, unseen = fits.notes, fits.unseen[selected[:, 0]]
    notes += [
        f"{name} is left out: it has no gradient to take. in-context reads the real model."
        for name in references
    ]
    if not unseen.all():
        notes.append(
            f"{np.sum(~unseen)} bigrams are left out: a pattern was fitted on their first token."
        )
    selected = selected[unseen]
    items = _items(counts, selected, words, sizes[-1], min_sentences, min_candidates)
    if not items:
        raise TooLittleError(
            f"None of the {len(selected)} bigrams meets {min_candidates} candidate words. Use a "
            "larger corpus, or lower --min-candidates and --min-sentences (min_candidates= and "
            "min_sentences=)."
        )
    notes.append(
        f"{len(items)} of {len(selected)} bigrams meet {min_candidates} candidates, and are scored."
    )
    for note in notes:
        logger.warning(note)

    pairs = np.stack([item.pair for item in items])
    score = partial(context_scores, model, pairs, words, batch_size=batch_size)
    runs: dict[str, Callable[[], Tensor]] = {
        name: partial(score, pattern=pattern, value_bias=value_bias)
        for name, pattern in named.items()
    }
    if in_context:
        frames_for(model, torch.from_numpy(pairs[:, 0]), None, _WITHOUT_IN_CONTEXT)
        runs[IN_CONTEXT] = partial(_in_context, model, score, items, words)
    runs["embedding"] = partial(score, method="embedding")
    shown = range(0, len(items), -(-len(items) // _EXAMPLE_PAIRS))
    rankings = [("corpus", items[i], items[i].gold) for i in shown]
    precision = {}
    for name, run in progress_bar(progress, runs.items(), unit="pattern"):
        table = run()
        scores = [
            row[item.candidates] for row, item in zip(table.cpu().numpy(), items, strict=True)
        ]
        precision[name] = [
            metrics.average_precisions(row, item.gold, sizes)
            for row, item in zip(scores, items, strict=True)
        ]
        rankings += [(name, items[i], metrics.best_first(scores[i], _EXAMPLE_WORDS)) for i in shown]
    precision["chance"] = [
        [metrics.chance_precision(len(item.candidates), min(n, len(item.gold))) for n in sizes]
        for item in items
    ]

    per_pair = _per_pair(counts, items, precision, sizes)
    summary = metrics.summarise(per_pair, "pair", {"average_precision": "ap"}, seed)
    summary.insert(1, "method", summary["pattern"].mask(summary["pattern"].isin(named), "gradient"))
    examples = [
        (*(counts.texts[i] for i in item.pair), name, rank, counts.texts[token_id])
        for name, item, places in rankings
        for rank, token_id in enumerate(words[item.candidates[places[:_EXAMPLE_WORDS]]], 1)
    ]
    settings = limits | {"patterns": list(named), "value_bias": value_bias, "seed": seed}
    return ContextEvaluation(
        summary=fits.labelled(summary).assign(pairs=len(items)),
        examples=pd.DataFrame(examples, columns=["first", "second", "pattern", "rank", "token"]),
        notes=(*queries.notes, *notes),
        provenance=provenance(model, counts, queries, **settings),
        per_pair=per_pair,
    )


def _in_context(
    model: Model, score: Callable[..., Tensor], items: list[_Item], words: np.ndarray
) -> Float[Tensor, "pair word"]:
    """As `context_words` ranks: the shortlist first. The rest follow in the order of the guess."""
    pairs = [(int(item.pair[0]), (int(item.pair[1]),)) for item in items]
    wanted = np.stack([np.isin(np.arange(len(words)), item.candidates) for item in items])
    guesses = guesses_for(model, pairs, torch.from_numpy(words).long(), None)
    tried = shortlisted(guesses, torch.from_numpy(wanted), None)
    scores = score(method=IN_CONTEXT, only=tried).cpu().double()
    return scores.where(tried, guesses - guesses.max() + scores[tried].min() - 1)


def _items(
    counts: BigramCounts,
    pairs: np.ndarray,
    words: np.ndarray,
    gold_size: int,
    min_sentences: int,
    min_candidates: int,
) -> list[_Item]:
    if len(pairs) == 0:
        return []
    shared, items = count_cooccurrence(counts, pairs, words), []
    for pair, sentences, pmi in zip(pairs, shared.first_with_word, shared.pmi(), strict=True):
        candidates = np.flatnonzero((sentences >= min_sentences) & ~np.isin(words, pair))
        met = int(np.isfinite(pmi[candidates]).sum())
        if met >= min_candidates:
            items.append(
                _Item(pair, candidates, metrics.best_first(pmi[candidates], min(met, gold_size)))
            )
    return items


def _per_pair(
    counts: BigramCounts, items: list[_Item], precision: dict[str, Any], sizes: list[int]
) -> pd.DataFrame:
    described = pd.DataFrame(
        {
            "pair": range(len(items)),
            "first": [counts.texts[item.pair[0]] for item in items],
            "second": [counts.texts[item.pair[1]] for item in items],
            "candidates": [len(item.candidates) for item in items],
        }
    )
    frames = [
        described.assign(pattern=name, top_n=n, average_precision=np.array(values)[:, column])
        for name, values in precision.items()
        for column, n in enumerate(sizes)
    ]
    return pd.concat(frames, ignore_index=True)
