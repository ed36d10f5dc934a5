"""Sections 6.1 and 6.2: next words against a corpus, always beside controls."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch

from transformer_lens_bigram.bigram.evaluation.followers import MEASURES, Followers, Scores
from transformer_lens_bigram.bigram.evaluation.held_out import Fits
from transformer_lens_bigram.bigram.evaluation.metrics import TOP_N, summarise
from transformer_lens_bigram.bigram.evaluation.result import (
    PAPER_PATTERNS,
    Evaluation,
    Patterns,
    checked_sizes,
    named_patterns,
    provenance,
    telling_sizes,
)
from transformer_lens_bigram.bigram.read_out import next_logits
from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.corpus.lexicon import LexiconSource
from transformer_lens_bigram.corpus.selection import Queries, select_queries
from transformer_lens_bigram.errors import InputError, require_seed
from transformer_lens_bigram.heads.lone_tokens import original_activations, run_lone_tokens
from transformer_lens_bigram.heads.patterns import DEFAULT, NAMED, Pattern
from transformer_lens_bigram.heads.references import AFTER_BOS, UNTOUCHED
from transformer_lens_bigram.heads.support import prepare
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.processed.twin import Checkpoint
from transformer_lens_bigram.model.tokens.vocabulary import vocabulary_of
from transformer_lens_bigram.progress import progress_bar
from transformer_lens_bigram.storage.atomic import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

_LISTED = 10
_PATTERNS = (*PAPER_PATTERNS, "direct", DEFAULT)


@dataclass(frozen=True, eq=False, repr=False)
class NextWordEvaluation(Evaluation):
    """How well each pattern ranks the followers that words have in a corpus.

    Attributes:
        summary: For each `pattern` and `top_n`, the `average_precision`, the same among words alone
            (`lexicon_ap`) and the `cross_entropy_gain` over unigrams, with 95% intervals (Table 2).
        per_query: The same for each query.
        followers: Each query's first ten followers, with their `probability` and `corpus_share`.
        examples: The followers of a few queries (Tables 4 and 5).
        model: Its sizes, and the `ratio` of block 0's attention output to the embedding (Table 1).
    """

    per_query: pd.DataFrame
    model: pd.DataFrame
    followers: pd.DataFrame

    TASK = "next"

    def plot(
        self, path: PathLike | None = None, *, pattern: str | None = None, top_n: int | None = None
    ) -> "Figure":
        """Draw each query's average precision against its frequency (Figure 3).

        Args:
            path: A .pdf, .svg or .png file to save the figure to.
            pattern: The name of the pattern to show, by default "fl".
            top_n: The number of right followers to show it for, by default the smallest.
        """
        from transformer_lens_bigram.report.figures.bigrams import precision_by_frequency

        name = self.provenance["model"]["name"]
        return precision_by_frequency(self.summary, self.per_query, name, pattern, top_n, path)


@borrows_model
def evaluate_next_words(
    model: Model,
    counts: BigramCounts,
    *,
    lexicon: LexiconSource | None = None,
    patterns: Patterns = _PATTERNS,
    n_queries: int = 1000,
    top_n: int | Iterable[int] = TOP_N,
    seed: int = 0,
    batch_size: int | None = None,
    checkpoint: Checkpoint | None = None,
    progress: bool = False,
) -> NextWordEvaluation:
    """Score each pattern's ranking of the vocabulary against the corpus's most frequent followers.

    "direct" is the best of fl, flqk and mlp at depth 1, as in the paper. The controls are
    "unigram", the corpus's own frequencies, "untouched", the plain model on the lone token, and
    "after-bos", the same after a beginning-of-sequence token if the model has one.

    Args:
        model: A causal model.
        counts: The corpus's counts.
        lexicon: The words that may be queries.
        patterns: The patterns to score, in a list or in a dictionary that names them.
        n_queries: How many of the corpus's most frequent words to ask about.
        top_n: How many of a query's most frequent followers count as right: one size, or several.
        seed: For the intervals.
        batch_size: How many inputs run at once. Lower it if memory is short.
        checkpoint: The source of processed weights, if the model does not name it.
        progress: Whether to show progress bars.
    """
    prepare(model, checkpoint)
    if patterns is _PATTERNS and model.cfg.n_layers == 1:
        patterns = [name for name in _PATTERNS if name not in ("first-two", "second")]
    controls = [UNTOUCHED, AFTER_BOS] if vocabulary_of(model).special.opening else [UNTOUCHED]
    named = named_patterns(patterns, controls=["unigram", "corpus"], included=controls)
    sizes = checked_sizes(top_n)
    require_seed(seed)
    queries = select_queries(counts, lexicon=lexicon, n=n_queries)
    fits = Fits(model, counts, named, queries.token_ids)
    frequent, queries = queries, fits.held_out(queries)
    sizes, notes = telling_sizes(sizes, counts)
    followers = Followers(counts, queries, vocabulary_of(model).size, sizes)
    ids = torch.from_numpy(queries.token_ids)

    def scored(pattern: Pattern) -> Scores:
        scores = Scores(followers, listed=_LISTED)
        for rows, logits in next_logits(model, ids, pattern, batch_size=batch_size):
            scores.add_logits(rows, logits)
        return scores

    results = {}
    for name, pattern in progress_bar(progress, named.items(), unit="pattern"):
        if pattern is NAMED["direct"]:
            tried = {kind: scored(NAMED[f"direct-{kind}"]) for kind in ("fl", "flqk", "mlp")}
            best = max(tried, key=lambda kind: tried[kind].precision.mean())
            results[name] = tried[best]
            notes.append(f"{name} is direct-{best}, the best of three on these same queries.")
        else:
            results[name] = scored(pattern)
    results["unigram"] = Scores(followers, listed=_LISTED)
    results["unigram"].add_unigram()
    results |= {control.name: scored(control) for control in controls}

    if short := sum(len(of.gold) < sizes[-1] for of in followers.of_query):
        notes.append(f"{short} queries have under {sizes[-1]} followers, and a smaller gold set.")
    for note in notes:
        logger.warning(note)
    per_query = pd.concat([s.per_query(name) for name, s in results.items()], ignore_index=True)
    summary = summarise(per_query, "query_id", MEASURES, seed)
    groups = per_query.groupby(["pattern", "top_n"], sort=False)
    summary["frequency_correlation"] = [_frequency_correlation(group) for _, group in groups]
    summary["queries"] = len(queries)
    examples = [frame for name, scores in results.items() for frame in scores.examples(name)]
    return NextWordEvaluation(
        summary=fits.labelled(summary),
        examples=pd.concat(followers.corpus_examples() + examples, ignore_index=True),
        notes=(*queries.notes, *notes),
        provenance=provenance(model, counts, queries, patterns=list(named), seed=seed)
        | {"passed_over": _passed_over(counts, frequent, queries)},
        per_query=per_query,
        model=_describe(model, ids),
        followers=followers.listing(_LISTED, {name: s.best for name, s in results.items()}),
    )


def _passed_over(counts: BigramCounts, frequent: Queries, kept: Queries) -> dict[str, list[str]]:
    """The words that are frequent enough to be queries, by why they are not."""
    as_frequent = np.flatnonzero(counts.unigrams > frequent.frequencies.min()).tolist()
    no_lemma = [
        i
        for i in as_frequent
        if counts.forms.is_word(i) and not counts.forms.is_word(i, frequent.lexicon)
    ]
    fitted = np.setdiff1d(frequent.token_ids, kept.token_ids)
    return {
        "lexicon": [counts.texts[i] for i in no_lemma],
        "fitted": [counts.texts[i] for i in fitted],
    }


def _frequency_correlation(group: pd.DataFrame) -> float:
    frequency, precision = np.log(group["frequency"]), group["average_precision"]
    varies = frequency.nunique() > 1 and precision.nunique() > 1
    return float(frequency.corr(precision)) if varies else np.nan


def _describe(model: Model, ids: torch.Tensor) -> pd.DataFrame:
    """Table 1's ratio is the mean of |attention output| / |embedding| in block 0 under FL."""
    names = [anatomy.RESID_PRE.format(0), anatomy.ATTENTION_OUTPUT.format(0)]
    ratios = torch.empty(len(ids))
    try:
        read = original_activations(model, names)
        for rows, both in run_lone_tokens(model, ids, "fl", read=read):
            ratios[rows] = both[:, 1].norm(dim=-1) / both[:, 0].norm(dim=-1)
    except InputError as error:  # the ratio alone is lost, so the other results stand
        logger.warning("Table 1's ratio is left blank. %s", error)
        ratios.fill_(torch.nan)
    cfg = model.cfg
    row = {"model": anatomy.name_of(model), "tokens": vocabulary_of(model).size}
    row |= {
        "layers": cfg.n_layers,
        "heads": cfg.n_heads,
        "d_model": cfg.d_model,
        "d_mlp": cfg.d_mlp,
    }
    return pd.DataFrame([row | {"ratio": ratios.mean().item()}])
