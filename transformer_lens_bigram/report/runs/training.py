"""Bigram knowledge and syntax at each checkpoint of a model's training."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from transformer_lens_bigram.bigram.evaluation.next_words import evaluate_next_words
from transformer_lens_bigram.bigram.evaluation.text import COUNTED, evaluate_text
from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.corpus.lexicon import LexiconSource, read_lexicon
from transformer_lens_bigram.corpus.passages import Texts, counted
from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.heads.patterns import DEFAULT, Pattern, pattern_name, resolve
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.sources import Loadable, ModelSource, handles
from transformer_lens_bigram.probing.sweep import sweep_probes
from transformer_lens_bigram.progress import progress_bar
from transformer_lens_bigram.quoting import visible
from transformer_lens_bigram.report.figures.bigrams import over_training
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike, absolute
from transformer_lens_bigram.treebank.sentence import WHOLE, Sentences, as_sentences

logger = logging.getLogger(__name__)

_STEP = re.compile(
    r"(?:^(?=\d+$)|(?:step|checkpoint|ckpt|iter)[-_=]?)(\d+(?:_\d{3})*)([km]?)(?![a-z\d]|[._]\d)",
    re.IGNORECASE,
)
_COLUMNS = ["measure", "of", "value", "low", "high", "at"]
_Row = tuple[Any, ...]


@dataclass(frozen=True, eq=False, repr=False)
class TrainingCurves(Result):
    """What a model knows at each step of its training.

    Attributes:
        table: For each `step`, the `value` of each `measure`, with a 95% interval. `of` names the
            pattern, predictor or control, and `at` is the N of average precision, or the layer
            that the dev set chose.
    """

    table: pd.DataFrame
    notes: tuple[str, ...]
    provenance: dict[str, Any]

    def to_dataframe(self) -> pd.DataFrame:
        """A copy of `table`."""
        return self.table.copy()

    def _shown(self) -> tuple[pd.DataFrame, tuple[str, ...]]:
        named = self.table.assign(column=self.table["measure"] + " of " + self.table["of"])
        wide = named.pivot_table("value", "step", "column", sort=False)
        return wide.rename_axis(columns=None).reset_index(), self.notes

    def plot(self, path: PathLike | None = None) -> Figure:
        """Draw each measure against the step, and save that to any `path`."""
        return over_training(self.table, self.provenance["model"]["name"], path)


def track_training(
    checkpoints: PathLike | ModelSource | Mapping[int, Loadable],
    corpus: Texts | None = None,
    treebank: Sequence[Sentences] | None = None,
    *,
    revisions: Iterable[str] | None = None,
    pattern: Pattern = DEFAULT,
    lexicon: LexiconSource | None = None,
    n_queries: int = 1000,
    n_tokens: int = 10_000,
    seed: int = 0,
    progress: bool = False,
) -> TrainingCurves:
    """Score each checkpoint of a training run on the same corpus and treebank.

    Args:
        checkpoints: A folder of checkpoints with names such as `checkpoint-500`, a hub model that
            has `revisions`, a `ModelSource` of either, or a dictionary of models by step.
        corpus: Text or counts, for average precision, loss and the KL divergences.
        treebank: The training, dev and test sentences, for UUAS.
        revisions: The hub's branches or tags, each with its step in its name, such as `step1000`.
        pattern: Which attention heads are on, for average precision.
        lexicon: The words that may be queries.
        n_queries: How many of the corpus's most frequent words to ask about.
        n_tokens: About how many of its tokens to score, as in `evaluate_text`.
        seed: For those tokens, and for the intervals.
        progress: Whether to show progress bars.
    """
    if corpus is None and treebank is None:
        raise InputError("There is nothing to score on. Give a corpus, a treebank or both.")
    if treebank is not None and len(treebank) != 3:
        raise InputError("Give the treebank as three parts: training, dev and test sentences.")
    resolve(pattern)  # a typo fails before the loading
    splits = treebank and [as_sentences(split, with_trees=True) for split in treebank]
    queries = {"lexicon": lexicon and read_lexicon(lexicon), "n_queries": n_queries, "seed": seed}
    name, steps = checkpoints_by_step(checkpoints, revisions)
    counts: BigramCounts | None = None
    tables, notes = [], list[str]()
    with handles({str(step): source for step, source in steps.items()}, remote=False) as named:
        for step, handle in progress_bar(progress, named.items(), unit="checkpoint"):
            rows: list[_Row] = []
            if corpus is not None:
                counts = counted(handle.open(), counts or corpus)
                rows += _bigram_rows(handle.open(), counts, pattern, queries, n_tokens, notes)
            if splits:
                rows += _syntax_rows(handle.open(), splits, seed, notes)
            tables.append(pd.DataFrame(rows, columns=_COLUMNS).assign(step=int(step)))
    table = pd.concat(tables, ignore_index=True)[["step", *_COLUMNS]].astype({"at": "Int64"})
    settings = {"pattern": pattern_name(pattern), "n_queries": n_queries, "n_tokens": n_tokens}
    provenance: dict[str, Any] = {
        "model": {"name": name},
        "corpus": counts and {"sources": counts.sources},
    }
    provenance["settings"] = settings | {"seed": seed}
    return TrainingCurves(table, tuple(dict.fromkeys(notes)), provenance)


def checkpoints_by_step(
    checkpoints: PathLike | ModelSource | Mapping[int, Loadable], revisions: Iterable[str] | None
) -> tuple[str, dict[int, Loadable]]:
    """The run's name, and its checkpoints in order."""
    if isinstance(checkpoints, Mapping):
        if revisions or not all(hasattr(step, "__index__") for step in checkpoints):
            raise InputError("A dictionary gives each model by its step, and takes no revisions.")
        return "checkpoints", {int(step): checkpoints[step] for step in sorted(checkpoints)}
    source = checkpoints if isinstance(checkpoints, ModelSource) else ModelSource(checkpoints)
    folder = absolute(source.name)
    found = {revision: replace(source, revision=revision) for revision in revisions or ()}
    if found and folder.is_dir():
        raise InputError(f"{source.name} is a folder, which has no revisions. Leave them out.")
    for own in () if found else (config.parent for config in folder.glob("*/config.json")):
        # A trainer often saves the tokenizer once, beside the checkpoints.
        holders = (f for f in (own, folder) if any(f.glob("tokenizer*.json")))
        tokenizer = next(holders, None) if source.tokenizer is None else source.tokenizer
        if _STEP.search(own.name):
            found[own.name] = replace(source, name=own, tokenizer=tokenizer)
        else:
            logger.warning("%s is left out, since its name holds no step.", visible(own.name))
    if not found:
        raise InputError(
            f"{source.name} holds no checkpoint with a step in its name, such as checkpoint-500. "
            "For a model on the hub, give --revisions (revisions=)."
        )
    steps: dict[int, Loadable] = {_step_in(name): own for name, own in found.items()}
    if len(steps) < len(found):
        raise InputError("Two of these checkpoints have the same step. Leave one out.")
    return str(source.name), dict(sorted(steps.items()))


