"""The folder of tables and figures that `tl-bigram probe` leaves."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from transformer_lens_bigram.probing.analysis.evaluation import LayerScores, ProbeEvaluation
from transformer_lens_bigram.probing.analysis.layouts import Layouts
from transformer_lens_bigram.probing.probes.trained import FILE_NAME
from transformer_lens_bigram.probing.runs import ProbeRun
from transformer_lens_bigram.report.figures import probing as probe_figures
from transformer_lens_bigram.report.runs.kinds import PROBE_TABLES
from transformer_lens_bigram.report.runs.writers import writers
from transformer_lens_bigram.storage.folder import RunFolder

logger = logging.getLogger(__name__)

CONTROL = "random weights"


def identity_of(settings: Mapping[str, Any], hashes: Sequence[str]) -> dict[str, Any]:
    sets = zip(("training set", "dev set", "test set"), hashes, strict=True)
    return {name: settings[name] for name in ("recipe", "kind", "bos")} | dict(sets)


def require_no_loss(out: RunFolder, extent: Mapping[str, Sequence[Any]]) -> None:
    """Refuse to replace results that this run would not give again."""
    if lost := [name for name in extent if not {*out.before.get(name, ())} <= {*extent[name]}]:
        raise out.held.refusal("results for more " + " and more ".join(lost))


def _tables(result: LayerScores, options: dict[str, Any]) -> dict[str, pd.DataFrame]:
    tables = [result.scores, result.curves()]
    if isinstance(result, ProbeEvaluation):
        tables.append(result.to_dataframe())
        if result.has_expected_layers:
            tables += [
                result.expected_layers(**options),
                result.expected_layers(per_seed=True, **options),
                result.expected_layers_by_length(**options),
                result.global_lag(**options),
            ]
    return dict(zip(PROBE_TABLES, tables, strict=False))


def save(
    out: RunFolder, run: ProbeRun, sources: dict[str, list[str]], **options: Any
) -> list[pd.DataFrame]:
    """Write the run, and return the tables to show first."""
    result, made = run.scores, run.scores.provenance
    settings = made["settings"]
    hashes = [part["hash"] for part in (settings["train"], settings["dev"], made["test"])]
    identity = identity_of(settings, hashes) | {"model": made["model"]["digest"]}
    identity["set of hooks"] = made["hooks_mark"]
    extent = {f"{name}s": result.scores[name].unique().tolist() for name in ("seed", "layer")}
    require_no_loss(out, extent := extent | {"controls": [CONTROL] if run.control else []})
    tables, figures, shown = _tables(result, options), {"layers": run.plot()}, [run.to_dataframe()]
    if run.control:
        tables |= {f"random-{name}": table for name, table in _tables(run.control, options).items()}
    if run.layouts:
        tables["sample-layouts"] = run.layouts.points
    if (expected := tables.get("expected-layers")) is not None:
        figures["expected-layers"] = probe_figures.expected_layers(
            expected, result.model_name, None
        )
        figures["by-length"] = probe_figures.by_length(tables["by-length"], result.model_name, None)
        shown += [probe_figures.most_frequent(expected), tables["global-lag"]]
    elif settings["kind"] == "cumulative":
        logger.warning("The Expected Layer needs every layer, so none is given.")
    files = writers(tables, figures) | ({FILE_NAME: run.probes.save} if run.probes else {})
    skipped = run.skipped or [f"sentence {i + 1}: {why}" for i, why in result.skipped.items()]
    remarks = {"sources": sources, "skipped": skipped, "notes": result.notes}
    out.fill(identity, made | options | extent | remarks, files)
    return shown


def save_layouts(out: RunFolder, layouts: Layouts) -> None:
    made = layouts.provenance
    identity = {"model": made["model"]["digest"], "set of sentences": made["sentences"]}
    identity["set of hooks"] = made["hooks_mark"]
    out.fill(identity, made, writers({"sentences": layouts.points}, {}))
