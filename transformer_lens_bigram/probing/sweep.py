"""Training and scoring the probes of several models and seeds, here or on a cluster."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from transformer_lens_bigram.errors import InputError, require_whole_numbers
from transformer_lens_bigram.jobs.cluster import Cluster, connected
from transformer_lens_bigram.jobs.running import each
from transformer_lens_bigram.model.borrowing import borrowed
from transformer_lens_bigram.model.random_weights import random_weights
from transformer_lens_bigram.model.sources import Handle, Loadables, handles
from transformer_lens_bigram.model.tokens.unknown import require_mostly_known
from transformer_lens_bigram.probing.probes.resuming import require_same_run
from transformer_lens_bigram.probing.probes.training import (
    MOST_SEED,
    layers_read,
    settings_of,
    train_probes,
)
from transformer_lens_bigram.probing.runs import ProbeRun, ProbeSweep, joined
from transformer_lens_bigram.probing.states.reader import Cache, Layers, StateReader, checked_layers
from transformer_lens_bigram.progress import progress_bar
from transformer_lens_bigram.storage.atomic import PathLike
from transformer_lens_bigram.storage.folder import Contents
from transformer_lens_bigram.storage.naming import folders_for
from transformer_lens_bigram.treebank.sentence import Sentence, Sentences, as_sentences

_EXAMPLES, _EXAMPLE_WORDS = 24, range(6, 19)


class ProbePlan(NamedTuple):
    seeds: int | Iterable[int]
    random_control: bool
    folder: PathLike | None
    progress: bool
    options: dict[str, Any]
    replacing: dict[str, Contents]  # for each model, saved results that it must be the model of


class _Unit(NamedTuple):
    replacing: Contents | None
    handle: Handle
    seeds: list[int]
    random: bool
    folder: Path | None
    drawn: bool


def sweep_probes(
    models: Loadables,
    train: Sentences,
    dev: Sentences,
    test: Sentences,
    *,
    layers: Layers = None,
    seeds: int | Iterable[int] = (1,),
    recipe: str = "fast",
    kind: str = "cumulative",
    bos: bool = True,
    random_control: bool = False,
    cache: Cache = None,
    folder: PathLike | None = None,
    cluster: Cluster = None,
    progress: bool = False,
) -> ProbeSweep:
    """`train_probes` and `evaluate` for each model. On a `cluster`, each seed goes to a worker."""
    options = {"layers": layers, "recipe": recipe, "kind": kind, "bos": bos, "cache": cache}
    plan = ProbePlan(seeds, random_control, folder, progress, options, {})
    return ProbeSweep(probe_runs(models, [train, dev, test], plan, cluster))


def probe_runs(
    models: Loadables, splits: Sequence[Sentences], plan: ProbePlan, cluster: Cluster
) -> Iterator[tuple[str, ProbeRun]]:
    """Each model's run as soon as it is done, and once more when its control is."""
    seeds, random_control, folder, progress, options, replacing = plan
    treebanks = [as_sentences(split, with_trees=True) for split in splits]
    seeds = require_whole_numbers("seeds", seeds, most=MOST_SEED)
    if isinstance(options["layers"], Iterable):  # every unit reads them
        options = options | {"layers": list(options["layers"])}
    with ExitStack() as stack:
        remote = (client := stack.enter_context(connected(cluster))) is not None
        named = stack.enter_context(handles(models, remote=remote))
        folders = {} if folder is None else folders_for(folder, named)
        shares = [[seed] for seed in seeds] if remote else [seeds]
        units = [
            _Unit(
                handle=handle,
                seeds=share,
                random=random,
                folder=folders.get(name),
                replacing=None if random else replacing.get(name),
                drawn=not random and share is shares[0],
            )
            for name, handle in named.items()
            for random in ((False, True) if random_control else (False,))
            for share in shares
        ]
        work = partial(_probe, treebanks, options, progress and not remote)
        bar = progress_bar(
            progress and remote,
            stack.enter_context(each(work, units, client)),
            total=len(units),
            unit="seed",
        )
        results = iter(stack.enter_context(bar))
        for name in named:
            yield name, (run := joined([next(results) for _ in shares]))
            if random_control:
                yield name, replace(run, control=joined([next(results) for _ in shares]).scores)
        next(results, None)  # which completes the bar


def _probe(
    treebanks: list[list[Sentence]], options: dict[str, Any], progress: bool, unit: _Unit
) -> ProbeRun:
    model, kind, cache = unit.handle.open(), options["kind"], options["cache"]
    folder = unit.folder and unit.folder / ("training-random" if unit.random else "training")
    with random_weights(model) if unit.random else nullcontext(), borrowed(model):
        reader = StateReader(model, bos=options["bos"], cache=cache, progress=progress)
        settings = settings_of(options["recipe"], kind, options["bos"])
        if unit.replacing:
            unit.replacing.require({"model": reader.origin.model.digest})
        if folder:
            require_same_run(folder, reader.origin, settings)
        # All three at once, so that the space is told and checked before anything starts.
        layers = layers_read(kind, checked_layers(model, options["layers"]))
        train, dev, test = reader.read(treebanks, layers)
        if not test.kept:
            raise InputError("There is no test sentence that this model can read.")
        require_mostly_known(test.unknown_share, "the test sentences' words")
        probes = train_probes(
            model, train, dev, seeds=unit.seeds, folder=folder, progress=progress, **options
        )
        scores, layouts = probes.evaluate(model, test, cache=cache), None
        if unit.drawn and kind != "depth":
            titled = {f"test sentence {i + 1}": i for i in _examples(test.sentences, test.kept)}
            layouts = probes.layouts(model, test.subset(titled.values()), titles=list(titled))
    skipped = [f"{test.sentences[index]}: {why}" for index, why in scores.skipped.items()]
    return ProbeRun(scores, probes, None, layouts, skipped)


def _examples(sentences: list[Sentence], kept: list[int]) -> list[int]:
    """Spread evenly over those of a length that draws well, and so blind to how they are parsed."""
    words = {index: sentences[index].punctuation.count(False) for index in kept}
    fitting = [i for i in kept if words[i] in _EXAMPLE_WORDS] or [i for i in kept if words[i]]
    return fitting[:: -(-len(fitting) // _EXAMPLES)]
