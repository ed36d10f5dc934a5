"""The evaluations of several models on several corpora, here or on a cluster."""

import inspect
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from transformer_lens_bigram.bigram.evaluation.context_words import evaluate_context_words
from transformer_lens_bigram.bigram.evaluation.next_words import evaluate_next_words
from transformer_lens_bigram.bigram.evaluation.phrases import evaluate_phrases
from transformer_lens_bigram.bigram.evaluation.result import (
    Evaluation,
    named_patterns,
    run_identity,
)
from transformer_lens_bigram.corpus.counts import BigramCounts, load_counts
from transformer_lens_bigram.corpus.gathering import READING, gather_counts
from transformer_lens_bigram.corpus.lexicon import read_lexicon
from transformer_lens_bigram.errors import InputError, TooLittleError
from transformer_lens_bigram.heads.fitted import FittedPattern
from transformer_lens_bigram.jobs.cluster import Cluster, connected
from transformer_lens_bigram.jobs.running import each
from transformer_lens_bigram.model.sources import Handle, Loadables, handles
from transformer_lens_bigram.model.tokens.vocabulary import Vocabulary
from transformer_lens_bigram.progress import progress_bar
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike, Sources
from transformer_lens_bigram.storage.cache import CACHE_VARIABLE, scratch_folder
from transformer_lens_bigram.storage.folder import Contents

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

TASKS: dict[str, Callable[..., Evaluation]] = {
    "next": evaluate_next_words,
    "context": evaluate_context_words,
    "phrases": evaluate_phrases,
}
_TITLES = {"context": "Context words", "phrases": "Phrases", "next": "Next words"}

Corpora = Mapping[str, Sources | BigramCounts]
Evaluations = dict[str, Evaluation]


class EvaluationSweep(Result, dict[tuple[str, str], Evaluations]):
    """`sweep[model, corpus][task]` is what that task's own function gives."""

    def to_dataframe(self, task: str | None = None) -> pd.DataFrame:
        """A task's summaries, by default the first's, with the model and corpus of each row."""
        task = task or self._first()[0]
        tables = {key: found[task].summary for key, found in self.items() if task in found}
        if not tables:
            raise InputError(f"This sweep has no results for the task {task!r}.")
        names = ["model", "corpus"]
        return pd.concat(tables, names=names).reset_index(names).reset_index(drop=True)

    def _first(self) -> tuple[str, Evaluation]:
        return next(iter(next(iter(self.values())).items()))

    def _shown(self) -> tuple[pd.DataFrame, list[str]]:
        task = self._first()[0]
        notes = (note for found in self.values() for note in found[task].notes)
        return self.to_dataframe(task), list(dict.fromkeys(notes))

    def plot(self, path: PathLike | None = None) -> "Figure":
        """The first task's average precision at the smallest N, for each model and corpus."""
        task, first = self._first()
        table = self.to_dataframe(task)
        return first.plot_precision(table, path, panel=table["model"] + ", " + table["corpus"])


def sweep_evaluations(
    models: Loadables,
    corpora: Corpora,
    *,
    tasks: str | Iterable[str] = "next",
    cluster: Cluster = None,
    progress: bool = False,
    **options: Any,
) -> EvaluationSweep:
    """Evaluate every model on every corpus. `corpora` names text, saved counts, or counts.

    `tasks` are "next", "context" and "phrases". If a corpus is too small for one after the first,
    that is left out, with a warning. Each option goes to `count_bigrams` and to those of the
    three functions that take it.
    """
    several = isinstance(tasks, Iterable) and not isinstance(tasks, str)
    wanted: list[Any] = list(dict.fromkeys(tasks if several else [tasks]))
    if not wanted or not all(task in TASKS for task in wanted):
        raise InputError(f"tasks must be some of {', '.join(TASKS)}, not {wanted!r}.")
    known = {*READING, *(name for task in wanted for name in _options_of(task))}
    if unknown := options.keys() - known:
        raise InputError(f"None of the tasks {wanted} takes {min(unknown)}=. Leave it out.")
    plan = EvaluationPlan(wanted, wanted[:1], options, progress, {})
    sweep = EvaluationSweep()
    for model, corpus, result in evaluations(models, corpora, plan, cluster):
        sweep.setdefault((model, corpus), {})[result.TASK] = result
    return sweep


class EvaluationPlan(NamedTuple):
    tasks: list[str]
    required: list[str]
    options: dict[str, Any]
    progress: bool
    replacing: dict[
        str, list[Contents]
    ]  # for each model, saved results that it must be the model of


