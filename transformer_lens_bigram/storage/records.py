"""Whole records of tables and of JSON, each with the number of its first line."""

import csv
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.storage.lines import line_blocks

# JSON under a comment or a code fence is faulty JSON, and not a table or a list.
_JSON_START = re.compile(r'(?:\s*(?://|#|```).*\n)*\s*[\[{]\s*["\[\]{]')
_BETWEEN_VALUES = re.compile(r"[\s,]*\]?\s*\[?\s*")


@dataclass(frozen=True, slots=True)
class Row:
    number: int
    cells: list[str]
    written: str

    @property
    def filled(self) -> list[str]:
        """The cells up to the last that holds anything."""
        last = max(place for place, cell in enumerate(self.cells) if cell)
        return self.cells[: last + 1]


def at_line(path: Path, number: int, fault: object) -> InputError:
    return InputError(f"{path}, line {number}: {fault}")


def read_lines(path: Path, encoding: str, option: str = "--encoding") -> list[str]:
    return [line for _, block in line_blocks(path, encoding, option) for line in block]


def is_json(lines: list[str]) -> bool:
    return bool(_JSON_START.match("\n".join(lines)))


def json_values(lines: list[str], path: Path) -> Iterator[tuple[int, Any]]:
    """The values of JSON Lines, or the members of an array."""
    text, decoder = "\n".join(lines), json.JSONDecoder()
    number, start, end = 1, 0, 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        number += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            fault = f"this is not valid JSON ({error.msg}). Mend it."
            raise at_line(path, error.lineno, fault) from None
        yield number, value


def table_rows(lines: list[str], delimiter: str, path: Path, start: int = 0) -> Iterator[Row]:
    """The rows that hold anything, from `lines[start]` on. A quoted cell may hold line breaks."""
    while start < len(lines):
        rest = (lines[place].strip(" ") + "\n" for place in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells, end = next(reader), start + reader.line_num
        except csv.Error as error:
            # Between tabs nothing needs quotes, so those that enclose no cell are the text's own.
            if delimiter != "\t" or reader.line_num > 1:
                raise at_line(
                    path,
                    start + 1,
                    f"the quotes do not enclose a whole cell ({error}). Put the cell in quotes "
                    "and double those inside it, as a spreadsheet does.",
                ) from None
            cells, end = lines[start].split("\t"), start + 1
        cells = [cell.strip() for cell in cells]
        if any(cells):
            yield Row(start + 1, cells, "\n".join(lines[start:end]))
        start = end
