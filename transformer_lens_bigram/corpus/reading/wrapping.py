"""Recognising prose that was broken into lines of a fixed width, and joining its paragraphs."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.tokens.scripts import UNSPACED
from transformer_lens_bigram.model.tokens.words import CLOSERS
from transformer_lens_bigram.storage.lines import LONGEST_LINE, too_long

_STRETCH_LINES = 2000
_STRETCH_CHARACTERS = 2**20
_NARROWEST, _WIDEST = 30, 160  # columns
_FULL = 0.8  # of the width; a line that was wrapped by hand may stop well short of it
_FINAL_MARK = re.compile(rf"[.!?…।॥؟۔։።][{CLOSERS}»_]*(?!\S)|[。｡．！？]")
_INNER_MARK = re.compile(rf"(?:{_FINAL_MARK.pattern})(?=[^\w\n]*\w)")
_ENDED = re.compile(rf"[.!?…:।॥؟۔։።。｡．！？」』][{CLOSERS}»_]*$")
_HYPHENATED = re.compile(r"[^\W\d]-$")
_ENDS_IN_A_DASH = re.compile(r"[^\s—-][—-]+$")
_OPENS_WITH_A_DASH = re.compile(r"(--|—)\w")


@dataclass(frozen=True)
class Layout:
    """How a stretch of lines is set."""

    width: int
    unspaced: bool  # as Japanese is, so that a line may end anywhere
    wrapped: bool = False
    blank_ends_paragraph: bool = True  # not in double spacing, or with a record for each line
    paragraphs_marked: bool = False  # by a blank line after each
    hyphenated: bool = False
    whole_sentences: bool = False  # even its fullest lines end with one

    def fills(self, line: str, following: str, share: float = _FULL) -> bool:
        """Whether the following word would have taken the line past this share of the width."""
        word = following.split(maxsplit=1)[0]
        if self.unspaced and not word.isascii():
            word = ""
        return len(line.rstrip()) + 1 + len(word) > share * self.width

    def goes_on(self, line: str, following: str) -> bool:
        """Whether two lines are of one paragraph."""
        if self.whole_sentences:
            return False
        if self.paragraphs_marked:
            return self.fills(line, following, 0.7)
        if _ends_sentence(line):
            return self.fills(line, following, 1) and _indent(following) <= _indent(line)
        return self.fills(line, following, 0.7)

    def gap(self, line: str, following: str) -> str:
        """What the break between two lines took the place of."""
        before, after = line.rstrip(), following.lstrip()
        if self.unspaced:
            # A space within the margin is the text's own, and one outside it is padding.
            trailing = line.endswith(" ") and len(line) <= self.width
            leading = following.startswith(" ") and not line.startswith(" ")
            return " " if trailing or leading else ""
        if _ENDS_IN_A_DASH.search(before[-8:]):
            return " " if after.startswith(("and ", "or ")) else ""  # "pre- and post-war"
        return "" if _OPENS_WITH_A_DASH.match(after) else " "


class _Break(NamedTuple):
    """The end of a line that another follows."""

    full: bool
    tight: bool  # the next word would hardly have fitted
    ended: bool
    mid_sentence: bool
    at_blank: bool
    hyphen: bool


def stretches(blocks: Iterable[list[str]]) -> Iterator[list[str]]:
    """The same lines, in runs that are long enough to judge wherever the blocks happened to end."""
    held: list[str] = []
    for lines in blocks:
        held += lines
        while len(held) >= 2 * _STRETCH_LINES:
            yield held[:_STRETCH_LINES]
            del held[:_STRETCH_LINES]
        if sum(map(len, held)) > _STRETCH_CHARACTERS:
            yield held
            held = []
    if held:
        yield held


def is_wrapped(lines: list[str]) -> bool:
    """Whether many lines run to one margin and stop there in the middle of a sentence."""
    if (width := _width(lines)) > _WIDEST:
        return False
    # Most corpora fail this, which is much quicker than looking at every break.
    near_margin = [line for line in lines if len(line.rstrip()) > width / 2]
    unended = sum(not _ends_sentence(line) for line in near_margin)
    return unended >= len(near_margin) / 5 and _layout(lines).wrapped


def checked(runs: Iterable[list[str]], wrapped: bool, source: str) -> Iterator[list[str]]:
    """Pass on text that is plainly `wrapped` throughout, or plainly not, and refuse any other."""
    for lines in runs:
        if doubt := _doubt(lines, wrapped):
            raise InputError(
                f"{source} seems to be hard-wrapped, but {doubt}. Give --markup wrapped (markup= "
                "in Python) to join its lines into paragraphs, or --markup none to keep each "
                "line apart."
            )
        yield lines


def _doubt(lines: list[str], wrapped: bool) -> str | None:
    if not wrapped:
        return "only in parts" if is_wrapped(lines) else None
    layout = _layout(lines)
    if not layout.wrapped:
        return "only in parts" if layout.width else None
    if layout.hyphenated:
        return "many lines end in a hyphen, which may have cut a word"
    return None if layout.paragraphs_marked else "no blank lines mark its paragraphs"


def unwrapped(runs: Iterable[list[str]], source: str) -> Iterator[list[str]]:
    """A paragraph on each line. A break stays where the next word had plenty of room."""
    parts: list[str] = []
    last, size = "", 0
    for lines in runs:
        layout, paragraphs = _layout(lines), []
        for line in lines:
            if not line.strip():
                last = "" if layout.blank_ends_paragraph else last
                continue
            if last and layout.goes_on(last, line):
                parts.append(layout.gap(last, line))
            else:
                paragraphs.append("".join(parts))
                parts, size = [], 0
            parts.append(line.strip())
            last, size = line, size + len(line)
            if size > LONGEST_LINE:
                raise too_long(f"A paragraph of {source}")
        yield paragraphs
    yield ["".join(parts)]


def _width(lines: list[str]) -> int:
    """The margin, which a few long lines such as addresses may overrun."""
    lengths = sorted(filter(None, map(len, map(str.rstrip, lines))))
    return lengths[len(lengths) * 9 // 10] if lengths else 0


def _layout(lines: list[str]) -> Layout:
    text = "\n".join(filter(None, map(str.strip, lines)))
    unspaced = text.count(" ") < len(text) / 20 and bool(UNSPACED.search(text))
    bare = Layout(_width(lines), unspaced)
    breaks = list(_breaks(lines, bare))
    forced = [b for b in breaks if b.full and b.mid_sentence]
    chosen = [b for b in breaks if not b.full and b.mid_sentence and not b.at_blank]
    marked_ends = sum(b.at_blank and not (b.full and b.mid_sentence) for b in breaks)
    unmarked_ends = sum(b.ended and not b.full and not b.at_blank for b in breaks)
    at_blanks = sum(b.at_blank for b in forced) > len(forced) / 2
    marked = marked_ends >= max(1, 4 * unmarked_ends)
    # Short lines of dialogue never reach the margin, so they are no sign against it.
    enough = min(len(breaks) / 4, max(len(breaks) / 20, sum(b.full for b in breaks) / 3))
    # Captions of like length stand apart, at a ragged margin, and no sentence ends inside one.
    captions = (
        (at_blanks or not marked)
        and sum(b.tight for b in forced) < 0.9 * len(forced)
        and len(_INNER_MARK.findall(text)) < len(forced) / 20
    )
    wrapped = (
        len(forced) >= max(3, enough, 5 * len(chosen))
        and not captions
        and bare.width * (2 if unspaced else 1) >= _NARROWEST
        # Where sentences have no final marks, a line's end is all that shows where one ends.
        and len(_FINAL_MARK.findall(text)) >= len(forced) / 10
    )
    double_spaced = wrapped and at_blanks
    full_ends = sum(b.ended and b.full and not b.at_blank for b in breaks)
    return Layout(
        bare.width,
        unspaced,
        wrapped,
        blank_ends_paragraph=not double_spaced,
        paragraphs_marked=marked and not double_spaced,
        hyphenated=sum(b.hyphen for b in forced) > max(3, len(forced) / 12),
        whole_sentences=not wrapped and full_ends > 2 * len(forced),
    )


def _breaks(lines: list[str], layout: Layout) -> Iterator[_Break]:
    written = [(number, line) for number, line in enumerate(lines) if line.strip()]
    for (number, line), (next_number, following) in pairwise(written):
        ended = _ends_sentence(line)
        yield _Break(
            full=layout.fills(line, following),
            tight=layout.fills(line, following, 0.95),
            ended=ended,
            # A capital may open a line of verse, or a sentence after a heading.
            mid_sentence=not ended and not following.lstrip()[0].isupper(),
            at_blank=next_number > number + 1,
            hyphen=bool(_HYPHENATED.search(line.rstrip()[-2:])),
        )


def _ends_sentence(line: str) -> bool:
    return bool(_ENDED.search(line.rstrip()[-8:]))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
