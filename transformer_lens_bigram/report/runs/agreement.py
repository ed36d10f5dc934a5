"""The folder of tables and figures that `tl-bigram agreement` leaves."""

from typing import Any

import pandas as pd

from transformer_lens_bigram.probing.analysis.layouts import Layouts
from transformer_lens_bigram.probing.behaviour.agreement_result import Agreement
from transformer_lens_bigram.report.figures import agreement as agreement_figures
from transformer_lens_bigram.report.runs.writers import writers
from transformer_lens_bigram.storage.folder import RunFolder


def identity_of(provenance: dict[str, Any]) -> dict[str, Any]:
    return {
        "model": provenance["model"]["digest"],
        "set of hooks": provenance["hooks_mark"],
        "set of pairs": provenance["pairs"],
        "way of scoring": provenance["scoring"],
        "set of probes": provenance["probes"],
        "parser or scheme": provenance["trees"],
    }


def tables_of(result: Agreement, *, clamp: bool) -> dict[str, pd.DataFrame]:
    tables = {"accuracy": result.to_dataframe()}
    if result.probed and result.probed.has_expected_layers:
        tables["by-outcome"] = result.expected_layers(clamp=clamp)
        tables["differences"] = result.differences(clamp=clamp)
    return tables


def save(
    out: RunFolder,
    result: Agreement,
    tables: dict[str, pd.DataFrame],
    layouts: Layouts | None,
    **record: Any,
) -> None:
    items = result.items.set_axis(result.items.index + 1).rename_axis("item").reset_index()
    figures: dict[str, Any] = {}
    tables, name = tables | {"items": items}, result.provenance["model"]["name"]
    if "by-outcome" in tables:
        figures["by-outcome"] = agreement_figures.by_outcome(tables["by-outcome"], name, None)
    if layouts:
        tables["layouts"], figures["layouts"] = layouts.points, layouts.plot()
    record["notes"] = result.notes
    out.fill(identity_of(result.provenance), result.provenance | record, writers(tables, figures))
