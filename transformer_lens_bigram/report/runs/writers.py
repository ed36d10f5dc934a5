"""Tables and figures as the files of a run's folder."""

from collections.abc import Mapping
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from transformer_lens_bigram.report.figures.drawing import save_figure
from transformer_lens_bigram.report.runs.kinds import FIGURE_FORMS
from transformer_lens_bigram.report.tables import save_csv
from transformer_lens_bigram.storage.folder import Writer


def writers(tables: Mapping[str, pd.DataFrame], figures: Mapping[str, Figure]) -> dict[str, Writer]:
    found: dict[str, Writer] = {f"{name}.csv": partial(save_csv, t) for name, t in tables.items()}
    for name, figure in figures.items():
        found |= {f"{name}.{form}": partial(save_figure, figure) for form in FIGURE_FORMS}
    return found
