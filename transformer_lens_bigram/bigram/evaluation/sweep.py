"""The evaluations of several models on several corpora, here or on a cluster."""

import inspect
import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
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
from transformer_lens_bigram.jobs.cluster import Cluster
from transformer_lens_bigram.jobs.sweep import models_and_client, sweep
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.sources import Handle, Loadables
from transformer_lens_bigram.model.tokens.vocabulary import Vocabulary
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
    """A dictionary in which `sweep[model, corpus][task]` is what that task's own function gives."""

    def to_dataframe(self, task: str | None = None) -> pd.DataFrame:
        """The summaries of a `task`, by default the first, with each row's model and corpus."""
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
        """Draw the first task's average precision at the smallest N, and save it to any `path`."""
        from transformer_lens_bigram.report.figures.bigrams import precision

        task, first = self._first()
        table = self.to_dataframe(task)
        table["run"] = table["model"] + ", " + table["corpus"]
        return precision(table, first.ROWS, path, panel="run")


def sweep_evaluations(
    models: Loadables,
    corpora: Corpora,
    *,
    tasks: str | Iterable[str] = "next",
    cluster: Cluster = None,
    progress: bool = False,
    **options: Any,
) -> EvaluationSweep:
    """Evaluate every model on every corpus.

    Args:
        models: A model, a name or a `ModelSource`, or a list or dictionary of them.
        corpora: A dictionary from names to text files, saved counts, or counts.
        tasks: Any of "next", "context" and "phrases". If a corpus is too small for one after the
            first, that is left out, with a warning.
        cluster: A Dask cluster, its client or its address.
        progress: Whether to show progress bars.
        **options: Each goes to `count_bigrams`, or to those of the three evaluations that take it.
    """
    several = isinstance(tasks, Iterable) and not isinstance(tasks, str)
    wanted: list[Any] = list(dict.fromkeys(tasks if several else [tasks]))
    if not wanted or not all(task in TASKS for task in wanted):
        raise InputError(f"tasks must be some of {', '.join(TASKS)}, not {wanted!r}.")
    refuse_unknown_options(options, wanted)
    found = EvaluationSweep()
    with models_and_client(models, cluster) as (named, client):
        tasks_wanted = {task: task == wanted[0] for task in wanted}
        for model, corpus, result in evaluations(
            named, corpora, tasks_wanted, options, client, progress
        ):
            found.setdefault((model, corpus), {})[result.TASK] = result
    return found


def refuse_unknown_options(options: Mapping[str, Any], tasks: list[str]) -> None:
    known = {*READING, *(name for task in tasks for name in _options_of(task))}
    if unknown := options.keys() - known:
        raise InputError(f"None of the tasks {tasks} takes {min(unknown)}=. Leave it out.")


class _Task(NamedTuple):
    name: str
    required: bool
    corpus: str
    counts: BigramCounts | Path
    replacing: Sequence[Contents]  # saved results that it must be the model and corpus of


def evaluations(
    models: dict[str, Handle],
    corpora: Corpora,
    tasks: Mapping[str, bool],
    options: dict[str, Any],
    client: Any,
    progress: bool,
    replacing: Mapping[str, Sequence[Contents]] | None = None,
) -> Generator[tuple[str, str, Evaluation], None, None]:
    """Each model's name, each corpus's, and each task's result as soon as it is there.

    `tasks` says of each whether it is required, or is left out if the corpus is too small for it.
    """
    if not (isinstance(corpora, Mapping) and corpora):
        raise InputError('Give the corpora as a dictionary, such as {"wikipedia": "wiki/"}.')
    sources = {str(name): _rereadable(corpus) for name, corpus in corpora.items()}
    options = _checked(options, len(models))
    reading = {name: options[name] for name in READING if name in options}
    reading |= {"keep_tokens": [*tasks] != ["next"], "progress": progress, "cluster": client}
    known: dict[tuple[str, str], BigramCounts | Path] = {}

    def counts_of(tokenizer: Any, cutting: str, corpus: str) -> BigramCounts | Path:
        """Models with one tokenizer share their counts. Workers read them from a shared folder."""
        if (key := (cutting, corpus)) not in known:
            known[key] = counts = gather_counts(tokenizer, sources[corpus], **reading)
            if progress:
                logger.warning("Corpus: %s.", counts)
            if shared:
                known[key] = path = Path(shared, str(len(known)))
                counts.save(path)
        return known[key]

    def tasks_for(model: str, handle: Handle) -> Iterator[_Task]:
        tokenizer, earlier = handle.tokenizer(), (replacing or {}).get(model, ())
        if tokenizer is None:  # then the model itself says how many tokens there are
            tokenizer = handle.open()
            cutting = f"{tokenizer.cfg.d_vocab} ids"
        else:
            cutting = Vocabulary(tokenizer, len(tokenizer)).cutter(literal=False).identity()
        for corpus, (task, required) in product(sources, tasks.items()):
            yield _Task(task, required, corpus, counts_of(tokenizer, cutting, corpus), earlier)

    work = partial(_evaluate, options | {"progress": progress and client is None})
    with nullcontext() if client is None else scratch_folder() as shared:
        for model, task, result in sweep(models, tasks_for, work, client, progress):
            if isinstance(result, str):
                logger.warning("%s were not scored for %s. %s", _TITLES[task.name], model, result)
            else:
                yield model, task.corpus, result


@borrows_model
def _evaluate(options: dict[str, Any], model: Model, task: _Task) -> Evaluation | str:
    """The result, or what the corpus lacks for it."""
    if isinstance(counts := task.counts, Path):
        if not counts.exists():
            raise InputError(
                f"A worker cannot see {counts}. Set {CACHE_VARIABLE} to a folder that the workers "
                "share with this program."
            )
        counts = load_counts(counts)
    for contents in task.replacing:
        contents.require(run_identity(model, counts, options["lexicon"]))
    own = {name: options[name] for name in options.keys() & _options_of(task.name)}
    try:
        return TASKS[task.name](model, counts, **own)
    except TooLittleError as error:
        if task.required:
            raise
        return str(error)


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
