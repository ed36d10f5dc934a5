"""The arcs that are scored, and the structure and group that each belongs to."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from transformer_lens_bigram.collector import seldom_collecting
from transformer_lens_bigram.treebank.sentence import GLOBAL, RESERVED, Sentence, top_down

_COLUMNS = ["sentence", "dependent", "head", "length", "group", "structure"]


@seldom_collecting()
def gold_arcs(sentences: Sequence[Sentence], chosen: Iterable[int]) -> pd.DataFrame:
    """A row for each arc that joins two words that are not punctuation.

    `dependent`, `head` and `length` count those words alone, from 0.
    """
    rows = [(index, *arc) for index in chosen for arc in _arcs(sentences[index])]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _arcs(sentence: Sentence) -> Iterator[tuple[int, int, int, str, str]]:
    heads, marks, group = sentence.heads, sentence.punctuation, sentence.group
    place = {word: rank for rank, word in enumerate(w for w, mark in enumerate(marks) if not mark)}
    root, *below = top_down(heads)
    names, seen = {}, Counter[str]()
    for word, head in enumerate(heads):
        if head == root + 1 and not marks[word]:
            label = sentence.labels[word]
            seen[label] += 1
            plain = seen[label] == 1 and label not in RESERVED
            names[word] = label if plain else f"{label}_{seen[label]}"
    for word in below:
        head = heads[word] - 1
        if head != root:
            names[word] = names.get(head, sentence.labels[head])
        if word in place and head in place:
            length = abs(place[word] - place[head])
            yield place[word], place[head], length, group, GLOBAL if head == root else names[word]
