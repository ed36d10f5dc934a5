"""Data frames as text for terminals, spreadsheets and programs."""

import json
import re
from collections.abc import Sequence
from html import escape

import pandas as pd
from rich.cells import cell_len

from transformer_lens_bigram.quoting import quote, visible
from transformer_lens_bigram.storage.atomic import PathLike, absolute, write_text

# These hold the users' text. Quoted, it is never a formula, a missing value or a control code.
TOKEN_COLUMNS = ("query", "token", "other_token", "first", "second", "good", "bad")
_ROWS_SHOWN = 60
# A column of nothing but such names would be read back as numbers or booleans.
_NO_TEXT = re.compile(r"[\d.]+(e[-+]?\d+)? *|true|false|inf|infinity", re.IGNORECASE)


def render(frame: pd.DataFrame, form: str) -> str:
    """The frame as a "table", "csv" or "json". In the first two, a token is a JSON string."""
    if form == "json":
        return _json(frame)
    shown = _quoted(frame)
    return shown.to_csv(index=False, lineterminator="\n") if form == "csv" else _aligned(shown)


def _quoted(frame: pd.DataFrame) -> pd.DataFrame:
    """A column that is named by a number is a rank, and holds tokens too."""
    shown = frame.copy()
    for name, values in frame.items():
        if not pd.api.types.is_numeric_dtype(values):
            cells = values.dropna().unique()
            tokens = name in TOKEN_COLUMNS or isinstance(name, int)
            written = quote if tokens or all(map(_NO_TEXT.fullmatch, cells)) else _label
            shown[name] = values.map({cell: written(cell) for cell in cells})
    return shown


def _first_rows(frame: pd.DataFrame, notes: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    rest = f"The first {_ROWS_SHOWN} of {len(frame):,} rows. to_dataframe() has them all."
    notes = list(filter(None, [rest if len(frame) > _ROWS_SHOWN else "", *notes]))
    return _quoted(frame.head(_ROWS_SHOWN)), list(map(visible, notes))


def as_text(frame: pd.DataFrame, notes: Sequence[str]) -> str:
    """A result as `print` shows it."""
    shown, notes = _first_rows(frame, notes)
    return "\n".join([_aligned(shown).rstrip(), *notes])


def as_html(frame: pd.DataFrame, notes: Sequence[str]) -> str:
    """A result as a notebook shows it. The classes keep `$` from opening a formula."""
    shown, notes = _first_rows(frame, notes)
    table = shown.to_html(index=False, na_rep="-", float_format="{:.3f}".format, border=0)
    paragraphs = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}{paragraphs}</div>'


def render_first(frames: list[pd.DataFrame], form: str | None) -> str:
    """Every frame as a table for a reader, or only the first for a program."""
    if form in ("csv", "json"):
        return render(frames[0], form)
    return "\n".join(render(frame, "table") for frame in frames)


def _label(text: str) -> str:
    """A model's or a pattern's name is the user's text too, but is quoted only if it must be."""
    harmless = text.isprintable() and text[:1] not in '=+-@" '
    return text if harmless else quote(text)


def save_csv(frame: pd.DataFrame, path: PathLike) -> None:
    """Write a result's `frame` to `path` so that no token reads as a formula or a missing value.

    Tokens are written as JSON strings, and the file starts with a byte-order mark, for Excel.
    """
    # Without the mark, Excel reads a CSV file in the system's legacy encoding.
    write_text("\ufeff" + render(frame, "csv"), path)


def load_csv(path: PathLike) -> pd.DataFrame:
    """The data frame that `save_csv`, or a command, wrote to `path`, with its exact tokens."""
    frame = pd.read_csv(absolute(path), keep_default_na=False, na_values=[""], low_memory=False)
    for name, values in frame.items():
        if not pd.api.types.is_numeric_dtype(values):
            frame[name] = values.map({cell: _unquoted(cell) for cell in values.dropna().unique()})
    return frame


def _unquoted(cell: object) -> object:
    return json.loads(cell) if isinstance(cell, str) and cell.startswith('"') else cell


def _json(frame: pd.DataFrame) -> str:
    def literal(value: object) -> str:
        return quote(value) if isinstance(value, str) else json.dumps(value)

    finite = frame.replace([float("inf"), -float("inf")], float("nan"))
    records = finite.astype(object).where(finite.notna(), None).to_dict("records")
    lines = [
        "{" + ", ".join(f"{quote(key)}: {literal(value)}" for key, value in record.items()) + "}"
        for record in records
    ]
    return "[\n" + ",\n".join(lines) + "\n]\n"


def _aligned(frame: pd.DataFrame) -> str:
    columns = []
    for name, values in frame.items():
        form = "{:.3f}".format if values.dtype.kind == "f" else str
        cells = [str(name), *("-" if pd.isna(value) else form(value) for value in values)]
        widths = [cell_len(cell) for cell in cells]  # a Japanese character is two cells wide
        widest, numeric = max(widths), values.dtype.kind in "fiu"
        gaps = [" " * (widest - width) for width in widths]
        columns.append([g + c if numeric else c + g for c, g in zip(cells, gaps, strict=True)])
    return "".join("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))
