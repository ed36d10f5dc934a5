"""Data frames as text for terminals, spreadsheets and programs."""

import json
import re
from collections.abc import Iterable, Sequence
from html import escape

import pandas as pd
from rich.cells import cell_len

from transformer_lens_bigram.quoting import quote, quote_if_needed, unquoted, visible
from transformer_lens_bigram.storage.atomic import PathLike, absolute, write_text

# These hold the users' text. Quoted, it is never a formula, a missing value or a control code.
TOKEN_COLUMNS = ("query", "token", "other_token", "first", "second")
_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {"[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r'\texttt{"}'}
_LATEX |= {"−": "$-$", "–": "--"}
_WORD_COLUMN = re.compile(r"(.*_)?word|token|first|second|good|bad")
_ROWS_SHOWN = 60
# A column of nothing but such names would be read back as numbers or booleans.
_NO_TEXT = re.compile(r"[\d.]+(e[-+]?\d+)? *|true|false|inf|infinity", re.IGNORECASE)


def render(frame: pd.DataFrame, form: str) -> str:
    """The frame as a "table", "csv", "json" or "latex"."""
    if form in ("json", "latex"):
        return _json(frame) if form == "json" else to_latex(frame)
    shown = _quoted(frame)
    if form != "csv":
        return _aligned(shown)
    for name in shown.select_dtypes(["bool", "boolean"]):
        shown[name] = shown[name].map({True: "TRUE", False: "FALSE"})  # as R needs them
    return shown.rename(columns=lambda name: quote_if_needed(str(name))).to_csv(
        index=False, lineterminator="\n"
    )


def _quoted(frame: pd.DataFrame) -> pd.DataFrame:
    """Tokens become JSON strings. Words and sentences do only where they must."""
    shown, of_sentences = frame.copy(), "sentence" in frame or "good" in frame
    for name, values in frame.items():
        if not pd.api.types.is_numeric_dtype(values):
            cells = values.dropna().unique()
            # A column that is named by a number is a rank, and holds tokens too.
            tokens = not of_sentences and (name in TOKEN_COLUMNS or isinstance(name, int))
            texts = [cell for cell in cells if isinstance(cell, str)]
            # The user's own ids and conditions must read as they do in the user's own sheet.
            is_theirs = of_sentences and not _WORD_COLUMN.fullmatch(str(name))
            misread = not is_theirs and all(map(_NO_TEXT.fullmatch, texts))
            written = quote if tokens or misread else quote_if_needed
            shown[name] = values.map(
                {cell: cell for cell in cells} | {t: written(t) for t in texts}
            )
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
    """Every frame for a reader, or only the first for a program."""
    if form in ("csv", "json"):
        return render(frames[0], form)
    return "\n".join(render(frame, form or "table") for frame in frames)


def latex_text(text: str) -> str:
    return visible(text).translate(str.maketrans(_LATEX))


def to_latex(frame: pd.DataFrame) -> str:
    """A result's `frame` as a LaTeX table, for the package booktabs. Its text stays text."""

    def cell(value: object) -> str:
        if pd.isna(value):
            return "--"
        if isinstance(value, float):
            return f"{value:.3f}".replace("-", "$-$")
        return latex_text(str(value))

    aligns = "".join("r" if kind.kind in "fiu" else "l" for kind in frame.dtypes)
    tokens = (
        []
        if "sentence" in frame
        else frame.select_dtypes(exclude="number").columns.intersection(TOKEN_COLUMNS)
    )
    shown = frame.assign(**{name: frame[name].map(quote, na_action="ignore") for name in tokens})
    rows = [frame.columns, *shown.itertuples(index=False)]
    header, *body = (" & ".join(map(cell, row)) + r" \\" for row in rows)
    lines = [rf"\begin{{tabular}}{{{aligns}}}", r"\toprule", header, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def save_csv(frame: pd.DataFrame, path: PathLike) -> None:
    """Write a result's `frame` to `path` so that no token reads as a formula or a missing value.

    Tokens are written as JSON strings, and so is any word or sentence that needs it. The file
    starts with a byte-order mark, for Excel.
    """
    # Without the mark, Excel reads a CSV file in the system's legacy encoding.
    write_text("\ufeff" + render(frame, "csv"), path)


def load_csv(path: PathLike, *, text: Iterable[str] = ()) -> pd.DataFrame:
    """The data frame that `save_csv`, or a command, wrote to `path`, with its exact tokens.

    The columns that `text` names are never read as numbers, which keeps an id such as 007.
    """
    options = {"keep_default_na": False, "na_values": [""], "float_precision": "round_trip"}
    frame = pd.read_csv(
        absolute(path), low_memory=False, dtype=dict.fromkeys(text, str), **options
    ).rename(columns=unquoted)
    for name, values in frame.items():
        if not pd.api.types.is_numeric_dtype(values):
            frame[name] = values.map({cell: _unquoted(cell) for cell in values.dropna().unique()})
    return frame


def _unquoted(cell: object) -> object:
    return unquoted(cell) if isinstance(cell, str) else cell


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
