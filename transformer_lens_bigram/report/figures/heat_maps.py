"""Grids of values: one for every head and MLP of a model, or for every two treebanks."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.ticker import MaxNLocator

from transformer_lens_bigram.report.figures.drawing import COLUMN, Figure, finish, shortened, styled
from transformer_lens_bigram.storage.atomic import PathLike


@styled
def draw(
    grids: Mapping[str, Float[np.ndarray, "block part"]], title: str, path: PathLike | None
) -> Figure:
    """MLPs, which come last, have a scale of their own, or their effects would drown the heads'."""
    blocks = len(next(iter(grids.values())))
    across, down = min(len(grids), 2), -(-len(grids) // 2)
    height = 1 + min(0.14 * blocks, 3)
    figure = Figure((across * COLUMN, 0.2 + down * height), layout="constrained")
    panels = figure.subfigures(down, across, squeeze=False).flat
    for panel, (name, grid) in zip(panels, grids.items(), strict=False):
        left, right = panel.subplots(1, 2, sharey=True, width_ratios=[12, 1.5])
        for axes, values, fraction, pad in (
            (left, grid[:, :-1], 0.06, 0.04),
            (right, grid[:, -1:], 0.45, 0.3),
        ):
            reach = abs(values).max() or 1
            options = {"vmin": -reach, "vmax": reach, "aspect": "auto", "interpolation": "none"}
            image = axes.imshow(values, "RdBu_r", **options)
            panel.colorbar(
                image, ax=axes, fraction=fraction, pad=pad, aspect=25, ticks=MaxNLocator(4)
            )
            axes.spines[:].set_visible(True)
        left.set(xlabel="Head", ylabel="Block")
        left.locator_params(integer=True, min_n_ticks=1, nbins=6)
        right.set(xlabel="MLP", xticks=[])
        right.tick_params(left=False)
        panel.suptitle(name)
    figure.suptitle(shortened(title, 50 * across))
    return finish(figure, path)


@styled
def transfer_matrix(matrix: pd.DataFrame, title: str, path: PathLike | None) -> Figure:
    """`matrix` has a row for each training set, and a column for each test set."""
    rows, columns = matrix.shape
    figure = Figure((max(COLUMN, 1.4 + 0.45 * columns), 1.2 + 0.28 * rows), layout="constrained")
    axes, values = figure.subplots(), matrix.to_numpy(float)
    top = max(1, values.max())
    axes.imshow(values, "Blues", vmin=0, vmax=top, aspect="auto", interpolation="none")
    for (row, column), value in np.ndenumerate(values):
        colour = "white" if value > 0.6 * top else "black"
        axes.text(column, row, f"{value:.3f}", ha="center", va="center", color=colour)
    # As plain text: an axis would write its own labels afresh when it is drawn.
    beside, below = axes.get_yaxis_transform(), axes.get_xaxis_transform()
    for row, name in enumerate(matrix.index):
        axes.text(-0.02, row, shortened(str(name), 20), transform=beside, ha="right", va="center")
    slant = {"rotation": 35, "rotation_mode": "anchor", "ha": "right", "va": "top"}
    for column, name in enumerate(matrix.columns):
        axes.text(column, -0.03, shortened(str(name), 20), transform=below, **slant)  # type: ignore[arg-type]
    axes.set(xticks=[], yticks=[], frame_on=False)
    figure.suptitle(shortened(title, 50))
    figure.supxlabel("Tested on")
    figure.supylabel("Trained on")
    return finish(figure, path)
