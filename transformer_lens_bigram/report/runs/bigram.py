"""Whole evaluations and head maps, and the folders that they leave."""

from contextlib import ExitStack, closing, nullcontext
from typing import Any

from transformer_lens_bigram.bigram.analysis.fitting import fit_pattern
from transformer_lens_bigram.bigram.analysis.head_map import HeadMap, map_heads
from transformer_lens_bigram.bigram.evaluation.result import run_identity
from transformer_lens_bigram.bigram.evaluation.sweep import (
    EvaluationSweep,
    evaluations,
    refuse_unknown_options,
)
from transformer_lens_bigram.bigram.sampling import sample_counts
from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.corpus.lexicon import LexiconSource, read_lexicon
from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.heads.patterns import Pattern
from transformer_lens_bigram.jobs.cluster import Cluster
from transformer_lens_bigram.jobs.sweep import models_and_client
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.sources import Loadables, folders_of
from transformer_lens_bigram.report.runs.kinds import (
    BY_NAME,
    TASKS,
)
from transformer_lens_bigram.report.runs.tabled import save_tabled
from transformer_lens_bigram.storage.atomic import PathLike, Sources, listed
from transformer_lens_bigram.storage.naming import folders_for
from transformer_lens_bigram.storage.outputs import require_apart


def run_evaluation(
    models: Loadables,
    corpus: Sources | BigramCounts,
    folder: PathLike | None = None,
    *,
    task: str = "next",
    only: bool = False,
    overwrite: bool = False,
    cluster: Cluster = None,
    progress: bool = False,
    **options: Any,
) -> EvaluationSweep:
    """What `tl-bigram evaluate` does: count a corpus, evaluate models, and save as it goes.

    Args:
        models: A model, a name or a `ModelSource`, or several. Each of several gets a subfolder.
        corpus: Text files, folders or globs, saved counts, or counts.
        folder: Where to save every task's tables and figures. With none, only `task` is run.
        task: "next", "context" or "phrases". It is an error if the corpus is too small for it.
        only: Whether to run and save that task alone.
        overwrite: Whether to replace results of another model, corpus, lexicon or hooks.
        cluster: A Dask cluster, its client or its address.
        progress: Whether to show progress bars.
        **options: Those of `count_bigrams` and of the three evaluations.

    Returns:
        The results, as `sweep[model, "corpus"][task]`.
    """
    if task not in TASKS:
        raise InputError(f"task must be one of {', '.join(TASKS)}, not {task!r}.")
    tasks = {name: name in ("next", task) for name in ([task] if only or folder is None else TASKS)}
    refuse_unknown_options(options, list(TASKS))
    corpus = corpus if isinstance(corpus, BigramCounts) else listed(corpus)
    found = EvaluationSweep()
    with models_and_client(models, cluster) as (named, client), ExitStack() as stack:
        folders = {} if folder is None else folders_for(folder, named)
        text = corpus if isinstance(corpus, list) else []
        require_apart(folders.values(), [*folders_of(named.values()), *text])
        outs = {
            model: {
                name: stack.enter_context(BY_NAME[name].claim(own, overwrite)) for name in TASKS
            }
            for model, own in folders.items()
        }
        earlier = {
            m: [out.contents for out in own.values() if out.before] for m, own in outs.items()
        }
        results = evaluations(named, {"corpus": corpus}, tasks, options, client, progress, earlier)
        for model, name, result in stack.enter_context(closing(results)):
            found.setdefault((model, name), {})[result.TASK] = result
            if outs:
                save_tabled(outs[model][result.TASK], result)
    return found


@borrows_model
def run_head_map(
    model: Model,
    counts: BigramCounts | None = None,
    folder: PathLike | None = None,
    *,
    fitted: Pattern | bool = True,
    lexicon: LexiconSource | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: bool = False,
    **options: Any,
) -> HeadMap:
    """What `tl-bigram heads` does: fit a pattern, map the heads beside it, and save the map.

    Args:
        model: A causal model.
        counts: The corpus to score against. With none, the model's own samples stand in.
        folder: Where to save the table and the figure.
        fitted: The pattern whose weights to show, True to fit one now, or False to show none.
        lexicon: The words that may be queries.
        seed: For the samples, the fit and the intervals.
        overwrite: Whether to replace a map of another model, corpus, lexicon or hooks.
        progress: Whether to show progress bars.
        **options: Those of `map_heads`.
    """
    shared: dict[str, Any] = {"seed": seed, "progress": progress}
    words = None if lexicon is None else read_lexicon(lexicon)
    with nullcontext() if folder is None else BY_NAME["heads"].claim(folder, overwrite) as out:
        counts = sample_counts(model, **shared) if counts is None else counts
        if out and out.before:
            out.contents.require(run_identity(model, counts, words))
        if fitted is True:  # only its weights are shown, so nothing need be held out
            fitted = fit_pattern(model, counts, [], **shared)
        beside = None if isinstance(fitted, bool) else fitted
        result = map_heads(model, counts, fitted=beside, lexicon=words, **shared, **options)
        if out:
            save_tabled(out, result)
    return result
