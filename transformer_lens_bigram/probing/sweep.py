"""Training and scoring the probes of several models and seeds, here or on a cluster."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from transformer_lens_bigram.errors import InputError, require_whole_numbers
from transformer_lens_bigram.jobs.cluster import Cluster
from transformer_lens_bigram.jobs.sweep import models_and_client, sweep
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrowed
from transformer_lens_bigram.model.random_weights import random_weights
from transformer_lens_bigram.model.sources import Handle, Loadables, folders_of
from transformer_lens_bigram.model.tokens.unknown import require_mostly_known
from transformer_lens_bigram.probing.analysis.parses import labelled_table
from transformer_lens_bigram.probing.kinds.labelled import LabelledTrees
from transformer_lens_bigram.probing.kinds.names import Kind, resolve_kind
from transformer_lens_bigram.probing.kinds.structural import DistanceProbe
from transformer_lens_bigram.probing.probes.recipe import Recipe, resolve_recipe
from transformer_lens_bigram.probing.probes.resuming import require_same_run
from transformer_lens_bigram.probing.probes.training import (
    MOST_SEED,
    layers_read,
    settings_of,
    train_probes,
)
from transformer_lens_bigram.probing.runs import ProbeRun, ProbeSweep, joined
from transformer_lens_bigram.probing.states.reader import Cache, Layers, StateReader, checked_layers
from transformer_lens_bigram.storage.atomic import PathLike
from transformer_lens_bigram.storage.folder import Contents
from transformer_lens_bigram.storage.naming import folders_for
from transformer_lens_bigram.storage.outputs import require_apart
from transformer_lens_bigram.treebank.sentence import Sentence, Sentences, as_sentences

_EXAMPLES, _EXAMPLE_WORDS = 24, range(6, 19)


def sweep_probes(
    models: Loadables,
    train: Sentences,
    dev: Sentences,
    test: Sentences,
    *,
    layers: Layers = None,
    seeds: int | Iterable[int] = (1,),
    recipe: str | Recipe = "fast",
    kind: Kind = "cumulative",
    bos: bool = True,
    random_control: bool = False,
    cache: Cache = None,
    folder: PathLike | None = None,
    cluster: Cluster = None,
    progress: bool = False,
) -> ProbeSweep:
    """Run `train_probes` and `Probes.evaluate` for each model.

    Args:
        models: A model, a name or a `ModelSource`, or a list or dictionary of them.
        train: The sentences to train on, with their trees.
        dev: The sentences that choose each probe's best epoch.
        test: The sentences to score.
        layers: The layers to probe. By default all, which the Expected Layer needs.
        seeds: Each gets a probe for every layer.
        recipe: "fast", "paper" or a `Recipe`.
        kind: The kind of probe, as in `train_probes`.
        bos: Whether a causal model reads a beginning-of-sequence token first.
        random_control: Whether to probe the same architecture with random weights too.
        cache: The folder for word states, None for the usual one, or False to keep none.
        folder: Where to keep each epoch, so that the same call goes on from where it was stopped.
        cluster: A Dask cluster, its client or its address. Each seed goes to a worker.
        progress: Whether to show progress bars.
    """
    options = {"layers": layers, "recipe": recipe, "kind": kind, "bos": bos, "cache": cache}
    options |= {"seeds": seeds, "random_control": random_control, "folder": folder}
    with models_and_client(models, cluster) as (named, client):
        return ProbeSweep(probe_runs(named, [train, dev, test], options, client, progress))


class _Task(NamedTuple):
    seeds: list[int]
    random: bool
    folder: Path | None
    replacing: Contents | None  # saved results that it must be the model of


def probe_runs(
    models: dict[str, Handle],
    splits: Sequence[Sentences],
    options: dict[str, Any],
    client: Any,
    progress: bool,
    replacing: Mapping[str, Contents] | None = None,
) -> Generator[tuple[str, ProbeRun], None, None]:
    """Each model's run as soon as it is done, and once more when its control is."""
    needs_trees, options = resolve_kind(options["kind"]).needs_trees, dict(options)
    treebanks = [as_sentences(split, with_trees=needs_trees) for split in splits]
    seeds = require_whole_numbers("seeds", options.pop("seeds"), most=MOST_SEED)
    folder, controls = (
        options.pop("folder"),
        (False, True) if options.pop("random_control") else (False,),
    )
    if isinstance(options["layers"], Iterable):  # every task reads them
        options["layers"] = list(options["layers"])
    folders = {} if folder is None else folders_for(folder, models)
    require_apart(folders.values(), folders_of(models.values()))
    shares = [seeds] if client is None else [[seed] for seed in seeds]

    def tasks_for(name: str, handle: Handle) -> Iterator[_Task]:
        for random, share in product(controls, shares):
            earlier = None if random else (replacing or {}).get(name)
            yield _Task(share, random, folders.get(name), earlier)

    work = partial(_probe, treebanks, options, seeds[0], progress and client is None)
    done, runs = [], dict[str, ProbeRun]()
    for name, task, part in sweep(models, tasks_for, work, client, progress):
        done.append(part)
        if len(done) == len(shares):
            whole, done = joined(done), []
            runs[name] = replace(runs[name], control=whole.scores) if task.random else whole
            yield name, runs[name]


def _probe(
    treebanks: list[list[Sentence]],
    options: dict[str, Any],
    drawn_seed: int,
    progress: bool,
    model: Model,
    task: _Task,
) -> ProbeRun:
    kind, cache = resolve_kind(options["kind"]), options["cache"]
    folder = task.folder and task.folder / ("training-random" if task.random else "training")
    with random_weights(model) if task.random else nullcontext(), borrowed(model):
        reader = StateReader(model, bos=options["bos"], cache=cache, progress=progress)
        settings = settings_of(resolve_recipe(options["recipe"]), kind, options["bos"])
        if task.replacing:
            task.replacing.require({"model": reader.origin.model.digest})
        if folder:
            require_same_run(folder, reader.origin, settings)
        # All three at once, so that the space is told and checked before anything starts.
        layers = layers_read(kind, checked_layers(model, options["layers"]))
        train, dev, test = reader.read(treebanks, layers)
        if not test.kept:
            raise InputError("There is no test sentence that this model can read.")
        require_mostly_known(test.unknown_share, "the test sentences' words")
        probes = train_probes(
            model, train, dev, seeds=task.seeds, folder=folder, progress=progress, **options
        )
        scores, layouts, trees = probes.evaluate(model, test, cache=cache), None, None
        if drawn_seed in task.seeds and not task.random:
            titled = {f"test sentence {i + 1}": i for i in _examples(test.sentences, test.kept)}
            few = test.subset(titled.values())
            if isinstance(kind, DistanceProbe):
                layouts = probes.layouts(model, few, titles=list(titled))
            elif isinstance(kind, LabelledTrees):
                gold = {title: test.sentences[index] for title, index in titled.items()}
                trees = labelled_table(gold, probes.predict(model, few))
    skipped = [f"{test.sentences[index]}: {why}" for index, why in scores.skipped.items()]
    return ProbeRun(scores, probes, None, layouts, skipped, trees)


def _examples(sentences: list[Sentence], kept: list[int]) -> list[int]:
    """Spread evenly over those of a length that draws well, and so blind to how they are parsed."""
    words = {index: sentences[index].punctuation.count(False) for index in kept}
    fitting = [i for i in kept if words[i] in _EXAMPLE_WORDS] or [i for i in kept if words[i]]
    return fitting[:: -(-len(fitting) // _EXAMPLES) or 1]
