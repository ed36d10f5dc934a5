"""A whole probing run, and the folder that it leaves."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

import pandas as pd

from transformer_lens_bigram.errors import require_share, require_whole_numbers
from transformer_lens_bigram.jobs.cluster import Cluster
from transformer_lens_bigram.jobs.sweep import models_and_client
from transformer_lens_bigram.model.sources import Loadables, folders_of
from transformer_lens_bigram.probing.analysis.evaluation import (
    MIN_SHARE,
    ProbeEvaluation,
)
from transformer_lens_bigram.probing.analysis.expected_layer import estimator_for
from transformer_lens_bigram.probing.analysis.layer_scores import LayerScores
from transformer_lens_bigram.probing.analysis.layouts import Layouts
from transformer_lens_bigram.probing.kinds.names import Kind, resolve_kind
from transformer_lens_bigram.probing.probes.recipe import Recipe, resolve_recipe
from transformer_lens_bigram.probing.probes.trained import FILE_NAME
from transformer_lens_bigram.probing.probes.training import MOST_SEED, settings_of
from transformer_lens_bigram.probing.runs import ProbeRun, ProbeSweep
from transformer_lens_bigram.probing.states.reader import Cache, Layers
from transformer_lens_bigram.probing.sweep import probe_runs
from transformer_lens_bigram.report.figures import probing as probe_figures
from transformer_lens_bigram.report.runs.kinds import PROBE_TABLES, PROBING
from transformer_lens_bigram.report.runs.writers import arc_writers, writers
from transformer_lens_bigram.storage.atomic import PathLike
from transformer_lens_bigram.storage.folder import RunFolder
from transformer_lens_bigram.storage.naming import folders_for
from transformer_lens_bigram.storage.outputs import require_apart
from transformer_lens_bigram.treebank.sentence import Sentences, as_sentences, treebank_hash

logger = logging.getLogger(__name__)

CONTROL = "random weights"


def run_probing(
    models: Loadables,
    train: Sentences,
    dev: Sentences,
    test: Sentences,
    folder: PathLike,
    *,
    layers: Layers = None,
    seeds: int | Iterable[int] = (1,),
    recipe: str | Recipe = "fast",
    kind: Kind = "cumulative",
    bos: bool = True,
    random_control: bool = False,
    clamp: bool = False,
    literal: bool = False,
    min_share: float = MIN_SHARE,
    sources: Mapping[str, Sequence[str]] | None = None,
    cache: Cache = None,
    cluster: Cluster = None,
    progress: bool = False,
) -> ProbeSweep:
    """What `tl-bigram probe` does: train and score probes, and save each model's run as it ends.

    Args:
        models: A model, a name or a `ModelSource`, or several. Each of several gets a subfolder.
        train: The sentences to train on.
        dev: The sentences that choose each probe's best epoch.
        test: The sentences to score.
        folder: Where to save the probes, tables and figures. A stopped run goes on from it.
        layers: The layers to probe. By default all, which the Expected Layer needs.
        seeds: Each gets a probe for every layer.
        recipe: "fast", "paper" or a `Recipe`.
        kind: The kind of probe, as in `train_probes`.
        bos: Whether a causal model reads a beginning-of-sequence token first.
        random_control: Whether to probe the same architecture with random weights too.
        clamp: Whether Expected Layers count no losses.
        literal: Whether Expected Layers count losses, as the paper's formula does.
        min_share: The share of the test sentences that a group needs for Expected Layers.
        sources: The names of the files of "train", "dev" and "test", for the record.
        cache: The folder for word states, None for the usual one, or False to keep none.
        cluster: A Dask cluster, its client or its address.
        progress: Whether to show progress bars.
    """
    require_share("min_share", min_share)
    estimator_for(clamp=clamp, literal=literal)  # a clash fails before the work
    reporting = {"clamp": clamp, "literal": literal, "min_share": min_share}
    treebanks = [as_sentences(split) for split in (train, dev, test)]
    settings = settings_of(resolve_recipe(recipe), resolve_kind(kind), bos)
    identity = _identity_of(settings, list(map(treebank_hash, treebanks)))
    extent: dict[str, Any] = {"seeds": require_whole_numbers("seeds", seeds, most=MOST_SEED)}
    if layers is not None:
        layers = extent["layers"] = list(layers) if isinstance(layers, Iterable) else [layers]
    options = {"layers": layers, "recipe": recipe, "kind": kind, "bos": bos, "cache": cache}
    options |= {"seeds": extent["seeds"], "random_control": random_control, "folder": folder}
    extent["controls"] = [CONTROL] if random_control else []
    found, outs = ProbeSweep(), {}
    with models_and_client(models, cluster) as (named, client), ExitStack() as stack:
        folders = folders_for(folder, named)
        require_apart(folders.values(), folders_of(named.values()))
        for model, own in folders.items():
            outs[model] = out = stack.enter_context(PROBING.claim(own))
            out.contents.require(identity)
            _require_no_loss(out, extent)
        earlier = {model: out.contents for model, out in outs.items()}
        runs = probe_runs(named, treebanks, options, client, progress, earlier)
        for model, run in stack.enter_context(closing(runs)):
            found[model] = run
            # A run is saved before its control too, unless that would displace an earlier one.
            if run.control or not outs[model].before.get("controls"):
                save_probing(outs[model], run, sources or {}, **reporting)
    return found


def _identity_of(settings: Mapping[str, Any], hashes: Sequence[str]) -> dict[str, Any]:
    sets = zip(("training set", "dev set", "test set"), hashes, strict=True)
    recipe = {"recipe": settings["recipe"], "version of its kind": settings.get("kind_code")}
    return recipe | {name: settings[name] for name in ("kind", "bos")} | dict(sets)


def _require_no_loss(out: RunFolder, extent: Mapping[str, Sequence[Any]]) -> None:
    """Refuse to replace results that this run would not give again."""
    if lost := [name for name in extent if not {*out.before.get(name, ())} <= {*extent[name]}]:
        raise out.contents.refusal("results for more " + " and more ".join(lost))


def _tables(result: LayerScores, options: dict[str, Any]) -> dict[str, pd.DataFrame]:
    tables = [result.scores, result.curves()]
    if isinstance(result, ProbeEvaluation):
        tables += [result.to_dataframe(), result.uuas_by("relation")]
        if result.has_expected_layers:
            tables += [
                result.expected_layers(**options),
                result.expected_layers(per_seed=True, **options),
                result.expected_layers_by_length(**options),
                result.global_lag(**options),
                result.expected_layers_by(
                    "relation", clamp=options["clamp"], literal=options["literal"]
                ),
            ]
    return dict(zip(PROBE_TABLES, tables, strict=False))


def save_probing(
    out: RunFolder, run: ProbeRun, sources: Mapping[str, Sequence[str]], **options: Any
) -> None:
    result, made = run.scores, run.scores.provenance
    settings = made["settings"]
    hashes = [part["hash"] for part in (settings["train"], settings["dev"], made["test"])]
    identity = _identity_of(settings, hashes) | {"model": made["model"]["digest"]}
    identity["set of hooks"] = made["hooks_mark"]
    extent = {f"{name}s": result.scores[name].unique().tolist() for name in ("seed", "layer")}
    _require_no_loss(out, extent := extent | {"controls": [CONTROL] if run.control else []})
    tables, figures = _tables(result, options), {"layers": run.plot()}
    if run.control:
        tables |= {f"random-{name}": table for name, table in _tables(run.control, options).items()}
    if run.layouts:
        tables["sample-layouts"] = run.layouts.points
    if run.trees is not None:
        tables["sample-trees"] = run.trees
    if (expected := tables.get("expected-layers")) is not None:
        figures["expected-layers"] = probe_figures.expected_layers(expected, made["model"], None)
        figures["by-length"] = probe_figures.by_length(tables["by-length"], made["model"], None)
    elif settings["kind"] == "cumulative":
        logger.warning("The Expected Layer needs every layer, so none is given.")
    files = writers(tables, figures) | ({FILE_NAME: run.probes.save} if run.probes else {})
    for prefix, own in (("", result), ("random-", run.control)):
        if isinstance(own, ProbeEvaluation):
            files |= arc_writers(own, prefix)
    skipped = run.skipped or [f"sentence {i + 1}: {why}" for i, why in result.skipped.items()]
    remarks: dict[str, Any] = {"sources": sources, "skipped": skipped, "notes": result.notes}
    remarks |= {"unread": result.skipped, "control": run.control and run.control.provenance}
    out.fill(identity, made | options | extent | remarks, files)


def save_layouts(out: RunFolder, layouts: Layouts) -> None:
    made = layouts.provenance
    identity = {"model": made["model"]["digest"], "set of sentences": made["sentences"]}
    identity["set of hooks"] = made["hooks_mark"]
    out.fill(identity, made, writers({"sentences": layouts.points}, {}))
