"""Tables of minimal pairs: their header, and which of their rows are pairs."""

import csv
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, filterfalse, pairwise
from pathlib import Path

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.quoting import quote
from transformer_lens_bigram.storage.records import Row, at_line, table_rows
from transformer_lens_bigram.treebank.pairs.columns import (
    OPTION,
    PUBLISHED,
    Sides,
    are_headings,
    column_name,
    only_sides,
    sides_among,
)
from transformer_lens_bigram.treebank.pairs.strays import FULL_STOP, difference, refuse_strays

logger = logging.getLogger(__name__)

Record = tuple[int, dict[str, str]]

_DELIMITERS = "\t;,"
_LINES_TO_HEADER = 50
_CLIMP_HEADER = ["", "0", "1", "2", "3"]
_CLIMP_COLUMNS = {"id": "id", "phenomenon": "phenomenon", "paradigm": "paradigm"}
_NO_SENTENCE = re.compile(
    r"[\W_]*|[-+]?\d[\d.,:/-]* ?%?|(grand |sub)?totals?:?|合計"
    r"|#?n/a|#[a-z]+[?!]|(?-i:NA|NaN|nan|NULL|None)",  # what programs write for a missing value
    re.IGNORECASE,
)
_COMMENT = re.compile(r"#+(\s|$)")


@dataclass(frozen=True)
class _Table:
    names: list[str]
    sides: Sides
    delimiter: str
    spaced: bool  # whether its delimiters are followed by spaces
    width: int  # the cells of a row, with any empty ones that end them all

    def record(self, row: Row) -> dict[str, str]:
        """The row's cells by name. A row that may be no pair is an error."""
        record = dict(zip(self.names, row.cells, strict=False))
        good, bad = (record.get(side, "") for side in self.sides)
        if self._is_header(row, good, bad):
            raise InputError(
                "this is a header, whose columns may be in another order. Keep one table in a "
                f"file, and if its header is not known, give its names to {OPTION}."
            )
        if _COMMENT.match(row.written.lstrip()):
            raise InputError(
                "this may be a comment or a pair. Delete the line, or the # at its start."
            )
        if not self._fits(row):
            raise InputError(
                f"expected {len(self.names)} columns, and found {len(row.cells)}. Give each row "
                f"every column, and put a cell that holds {quote(self.delimiter)} in quotes."
            )
        for side, text, twin in zip(self.sides, (good, bad), (bad, good), strict=True):
            if _NO_SENTENCE.fullmatch(text):
                raise InputError(f"{quote(text)} is no sentence. Mend the row, or delete it.")
            if self._is_cut(text, twin, row) or self._shifts(side, row):
                raise InputError(
                    f"the {quote(self.delimiter)} after {quote(text[-40:])} may be part of a "
                    "sentence. Put the sentences in quotes, or delete the row if it is no pair."
                )
            if "\n" in text and self.delimiter in text and self.delimiter not in twin:
                raise InputError("a quote opens here, and takes in the next row. Close it.")
        return record

    def _fits(self, row: Row) -> bool:
        """Whether no cell can have moved to another column."""
        if len(row.cells) < len(self.names):
            return len(row.cells) > 1 and set(self.names[:2]) == set(self.sides)
        if len(row.filled) == len(self.names) and len(row.cells) > self.width:
            # A stray comma may have pushed an empty last cell out of the table.
            return self.delimiter == "\t" or self.names[-1] in self.sides
        return len(row.filled) <= len(self.names)

    def _is_header(self, row: Row, good: str, bad: str) -> bool:
        if are_headings(good, bad):
            return True
        if " " in good and " " in bad:  # other columns may hold the words good and bad
            return False
        named = None if self.sides[0].isdecimal() else self.sides
        return bool(sides_among(_names(row), None) or sides_among(_names(row), named))

    def _is_cut(self, text: str, twin: str, row: Row) -> bool:
        """Whether the delimiter after a cell reads as the punctuation of running text."""
        if self.delimiter == "\t" or FULL_STOP.search(text) or text[-1] == '"':
            return False
        runs_on = any(
            f"{text}{self.delimiter} {following}" in row.written
            for cell, following in pairwise(row.filled)
            if cell == text
        )
        return runs_on and (not self.spaced or bool(FULL_STOP.search(twin)))

    def _shifts(self, side: str, row: Row) -> bool:
        """Whether the sentences are far more alike if this side's cell and the next are one."""
        cells, place, places = (
            row.filled,
            self.names.index(side),
            [*map(self.names.index, self.sides)],
        )
        if self.delimiter == "\t" or len(cells) <= max(places) + 1:
            return False
        text, following = cells[place : place + 2]
        unquoted = f"{text}{self.delimiter}{following}".replace(" ", "")
        if FULL_STOP.search(text) or unquoted not in row.written.replace(" ", ""):
            return False
        joined = [*cells[:place], f"{text} {following}", *cells[place + 2 :]]
        as_read, as_joined = (difference(*(c[n] for n in places)) for c in (cells, joined))
        return as_joined < as_read / 2

    @property
    def is_generated(self) -> bool:
        """Whether it is a published set or our items.csv, in which even a fragment is a pair."""
        return "good_score" in self.names or (self.sides in PUBLISHED and len(self.names) > 3)


