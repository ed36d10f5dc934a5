"""The figures of the agreement study, drawn from tables alone."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.report.figures.drawing import Figure, finish, name_places
from transformer_lens_bigram.report.figures.probing import (
    EXPECTED_LAYER,
    MOST_STRUCTURES,
    expected_layer_bars,
)
from transformer_lens_bigram.storage.atomic import PathLike
from transformer_lens_bigram.treebank.sentence import structure_name

_OUTCOMES = {"right": (-0.2, "tab:blue"), "wrong": (0.2, "tab:orange")}
_ROLES = {"subject": "tab:red", "root": "tab:blue"}
_LAYERS_SHOWN, _MOST_PANELS = 7, 400


def by_outcome(table: pd.DataFrame, model: str, path: PathLike | None) -> Figure:
    structures = list(table["structure"].unique()[:MOST_STRUCTURES])
    figure = Figure(figsize=(max(6, 1 + 0.9 * len(structures)), 4), layout="constrained")
    axes, keys = figure.subplots(), []
    for outcome, (shift, colour) in _OUTCOMES.items():
        rows = table[(table["items"] == outcome) & table["structure"].isin(structures)]
        places = np.array([structures.index(name) + shift for name in rows["structure"]])
        expected_layer_bars(axes, rows, places, [colour] * len(rows), width=0.4)
        keys.append(Patch(color=colour, label=f"{max(rows['sentences'], default=0):,} {outcome}"))
    name_places(axes, list(map(structure_name, structures)))
    axes.set_title(Path(model).name)
    figure.supylabel(EXPECTED_LAYER, fontsize="medium")
    figure.legend(handles=keys, frameon=False, loc="outside right upper")
    return finish(figure, path)


def layouts(points: pd.DataFrame, layers: Iterable[int] | None, path: PathLike | None) -> Figure:
    held, sentences = sorted(set(points["layer"])), points.groupby("sentence", sort=False)
    spread = np.unique(np.linspace(0, len(held) - 1, _LAYERS_SHOWN).round().astype(int))
    shown = [held[place] for place in spread] if layers is None else list(layers)
    if not shown or not set(shown) <= set(held):
        raise InputError(f"Choose layers from {held}.")
    if len(sentences) * len(shown) > _MOST_PANELS:
        raise InputError(f"One figure holds up to {_MOST_PANELS} pictures. Draw fewer sentences.")
    figure = Figure(figsize=(2.5 * len(shown), 2.8 * len(sentences) + 0.3), layout="constrained")
    strips = figure.subfigures(len(sentences), squeeze=False)[:, 0]
    for strip, (title, rows) in zip(strips, sentences, strict=True):
        words = " ".join(rows.drop_duplicates("id")["token"])
        strip.suptitle(f"{title}: {words}"[:200], x=0.005, ha="left")
        for axes, layer in zip(strip.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
            _plane(axes, rows[rows["layer"] == layer].set_index("id"), layer)
    colours = "Red: the subject. Blue: the root. " if points["role"].isin(_ROLES).any() else ""
    figure.supxlabel(
        f"{colours}Lines: the predicted tree. "
        "In brackets: the share of the squared distances that the plane keeps.",
        fontsize="small",
    )
    return finish(figure, path)


def _plane(axes: Axes, words: pd.DataFrame, layer: int) -> None:
    colours = words["role"].map(_ROLES).fillna("dimgrey")
    for word, colour in zip(words.itertuples(), colours, strict=True):
        if word.joined_to:
            other = words.loc[word.joined_to]
            axes.plot([word.x, other["x"]], [word.y, other["y"]], color="silver", zorder=1)
        weight = "bold" if word.role in _ROLES else "normal"
        axes.annotate(
            word.token,
            (word.x, word.y),
            (0, 3),
            textcoords="offset points",
            ha="center",
            color=colour,
            weight=weight,
            fontsize=8,
        ).set_in_layout(False)
    axes.scatter(words["x"], words["y"], c=colours, s=12, zorder=2)
    axes.set_title(f"Layer {layer} ({words['shown'].iloc[0]:.0%})", fontsize="medium")
    axes.set(xticks=[], yticks=[], xmargin=0.25, ymargin=0.15)
    axes.set_aspect("equal", "datalim")
