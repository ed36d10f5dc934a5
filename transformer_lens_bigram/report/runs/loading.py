"""A folder of results as the objects that were saved there."""

import json
import math
from collections.abc import Callable
from typing import Any

import pandas as pd

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.probing.analysis.arcs import gold_arcs
from transformer_lens_bigram.probing.analysis.evaluation import ProbeEvaluation
from transformer_lens_bigram.probing.analysis.layer_scores import LayerScores
from transformer_lens_bigram.probing.analysis.layouts import Layouts
from transformer_lens_bigram.probing.behaviour.agreement_result import Agreement
from transformer_lens_bigram.probing.probes.trained import FILE_NAME, load_probes
from transformer_lens_bigram.probing.runs import ProbeRun
from transformer_lens_bigram.report.runs import kinds
from transformer_lens_bigram.report.runs.saved import SavedRun, runs_in
from transformer_lens_bigram.report.runs.tabled import load_tabled
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike, absolute
from transformer_lens_bigram.treebank.sentence import Sentence


def load_results(folder: PathLike, kind: str | None = None) -> Any:
    """Open what `save_results` or a command saved, as the same result objects. No model is needed.

    Args:
        folder: The folder of a run, or of a sweep.
        kind: Which of its results to open: "next", "context", "phrases", "heads", "text",
            "explanation", "training", "probing", "agreement", "sentences", "transfer" or
            "surprisal".

    Returns:
        The one result that there is, or a dictionary of them by subfolder or kind. Probes' scores
        come inside a `ProbeRun` if they were saved with their probes or a control.
    """
    top = absolute(folder)
    runs = [run for run in runs_in(top) if kind in (None, run.name)]
    if not runs:
        raise InputError(
            f"{folder} holds no finished {f'{kind} ' if kind else ''}results. Give a folder that "
            "save_results or a command wrote."
        )
    if len(runs) == 1:
        return _READERS[runs[0].name](runs[0])
    several_kinds = len({run.name for run in runs}) > 1
    places = (run.folder.relative_to(top) / (run.name if several_kinds else "") for run in runs)
    return {p.as_posix(): _READERS[run.name](run) for p, run in zip(places, runs, strict=True)}


def _sentences(run: SavedRun, prefix: str) -> list[Sentence]:
    return [Sentence(**own) for own in json.loads(run.file(f"{prefix}trees.json").read_bytes())]


def _scores(run: SavedRun, prefix: str, provenance: dict[str, Any], unread: Any) -> LayerScores:
    """Format version 1 kept no arcs, so it gives the scores alone."""
    table, skipped = run.table(f"{prefix}layers"), {int(i): why for i, why in unread.items()}
    if not run.holds(f"{prefix}per-arc.csv"):
        return LayerScores(table, skipped, provenance)
    sentences = _sentences(run, prefix)
    arcs = gold_arcs(sentences, (index for index in range(len(sentences)) if index not in skipped))
    found = pd.read_csv(run.file(f"{prefix}per-arc.csv"), usecols=["found"])["found"].to_numpy()
    found = found.reshape(len(arcs), table["seed"].nunique(), -1)
    return ProbeEvaluation(table, skipped, provenance, arcs, found, sentences)


def _probing(run: SavedRun) -> Result:
    record, unread = run.record, run.record.get("unread", {})
    provenance: dict[str, Any] = {"overlap": {}} | run.provenance
    provenance["test"] = {"unknown_share": math.nan} | provenance["test"]  # unknown in version 1
    scores, control, layouts = _scores(run, "", provenance, unread), None, None
    if run.holds("random-layers.csv"):
        control = _scores(run, "random-", record.get("control") or provenance, unread)
    if run.holds("sample-layouts.csv"):
        layouts = Layouts(run.table("sample-layouts"))
    probes = load_probes(run.file(FILE_NAME)) if run.holds(FILE_NAME) else None
    if probes is None and control is None:
        return scores
    return ProbeRun(
        scores, probes, control, layouts, record["skipped"], run.table_if_held("sample-trees")
    )


def _agreement(run: SavedRun) -> Result:
    items = run.table("items", run.record.get("text_columns", ()))
    items = items.drop(columns="item").fillna({"condition": ""})
    provenance: dict[str, Any] = {"unknown_share": math.nan} | run.provenance
    if (made := provenance.pop("probed", None)) is None:
        return Agreement(items, [], None, provenance)
    probed: Any = _scores(run, "item-", made, made.pop("skipped"))
    return Agreement(items, probed.sentences, probed, provenance)


_READERS: dict[str, Callable[[SavedRun], Result]] = {
    **dict.fromkeys(kinds.TABLES, load_tabled),
    "probing": _probing,
    "agreement": _agreement,
    "sentences": lambda run: Layouts(run.table("sentences"), run.provenance),
}
