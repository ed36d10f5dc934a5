"""Telling label schemes apart. They draw different trees for the same prepositional phrase."""

from collections import Counter
from collections.abc import Iterable

from transformer_lens_bigram.treebank.sentence import Sentence

SPACY, UD = "spacy", "ud"

_MOST_LABELS = 100


def frequent_labels(sentences: Iterable[Sentence]) -> list[str]:
    counts = Counter(label for sentence in sentences for label in sentence.labels)
    return sorted(label for label, _ in counts.most_common(_MOST_LABELS))


def scheme_of(labels: Iterable[str]) -> str | None:
    """spaCy's English labels hang a noun on its preposition; Universal Dependencies reverse it."""
    kinds = {label.partition(":")[0] for label in labels}
    if "pobj" in kinds:
        return SPACY
    # spaCy has case and nmod too, but never without pobj beside them.
    return UD if "case" in kinds and kinds & {"obl", "nmod"} else None
