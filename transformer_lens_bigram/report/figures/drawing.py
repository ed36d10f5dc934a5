"""What every figure needs: text that stays text, in a font that has it, and a safe save."""

import io
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, wraps
from importlib.util import find_spec
from pathlib import Path
from textwrap import fill
from typing import Any, TypeVar, cast

import matplotlib.figure
from matplotlib import font_manager, rc_context, rcParams
from matplotlib.axes import Axes
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text
from rich.cells import cell_len

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.storage.atomic import PathLike, atomic_path

logger = logging.getLogger(__name__)

COLUMN = 3.4  # inches, as in a two-column paper
# Okabe and Ito's colours, which stay apart for readers who are colour-blind.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
MARKERS, GREY = "os^Dv", "#666666"
_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": "medium",
    "figure.titlesize": "medium",
    "figure.labelsize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "legend.columnspacing": 1,
}
_CELLS_AN_INCH = 15
Drawing = TypeVar("Drawing", bound=Callable[..., Any])


def styled(draw: Drawing) -> Drawing:
    """Draw in sizes that suit a paper, and leave the user's own settings as they are."""

    @wraps(draw)
    def in_style(*args: Any, **kwargs: Any) -> Any:
        with rc_context(_STYLE):
            return draw(*args, **kwargs)

    return cast(Drawing, in_style)


def look_of(number: int) -> dict[str, Any]:
    """The colour and marker of a series. No two of the first thirty are alike."""
    return {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}


def wrapped(text: str, inches: float = COLUMN) -> str:
    return "\n".join(fill(line, int(inches * _CELLS_AN_INCH)) for line in text.split("\n"))


def shortened(text: str, cells: int) -> str:
    """Its end, which is what tells paths and models apart."""
    while cell_len(text) > cells:
        text = "…" + text.removeprefix("…")[max(1, len(text) - cells) :]
    return text


def panels_of(count: int, height: float, **sharing: Any) -> tuple["Figure", list[Axes]]:
    """One column's width for one panel, and a page's for several."""
    across, down = min(count, 2), -(-count // 2)
    figure = Figure((across * COLUMN, down * height), layout="constrained")
    panels = list(figure.subplots(down, across, squeeze=False, **sharing).flat)
    for unused in panels[count:]:
        unused.remove()
    return figure, panels[:count]


def add_legend(figure: "Figure", keys: Mapping[str, Any], title: str | None = None) -> None:
    """Beneath the panels, where it hides nothing."""
    names = [shortened(name, 40) for name in keys]
    columns = max(1, int(figure.get_figwidth() * _CELLS_AN_INCH) // (max(map(cell_len, names)) + 4))
    # Set afterwards, since a legend skips names that start with an underscore.
    legend = figure.legend(
        list(keys.values()),
        [" "] * len(keys),
        loc="outside lower center",
        ncols=columns,
        title=title,
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)
    figure.set_figheight(figure.get_figheight() + 0.17 * (-(-len(keys) // columns) + bool(title)))


class Figure(matplotlib.figure.Figure):
    """Shows in a notebook by itself, with no pyplot to keep it alive."""

    def _repr_png_(self) -> bytes:
        self.savefig(picture := io.BytesIO(), format="png", dpi=150)
        return picture.getvalue()


@cache
def _japanese_font() -> list[font_manager.FontEntry]:
    """Few servers have one. Importing its package would change the font of the user's figures."""
    package: Any = find_spec("matplotlib_fontja")
    font_manager.fontManager.addfont(Path(package.origin).with_name("fonts") / "ipaexg.ttf")
    return font_manager.fontManager.ttflist[-1:]


def fonts_for(text: str) -> tuple[list[str], dict[int, str]]:
    """Installed fonts that together cover the text, and escapes for what none of them has."""
    families = list(rcParams["font.family"])
    default = FT2Font(font_manager.findfont(font_manager.FontProperties()))
    unprintable = {ord(char) for char in text if not char.isprintable()} - {ord("\n")}
    missing = {ord(char) for char in text if char.isprintable()} - default.get_charmap().keys()
    for font in [*_japanese_font(), *font_manager.fontManager.ttflist]:
        # Last Resort has a placeholder for every character.
        if missing and font.style == "normal" and "Last Resort" not in font.name:
            with suppress(OSError, RuntimeError):  # removed since matplotlib listed it
                if covered := missing & FT2Font(font.fname).get_charmap().keys():
                    families, missing = [*families, font.name], missing - covered
    if missing:
        logger.warning(
            "No font has %s, which the figure shows as its code. Install one, such as a Noto "
            "font, and clear matplotlib's font cache.",
            chr(min(missing)),
        )
    return families, {code: ascii(chr(code))[1:-1] for code in missing | unprintable}


def finish(figure: Figure, path: PathLike | None) -> Figure:
    """Make the users' text show as it is, and save the figure if there is a path."""
    # A logarithmic axis writes formulas of its own.
    own = {
        label
        for axes in figure.axes
        if axes.get_xscale() == "log"
        for label in axes.xaxis.findobj(Text)
    }
    texts = [text for text in figure.findobj(Text) if text not in own]
    fonts, escapes = fonts_for("".join(text.get_text() for text in texts))
    for text in texts:
        text.set(
            text=text.get_text().translate(escapes),
            parse_math=False,
            usetex=False,
            fontfamily=fonts,
        )
    if path is not None:
        save_figure(figure, path)
    return figure


def save_figure(figure: matplotlib.figure.Figure, path: PathLike) -> None:
    """Publishers refuse a PDF with Type 3 fonts, but only TrueType embeds soundly otherwise."""
    families = {family for text in figure.findobj(Text) for family in text.get_fontfamily()}
    files = (font_manager.findfont(font_manager.FontProperties([name])) for name in families)
    embedding = 42 if all(str(file).lower().endswith(".ttf") for file in files) else 3
    with atomic_path(path) as scratch, rc_context({"pdf.fonttype": embedding}):
        figure.savefig(scratch, format=figure_format(path), dpi=300)


def figure_format(path: PathLike) -> str:
    form = Path(path).suffix.lower().removeprefix(".")
    if form not in ("pdf", "svg", "png"):
        raise InputError(f"Cannot save a figure as {path}. End its name with .pdf, .svg or .png.")
    return form
