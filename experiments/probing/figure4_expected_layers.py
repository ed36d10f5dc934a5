"""Figure 4: each structure's Expected Layer in each group. Then the same by arc length."""

from collections.abc import Iterable

import numpy as np
from matplotlib.figure import Figure

from experiments.probing.results import Results, bars, labels

_COLOURS = {"global": "tab:red", "local": "tab:blue"}


def run(results: Results) -> None:
    tables = results.tables("expected-layers")
    groups = [group for group in next(iter(tables.values()))["group"].unique() if group != "all"]
    figure = Figure(figsize=(1 + 2.3 * len(groups), 0.5 + 2 * len(tables)), layout="constrained")
    grid = figure.subplots(len(tables), len(groups), sharey="row", squeeze=False)
    for strip, (model, table) in zip(grid, tables.items(), strict=True):
        strip[0].set_ylabel(model)
        for axes, group in zip(strip, groups, strict=True):
            rows = table[
                (table["group"] == group) & ~table["structure"].isin(["sentence", "local"])
            ]
            rows, places = rows.sort_values("structure", key=_order), np.arange(len(rows))
            bars(axes, places, rows, color=[_COLOURS.get(s, "tab:blue") for s in rows["structure"]])
            axes.set_xticks(places, labels(rows["structure"]))
            axes.set_title(group if axes in grid[0] else "", fontsize="medium")
    figure.supylabel("Expected Layer")
    results.save("figure4_expected_layers", figure)
    _by_length(results)


def _order(structures: Iterable[str]) -> list[str]:
    return [{"global": "0", "nsubj": "1"}.get(name, name) for name in structures]


def _by_length(results: Results) -> None:
    tables = results.tables("by-length")
    figure = Figure(figsize=(0.5 + 2.6 * len(tables), 3), layout="constrained")
    panels = figure.subplots(1, len(tables), squeeze=False)[0]
    for axes, (model, table) in zip(panels, tables.items(), strict=True):
        for structure, colour in _COLOURS.items():
            rows = table[(table["group"] == "all") & (table["structure"] == structure)]
            rows = rows.dropna(subset="low")
            axes.plot(rows["length"], rows["expected_layer"], "o-", color=colour, label=structure)
            if len(rows):
                axes.fill_between(
                    rows["length"], rows["low"], rows["high"], color=colour, alpha=0.2
                )
        axes.set_title(model, fontsize="medium")
        axes.tick_params("x", labelrotation=30)
    panels[0].legend(frameon=False)
    figure.supxlabel("Length of the arc, in words")
    figure.supylabel("Expected Layer")
    results.save("figure4_by_length", figure)
