"""Cutting lines into sentences without parsing them."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

from transformer_lens_bigram.model.tokens.words import CLOSERS

_OPENERS = "\"'“‘(\\[«"
_END = re.compile(rf"[.!?…][{CLOSERS}]* | [.!?] |[。｡！？]+[{CLOSERS}]*")
_NEXT_WORD = re.compile(rf"[{_OPENERS}]*(\w*\.?)")
_QUOTED = re.compile("「[^「」]*」|『[^『』]*』|（[^（）]*）")
_BEFORE_A_NAME = re.compile(
    r"\W*(Adm|Brig|Capt|Cmdr|Col|Cpl|Dr|Fr|Ft|Gen|Gov|Hon|Lt|Maj|Mrs?|Ms|Mt|Prof|Pvt|Rev|Sgt|vs)\."
)
_BEFORE_A_NUMBER = re.compile(r"\W*(approx|art|ca?|ch|est|fig|fl|nos?|op|pp?|pt|vols?)\.", re.I)
# After an abbreviation, only these show that a sentence has ended: "in the U.S. The next".
_OPENING_WORD = re.compile(r"An?|The|This|These|There|They|Their|He|His|She|Her|Its?|In|We|However")


class Splitter:
    """Ends a sentence at its final mark. The parser's tokenizer says what is an abbreviation."""

    def __init__(self, nlp: Any) -> None:
        self._abbreviates: Callable[[str], bool] = lru_cache(2**16)(
            lambda chunk: not nlp.make_doc(chunk[-40:])[-1].is_punct
        )

    def sentences(self, lines: list[str]) -> Iterator[str]:
        """With one space between words. A line's end ends a sentence."""
        for line in (" ".join(line.split()) for line in lines):
            cuts = [0, *self._ends(line), len(line)]
            yield from filter(None, (line[start:end].strip() for start, end in pairwise(cuts)))

    def _ends(self, line: str) -> Iterator[int]:
        cased = not line.islower()
        # A mark inside Japanese quotes or brackets does not end the sentence around them.
        outside = _QUOTED.sub(lambda quoted: "_" * len(quoted[0]), line)
        for mark in _END.finditer(outside):
            start, end = mark.span()
            following: Any = _NEXT_WORD.match(line, end)
            if mark[0][-1] == " ":
                if cased and following[1][:1].islower():
                    continue
                chunk = line[line.rfind(" ", 0, start) + 1 : end - 1]
                if mark[0] == ". " and self._goes_on(chunk, following[1]):
                    continue
            yield end

    def _goes_on(self, chunk: str, following: str) -> bool:
        numbered = following[:1].isdigit() and _BEFORE_A_NUMBER.fullmatch(chunk)
        if numbered or _BEFORE_A_NAME.fullmatch(chunk):
            return True
        return not _OPENING_WORD.fullmatch(following) and self._abbreviates(chunk)
