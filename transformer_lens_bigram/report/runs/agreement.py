"""A whole run on minimal pairs, and the folder that it leaves."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any

import pandas as pd

from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.probing.analysis.expected_layer import estimator_for
from transformer_lens_bigram.probing.analysis.layouts import Layouts
from transformer_lens_bigram.probing.behaviour.agreement import (
    evaluate_agreement,
    provenance,
    scheme_for,
)
from transformer_lens_bigram.probing.behaviour.agreement_items import agreement_pairs
from transformer_lens_bigram.probing.behaviour.agreement_result import Agreement
from transformer_lens_bigram.probing.probes.trained import Probes
from transformer_lens_bigram.report.figures import probing as probe_figures
from transformer_lens_bigram.report.runs.kinds import AGREEMENT
from transformer_lens_bigram.report.runs.writers import arc_writers, writers
from transformer_lens_bigram.storage.atomic import PathLike
from transformer_lens_bigram.storage.folder import RunFolder
from transformer_lens_bigram.treebank.pairs.columns import column_name
from transformer_lens_bigram.treebank.pairs.reading import MinimalPair, as_pairs


@borrows_model
def run_agreement(
    model: Model,
    pairs: Iterable[MinimalPair | tuple[str, str]] | None = None,
    folder: PathLike | None = None,
    *,
    probes: Probes | None = None,
    parser: PathLike | None = None,
    masking: str = "token",
    bos: bool = True,
    score: str = "sum",
    unigrams: BigramCounts | None = None,
    by: str = "condition",
    clamp: bool = False,
    literal: bool = False,
    sources: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Agreement:
    """What `tl-bigram agreement` does: `evaluate_agreement`, saved with two items' layouts.

    Args:
        model: A masked or causal model.
        pairs: Good sentences and their bad twins. By default, 1,000 generated ones.
        folder: Where to save the tables and figures.
        probes: Trained probes, which add the Expected Layers of right and wrong items.
        parser: A spaCy model, to make the trees of pairs that have none.
        masking: What a masked model does not see: the "token", or the rest "within-word" too.
        bos: Whether a causal model reads a beginning-of-sequence token first.
        score: "sum", "mean" or "slor", as in `evaluate_agreement`.
        unigrams: A corpus's counts, which "slor" needs.
        by: The column by which the saved accuracy is grouped.
        clamp: Whether the saved Expected Layers count no losses.
        literal: Whether Expected Layers count losses, as the paper's formula does.
        sources: Where the pairs came from, for the record.
        overwrite: Whether to replace results of another model, pairs, probes or hooks.
        progress: Whether to show progress bars.
    """
    estimator_for(clamp=clamp, literal=literal)  # a clash fails before the work
    given = agreement_pairs(scheme=scheme_for(probes)) if pairs is None else as_pairs(pairs)
    scoring: dict[str, Any] = {"parser": parser, "masking": masking, "bos": bos}
    scoring |= {"score": score, "unigrams": unigrams}
    known = {"condition", "lengths", *(name for pair in given for name in pair.columns)}
    if not {column_name(by), column_name(by).removeprefix("file_")} & {*map(column_name, known)}:
        raise InputError(f"by must be one of {', '.join(sorted(known))}, not {by!r}.")
    with nullcontext() if folder is None else AGREEMENT.claim(folder, overwrite) as out:
        if out and out.before:
            out.contents.require(_identity_of(provenance(model, given, probes, **scoring)))
        result = evaluate_agreement(model, given, probes=probes, progress=progress, **scoring)
        if out:
            layouts = probes.layouts(model, result.examples()) if probes else None
            save_agreement(
                out, result, layouts, clamp=clamp, literal=literal, by=by, **sources or {}
            )
    return result


def _identity_of(provenance: dict[str, Any]) -> dict[str, Any]:
    return {
        "model": provenance["model"]["digest"],
        "set of hooks": provenance["hooks_mark"],
        "set of pairs": provenance["pairs"],
        "way of scoring": provenance["scoring"],
        "set of probes": provenance["probes"],
        "parser or scheme": provenance["trees"],
    }


def tables_of(result: Agreement, by: str, **estimator: Any) -> dict[str, pd.DataFrame]:
    tables = {"accuracy": result.to_dataframe(by)}
    if "lengths" in result.items:  # version 1 did not count tokens
        tables["by-lengths"] = result.to_dataframe("lengths")
    if result.probed and result.probed.has_expected_layers:
        tables["by-outcome"] = result.expected_layers(**estimator)
        tables["differences"] = result.differences(**estimator)
    return tables


def save_agreement(
    out: RunFolder, result: Agreement, layouts: Layouts | None, **record: Any
) -> None:
    tables = tables_of(result, record["by"], clamp=record["clamp"], literal=record["literal"])
    items = result.items.set_axis(result.items.index + 1).rename_axis("item").reset_index()
    figures: dict[str, Any] = {}
    tables, model = tables | {"items": items}, result.provenance["model"]
    if "by-outcome" in tables:
        figures["by-outcome"] = probe_figures.by_outcome(tables["by-outcome"], model, None)
    if layouts:
        tables["layouts"], figures["layouts"] = layouts.points, layouts.plot()
    record["notes"] = result.notes
    record["text_columns"] = list(items.select_dtypes(exclude=["number", "bool", "boolean"]))
    files = writers(tables, figures)
    if result.probed:
        files |= writers({"item-layers": result.probed.scores}, {}) | arc_writers(
            result.probed, "item-"
        )
        record["probed"] = result.probed.provenance | {"skipped": result.probed.skipped}
    out.fill(_identity_of(result.provenance), result.provenance | record, files)
