"""Predicted trees beside gold ones."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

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
        sentence, ids = self.sentences[index], range(1, len(self.sentences[index]) + 1)
        words = pd.DataFrame({"id": ids, "token": sentence.words, "label": sentence.labels})
        scored, heads = gold_edges(sentence), sentence.heads or [0] * len(ids)
        words["head"] = [
            h * ((min(i, h), max(i, h)) in scored) for i, h in zip(ids, heads, strict=True)
        ]
        predicted = pd.DataFrame(self.edges[index], columns=["id", "head"]).assign(layer=self.layer)
        return arc_diagram.draw(words, predicted, f"Layer {self.layer}.", path)


def labelled_table(
    sentences: Mapping[Any, Sentence], trees: Iterable[Sentence | None]
) -> pd.DataFrame:
    """Each word's predicted `head` and `relation`, beside any gold ones."""
    tables = []
    for (title, gold), tree in zip(sentences.items(), trees, strict=True):
        if tree is not None:
            columns = {"sentence": title, "id": range(1, len(tree) + 1), "word": tree.words}
            columns |= {"head": tree.heads, "relation": tree.labels}
            if getattr(gold, "heads", None):
                columns |= {"gold_head": gold.heads, "gold_relation": gold.labels}
            tables.append(pd.DataFrame(columns))
    if not tables:
        raise InputError("This model can read none of the sentences. Give others.")
    return pd.concat(tables, ignore_index=True)
