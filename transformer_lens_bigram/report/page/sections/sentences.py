"""Single sentences' predicted trees."""

import pandas as pd

from transformer_lens_bigram.report.figures import arc_diagram, planes
from transformer_lens_bigram.report.page.blocks import Block, Chart, Entry, Trees
from transformer_lens_bigram.report.page.terms import defined
from transformer_lens_bigram.report.runs.saved import SavedRun

_LAYOUTS = {"probing": "sample-layouts", "agreement": "layouts", "sentences": "sentences"}
_MOST_SENTENCES, _LONGEST_TITLE = 24, 90


def _first(rows: pd.DataFrame, words: str) -> dict[str, pd.DataFrame]:
    """The first few sentences, by a title that quotes them."""
    groups = list(rows.groupby("sentence", sort=False))[:_MOST_SENTENCES]
    return {
        f"{title}: {' '.join(own.drop_duplicates('id')[words])}"[:_LONGEST_TITLE]: own
        for title, own in groups
    }


def _edges(rows: pd.DataFrame, other: str) -> set[frozenset[int]]:
    joined = rows[rows[other].isin(rows["id"])]
    return set(map(frozenset, joined[["id", other]].to_numpy(int)))


def _remark(rows: pd.DataFrame) -> str:
    gold, shown = _edges(rows, "head"), rows["shown"].iloc[0]
    found = f" finds {len(gold & _edges(rows, 'joined_to'))} of {len(gold)} gold arcs" * bool(gold)
    return (
        f"Layer {rows['layer'].iloc[0]}{found}. The plane keeps {shown:.0%} of the squared "
        "distances."
    )


def by_layer(run: SavedRun) -> Entry | None:
    if (points := run.table_if_held(_LAYOUTS[run.name])) is None:
        return None
    sentences = {}
    for title, rows in _first(points, "token").items():
        predicted = rows[["layer", "id"]].assign(head=rows["joined_to"])
        arcs = arc_diagram.draw(rows.drop_duplicates("id"), predicted, "", None)
        charts = [Chart("The tree", arcs), Chart("The words on a plane", planes.stacked(rows))]
        sentences[title] = charts, {layer: _remark(own) for layer, own in rows.groupby("layer")}
    return Entry([], [Trees(sentences)], defined("arc", "layer", "probe"))


def labelled_trees(run: SavedRun) -> list[Block]:
    if (rows := run.table_if_held("sample-trees")) is None:
        return []
    caption = f"Layer {run.record['best_layer']}."
    drawn = {
        title: arc_diagram.labelled(own, caption, None)
        for title, own in _first(rows, "word").items()
    }
    return [Trees({title: ([Chart("The tree", figure)], {}) for title, figure in drawn.items()})]
