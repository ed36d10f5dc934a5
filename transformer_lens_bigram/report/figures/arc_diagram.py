"""A sentence with its gold arcs above it and its predicted arcs below."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.patches import Arc
from rich.cells import cell_len

from transformer_lens_bigram.report.figures.drawing import Figure, finish, fonts_for
from transformer_lens_bigram.storage.atomic import PathLike

_INCHES_A_CELL = 0.095
_WIDEST = 200  # inches; a picture cannot be much wider


def draw(words: Sequence[str], arcs: pd.DataFrame, title: str, path: PathLike | None) -> Figure:
    """`arcs` has the columns of `Parses.to_dataframe`. Those in one tree alone are red."""
    ends = pd.MultiIndex.from_frame(arcs[["first_id", "second_id"]])
    has_gold = bool(arcs["gold"].notna().any())
    is_gold = arcs["gold"].fillna(False).to_numpy(bool)
    gold = dict(zip(ends[is_gold], arcs["label"][is_gold], strict=True))
    predicted = list(ends[arcs["predicted"].to_numpy(bool)])
    _, escapes = fonts_for("".join(words))
    words = [word.translate(escapes) for word in words]
    widths = np.array([(max(cell_len(word), 3) + 2) * _INCHES_A_CELL for word in words])
    centres = widths.cumsum() - widths / 2
    figure = Figure()
    axes = figure.add_axes((0, 0, 1, 1))
    for word, centre in zip(words, centres, strict=True):
        axes.text(centre, 0, word, ha="center", va="center")

    reach = {1: 0.2, -1: 0.2}
    for side, edges, others in ((1, list(gold), predicted), (-1, predicted, gold)):
        for edge in edges:
            left, right = (centres[end - 1] for end in edge)
            middle, height = (left + right) / 2, 0.3 * (edge[1] - edge[0]) ** 0.6
            colour = "tab:red" if has_gold and edge not in others else "black"
            axes.add_patch(
                Arc(
                    (middle, 0.13 * side),
                    right - left,
                    2 * height,
                    theta1=90 - 90 * side,
                    theta2=270 - 90 * side,
                    color=colour,
                )
            )
            reach[side] = max(reach[side], height + 0.3)
            if side == 1:
                axes.text(middle, height + 0.15, gold[edge], ha="center", fontsize=7, color=colour)
    caption = f"{title}: " + ("gold above, predicted below" if has_gold else "predicted")
    axes.text(0, -reach[-1] - 0.1, caption, fontsize=8, color="dimgrey")
    width = max(widths.sum(), 3)
    axes.set(xlim=(-0.1, width + 0.1), ylim=(-reach[-1] - 0.2, reach[1] + 0.1))
    axes.set_axis_off()
    figure.set_size_inches(min(width + 0.2, _WIDEST), reach[1] + reach[-1] + 0.3)
    return finish(figure, path)
