"""Cutting a line into words, for tokenizers that were trained on text with spaces put in."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from transformer_lens_bigram.errors import InputError, missing_extra
from transformer_lens_bigram.storage.user_code import load_definition, names_a_file

Segmenter = Callable[[str], str | Iterable[Any]]

# MeCab crashes on a very long line. A piece ends with a sentence if it can, or else at a pause.
_PIECE = re.compile(
    r".{1,10000}\Z|.{1,9999}[。｡！？][」』）]*|.{1,9999}[、，\s]|.{10000}", re.DOTALL
)


def load_segmenter(segment: str | Segmenter | None) -> Callable[[str], str] | None:
    """A function from a line to the same line with spaces between its words."""
    if segment is None or segment == "none":
        return None
    return partial(_segmented, segment if callable(segment) else _named(segment))


def _segmented(segmenter: Segmenter, line: str) -> str:
    pieces = _PIECE.findall(line.replace("\0", " "))  # MeCab would stop at a zero byte
    return " ".join(_spaced(segmenter(piece)) for piece in pieces)


def _spaced(words: Any) -> str:
    """A segmenter's answer as one string. fugashi's words keep their text in `surface`."""
    if isinstance(words, str):
        return words
    try:
        return " ".join(getattr(word, "surface", word) for word in words)
    except TypeError:
        raise InputError(
            f"A segmenter must return a string or a list of strings, not {words!r:.80}."
        ) from None


def _named(segment: str) -> Segmenter:
    if names_a_file(segment):
        if not callable(function := load_definition(segment)):
            raise InputError(f"{segment} must be a function from a line to its words.")
        return function
    if segment != "fugashi":
        raise InputError(f"Unknown segmenter {segment!r}. Use fugashi, none or FILE.py:FUNCTION.")
    try:
        import fugashi

        return fugashi.Tagger("-Owakati").parse
    except (ImportError, RuntimeError) as error:  # the second: it has no dictionary
        raise missing_extra("fugashi and its dictionary", "japanese") from error
