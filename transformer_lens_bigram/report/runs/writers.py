"""Tables and figures as the files of a run's folder."""

import dataclasses
from collections.abc import Mapping
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from transformer_lens_bigram.probing.analysis.evaluation import ProbeEvaluation
from transformer_lens_bigram.report.figures.drawing import save_figure
from transformer_lens_bigram.report.runs.kinds import FIGURE_FORMS
from transformer_lens_bigram.report.tables import save_csv
from transformer_lens_bigram.storage.atomic import write_text
from transformer_lens_bigram.storage.folder import Writer
from transformer_lens_bigram.storage.header import to_json
from transformer_lens_bigram.treebank.sentence import Sentence


def writers(tables: Mapping[str, pd.DataFrame], figures: Mapping[str, Figure]) -> dict[str, Writer]:
    found: dict[str, Writer] = {f"{name}.csv": partial(save_csv, t) for name, t in tables.items()}
    for name, figure in figures.items():
        found |= {f"{name}.{form}": partial(save_figure, figure) for form in FIGURE_FORMS}
    return found


def arc_writers(result: ProbeEvaluation, prefix: str = "") -> dict[str, Writer]:
    """The table by arc, and the sentences. A sentence's name may hold a path, so it is left out."""
    fields = [field.name for field in dataclasses.fields(Sentence) if field.name != "name"]
    sentences = [{name: getattr(one, name) for name in fields} for one in result.sentences]
    return {
        f"{prefix}per-arc.csv": partial(save_csv, result.per_arc),
        f"{prefix}trees.json": partial(write_text, to_json(sentences)),
    }
