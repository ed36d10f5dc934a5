"""A sentence's words as points on a plane, joined by the predicted tree."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from rich.cells import cell_len

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.report.figures.drawing import (
    COLOURS,
    COLUMN,
    GREY,
    Figure,
    finish,
    styled,
    wrapped,
)
from transformer_lens_bigram.storage.atomic import PathLike

_ROLES = {"subject": COLOURS[1], "root": COLOURS[0]}
_LAYERS_SHOWN, _MOST_PANELS, _ACROSS = 7, 400, 4
_CELL, _LINE = 0.058, 0.105  # inches, of a name


def _key(points: pd.DataFrame) -> str:
    colours = "Orange: the subject. Blue: the root. " if points["role"].isin(_ROLES).any() else ""
    return f"{colours}Lines: the predicted tree."


@styled
def draw(points: pd.DataFrame, layers: Iterable[int] | None, path: PathLike | None) -> Figure:
    """A picture for each sentence and layer, across a page."""
    held, sentences = sorted(set(points["layer"])), points.groupby("sentence", sort=False)
    spread = np.unique(np.linspace(0, len(held) - 1, _LAYERS_SHOWN).round().astype(int))
    shown = [held[place] for place in spread] if layers is None else list(layers)
    if not shown or not set(shown) <= set(held):
        raise InputError(f"Choose layers from {held}.")
    if len(sentences) * len(shown) > _MOST_PANELS:
        raise InputError(f"One figure holds up to {_MOST_PANELS} pictures. Draw fewer sentences.")
    across, down = min(len(shown), _ACROSS), -(-len(shown) // _ACROSS)
    width = COLUMN * min(len(shown), 2)
    side = width / across
    figure = Figure((width, len(sentences) * (down * side + 0.3) + 0.4), layout="constrained")
    strips = figure.subfigures(len(sentences), squeeze=False)[:, 0]
    for strip, (title, rows) in zip(strips, sentences, strict=True):
        words = " ".join(rows.drop_duplicates("id")["token"])
        strip.suptitle(wrapped(f"{title}: {words}"[:200], width), x=0.005, ha="left")
        for place, layer in enumerate(shown, start=1):
            axes, own = strip.add_subplot(down, across, place), rows[rows["layer"] == layer]
            _plane(axes, own, (side - 0.1, side - 0.3))
            axes.set_title(f"Layer {layer} ({own['shown'].iloc[0]:.0%})")
    brackets = "In brackets: the share of the squared distances that the plane keeps."
    figure.supxlabel(wrapped(f"{_key(points)} {brackets}", width), fontsize="small")
    return finish(figure, path)


@styled
def stacked(points: pd.DataFrame) -> Figure:
    """One sentence's layers in one picture, for a page that shows one at a time."""
    figure = Figure((COLUMN, 2.7))
    axes = figure.add_axes((0.01, 0.08, 0.98, 0.91))
    for _, own in points.groupby("layer"):
        _plane(axes, own, (0.98 * COLUMN, 0.91 * 2.7))
    figure.text(0.5, 0.02, _key(points), ha="center", size="small", color=GREY)
    return finish(figure, None)


def _plane(axes: Axes, words: pd.DataFrame, inches: tuple[float, float]) -> None:
    """Each layer is scaled to fill the picture. Its parts get the id "layer-N"."""
    name, size = f"layer-{words['layer'].iloc[0]}", np.array(inches)
    points, halves = (
        words[["x", "y"]].to_numpy(),
        words["token"].map(cell_len).to_numpy() * _CELL / 2,
    )
    room = size - (2 * min(halves.max(), 0.3) + 0.1, 4 * _LINE)
    points = points - (points.max(0) + points.min(0)) / 2
    points = points / max((np.ptp(points, axis=0) / room).max(), 1e-9) + size / 2 - (0, _LINE / 2)
    place_of = {word: place for place, word in enumerate(words["id"])}
    joined = [
        (place_of[word], place_of[other])
        for word, other in words[["id", "joined_to"]].to_numpy()
        if other
    ]
    edges = np.array([[points[a], points[b], [np.nan] * 2] for a, b in joined]).reshape(-1, 2)
    axes.plot(*edges.T, color="silver", linewidth=0.8, gid=name)
    axes.plot(*points.T, "o", color=GREY, markersize=2, gid=name)
    spots = _clear_of_each_other(points, halves, size)
    for token, role, (x, y) in zip(words["token"], words["role"], spots, strict=True):
        look: Any = {"color": _ROLES[role], "weight": "bold"} if role in _ROLES else {}
        axes.text(
            x, y, token, ha="center", va="center", size="small", gid=name, **look
        ).set_in_layout(False)
    axes.set(xticks=[], yticks=[], xlim=(0, size[0]), ylim=(0, size[1]))
    axes.set_aspect("equal")
    axes.spines[:].set(visible=True, color="silver")


def _clear_of_each_other(points: np.ndarray, halves: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Where the names go. Words that share a token share a point, so a name takes a free line."""
    spots = points.copy()
    spots[:, 0] = np.minimum(np.maximum(spots[:, 0], halves), size[0] - halves)
    shifts = np.array([sign * (0.7 + step / 2) * _LINE for step in range(12) for sign in (1, -1)])
    for place in range(len(spots)):
        heights = (points[place, 1] + shifts).clip(_LINE / 2, size[1] - _LINE / 2)
        near = abs(spots[:place, 0] - spots[place, 0]) < halves[:place] + halves[place]
        clashes = (abs(heights[:, None] - spots[:place][near, 1]) < 0.95 * _LINE).sum(1)
        beneath = points[abs(points[:, 0] - spots[place, 0]) < halves[place], 1]
        covered = (abs(heights[:, None] - beneath) < 0.5 * _LINE).any(1)
        spots[place, 1] = heights[(2 * clashes + covered).argmin()]
    return spots
