"""Sentences of a script that has no spaces, cut into words but read as they were written."""

import unicodedata
from collections.abc import Iterable

from transformer_lens_bigram.corpus.segmenting import Segmenter, load_segmenter
from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.quoting import quote
from transformer_lens_bigram.treebank.sentence import Sentence


def segment(texts: Iterable[str], segmenter: str | Segmenter = "fugashi") -> list[Sentence]:
    """Cut texts into words. A model still reads each text as it was written.

    Args:
        texts: A list of texts.
        segmenter: "fugashi", "file.py:function", or a function from a text to its words.
    """
    if isinstance(texts, str):
        raise InputError("Expected a list of texts. Put a single one in a list.")
    cut = load_segmenter(segmenter) or str
    tidied = (" ".join(unicodedata.normalize("NFC", text).split()) for text in texts)
    return [_located(cut(text).split(), text) for text in tidied]


def _located(words: list[str], text: str) -> Sentence:
    if "".join(words) != text.replace(" ", ""):
        raise InputError(
            f"The segmenter changes {quote(text[:60])}, so its words cannot be found there. Use "
            "one that only cuts, or change the text first."
        )
    places = iter([place for place, char in enumerate(text) if char != " "])
    letters = [[next(places) for _ in word] for word in words]
    return Sentence(words, text=text, spans=[(own[0], own[-1] + 1) for own in letters])
