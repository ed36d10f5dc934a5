"""The probing paper's figures, drawn from tables alone."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from transformer_lens_bigram.report.figures import dot_chart
from transformer_lens_bigram.report.figures.drawing import Figure, finish, name_places
from transformer_lens_bigram.storage.atomic import PathLike
from transformer_lens_bigram.treebank.sentence import GLOBAL, LOCAL, POOLED, WHOLE, structure_name

_MOST_GROUPS, MOST_STRUCTURES = 6, 10  # the tables have the rest
EXPECTED_LAYER = "Expected Layer and 95% interval (hollow: none)"
_CONTROLS = {
    "chain_uuas": ("linear chain", ":"),
    "majority_by_word": ("each word's commonest tag", ":"),
    "control_accuracy": ("control task", "--"),
}
_COLOURS = {WHOLE: "dimgrey", GLOBAL: "tab:red", LOCAL: "tab:blue"}


def most_frequent(expected: pd.DataFrame) -> pd.DataFrame:
    return expected.groupby("group").head(MOST_STRUCTURES)


def _label(measure: str) -> str:
    is_acronym = measure in ("uuas", "uas", "las")
    return measure.upper() if is_acronym else measure.replace("_", " ").capitalize()


def score_by_layer(
    tables: Mapping[str, pd.DataFrame], measure: str, path: PathLike | None
) -> Figure:
    """A curve for each table, which has a row for each seed and layer."""
    first = next(iter(tables.values()))
    label = _label(measure)
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for name, table in tables.items():
        scores = table.groupby("layer")[measure]
        means, spread = scores.mean(), scores.std().fillna(0)
        axes.errorbar(means.index, means, spread, marker="o", markersize=3, label=name)
    for column, (name, style) in _CONTROLS.items():
        if column in first:
            control = first.groupby("layer")[column].mean()
            axes.plot(control, color="black", linestyle=style, linewidth=1, label=name)
    axes.set(xlabel="Layer", ylabel=f"{label}, ± deviation over seeds")
    if all(table[measure].between(0, 1).all() for table in tables.values()):
        axes.set_ylim(0, 1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False, loc="lower right")
    return finish(figure, path)


def _panels(table: pd.DataFrame, model: str, figure: Figure) -> Iterator[tuple[Axes, pd.DataFrame]]:
    groups = list(table.groupby("group", sort=False))[:_MOST_GROUPS]
    widths = [max(4, rows["structure"].nunique()) for _, rows in groups]
    figure.set_size_inches(max(6, 1 + 0.55 * sum(widths)), 4)
    figure.suptitle(Path(model).name)
    figure.supylabel(EXPECTED_LAYER, fontsize="medium")
    panels = figure.subplots(1, len(groups), sharey=True, squeeze=False, width_ratios=widths)[0]
    for axes, (group, rows) in zip(panels, groups, strict=True):
        axes.set_title("all sentences" if group == POOLED else group, fontsize="medium")
        yield axes, rows


def expected_layer_bars(
    axes: Axes, rows: pd.DataFrame, places: np.ndarray, colours: list[str], width: float = 0.8
) -> None:
    faces = np.where(rows["low"].notna(), colours, "white")
    axes.bar(places, rows["expected_layer"], width, color=faces, edgecolor=colours)
    axes.vlines(places, rows["low"], rows["high"], color="black", linewidth=1)
    for place in places[rows["expected_layer"].isna()]:
        axes.text(
            place,
            0.02,
            "no clear gain",
            transform=axes.get_xaxis_transform(),
            rotation=90,
            ha="center",
        )


def expected_layers(table: pd.DataFrame, model: str, path: PathLike | None) -> Figure:
    figure = Figure(layout="constrained")
    for axes, shown in _panels(most_frequent(table), model, figure):
        colours = [_COLOURS.get(name, "lightsteelblue") for name in shown["structure"]]
        expected_layer_bars(axes, shown, np.arange(len(shown)), colours)
        name_places(axes, list(map(structure_name, shown["structure"])))
    return finish(figure, path)


def by_length(table: pd.DataFrame, model: str, path: PathLike | None) -> Figure:
    figure, lengths = Figure(layout="constrained"), list(table["length"].unique())
    for axes, rows in _panels(table, model, figure):
        for shift, structure in ((-0.08, GLOBAL), (0.08, LOCAL)):
            line = rows[rows["structure"] == structure]
            places = np.array([lengths.index(length) + shift for length in line["length"]])
            colour = _COLOURS[structure]
            values, sure = line["expected_layer"], line["low"].notna()
            axes.plot(places, values.where(sure), marker="o", color=colour, label=structure)
            axes.plot(places, values.mask(sure), "o", color=colour, fillstyle="none")
            axes.vlines(places, line["low"], line["high"], color=colour, linewidth=1)
        name_places(axes, lengths)
    figure.supxlabel("Length of the arc, in words", fontsize="medium")
    figure.axes[0].legend(frameon=False)
    return finish(figure, path)


def transfer_matrix(
    matrix: pd.DataFrame, measure: str, model: str, path: PathLike | None
) -> Figure:
    """`matrix` has a row for each training set, and a column for each test set."""
    rows, columns = matrix.shape
    figure = Figure(figsize=(2.6 + 0.8 * columns, 1.8 + 0.5 * rows), layout="constrained")
    axes, values = figure.subplots(), matrix.to_numpy(float)
    axes.imshow(values, "Blues", vmin=0, vmax=(top := max(1, values.max())), aspect="auto")
    for (row, column), value in np.ndenumerate(values):
        colour = "white" if value > 0.6 * top else "black"
        axes.text(column, row, f"{value:.3f}", ha="center", va="center", color=colour)
    name_places(axes, list(map(str, matrix.columns)))
    for row, name in enumerate(matrix.index):
        axes.text(-0.02, row, name, transform=axes.get_yaxis_transform(), ha="right", va="center")
    axes.set(yticks=[], xlim=(-0.5, columns - 0.5), title=f"{model}: {_label(measure)}")
    figure.supxlabel("Tested on", fontsize="medium")
    figure.supylabel("Trained on", fontsize="medium")
    return finish(figure, path)


def by_set(table: pd.DataFrame, model: str, path: PathLike | None) -> Figure:
    """The sets' labels come before `layer` in a table of UUAS, or else before `expected_layer`."""
    value = "layer" if "layer" in table else "expected_layer"
    names = table.iloc[:, : table.columns.get_loc(value)].astype(str).agg(", ".join, axis=1)
    if value == "expected_layer":
        rows = table.assign(name=names, panel=Path(model).name)
        options: Any = {"label": "name", "value": value, "panel": "panel", "axis": "Expected Layer"}
        return dot_chart.draw(rows, path, interval="", **options)
    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes, sets = figure.subplots(), list(table.groupby(names, sort=False))
    for name, rows in sets[:MOST_STRUCTURES]:
        axes.plot(rows["layer"], rows["uuas"], marker="o", markersize=3, label=name)
        axes.fill_between(rows["layer"], rows["low"], rows["high"], alpha=0.2)
    axes.set(xlabel="Layer", ylabel="UUAS and 95% interval", title=Path(model).name)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    shown = f"{MOST_STRUCTURES} of {len(sets)} sets" if len(sets) > MOST_STRUCTURES else None
    labels = [name for name, _ in sets[:MOST_STRUCTURES]]  # a legend skips names that start with _
    figure.legend(axes.lines, labels, frameon=False, loc="outside right upper", title=shown)
    return finish(figure, path)
