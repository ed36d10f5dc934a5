"""Curves over layers or steps, with their intervals, beside dashed controls."""

from collections.abc import Collection
from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib.ticker import EngFormatter, MaxNLocator

from transformer_lens_bigram.report.figures.drawing import (
    GREY,
    Figure,
    add_legend,
    finish,
    look_of,
    panels_of,
    shortened,
    styled,
    wrapped,
)
from transformer_lens_bigram.storage.atomic import PathLike

MOST_LINES = 10
_DASHES = [(1, 1.5), (5, 2), (5, 1.5, 1, 1.5), (2.5, 2.5)]


@styled
def draw(
    table: pd.DataFrame,
    path: PathLike | None,
    *,
    x: str,
    title: str = "",
    controls: Collection[str] = (),
    band: str = "95% interval",
) -> Figure:
    """`table` has a `value` for each `x`, `line` and `measure`, and may have a `low` and a `high`.

    Each measure has a panel, whose axis fits its values.
    """
    names = list(table["line"].unique())
    lines = [name for name in names if name not in controls]
    looks: dict[str, Any] = {
        name: look_of(number) for number, name in enumerate(lines[:MOST_LINES])
    }
    for name, dashes in zip((name for name in names if name in controls), cycle(_DASHES)):
        looks[name] = {"color": GREY, "dashes": dashes}
    measures, keys = list(table.groupby("measure", sort=False)), {}
    figure, panels = panels_of(len(measures), 2.3)
    for axes, (measure, rows) in zip(panels, measures, strict=True):
        banded = False
        for name, line in rows[rows["line"].isin(looks)].groupby("line", sort=False):
            (keys[name],) = axes.plot(line[x], line["value"], markersize=2.5, **looks[name])
            if "low" in line and line["low"].notna().any():
                ends, colour, banded = (
                    (line[x], line["low"], line["high"]),
                    looks[name]["color"],
                    True,
                )
                if len(line) > 1:
                    axes.fill_between(*ends, color=colour, alpha=0.18, linewidth=0)
                else:
                    axes.vlines(*ends, color=colour)
        label = f"{measure}\n({band})" if banded else measure
        axes.set(xlabel=x.capitalize(), ylabel=wrapped(label, 2))
        _x_axis(axes, rows[x])
    if title:
        figure.suptitle(shortened(title, 50))
    omitted = f"{MOST_LINES} of {len(lines)} lines" if len(lines) > MOST_LINES else None
    add_legend(figure, {name: keys[name] for name in looks}, omitted)
    return finish(figure, path)


def _x_axis(axes: Any, places: pd.Series) -> None:
    """Checkpoints are often saved at steps that grow by a factor, from step 0."""
    gaps = places.drop_duplicates().sort_values().diff().dropna()
    if len(gaps) and gaps.max() >= 10 * gaps.min():
        axes.set_xscale(
            "symlog", linthresh=10 ** (len(str(places[places > 0].min())) - 1), linscale=0.5
        )
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
