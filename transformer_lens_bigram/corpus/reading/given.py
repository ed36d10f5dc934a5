"""Telling what a caller gave as a corpus: the names of files, strings of text, or token ids."""

import glob
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from transformer_lens_bigram.corpus.reading.text import DATA_SET, TextReader
from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.tokens.scripts import UNSPACED
from transformer_lens_bigram.model.tokens.words import CLOSERS
from transformer_lens_bigram.quoting import quote
from transformer_lens_bigram.storage.atomic import PathLike, listed

logger = logging.getLogger(__name__)

Corpus = PathLike | Iterable[Any]

_JUDGED = 1000
_RECORDS = 256
_CORPUS_FILE = re.compile(r"\w\.(txt|jsonl?|parquet|gz|bz2|xz|zst)$")
_LIKE_A_PATH = re.compile(r"[/\\*]|\.\w+$")
_SENTENCE_END = re.compile(f"[.!。！][{CLOSERS} ]*$")


@dataclass(frozen=True)
class Strings:
    name: str
    items: Iterator[Any]


@dataclass(frozen=True)
class Ids:
    name: str
    items: Iterator[Any]  # sequences, or batches of them
    flat: bool = False  # then the items are the ids of one sequence


@dataclass(frozen=True)
class StringReader(TextReader):
    """Reads each string as it would a row of a data set."""

    strings: Iterator[Any] = field(default_factory=lambda: iter(()))

    def _raw_blocks(self, source: Path | str) -> Iterator[list[str]]:
        return self._split(source, iter(lambda: list(islice(self.strings, _RECORDS)), []))


def sorted_by_kind(corpus: Any, column: str) -> list[str] | Strings | Ids:
    """Names come as a list. Of a stream of anything else, only the start is read here."""
    if isinstance(corpus, str | bytes) or not _is_iterable(corpus):
        return listed([corpus])
    if isinstance(corpus, Mapping):
        raise InputError(
            f"A {type(corpus).__name__} holds several things. Give one of {list(corpus)[:10]}."
        )
    if is_array(corpus) and getattr(corpus.dtype, "kind", "i") not in "OUT":
        return Ids("token ids", iter([corpus]))
    items, is_column = _values(corpus, column)
    first, items = _first_of(items)
    where = f"the column {column!r}" if is_column else None
    if not isinstance(first, str | os.PathLike | None):
        if is_column and not isinstance(first, Iterable):
            raise InputError(
                f"The column {column!r} holds {type(first).__name__}, not text or lists of ids. "
                "Name another with column=."
            )
        return Ids(where or "token ids", items, flat=not _has_length(first))
    if not is_column:
        opening = list(islice(items, _JUDGED))
        items = chain(opening, items)
        if not _are_text(opening):
            return listed(items)
    return Strings(where or "strings", items)


def is_array(value: Any) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "ndim") and not isinstance(value, pd.Series)


def _is_iterable(value: Any) -> bool:
    return isinstance(value, Iterable) or hasattr(value, "__getitem__")  # as PyTorch's data sets


def _has_length(value: Any) -> bool:
    return value.ndim > 0 if is_array(value) else isinstance(value, Iterable)


def _first_of(items: Iterator[Any]) -> tuple[Any, Iterator[Any]]:
    """The first item that is not None, and all the items again."""
    read = []
    for item in items:
        read.append(item)
        if item is not None:
            break
    return (read[-1] if read else None), chain(read, items)


def _values(corpus: Any, column: str) -> tuple[Iterator[Any], bool]:
    """The items, or those of `column` if they are a table's rows; and whether they were."""

    def of(row: Any) -> Any:
        names = list(row) if isinstance(row, Mapping | pd.DataFrame) else []
        if column not in names:
            raise InputError(f"There is no column {column!r}. Name one of {names} with column=.")
        return row[column]

    if isinstance(corpus, pd.DataFrame):
        return iter(of(corpus)), True
    if column in (getattr(corpus, "column_names", None) or ()) and hasattr(corpus, "iter"):
        batches = corpus.select_columns(column).iter(_RECORDS)  # far quicker than row by row
        return chain.from_iterable(batch[column] for batch in batches), True
    first, items = _first_of(iter(corpus))
    return (map(of, items), True) if isinstance(first, Mapping) else (items, False)


def _are_text(items: list[Any]) -> bool:
    """In doubt they are names, since a wrong name is refused and wrong text would be counted."""
    if any(isinstance(item, os.PathLike) for item in items):
        return False
    strings = [item for item in items if isinstance(item, str)]
    if any("\n" in string for string in strings):
        return True
    prose = [s for s in strings if (" " in s or UNSPACED.search(s)) and not _LIKE_A_PATH.search(s)]
    if not prose:
        return False
    if (name := next(filter(_names_a_source, strings), None)) is not None:
        if stray := next((string for string in prose if not _names_a_source(string)), None):
            raise InputError(
                f"{quote(name[:60])} reads as a file's name, but there is no file "
                f"{quote(stray[:60])}. Mend that name, or if these are text, end each with \\n."
            )
        return False
    if not any(map(_SENTENCE_END.search, prose)):
        logger.warning("No file is called %s, so the strings count as text.", quote(prose[0][:60]))
    return True


def _names_a_source(string: str) -> bool:
    if string.startswith(DATA_SET) or _CORPUS_FILE.search(string):
        return True
    if "\0" in string or not any(map(str.isalnum, string)):  # "." and "* * *" occur in prose
        return False
    path = os.path.expanduser(string)  # noqa: PTH111 (never raises)
    return os.path.lexists(path) or any(glob.iglob(path))  # noqa: PTH207
