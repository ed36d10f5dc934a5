"""A value for each of some names, as dots: the figure of every result that is a ranking."""

import pandas as pd
from matplotlib.axes import Axes

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.quoting import quote
from transformer_lens_bigram.report.figures.drawing import Figure, finish
from transformer_lens_bigram.report.tables import TOKEN_COLUMNS
from transformer_lens_bigram.storage.atomic import PathLike

_MOST_PANELS, _MOST_ROWS, _COLUMNS, _LONGEST = 12, 30, 3, 48


def draw(
    table: pd.DataFrame,
    path: PathLike | None,
    *,
    label: str,
    value: str,
    panel: str | None = None,
    interval: str | None = None,
    axis: str | None = None,
) -> Figure:
    """`interval` is the prefix of the columns `low` and `high`, if there are any."""
    if table.empty:
        raise InputError("This result is empty, so there is nothing to draw.")
    every = table.groupby(table[panel] if panel else [""] * len(table), sort=False)
    titles = list(every.indices)[:_MOST_PANELS]
    panels = {title: table.iloc[every.indices[title][:_MOST_ROWS]] for title in titles}
    across, down = min(len(panels), _COLUMNS), -(-len(panels) // _COLUMNS)
    height = 0.9 + 0.2 * max(map(len, panels.values()))
    figure = Figure((max(6, 3.6 * across), down * height + 0.5), layout="constrained")
    first = None
    for place, (title, rows) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(down, across, place, sharex=first)
        first = first or axes
        names = rows[label].map(quote if label in TOKEN_COLUMNS else str)
        _panel(axes, list(names), rows[value])
        axes.set_title(_shortened(title), fontsize="medium")
        if interval is not None:
            low, high = (rows[f"{interval}_{end}".lstrip("_")] for end in ("low", "high"))
            axes.hlines(range(len(rows)), low, high, color="black", linewidth=1)
    shown = sum(map(len, panels.values()))
    parts = [axis or value.replace("_", " ").capitalize()]
    if interval is not None:
        parts.append("95% intervals")
    if shown < len(table):
        parts.append(f"{shown} of {len(table):,} rows")
    figure.supxlabel("; ".join(parts), fontsize="medium")
    return finish(figure, path)


def _panel(axes: Axes, names: list[str], values: pd.Series) -> None:
    """The names are plain text: an axis would write its own labels afresh when it is drawn."""
    axes.set(yticks=[], ylim=(len(names) - 0.4, -0.6))
    for row, name in enumerate(names):
        axes.axhline(row, color="whitesmoke", zorder=0)
        beside = axes.get_yaxis_transform()
        axes.text(-0.02, row, _shortened(name), transform=beside, ha="right", va="center")
    axes.plot(values.to_numpy(), range(len(names)), "o", markersize=5)


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST else "…" + text[1 - _LONGEST :]
