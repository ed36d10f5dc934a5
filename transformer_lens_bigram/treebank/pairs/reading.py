"""Minimal pairs, and the files that they come in."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from transformer_lens_bigram.corpus.repeats import without_copies
from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.quoting import JSON_STRING, quote, quote_if_needed, unquoted
from transformer_lens_bigram.storage.atomic import Sources
from transformer_lens_bigram.storage.listing import distinct_files, plain_name
from transformer_lens_bigram.storage.records import at_line, is_json, json_values, read_lines
from transformer_lens_bigram.treebank.pairs import lines as pair_lines
from transformer_lens_bigram.treebank.pairs.columns import (
    Sides,
    as_sides,
    column_name,
    condition_of,
    only_sides,
)
from transformer_lens_bigram.treebank.pairs.judgements import UNSPACED, without_marks
from transformer_lens_bigram.treebank.pairs.tables import Record, table_records
from transformer_lens_bigram.treebank.sentence import Sentence

_LINE_ORDERS = (pair_lines.GOOD_FIRST, pair_lines.BAD_FIRST)
_UNSPACED_BREAK = re.compile(rf"(?<={UNSPACED})\n(?={UNSPACED})")

# A line's number, the good sentence, the bad one, their condition and their other columns.
Entry = tuple[int, Any, Any, str, dict[str, Any]]


@dataclass(frozen=True, slots=True)
class MinimalPair:
    """A grammatical sentence and its ungrammatical twin.

    Attributes:
        good: The grammatical sentence. A mark of judgement in it is an error.
        bad: The ungrammatical sentence. Marks of judgement, such as a star, are dropped from it,
            and one that cannot simply be dropped is an error.
        condition: The name of the group in which the pair's accuracy is reported.
        tree: The parse of the good sentence, which probes need, or None.
        columns: Whatever else its file says of the pair, such as its id, by the columns' names.
    """

    good: str
    bad: str
    condition: str = ""
    tree: Sentence | None = None
    columns: Mapping[str, Any] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        if not all(isinstance(text, str) and text.strip() for text in (self.good, self.bad)):
            raise InputError(f"A pair is two sentences, not {(self.good, self.bad)!r:.80}.")
        object.__setattr__(self, "bad", without_marks(self.good, self.bad))
        if self.tree and "".join(self.tree.text.split()) != "".join(self.good.split()):
            raise InputError(f"{quote(self.good[:60])} has the tree of {self.tree}. Give its own.")


def as_pairs(items: Any) -> list[MinimalPair]:
    """Each item is a MinimalPair, or a tuple of its fields."""
    given = list(items) if isinstance(items, Iterable) else []
    shaped = (
        isinstance(item, MinimalPair) or (isinstance(item, tuple | list) and 2 <= len(item) <= 4)
        for item in given
    )
    if not given or not all(shaped):
        raise InputError("Expected a list of (good, bad) pairs. Read a file with read_pairs.")
    return [item if isinstance(item, MinimalPair) else MinimalPair(*item) for item in given]


def read_pairs(
    sources: Sources, *, columns: Sequence[str | int] | None = None, encoding: str = "utf-8"
) -> list[MinimalPair]:
    """Read the minimal pairs of tables and JSON files, such as BLiMP's.

    It is an error if it is unclear which sentence is the good one, or whether a line is a pair.

    Args:
        sources: A file, a folder or a glob, or several. A file is read once, however many names
            or exact copies lead to it.
        columns: Where the good and the bad sentence are, unless the layout is a known one: two
            names, two numbers from 1 if there is no header, or "odd" and "even" for one sentence
            a line.
        encoding: The files' text encoding.

    Returns:
        The pairs in the order of the files and their lines, with no trees.
    """
    chosen = as_sides(columns)
    endings = (".txt",) if chosen in _LINE_ORDERS else (".jsonl", ".csv", ".tsv")

    def belongs(name: str) -> bool:
        return name.endswith(endings) or name in pair_lines.ZORRO_FILES

    def missing(source: str) -> InputError:
        return InputError(f"There are no pairs at {source}. Give a .jsonl, .csv or .tsv file.")

    files = without_copies(distinct_files(sources, belongs, missing))
    return [pair for file in files for pair in _read_file(file, chosen, encoding)]


def _read_file(path: Path, chosen: Sides | None, encoding: str) -> list[MinimalPair]:
    if plain_name(path).endswith((".pickle", ".pkl", ".xlsx", ".xls", ".ods", ".parquet")):
        raise InputError(f"{path} is not text. Export its pairs as JSON Lines or CSV.")
    pairs = []
    for number, good, bad, condition, others in _entries(read_lines(path, encoding), path, chosen):
        try:
            pairs.append(MinimalPair(good, bad, condition, columns=others))
        except InputError as error:
            raise at_line(path, number, error) from None
    if not pairs:
        raise InputError(f"{path} holds no pairs.")
    return pairs


def _entries(lines: list[str], path: Path, chosen: Sides | None) -> Iterator[Entry]:
    if not any(line.strip() for line in lines):
        return
    if is_json(lines):
        yield from _json_entries(lines, path, chosen)
    elif (order := chosen or pair_lines.published_order(lines, path)) in _LINE_ORDERS:
        for number, record in pair_lines.line_records(lines, path):
            yield _entry(number, record, order, {})
    else:
        yield from _table_entries(*table_records(lines, path, chosen))


def _json_entries(lines: list[str], path: Path, chosen: Sides | None) -> Iterator[Entry]:
    for number, value in json_values(lines, path):
        if not isinstance(value, dict):
            raise at_line(path, number, 'write each pair as {"good": ..., "bad": ...}.')
        names = [column_name(name) for name in value]
        try:
            sides = only_sides(names, chosen)
        except InputError as error:
            raise at_line(path, number, error) from None
        record, titles = (dict(zip(names, own, strict=True)) for own in (value.values(), value))
        yield _entry(number, record, sides, titles)


def _table_entries(sides: Sides, records: list[Record], titles: dict[str, str]) -> Iterator[Entry]:
    """Our own tables, such as items.csv, may hold their sentences as JSON strings."""
    quoted = (JSON_STRING.fullmatch(record[side]) for _, record in records for side in sides)
    ours = all(quoted) or "good_score" in records[0][1]
    for number, record in records:
        cells = {
            name: unquoted(cell) if ours or quote_if_needed(unquoted(cell)) == cell else cell
            for name, cell in record.items()
        }
        entry = _entry(number, cells, sides, titles)
        yield (number, cells[sides[0]], cells[sides[1]], *entry[3:]) if ours else entry


def _entry(number: int, record: dict[str, Any], sides: Sides, titles: dict[str, str]) -> Entry:
    """`titles` are the columns' names as the file spells them."""
    others = {
        title: record.get(name) for name, title in titles.items() if name and name not in sides
    }
    return (
        number,
        _tidied(record[sides[0]]),
        _tidied(record[sides[1]]),
        condition_of(record),
        others,
    )


def _tidied(text: Any) -> Any:
    """A sentence on one line, with single spaces. Chinese and Japanese gain none at a break."""
    if not isinstance(text, str):
        return text
    return " ".join(_UNSPACED_BREAK.sub("", unicodedata.normalize("NFC", text)).split())