def _step_in(name: str) -> int:
    if len(found := _STEP.findall(name)) != 1:
        raise InputError(f"Cannot tell the step of {name}. Use a name such as step1000.")
    digits, unit = found[0]
    return int(digits) * {"": 1, "k": 10**3, "m": 10**6}[unit.lower()]


def _bigram_rows(
    model: Model,
    counts: BigramCounts,
    pattern: Pattern,
    queries: dict[str, Any],
    n_tokens: int,
    notes: list[str],
) -> Iterator[_Row]:
    words = evaluate_next_words(model, counts, patterns=[pattern], top_n=10, **queries)
    text = evaluate_text(model, counts, patterns=[], n_tokens=n_tokens, seed=queries["seed"])
    notes += [*words.notes, *text.notes]
    for row in words.summary.itertuples():
        if row.pattern in (pattern_name(pattern), "unigram"):
            yield (
                "average_precision",
                row.pattern,
                row.average_precision,
                row.ap_low,
                row.ap_high,
                row.top_n,
            )
    for row in text.summary.itertuples():
        if row.predictor in COUNTED:
            yield "kl", row.predictor, row.kl, row.kl_low, row.kl_high, None
    for row in text.summary.itertuples():
        yield "loss", row.predictor, row.loss, row.loss_low, row.loss_high, None


def _syntax_rows(model: Model, splits: Any, seed: int, notes: list[str]) -> Iterator[_Row]:
    (run,) = sweep_probes(model, *splits, cache=False).values()
    scores: Any = run.scores
    notes += scores.notes
    best = scores.curves(seed=seed).set_index(["structure", "layer"]).loc[WHOLE, scores.best_layer]
    yield "uuas", "probe", best["uuas"], best["low"], best["high"], scores.best_layer
    yield "uuas", "linear chain", best["chain_uuas"], None, None, None
