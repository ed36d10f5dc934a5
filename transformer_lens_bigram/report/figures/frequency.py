"""The bigram paper's Figure 3."""

from pathlib import Path

import pandas as pd

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.report.figures.drawing import Figure, finish
from transformer_lens_bigram.storage.atomic import PathLike


def precision_by_frequency(
    summary: pd.DataFrame,
    per_query: pd.DataFrame,
    model: str,
    pattern: str | None,
    top_n: int | None,
    path: PathLike | None,
) -> Figure:
    patterns, sizes = (list(summary[name].unique()) for name in ("pattern", "top_n"))
    summary = summary.set_index(["pattern", "top_n"])
    pattern, top_n = pattern or ("fl" if "fl" in patterns else patterns[0]), top_n or sizes[0]
    if (pattern, top_n) not in summary.index:
        raise InputError(
            f"Choose a pattern from {patterns} and top_n from {list(map(int, sizes))}."
        )
    rows = per_query[(per_query["pattern"] == pattern) & (per_query["top_n"] == top_n)]

    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    axes.scatter(rows["frequency"], rows["average_precision"], s=8, alpha=0.5, linewidths=0)
    for name, style in ((pattern, "-"), ("unigram", "--"), ("untouched", ":")):
        mean = summary.loc[(name, top_n), "average_precision"]
        axes.axhline(mean, color="black", linestyle=style, linewidth=1, label=f"mean of {name}")
    axes.set(xscale="log", ylim=(-0.02, 1.02), xlabel="Frequency of the query in the corpus")
    axes.set_ylabel(f"Average precision, N = {top_n}")
    correlation = summary.loc[(pattern, top_n), "frequency_correlation"]
    title = f"{Path(model).name}, {pattern}: r = {correlation:.2f}"
    axes.set_title(title)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return finish(figure, path)
