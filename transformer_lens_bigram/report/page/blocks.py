"""The parts that a run's entry in the report is made of. The template escapes all their text."""

import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.figure import Figure

from transformer_lens_bigram.quoting import quote, visible
from transformer_lens_bigram.report.tables import render, to_latex

MOST_ROWS = 200  # on the page; a saved table has them all
_PIXELS_AN_INCH = 96
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])


@dataclass(frozen=True)
class Table:
    """`shown` is for reading and for LaTeX, and `exact` is what its CSV file holds."""

    title: str
    shown: pd.DataFrame
    exact: pd.DataFrame

    @property
    def rows(self) -> list[list[str]]:
        return [list(map(visible, row)) for row in self.shown.head(MOST_ROWS).to_numpy()]

    @property
    def files(self) -> dict[str, str]:
        return {"csv": render(self.exact, "csv"), "tex": to_latex(self.shown)}


@dataclass(frozen=True)
class Chart:
    title: str
    figure: Figure

    @property
    def width(self) -> int:
        return round(self.figure.get_figwidth() * _PIXELS_AN_INCH)

    def svg(self, name: str) -> Markup:
        """Its text stays text, which matplotlib escapes. `name` keeps its ids unique."""
        with rc_context({"svg.fonttype": "none", "svg.hashsalt": name, "svg.image_inline": True}):
            self.figure.savefig(text := io.StringIO(), format="svg", dpi=200, metadata=_NO_METADATA)
        picture = text.getvalue()[text.getvalue().index("<svg") :]
        picture = re.sub(r'<g id="layer-(\d+)">', r'<g data-layer="\1">', picture)
        picture = re.sub(r'<g id="(word|gold)">', r'<g class="\1">', picture)
        return Markup(re.sub(r">\s*\n\s*<", "><", re.sub(r'<g id="[^"]*">', "<g>", picture)))


@dataclass(frozen=True)
class Picker:
    """A menu of things, with a sentence about each."""

    title: str
    options: Mapping[str, str]


@dataclass(frozen=True)
class Followers:
    """What the page's search for a word needs."""

    data: dict[str, Any]


@dataclass(frozen=True)
class Trees:
    """For each sentence, its charts, and a remark on each layer that they hold."""

    sentences: Mapping[str, tuple[Sequence[Chart], Mapping[int, str]]]


Block = Chart | Table | Picker | Followers | Trees


@dataclass(frozen=True)
class Entry:
    """What the report says of one run in one section."""

    findings: Iterable[str]
    blocks: Sequence[Block]
    terms: Mapping[str, str]


def number(value: float, digits: int = 3) -> str:
    return "–" if pd.isna(value) else f"{round(value, digits) + 0.0:.{digits}f}".replace("-", "−")


def estimate(row: Any, value: str, prefix: str = "", digits: int = 3) -> str:
    """A row's value with its interval, whose columns start with the `prefix`."""
    low, high = (row.get(f"{prefix}_{end}".lstrip("_")) for end in ("low", "high"))
    if pd.isna(row[value]) or pd.isna(low):
        return number(row[value], digits)
    return f"{number(row[value], digits)} [{number(low, digits)}, {number(high, digits)}]"


def difference(row: Any, value: str = "difference", digits: int = 3) -> str:
    return "+" * bool(row[value] > 0) + estimate(row, value, "", digits)


def percent(row: Any, value: str) -> str:
    """A share with any interval, whose columns start with its own name."""
    shares = (row.get(value + end) for end in ("", "_low", "_high"))
    share, *ends = (f"{number(100 * own, 0)}%" for own in shares if pd.notna(own))
    return f"{share} [{', '.join(ends)}]" if ends else share


def sign_of(row: Any, prefix: str = "") -> int:
    """1 or -1 if the row's interval lies to one side of zero, and otherwise 0."""
    low, high = (row[f"{prefix}_{end}".lstrip("_")] for end in ("low", "high"))
    return int(low > 0) - int(high < 0)


def listed(items: Iterable[str]) -> str:
    *most, last = items
    return f"{', '.join(most)} and {last}" if most else last


def table(title: str, frame: pd.DataFrame, columns: Mapping[str, Any]) -> Table:
    """Each heading has a column's name, or the arguments of `estimate`. Absent ones are dropped."""

    def cells(spec: Any) -> list[str]:
        if not isinstance(spec, str):
            return [estimate(row, *spec) for row in frame.to_dict("records")]
        if frame[spec].dtype.kind == "f":
            return list(map(number, frame[spec]))
        is_token = spec in ("first", "second")
        return ["" if pd.isna(cell) else (quote if is_token else str)(cell) for cell in frame[spec]]

    held = {name: s for name, s in columns.items() if (s if isinstance(s, str) else s[0]) in frame}
    return Table(title, pd.DataFrame({name: cells(spec) for name, spec in held.items()}), frame)
