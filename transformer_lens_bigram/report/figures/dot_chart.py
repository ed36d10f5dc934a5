"""A value for each of some names, as dots with their intervals: the figure of every comparison."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.quoting import quote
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
from transformer_lens_bigram.report.tables import TOKEN_COLUMNS
from transformer_lens_bigram.storage.atomic import PathLike

_MOST_PANELS, _MOST_ROWS, _LONGEST = 12, 30, 26


@styled
def draw(
    table: pd.DataFrame,
    path: PathLike | None,
    *,
    label: str,
    value: str,
    axis: str | None = None,
    interval: str | None = None,
    panel: str | None = None,
    series: str | None = None,
    controls: Collection[str] = (),
    limits: tuple[float, float] | None = None,
    missing: str = "no value",
) -> Figure:
    """A row for each `label`, in a panel for each `panel`, with a dot for each `series`.

    `interval` is the prefix of the columns `low` and `high`. The `controls` are labels to set
    apart. A value beyond the `limits` is written at the edge, so that it flattens no other. If
    there is no `axis`, and `value` is the column "value", each panel has a scale of its own.
    """
    if table.empty:
        raise InputError("This result is empty, so there is nothing to draw.")
    every = table.groupby(table[panel] if panel else [""] * len(table), sort=False).indices
    ends = {end: f"{interval}_{end}".lstrip("_") for end in ("low", "high")}
    panels = {}
    for title in list(every)[:_MOST_PANELS]:
        rows = table.iloc[every[title]]
        rows = rows.iloc[np.argsort(rows[label].isin(controls).to_numpy(), kind="stable")]
        own = {"label": rows[label], "value": rows[value], "series": rows[series] if series else ""}
        own |= {end: np.nan if interval is None else rows[name] for end, name in ends.items()}
        places = pd.factorize(rows[label])[0] if series else np.arange(len(rows))
        panels[str(title)] = pd.DataFrame(own).assign(place=places).query(f"place < {_MOST_ROWS}")
    kinds = list(table[series].unique()) if series else [""]
    longest = max(
        rows["place"].max() + 1 + rows["label"].isin(controls).any() for rows in panels.values()
    )
    height = 0.75 + 0.15 * bool(panel) + longest * (0.1 + 0.06 * len(kinds))
    figure, places = panels_of(len(panels), height, sharex=axis is not None or value != "value")

    shown = pd.concat(panels.values())
    remarks = ["95% intervals"] if shown["low"].notna().any() else []
    if remarks and (shown["low"].isna() & shown["value"].notna()).any():
        remarks.append("hollow dots have none")
    if len(shown) < len(table):
        remarks.append(f"{len(shown)} of {len(table):,} rows")
    for axes, (title, rows) in zip(places, panels.items(), strict=True):
        rows = rows.assign(control=rows["label"].isin(controls))
        rows["place"] += rows["control"]  # room for their heading
        _names(axes, rows, quote if label in TOKEN_COLUMNS else str)
        for number, kind in enumerate(kinds):
            own_rows, shift = rows[rows["series"] == kind], (number + 0.5) / len(kinds) - 0.5
            own_rows = own_rows.assign(place=own_rows["place"] + 0.7 * shift)
            _dots(axes, own_rows, look_of(number), limits, missing, interval is not None)
        axes.set_title("\n".join(shortened(line, 40) for line in title.split("\n")))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.tick_params(labelbottom=True)
    name = axis or ("" if value == "value" else value.replace("_", " ").capitalize())
    caption = f"{name} ({'; '.join(remarks)})" if name and remarks else name or "; ".join(remarks)
    if series:
        for axes in places[-2:]:
            axes.set_xlabel(wrapped(caption, 2.4))
        keys = {str(kind): Line2D([], [], **look_of(number)) for number, kind in enumerate(kinds)}
        add_legend(figure, keys)
    else:
        figure.supxlabel(wrapped(caption, figure.get_figwidth()))
    return finish(figure, path)


def _names(axes: Axes, rows: pd.DataFrame, written: Any) -> None:
    """The names are plain text: an axis would write its own labels afresh when it is drawn."""
    axes.set(yticks=[], ylim=(rows["place"].max() + 0.6, -0.6))
    axes.spines["left"].set_visible(False)
    beside: Any = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "center"}
    for row in rows.drop_duplicates("place").itertuples():
        axes.axhline(row.place, color="#e8e8e8", linewidth=0.6, zorder=0)
        name = shortened(written(row.label), _LONGEST)
        axes.text(-0.03, row.place, name, color=GREY if row.control else None, **beside)
    if rows["control"].any():
        heading = rows.loc[rows["control"], "place"].min() - 1
        axes.axhline(heading, color=GREY, linewidth=0.6, linestyle=(0, (4, 3)))
        axes.text(-0.03, heading, "Controls", color=GREY, style="italic", **beside)


def _dots(
    axes: Axes,
    rows: pd.DataFrame,
    look: dict[str, Any],
    limits: tuple[float, float] | None,
    missing: str,
    expects_intervals: bool,
) -> None:
    least, most = limits or (-np.inf, np.inf)
    if limits:
        axes.set_xlim(limits)
    edge: Any = {"transform": axes.get_yaxis_transform(), "va": "center", "fontsize": "small"}
    for row in rows.itertuples():
        colour = GREY if row.control and row.series == "" else look["color"]
        if pd.isna(row.value):
            axes.text(0.02, row.place, missing, color=colour, **edge)
        elif row.value < least:
            axes.text(0, row.place, f"◀ {row.value:.1f}", color=colour, **edge)
        elif row.value > most:
            axes.text(1, row.place, f"{row.value:.1f} ▶", color=colour, ha="right", **edge)
        else:
            fill = "none" if expects_intervals and pd.isna(row.low) else "full"
            axes.plot(row.value, row.place, marker=look["marker"], color=colour, fillstyle=fill)
            if pd.notna(row.low):
                axes.plot([row.low, row.high], [row.place] * 2, color=colour)
