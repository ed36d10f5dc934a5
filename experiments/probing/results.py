"""The tables that the models left, and the bars that two figures share."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import transformer_lens_bigram as tlb


@dataclass
class Results:
    folder: Path
    models: list[str]

    def tables(self, name: str) -> dict[str, pd.DataFrame]:
        """Those of the models that have finished."""
        paths = {model: self.folder / model / f"{name}.csv" for model in self.models}
        if not any(path.exists() for path in paths.values()):
            raise SystemExit(f"{self.folder} holds no results. Give --corpus to make them.")
        return {model: tlb.load_csv(path) for model, path in paths.items() if path.exists()}

    def save(self, name: str, figure: Figure) -> None:
        figure.savefig(self.folder / f"{name}.png", dpi=110)


def labels(structures: Iterable[str]) -> list[str]:
    return [name if name == "global" else f"inside\n{name}" for name in structures]


def bars(axes: Axes, places: np.ndarray, rows: pd.DataFrame, **style: object) -> None:
    """Thin lines are the 95% intervals, and thick ones the deviation over seeds."""
    means, spread = rows["expected_layer"], rows["seed_std"]
    axes.bar(places, means, **style)
    axes.vlines(places, rows["low"], rows["high"], color="black", linewidth=0.8)
    axes.vlines(places, means - spread, means + spread, color="black", linewidth=3)
