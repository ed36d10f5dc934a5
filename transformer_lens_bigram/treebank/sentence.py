"""A sentence as words, the text that they come from, and perhaps their dependency tree."""

import json
import operator
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import xxhash

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.tokens.scripts import UNSPACED
from transformer_lens_bigram.quoting import quote

Span = tuple[int, int]

# Results use these names for sets of arcs, so a label that is one of them gets a number.
RESERVED = POOLED, WHOLE, GLOBAL, LOCAL = "all", "sentence", "global", "local"

# UPOS, and the Penn tags that words such as %, & and the possessive ' are given.
_WORD_TAG = re.compile(
    r"ADJ|ADP|ADV|AUX|[CS]CONJ|DET|INTJ|NOUN|NUM|PART|PRON|PROPN|SYM|VERB|X"
    r"|NNP?S?|CC|CD|FW|IN|JJ|LS|POS|RB|TO|#"
)
_PENN_MARK = re.compile(r"`+|-[LR][RSC]B-")
_MARKS_AROUND = re.compile(r"([\"'“‘(\[¿¡«]*)(.+?)([\"'”’)\]».,;:!?]*)")


@dataclass(frozen=True, slots=True)
class Sentence:
    """A sentence's words, and perhaps their dependency tree. Only `words` is needed.

    Attributes:
        words: The words, with punctuation as words of its own.
        heads: The word that each depends on, counted from 1, with 0 for the root.
        labels: The label of each word's arc to its head.
        upos: Each word's part of speech, which tells punctuation from words.
        text: What a model reads. By default, the words with a space between them.
        spans: Each word's start and end in `text`. Give both or neither.
        name: What messages call the sentence.
        feats: Each word's morphological features, as CoNLL-U writes them: "Case=Nom|Number=Sing".
        sent_id: The treebank's own name for the sentence.
    """

    words: Sequence[str]
    heads: Sequence[int] = ()
    labels: Sequence[str] = ()
    upos: Sequence[str] = ()
    text: str = ""
    spans: Sequence[Span] = ()
    name: str = ""
    feats: Sequence[str] = ()
    sent_id: str = ""

    def __post_init__(self) -> None:
        words = [] if isinstance(self.words, str) else list(self.words)
        if not words or not all(isinstance(word, str) for word in words):
            raise InputError(f"A sentence's words are a list of strings, not {self.words!r:.80}.")
        try:
            heads = [operator.index(head) for head in self.heads]
        except TypeError:
            raise InputError(f"Heads are whole numbers, not {self.heads!r:.80}.") from None
        if bool(self.text) != bool(len(self.spans)):
            raise InputError("Give a sentence both its text and its words' spans, or neither.")
        text, spans = (self.text, self.spans) if self.text else spaced(words)
        columns: dict[str, list[Any]] = {
            "words": words,
            "heads": heads,
            "labels": list(self.labels) or ["_"] * len(words),
            "upos": list(self.upos) or ["_"] * len(words),
            "feats": list(self.feats) or ["_"] * len(words),
            "spans": [(start, end) for start, end in spans],
        }
        for name, column in columns.items():
            if column and len(column) != len(words):
                raise InputError(f"There are {len(words)} words, but {len(column)} {name}.")
            object.__setattr__(self, name, column)
        object.__setattr__(self, "text", text)
        if heads:
            top_down(heads)

    def __len__(self) -> int:
        return len(self.words)

    def __str__(self) -> str:
        return self.name or quote(self.text[:60])

    @property
    def punctuation(self) -> list[bool]:
        """Which words are punctuation: by their tag, or else by their characters, as in CoNLL-X."""
        return [
            tag == "PUNCT" or (_is_mark(word) and not _WORD_TAG.fullmatch(tag))
            for word, tag in zip(self.words, self.upos, strict=True)
        ]

    def feature(self, name: str) -> list[str | None]:
        """Each word's value of the feature of this `name`, such as "Number", or None."""
        pairs = (dict(pair.partition("=")[::2] for pair in own.split("|")) for own in self.feats)
        return [own.get(name) for own in pairs]

    @property
    def group(self) -> str:
        """The labels of the root's dependents, punctuation aside, such as "dobj+nsubj"."""
        root = self.heads.index(0) + 1
        labels = [
            f"{label}_1" if label in RESERVED else label
            for label, head, mark in zip(self.labels, self.heads, self.punctuation, strict=True)
            if head == root and not mark
        ]
        return "+".join(sorted(labels)) or "none"


