"""Predicted trees beside gold ones."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import pandas as pd

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike
from transformer_lens_bigram.treebank.sentence import Sentence

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Edge = tuple[int, int]

_COLUMNS = ["sentence", "first_id", "second_id", "first", "second", "predicted", "gold", "label"]


def gold_edges(sentence: Sentence) -> dict[Edge, str]:
    """The labels of the arcs that are scored, by their two ends."""
    marks = sentence.punctuation
    return {
        (min(word, head), max(word, head)): sentence.labels[word - 1]
        for word, head in enumerate(sentence.heads, start=1)
        if head and not (marks[word - 1] or marks[head - 1])
    }


@dataclass(frozen=True, eq=False, repr=False)
class Parses(Result):
    """The trees that one probe, of one `seed` and `layer`, predicts for some `sentences`.

    `edges[i]` is sentence i's undirected tree, with words from 1, or None if it was skipped.
    """

    sentences: list[Sentence]
    edges: list[list[Edge] | None]
    seed: int
    layer: int

    def to_dataframe(self) -> pd.DataFrame:
        """A row for each arc that is predicted or gold. `gold` is empty where no tree is known."""
        rows = []
        for index, (sentence, edges) in enumerate(zip(self.sentences, self.edges, strict=True)):
            gold = gold_edges(sentence)
            for edge in [] if edges is None else sorted({*edges, *gold}):
                words = (sentence.words[end - 1] for end in edge)
                known = edge in gold if sentence.heads else None
                rows.append((index, *edge, *words, edge in (edges or ()), known, gold.get(edge)))
        return pd.DataFrame(rows, columns=_COLUMNS).astype({"gold": "boolean"})

    def plot(self, path: PathLike | None = None, *, index: int = 0) -> "Figure":
        """Draw sentence `index`, gold arcs above and predicted below, and save it to any `path`."""
        from transformer_lens_bigram.report.figures import arc_diagram

        if index not in range(len(self.edges)) or self.edges[index] is None:
            raise InputError(
                f"Sentence {index} was skipped, or is not one of the {len(self.edges)}."
            )
        one = replace(self, sentences=[self.sentences[index]], edges=[self.edges[index]])
        words = self.sentences[index].words
        return arc_diagram.draw(words, one.to_dataframe(), f"Layer {self.layer}", path)
