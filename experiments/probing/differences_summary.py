"""The table and the figure of `differences`, from its curves."""

from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import transformer_lens_bigram as tlb
from transformer_lens_bigram.report.figures import line_chart

# Read off the authors' plots: global, inside the subject and inside the object.
THEIRS = {
    "bert-base-cased": (5.5, 2.3, 2.7),
    "bert-large-cased": (9.4, 5.9, 6.7),
    "gpt2": (3.0, 2.7, 2.9),
    "gpt2-medium": (4.9, 4.2, 4.0),
}


class Scoring(NamedTuple):
    their_layers: bool = False
    estimator: str = "monotone"
    averaging: str = "pooled"
    trees: str = "words"
    inputs: str = "ours"
    recipe: str = "fast"


# Each step keeps the changes before it.
CHANGES = {
    "this package": {},
    "their layers": {"their_layers": True},
    "clamping": {"estimator": "clamped"},
    "averaging by sentence": {"averaging": "by_sentence"},
    "the full stop": {"trees": "full stop"},
    "padding": {"trees": "padding"},
    "their inputs": {"inputs": "theirs"},
    "the paper recipe": {"recipe": "paper"},
    "all but the full stop and padding": {"trees": "words"},
}


def curves_under(curves: pd.DataFrame, scoring: Scoring) -> pd.DataFrame:
    """A row for each group, structure and seed, and a column for each layer."""
    wanted = pd.Series({name: getattr(scoring, name) for name in ("trees", "inputs", "recipe")})
    rows = curves[(curves[wanted.index] == wanted).all(axis=1)]
    if scoring.their_layers:
        rows = rows[rows["layer"].isin(curves["layer"][curves["inputs"] == "theirs"])]
    return rows.pivot_table(scoring.averaging, ["group", "structure", "seed"], "layer")


def steps_of(curves: pd.DataFrame, group: str) -> pd.DataFrame:
    scoring, rows = Scoring(), []
    for step, change in CHANGES.items():
        table = curves_under(curves, scoring := scoring._replace(**change))
        # Their code averages the seeds' UUAS before it takes the Expected Layer.
        means = table.groupby(level=["group", "structure"]).mean()
        by_seed, of_mean = (
            pd.Series(tlb.expected_layer(own.to_numpy(), scoring.estimator), own.index)
            for own in (table, means)
        )
        layers = by_seed.groupby(level=[0, 1]).mean() if scoring.averaging == "pooled" else of_mean
        lags = by_seed["all", "global"] - by_seed["all", "local"]
        row = {"step": step, "seeds": len(lags)}
        row |= {name: layers["all", name] for name in ("global", "local")}
        row |= {"lag_seed_std": lags.std(), "best_uuas": means.loc["all", "sentence"].max()}
        row |= {f"group_{s}": layers.get((group, s), np.nan) for s in ("global", "nsubj", "dobj")}
        rows.append(row)
    return pd.DataFrame(rows)


def draw(curves: dict[str, pd.DataFrame], path: Path) -> None:
    last, lines = Scoring(True, "clamped", "by_sentence", "padding", "theirs", "paper"), []
    for (model, table), trees, structure in product(
        curves.items(), ("words", "padding"), ("global", "local")
    ):
        means = curves_under(table, last._replace(trees=trees)).loc["all", structure].mean()
        name = f"{structure} arcs, {'with' if trees == 'padding' else 'without'} padding"
        lines.append(means.reset_index(name="value").assign(line=name, measure=f"UUAS of {model}"))
    line_chart.draw(pd.concat(lines), path, x="layer")


def write(folder: Path, models: list[str], group: str) -> None:
    paths = {model: folder / model / "curves.csv" for model in models}
    curves = {model: tlb.load_csv(path) for model, path in paths.items() if path.exists()}
    if not curves:
        raise SystemExit(f"{folder} holds no curves. Give --treebank to make them.")
    tables = {model: steps_of(table, group) for model, table in curves.items()}
    for model in tables.keys() & THEIRS.keys():
        plots = dict(zip(("group_global", "group_nsubj", "group_dobj"), THEIRS[model], strict=True))
        tables[model].loc[len(CHANGES)] = {"step": "the authors' plots"} | plots
    steps = pd.concat(tables, names=["model"]).reset_index("model")
    tlb.save_csv(steps.round(3), folder / "steps.csv")
    draw(curves, folder / "padding.png")
