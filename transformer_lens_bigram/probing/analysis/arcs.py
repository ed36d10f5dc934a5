"""The arcs that are scored, and the structure and group that each belongs to."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from transformer_lens_bigram.collector import seldom_collecting
from transformer_lens_bigram.treebank.cells import typed
from transformer_lens_bigram.treebank.sentence import (
    GLOBAL,
    RESERVED,
    Sentence,
    structure_name,
    top_down,
)

_COLUMNS = ["sentence", "sent_id", "dependent", "head", "dependent_word", "head_word"]
_COLUMNS += ["dependent_upos", "head_upos", "relation", "length", "depth", "group", "structure"]
_CONTENT_WORDS = ["ADJ", "ADV", "INTJ", "NOUN", "PROPN", "VERB"]  # UD's open classes


@seldom_collecting()
def gold_arcs(sentences: Sequence[Sentence], chosen: Iterable[int]) -> pd.DataFrame:
    """A row for each arc that joins two words that are not punctuation.

    Sentences and words count from 1, as in CoNLL-U. `length` leaves punctuation out.
    """
    rows = [(index + 1, *arc) for index in chosen for arc in sorted(_arcs(sentences[index]))]
    arcs = pd.DataFrame(rows, columns=_COLUMNS)
    tags = arcs[["dependent_upos", "head_upos"]]
    content = tags.isin(_CONTENT_WORDS).all(axis=1).astype("boolean")
    # Without UPOS, it is unknown which the content words are.
    arcs.insert(11, "content", content if tags.isin(["NOUN", "VERB"]).any(axis=None) else pd.NA)
    arcs.insert(len(arcs.columns), "structure_name", arcs["structure"].map(structure_name))
    return arcs.assign(sent_id=typed(arcs["sent_id"])).astype({"content": "boolean"})


def _arcs(sentence: Sentence) -> Iterator[tuple[Any, ...]]:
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
    words, upos, depths = sentence.words, sentence.upos, {root: 0}
    for word in below:
        head = heads[word] - 1
        depths[word] = depths[head] + 1
        if head != root:
            names[word] = names.get(head, sentence.labels[head])
        if word in place and head in place:
            ends = word + 1, head + 1, words[word], words[head], upos[word], upos[head]
            facts = sentence.labels[word], abs(place[word] - place[head]), depths[word]
            yield sentence.sent_id, *ends, *facts, group, GLOBAL if head == root else names[word]
