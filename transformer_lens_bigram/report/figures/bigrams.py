"""The figures of the bigram methods, drawn from tables alone."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from transformer_lens_bigram.quoting import quote
from transformer_lens_bigram.report.figures import dot_chart, line_chart
from transformer_lens_bigram.report.figures.drawing import Figure
from transformer_lens_bigram.storage.atomic import PathLike

CONTROLS = ("unigram", "untouched", "after-bos", "embedding", "chance")
TEXT_MEASURES = {
    "loss": "Loss in nats",
    "kl": "KL divergence from the model",
    "agreement": "Same best token as the model",
    "correlation": "Correlation with its surprisals",
}
_OVER_TRAINING = {
    "average_precision": "Average precision at 10",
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
    rows = table.rename(columns={"of": "line"}).assign(measure=table["measure"].map(_OVER_TRAINING))
    controls = ("unigram", "bigram", "linear chain")
    return line_chart.draw(rows, path, x="step", title=Path(model).name, controls=controls)
