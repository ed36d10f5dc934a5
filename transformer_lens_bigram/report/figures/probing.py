"""The figures of probes' scores, drawn from tables alone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from transformer_lens_bigram.report.figures import dot_chart, line_chart
from transformer_lens_bigram.report.figures.drawing import Figure
from transformer_lens_bigram.storage.atomic import PathLike
from transformer_lens_bigram.treebank.sentence import GLOBAL, LOCAL, POOLED, WHOLE, structure_name

MOST_GROUPS, MOST_STRUCTURES = 6, 10  # the tables have the rest
RANDOM = "random weights"
CONTROLS = {
    "chain_uuas": "linear chain",
    "majority_by_word": "each word's commonest tag",
    "control_accuracy": "control task",
}
_KINDS_OF_ARC = {WHOLE: "all arcs", GLOBAL: "global arcs", LOCAL: "local arcs"}


def most_frequent(expected: pd.DataFrame) -> pd.DataFrame:
    return expected.groupby("group").head(MOST_STRUCTURES)


def measure_name(measure: str) -> str:
    is_acronym = measure in ("uuas", "uas", "las")
    return measure.upper() if is_acronym else measure.replace("_", " ").capitalize()


def group_name(group: str) -> str:
    return "all sentences" if group == POOLED else group


def score_by_layer(
    curves: Mapping[str, pd.DataFrame], measure: str, path: PathLike | None, title: str = ""
) -> Figure:
    """A line for each table of `curves()`. The longest one's controls are drawn too."""
    lines, first = [], max(curves.values(), key=len)
    is_alone = len(curves.keys() - {RANDOM}) == 1 and "structure" in first
    for name, table in curves.items():
        rows = table.assign(line=name, value=table[measure])
        if "structure" in rows and is_alone and name != RANDOM:
            # All arcs come last, so that global and local ones have their colours in every figure.
            rows = rows.sort_values("structure", kind="stable")
            rows["line"] = rows["structure"].map(_KINDS_OF_ARC)
        elif "structure" in rows:
            rows = rows[rows["structure"] == WHOLE]
        if "low" not in rows:
            rows = rows.assign(
                low=rows["value"] - rows["seed_std"], high=rows["value"] + rows["seed_std"]
            )
        lines.append(rows)
    whole = first.drop_duplicates("layer")
    lines += [
        whole[["layer"]].assign(line=name, value=whole[c])
        for c, name in CONTROLS.items()
        if c in whole
    ]
    return line_chart.draw(
        pd.concat(lines).assign(measure=measure_name(measure)),
        path,
        x="layer",
        title=title or (Path(next(iter(curves))).name if is_alone else ""),
        controls=[*CONTROLS.values(), RANDOM],
        band="95% interval" if "low" in first else "± deviation over seeds",
    )


def _layer_dots(table: pd.DataFrame, blocks: int, path: PathLike | None, **columns: Any) -> Figure:
    return dot_chart.draw(
        table,
        path,
        label="name",
        value="expected_layer",
        interval="",
        panel="panel",
        axis="Expected Layer",
        limits=(0, blocks),
        missing="no clear gain",
        **columns,
    )


def _by_group(table: pd.DataFrame, model: Mapping[str, Any]) -> pd.DataFrame:
    rows = table[table["group"].isin(table["group"].unique()[:MOST_GROUPS])]
    return rows.assign(panel=Path(model["name"]).name + "\n" + rows["group"].map(group_name))


def _structure_names(table: pd.DataFrame) -> pd.Series:
    return table["structure"].map(lambda name: _KINDS_OF_ARC.get(name) or structure_name(name))


def expected_layers(table: pd.DataFrame, model: Mapping[str, Any], path: PathLike | None) -> Figure:
    """`model` is the record of the model, as in every provenance."""
    rows = _by_group(most_frequent(table), model)
    return _layer_dots(rows.assign(name=_structure_names(rows)), model["sizes"][0], path)


def by_length(table: pd.DataFrame, model: Mapping[str, Any], path: PathLike | None) -> Figure:
    rows = _by_group(table[table["structure"] != WHOLE], model)
    rows = rows.assign(name="length " + rows["length"].astype(str), kind=_structure_names(rows))
    return _layer_dots(rows, model["sizes"][0], path, series="kind")


def by_outcome(table: pd.DataFrame, model: Mapping[str, Any], path: PathLike | None) -> Figure:
    rows = table[table["structure"].isin(table["structure"].unique()[:MOST_STRUCTURES])]
    sizes = rows.groupby("items")["sentences"].transform("max").map("{:,}".format)
    rows = rows.assign(name=_structure_names(rows), panel=Path(model["name"]).name)
    return _layer_dots(
        rows.assign(items=sizes + " " + rows["items"]), model["sizes"][0], path, series="items"
    )


def by_set(table: pd.DataFrame, model: Mapping[str, Any], path: PathLike | None) -> Figure:
    """The sets' labels come before `layer` in a table of UUAS, or else before `expected_layer`."""
    value, title = "layer" if "layer" in table else "expected_layer", Path(model["name"]).name
    names = table.iloc[:, : table.columns.get_loc(value)].astype(str).agg(", ".join, axis=1)
    if value == "expected_layer":
        return _layer_dots(table.assign(name=names, panel=title), model["sizes"][0], path)
    rows = table.assign(line=names, value=table["uuas"], measure="UUAS")
    return line_chart.draw(rows, path, x="layer", title=title)
