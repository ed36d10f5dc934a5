"""A value for every head and MLP of a model."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from transformer_lens_bigram.report.figures.drawing import Figure, finish
from transformer_lens_bigram.storage.atomic import PathLike


def draw(
    grids: Mapping[str, Float[np.ndarray, "block part"]], title: str, path: PathLike | None
) -> Figure:
    """MLPs, which come last, have a scale of their own, or their effects would drown the heads'."""
    blocks, heads = next(iter(grids.values()))[:, :-1].shape
    figure = Figure((len(grids) * (2.3 + 0.19 * heads), 1.6 + 0.19 * blocks), layout="constrained")
    panels = figure.subfigures(1, len(grids), squeeze=False)[0]
    for panel, (name, grid) in zip(panels, grids.items(), strict=True):
        left, right = panel.subplots(1, 2, sharey=True, width_ratios=[heads, 1.5])
        for axes, values, fraction, pad in (
            (left, grid[:, :-1], 0.06, 0.05),
            (right, grid[:, -1:], 0.5, 0.3),
        ):
            reach = abs(values).max() or 1
            image = axes.imshow(values, "RdBu_r", vmin=-reach, vmax=reach, aspect="auto")
            panel.colorbar(image, ax=axes, location="right", fraction=fraction, pad=pad, aspect=25)
        left.set(xlabel="Head", ylabel="Block")
        left.locator_params(integer=True)
        right.set(xlabel="MLP", xticks=[])
        panel.suptitle(name, fontsize="medium")
    figure.suptitle(title)
    return finish(figure, path)
