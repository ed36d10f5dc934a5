"""The figures of the bigram methods, drawn from tables alone."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.quoting import quote
from transformer_lens_bigram.report.figures import dot_chart, heat_maps, line_chart
from transformer_lens_bigram.report.figures.drawing import (
    COLOURS,
    Figure,
    add_legend,
    finish,
    panels_of,
    shortened,
    styled,
)
from transformer_lens_bigram.storage.atomic import PathLike

CONTROLS = ("unigram", "untouched", "after-bos", "embedding", "chance")
TEXT_MEASURES = {
    "loss": "Loss in nats",
    "kl": "KL divergence from the model",
    "agreement": "Same best token as the model",
    "correlation": "Correlation with its surprisals",
}
OVER_TRAINING = {
    "average_precision": "Average precision",
    "kl": "KL divergence from the model",
    "loss": "Loss in nats",
    "uuas": "UUAS at the best layer",
}


def precision(
    summary: pd.DataFrame, labels: Sequence[str], path: PathLike | None, panel: str | None = None
) -> Figure:
    """At the smallest N. The `labels` are the columns that name a row."""
    rows = summary[summary["top_n"] == (top_n := summary["top_n"].min())]
    names = rows[list(labels)].agg(", ".join, axis=1)
    return dot_chart.draw(
        rows.assign(name=names),
        path,
        label="name",
        value="average_precision",
        interval="ap",
        panel=panel,
        controls=set(names[rows["pattern"].isin(CONTROLS)]),
        axis=f"Average precision at {top_n}",
    )


@styled
def precision_by_frequency(
    summary: pd.DataFrame,
    per_query: pd.DataFrame,
    model: str,
    pattern: str | None,
    top_n: int | None,
    path: PathLike | None,
) -> Figure:
    """The paper's Figure 3."""
    patterns, sizes = (list(summary[name].unique()) for name in ("pattern", "top_n"))
    summary = summary.set_index(["pattern", "top_n"])
    pattern, top_n = pattern or ("fl" if "fl" in patterns else patterns[0]), top_n or sizes[0]
    if (pattern, top_n) not in summary.index:
        raise InputError(
            f"Choose a pattern from {patterns} and top_n from {list(map(int, sizes))}."
        )
    rows = per_query[(per_query["pattern"] == pattern) & (per_query["top_n"] == top_n)]
    figure, (axes,) = panels_of(1, 2.4)
    look: dict[str, Any] = {"s": 5, "alpha": 0.45, "linewidths": 0, "color": COLOURS[0]}
    axes.scatter(rows["frequency"], rows["average_precision"], **look)
    means = {
        name: axes.axhline(
            summary.loc[(name, top_n), "average_precision"], color="black", linestyle=style
        )
        for name, style in ((pattern, "-"), ("unigram", "--"), ("untouched", ":"))
    }
    axes.set(xscale="log", ylim=(-0.02, 1.02), xlabel="Frequency of the query in the corpus")
    axes.set_ylabel(f"Average precision at {top_n}")
    correlation = summary.loc[(pattern, top_n), "frequency_correlation"]
    axes.set_title(shortened(f"{Path(model).name}, {pattern}: r = {correlation:.2f}", 45))
    add_legend(figure, means, "Means")
    return finish(figure, path)


def head_map(
    table: pd.DataFrame, provenance: Mapping[str, Any], path: PathLike | None, only: str = ""
) -> Figure:
    settings, blocks = provenance["settings"], table["block"].nunique()
    titles = {
        "ap_effect": f"Effect on average precision at {settings['top_n']}",
        "gain_effect": "Effect on the cross-entropy gain, in nats",
        "fitted_weight": "Fitted weight",
    }
    grids = {
        title: table[name].to_numpy().reshape(blocks, -1)
        for name, title in titles.items()
        if name in table and only in ("", name)
    }
    model, pattern = (
        Path(name).name for name in (provenance["model"]["name"], settings["pattern"])
    )
    return heat_maps.draw(
        grids, f"{model}, from {pattern}, on {settings['n_queries']} queries", path
    )


def text_scores(
    summary: pd.DataFrame, path: PathLike | None, measures: Iterable[str] = TEXT_MEASURES
) -> Figure:
    columns = ["predictor", "value", "low", "high"]
    panels = [
        summary[["predictor", name, f"{name}_low", f"{name}_high"]]
        .set_axis(columns, axis=1)
        .assign(measure=TEXT_MEASURES[name])
        for name in measures
    ]
    return dot_chart.draw(
        pd.concat(panels),
        path,
        label="predictor",
        value="value",
        interval="",
        panel="measure",
        controls=("unigram", "bigram", "model"),
    )


def ablations(table: pd.DataFrame, bigram: Sequence[str], path: PathLike | None) -> Figure:
    rows = table[table["count"] > 0]
    names = rows["ablated"] + " (" + rows["count"].astype(str) + ")"
    title = " ".join(map(quote, bigram))
    return dot_chart.draw(
        rows.assign(name=names.str.removeprefix("neurons "), title=title),
        path,
        label="name",
        value="cut",
        interval="cut",
        panel="title",
        controls=set(
            names[rows["ablated"].str.contains("random|under")].str.removeprefix("neurons ")
        ),
        axis="Share of the follower's probability that is cut",
    )


def over_training(table: pd.DataFrame, model: str, path: PathLike | None) -> Figure:
    rows = table.rename(columns={"of": "line"}).assign(measure=table["measure"].map(OVER_TRAINING))
    has_n = table["measure"] == "average_precision"
    rows.loc[has_n, "measure"] += " at " + table.loc[has_n, "at"].astype(int).astype(str)
    controls = ("unigram", "bigram", "linear chain")
    return line_chart.draw(rows, path, x="step", title=Path(model).name, controls=controls)