def table_records(
    lines: list[str], path: Path, chosen: Sides | None
) -> tuple[Sides, list[Record], dict[str, str]]:
    """The names of the good and the bad column, the rows that are pairs, and the header."""
    if chosen and chosen[0].isdecimal():
        table, rows = _numbered_table(lines, path, chosen)
        titles, spelt = [], {name: f"column_{name}" for name in table.names}
    else:
        start, delimiter = _find_header(lines, path, chosen)
        header, *rows = table_rows(lines, delimiter, path, start)
        rows = [row for row in rows if _names(row) != _names(header)]  # joined files repeat it
        if header.filled == _CLIMP_HEADER:
            return ("good", "bad"), list(_labelled_records(rows, path)), _CLIMP_COLUMNS
        try:
            sides = only_sides(_names(header), chosen)
        except InputError as error:
            raise at_line(path, header.number, error) from None
        width = max(len(header.cells), min((len(row.cells) for row in rows), default=0))
        table = _Table(_names(header), sides, delimiter, f"{delimiter} " in header.written, width)
        spelt = dict(zip(table.names, header.filled, strict=True))
        titles = list(_titles(lines[:start], table, path))
    if left_out := titles + [row.number for row in rows if _is_remark(row)]:
        named = ", ".join(map(str, left_out))
        logger.warning("In %s, left out titles and comments: lines %.200s", path, named)
    records = []
    for row in filterfalse(_is_remark, rows):
        try:
            records.append((row.number, table.record(row)))
        except InputError as error:
            raise at_line(path, row.number, error) from None
    if not table.is_generated:
        good, bad = table.sides
        refuse_strays([(number, cells[good], cells[bad]) for number, cells in records], path)
    return table.sides, records, spelt


def _names(row: Row) -> list[str]:
    return [column_name(cell) for cell in row.filled]


def _is_remark(row: Row) -> bool:
    return len(row.filled) == 1 and bool(_COMMENT.match(row.cells[0]))


def _cells(line: str, delimiter: str) -> list[str]:
    # No header is as long as the reader's limit.
    return next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))


def _find_header(lines: list[str], path: Path, chosen: Sides | None) -> tuple[int, str]:
    """The place of the header among the lines, and its delimiter."""
    for place, line in enumerate(lines[:_LINES_TO_HEADER]):
        for delimiter in _DELIMITERS:
            names = [column_name(cell) for cell in _cells(line, delimiter)]
            if sides_among(names, chosen) or (not chosen and names[:5] == _CLIMP_HEADER):
                return place, delimiter
    first = next(line for line in lines if line.strip())
    wanted = "{} and {}".format(*chosen) if chosen else "known names, such as good and bad"
    raise InputError(
        f"{path} starts with {quote(first[:80])}, and has no header with {wanted}. Say which "
        f"sentence is which with {OPTION}: the names of two columns, their numbers from 1 if there "
        "is no header, or odd and even for one sentence a line."
    )


def _numbered_table(lines: list[str], path: Path, sides: Sides) -> tuple[_Table, list[Row]]:
    first = next((line for line in lines if line.strip() and not _COMMENT.match(line)), "")
    needed = max(map(int, sides))
    unquoted = re.sub(r'(?<![^\t;, ])"(?:[^"\t]|"")*"', "cell", first)
    fitting = [mark for mark in _DELIMITERS if unquoted.count(mark) + 1 >= needed]
    if "\t" in fitting:
        fitting = ["\t"]
    elif len(fitting) > 1:  # in a sentence, a space follows
        fitting = [mark for mark in fitting if re.search(rf"{mark}\S", unquoted)]
    if len(fitting) != 1:
        raise InputError(
            f"{path}: cannot tell which is column {needed} of {quote(first[:80])}. Put tabs "
            "between the columns, or for one sentence a line, give odd and even as the columns."
        )
    delimiter = fitting[0]
    rows = list(table_rows(lines, delimiter, path))
    # The narrowest row sets the width, so that a stray comma shows in the others.
    widths = [len(row.cells) for row in rows if len(row.cells) >= needed] or [needed]
    width = max(widths) if delimiter == "\t" else min(widths)
    spaced = all(f"{delimiter} " in row.written for row in filterfalse(_is_remark, rows))
    return _Table([str(n + 1) for n in range(width)], sides, delimiter, spaced, width), rows


def _titles(lines: list[str], table: _Table, path: Path) -> Iterator[int]:
    """The numbers of the lines above the header. A pair among them is an error."""
    for number, line in enumerate(lines, start=1):
        cells = [cell.strip() for cell in _cells(line, table.delimiter)]
        if not any(cells):
            continue
        try:
            table.record(Row(number, cells, line))
        except InputError:
            yield number
        else:
            raise at_line(path, number, "this stands above the header. Move it, or delete it.")


def _labelled_records(rows: list[Row], path: Path) -> Iterator[Record]:
    """CLiMP's rows are a number, a phenomenon, a paradigm, a sentence, and 1 if it is good."""
    for row, label in zip(rows, cycle("10"), strict=False):
        if row.filled[4:] != [label]:
            fault = f"expected five columns that end in the label {label}, as in CLiMP. Mend it."
            raise at_line(path, row.number, fault)
    if len(rows) % 2:
        raise at_line(path, rows[-1].number, "this sentence has no twin. Add it, or delete this.")
    for good, bad in zip(rows[::2], rows[1::2], strict=True):
        yield (
            good.number,
            dict(
                zip([*_CLIMP_COLUMNS, "good", "bad"], [*good.cells[:4], bad.cells[3]], strict=True)
            ),
        )