Sentences = Iterable[Sentence | str | Sequence[str]]


def structure_name(structure: str) -> str:
    """What a reader is shown. The structure "nsubj" is the arcs beneath an nsubj arc."""
    return structure if structure in RESERVED else f"inside {structure}"


def named_structure(structure: str) -> dict[str, str]:
    """The two columns by which a table names a structure."""
    return {"structure": structure, "structure_name": structure_name(structure)}


@lru_cache(2**16)
def _is_mark(word: str) -> bool:
    return bool(_PENN_MARK.fullmatch(word)) or all(unicodedata.category(c)[0] == "P" for c in word)


def spaced(words: Sequence[str]) -> tuple[str, list[Span]]:
    spans, start = [], 0
    for word in words:
        spans.append((start, start + len(word)))
        start += len(word) + 1
    return " ".join(words), spans


def top_down(heads: Sequence[int]) -> list[int]:
    """The words' places from 0, each after its head's. Refuses heads that are not one tree."""
    dependents: list[list[int]] = [[] for _ in range(len(heads) + 1)]
    for place, head in enumerate(heads):
        if not 0 <= head <= len(heads):
            raise InputError(f"Word {place + 1} has head {head}, outside 0 to {len(heads)}.")
        dependents[head].append(place)
    order = dependents[0]
    if len(order) != 1:
        raise InputError(f"{len(order)} words have head 0, and a tree has one root.")
    for place in order:  # grows as it is read
        order.extend(dependents[place + 1])
    if len(order) < len(heads):
        stray = min(set(range(len(heads))) - set(order))
        raise InputError(f"The heads above word {stray + 1} form a cycle.")
    return order


def treebank_hash(sentences: Iterable[Sentence]) -> str:
    hashed = xxhash.xxh3_128()
    for s in sentences:
        hashed.update(
            json.dumps([s.text, s.spans, s.heads, s.labels, s.upos], default=int).encode()
        )
    return hashed.hexdigest()


def as_sentences(items: Any, *, with_trees: bool = False) -> list[Sentence]:
    """Each item is a Sentence, a list of words, or a text with spaces between its words."""
    if isinstance(items, str | Sentence) or not isinstance(items, Iterable):
        raise InputError(
            f"Expected a list of sentences, not one {type(items).__name__}. Put a single "
            "sentence in a list, and read a file with read_treebank."
        )
    refuse_single_words(items := list(items))
    sentences = [
        item
        if isinstance(item, Sentence)
        else _cut(item)
        if isinstance(item, str)
        else Sentence(item)
        for item in items
    ]
    if with_trees and (bare := [sentence for sentence in sentences if not sentence.heads]):
        raise InputError(f"{bare[0]} has no heads. Give sentences that have trees.")
    return sentences


def refuse_single_words(items: Sequence[Any]) -> None:
    if len(items) > 1 and all(isinstance(item, str) and " " not in item for item in items):
        raise InputError(
            f"{quote(items[0][:60])} and the rest are single words. Give a sentence as one string "
            "in quotes, or in Python as a list of its own: [words]."
        )


def unsegmented(text: str) -> InputError:
    return InputError(
        f"{quote(text[:60])} has no spaces. Give it as a list of words, or cut it with --segment "
        "(tlb.segment)."
    )


def _cut(text: str) -> Sentence:
    """Words between spaces, with the marks at their ends set apart."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if " " not in text and len(text) > 1 and UNSPACED.search(text):
        raise unsegmented(text)
    spans: list[Span] = []
    for chunk in re.finditer(r"\S+", text):
        marked: Any = _MARKS_AROUND.fullmatch(text, *chunk.span())
        before, after = (range(*marked.span(group)) for group in (1, 3))
        spans += [(i, i + 1) for i in before] + [marked.span(2)] + [(i, i + 1) for i in after]
    return Sentence([text[start:end] for start, end in spans], text=text, spans=spans)
