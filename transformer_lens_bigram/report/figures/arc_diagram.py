"""A sentence with its gold arcs above it and its predicted arcs below."""

import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from rich.cells import cell_len

from transformer_lens_bigram.report.figures.drawing import (
    COLOURS,
    COLUMN,
    GREY,
    Figure,
    finish,
    fonts_for,
    styled,
    wrapped,
)
from transformer_lens_bigram.storage.atomic import PathLike

_WORD_CELL, _LABEL_CELL, _LEVEL, _CLEAR = 0.068, 0.056, 0.17, 0.1  # inches
_WIDEST = 200  # a picture cannot be much wider


class _Arc(NamedTuple):
    """Between two places among the words. One with a label points to its dependent."""

    head: int
    dependent: int
    label: str | None

    @property
    def span(self) -> range:
        return range(min(self[:2]), max(self[:2]))


def _arcs(rows: pd.DataFrame, places: dict[int, int]) -> list[_Arc]:
    labels = rows["label"].fillna("") if "label" in rows else [None] * len(rows)
    ends = zip(rows["head"].map(places), rows["id"].map(places), labels, strict=True)
    return [_Arc(int(head), int(word), label) for head, word, label in ends if pd.notna(head)]


def _levels(arcs: list[_Arc], words: int) -> dict[_Arc, int]:
    """Each arc lies beyond the shorter ones that it overlaps."""
    taken, levels = np.zeros(words, int), {}
    for arc in sorted(arcs, key=lambda arc: len(arc.span)):
        taken[arc.span] = levels[arc] = taken[arc.span].max(initial=0) + 1
    return levels


def runs_right_to_left(words: Sequence[str]) -> bool:
    kinds = [unicodedata.bidirectional(char) for char in "".join(words)]
    return kinds.count("R") + kinds.count("AL") > kinds.count("L")


@styled
def draw(words: pd.DataFrame, predicted: pd.DataFrame, title: str, path: PathLike | None) -> Figure:
    """`words` has each `id` and `token`, with any gold `head` and `label`.

    `predicted` has each `id` and `head` by `layer`, and a `label` if its trees are directed. The
    parts of each layer get the id "layer-N", by which a page shows one layer at a time.
    """
    places = {word: place for place, word in enumerate(words["id"])}
    gold = _arcs(words, places)
    trees = {layer: _arcs(rows, places) for layer, rows in predicted.groupby("layer")}
    tokens = words["token"].str.translate(fonts_for("".join(words["token"]))[1]).tolist()
    centres, width = _centres(tokens, [*gold, *(arc for arcs in trees.values() for arc in arcs)])

    figure = Figure()
    axes = figure.add_axes((0, 0, 1, 1))
    for token, centre in zip(tokens, centres, strict=True):
        axes.text(centre, 0, token, ha="center", va="center", gid="word")
    above, below = _side(axes, gold, centres, 1, set(), "gold"), _CLEAR
    for layer, arcs in trees.items():
        pairs = {frozenset(arc[:2]) for arc in gold}
        right = (
            arc in gold if arc.label is not None else frozenset(arc[:2]) in pairs for arc in arcs
        )
        wrong = {arc for arc, is_right in zip(arcs, right, strict=True) if gold and not is_right}
        below = max(below, _side(axes, arcs, centres, -1, wrong, f"layer-{layer}"))
    key = "Gold arcs above, predicted below. Dashed arcs are wrong." if gold else "Predicted arcs."
    whole = max(width, COLUMN)
    caption, margin = wrapped(f"{title} {key}".strip(), whole * 1.1), (whole - width) / 2
    axes.text(
        0.5,
        0,
        caption,
        transform=axes.transAxes,
        ha="center",
        va="bottom",
        color=GREY,
        size="small",
    )
    below += 0.2 + 0.11 * (caption.count("\n") + 1)
    limits = (-margin, width + margin)[:: -1 if runs_right_to_left(tokens) else 1]
    axes.set(xlim=limits, ylim=(-below, above + 0.16))
    axes.set_axis_off()
    figure.set_size_inches(min(whole, _WIDEST), above + below + 0.16)
    return finish(figure, path)


def _centres(tokens: list[str], arcs: list[_Arc]) -> tuple[np.ndarray, float]:
    """Words stand far enough apart for the labels of the arcs between neighbours."""
    halves = np.array([(max(cell_len(token), 3) + 1.5) * _WORD_CELL / 2 for token in tokens])
    gaps = halves[1:] + halves[:-1]
    for arc in (arc for arc in arcs if arc.label and arc.span):
        lacking = (cell_len(arc.label or "") + 2) * _LABEL_CELL - gaps[arc.span].sum()
        gaps[arc.span] += max(0, lacking) / len(arc.span)
    centres = np.cumsum([halves[0], *gaps])
    return centres, centres[-1] + halves[-1]


def _side(
    axes: Axes, arcs: list[_Arc], centres: np.ndarray, side: int, wrong: set[_Arc], name: str
) -> float:
    """Draw one tree, and give its height."""
    levels = _levels(arcs, len(centres))
    for is_wrong in (False, True):
        look: dict[str, Any] = {"color": COLOURS[1] if is_wrong else "black", "gid": name}
        corners, tips = [], []
        for arc in (arc for arc in arcs if (arc in wrong) == is_wrong):
            height, start, end = (
                _CLEAR + levels[arc] * _LEVEL,
                centres[arc.head],
                centres[arc.dependent],
            )
            # An inner arc leaves further from the word's centre, so that no two legs coincide.
            inward = np.sign(end - start) * 0.07 / levels[arc]
            start, end = start + inward, end - (inward if arc.label is None else 0)
            corners += [
                (start, _CLEAR),
                (start, height),
                (end, height),
                (end, _CLEAR),
                (np.nan,) * 2,
            ]
            if arc.label is not None:
                tips.append(end)
                backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.3}
                place = (start + end) / 2, side * (height + 0.07)
                axes.text(
                    *place, arc.label, ha="center", va="center", size="small", bbox=backing, **look
                )
        if corners:
            x, y = np.transpose(corners)
            axes.plot(
                x, side * y, linewidth=0.7, linestyle=(0, (3, 1.5)) if is_wrong else "-", **look
            )
        if tips:
            marker = "v" if side > 0 else "^"
            axes.plot(tips, [side * (_CLEAR + 0.02)] * len(tips), marker, markersize=2.8, **look)
    return _CLEAR + _LEVEL * max(levels.values(), default=0)


def labelled(table: pd.DataFrame, title: str, path: PathLike | None) -> Figure:
    """One sentence of a `labelled_table`. Subtypes are not predicted, so they are not shown."""
    rows = table.reindex(columns=["id", "word", "head", "relation", "gold_head", "gold_relation"])
    gold = rows["gold_relation"].astype("string").str.split(":").str[0]
    words = rows.assign(token=rows["word"], head=rows["gold_head"], label=gold)
    return draw(words, rows.assign(layer="best", label=rows["relation"]), title, path)