class _Unit(NamedTuple):
    name: str
    handle: Handle
    counts: BigramCounts | Path
    task: str


def evaluations(
    models: Loadables, corpora: Corpora, plan: EvaluationPlan, cluster: Cluster
) -> Iterator[tuple[str, str, Evaluation]]:
    """Each model's name, each corpus's, and each task's result as soon as it is there."""
    if not (isinstance(corpora, Mapping) and corpora):
        raise InputError('Give the corpora as a dictionary, such as {"wikipedia": "wiki/"}.')
    corpora = {str(name): _rereadable(corpus) for name, corpus in corpora.items()}
    with ExitStack() as stack:
        remote = (client := stack.enter_context(connected(cluster))) is not None
        named = stack.enter_context(handles(models, remote=remote))
        options, tasks = _checked(plan.options, len(named)), plan.tasks
        reading = {name: options[name] for name in READING if name in options}
        reading |= {"keep_tokens": tasks != ["next"], "progress": plan.progress, "cluster": client}
        shared = Path(stack.enter_context(scratch_folder())) if remote else None
        units = (_Unit(*run, t) for run in _counted(named, corpora, reading, shared) for t in tasks)
        work = partial(
            _evaluate, plan._replace(options=options | {"progress": plan.progress and not remote})
        )
        # Counting comes first on a cluster, where it would wait behind the evaluations.
        results = stack.enter_context(each(work, list(units) if remote else units, client))
        total = len(named) * len(corpora) * len(tasks)
        bar = stack.enter_context(progress_bar(plan.progress and remote, total=total, unit="task"))
        for model, corpus in product(named, corpora):
            for task, result in zip(tasks, results, strict=False):
                if isinstance(result, str):
                    logger.warning("%s were not scored for %s. %s", _TITLES[task], model, result)
                else:
                    yield model, corpus, result
                bar.update()


def _rereadable(value: Any) -> Any:
    return list(value) if isinstance(value, Iterator) else value


def _checked(given: dict[str, Any], models: int) -> dict[str, Any]:
    """A typo fails before the counting, and the lexicon is read once."""
    options = {name: _rereadable(value) for name, value in given.items()}
    patterns, lexicon = named_patterns(options.get("patterns", ()), []), options.get("lexicon")
    fitted = [n for n, p in patterns.items() if isinstance(inspect.unwrap(p), FittedPattern)]
    if models > 1 and fitted:
        raise InputError(f"The pattern {fitted[0]} was fitted to one model. Evaluate that alone.")
    return options | {"lexicon": None if lexicon is None else read_lexicon(lexicon)}


def _options_of(task: str) -> list[str]:
    return list(inspect.signature(TASKS[task]).parameters)[2:]


def _counted(
    models: dict[str, Handle], corpora: Corpora, reading: dict[str, Any], shared: Path | None
) -> Iterator[tuple[str, Handle, BigramCounts | Path]]:
    """Models with one tokenizer share their counts. Workers read them from a `shared` folder."""
    known: dict[tuple[str, str], BigramCounts | Path] = {}
    for model, handle in models.items():
        tokenizer = handle.tokenizer()
        cutting = Vocabulary(tokenizer, len(tokenizer)).cutter(literal=False).identity()
        for name, corpus in corpora.items():
            if (key := (cutting, name)) not in known:
                known[key] = counts = gather_counts(tokenizer, corpus, **reading)
                if reading["progress"]:
                    logger.warning("Corpus: %s.", counts)
                if shared:
                    known[key] = path = shared / str(len(known))
                    counts.save(path)
            yield model, handle, known[key]


def _evaluate(plan: EvaluationPlan, unit: _Unit) -> Evaluation | str:
    """The result, or what the corpus lacks for it."""
    if isinstance(counts := unit.counts, Path):
        if not counts.exists():
            raise InputError(
                f"A worker cannot see {counts}. Set {CACHE_VARIABLE} to a folder that the workers "
                "share with this program."
            )
        counts = load_counts(counts)
    model, own = unit.handle.open(), plan.options.keys() & _options_of(unit.task)
    if unit.task == plan.tasks[0] and (earlier := plan.replacing.get(unit.name)):
        digests = run_identity(model, counts, plan.options["lexicon"])
        for held in earlier:
            held.require(digests)
    try:
        return TASKS[unit.task](model, counts, **{name: plan.options[name] for name in own})
    except TooLittleError as error:
        if unit.task in plan.required:
            raise
        return str(error)
