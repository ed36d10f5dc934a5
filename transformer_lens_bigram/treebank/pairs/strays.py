"""Headers, headings and notes that stand where a pair should."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from pathlib import Path

from transformer_lens_bigram.quoting import quote
from transformer_lens_bigram.storage.records import at_line
from transformer_lens_bigram.treebank.pairs.columns import are_headings
from transformer_lens_bigram.treebank.pairs.judgements import UNSPACED

FULL_STOP = re.compile(r"[.!?。！？][\"'”’»」)]?$")
_WORD = re.compile(rf"{UNSPACED}|\w+")
_LABEL = re.compile(rf"(?!.*{UNSPACED})\S+( \S+)?|.{{1,4}}")  # two words, or as much in Japanese


def difference(first: str, second: str) -> float:
    """From 0 for the same text to 1 for two with no character in common."""
    return 1 - SequenceMatcher(None, first.lower(), second.lower(), autojunk=False).ratio()


def refuse_strays(rows: Sequence[tuple[int, str, str]], path: Path) -> None:
    """Each row is a line's number and two texts, which are judged beside the other rows."""
    punctuated = sum(_stops(*texts) == 2 for _, *texts in rows) >= len(rows) / 2
    # Forms of one word, such as went and goed, need not be alike.
    of_words = sum(len(_words(good)) == 1 for _, good, _ in rows) > len(rows) / 2
    for number, good, bad in rows:
        if _stops(good, bad) == 2:
            continue
        if are_headings(good, bad):
            cause = "name columns"
        elif not (of_words or _words(good) & _words(bad)) and difference(good, bad) > 0.5:
            cause = "have little in common"
        elif punctuated and not _stops(good, bad) and all(map(_LABEL.fullmatch, (good, bad))):
            cause = "are short and lack the others' full stops"
        else:
            continue
        raise at_line(
            path,
            number,
            f"{quote(good[:40])} and {quote(bad[:40])} {cause}, so this may be a header or a note. "
            "Delete it, and check which sentence is the good one in the lines below. If it is a "
            "pair, end both with a full stop, or give the pairs as JSON Lines.",
        )


def _stops(*texts: str) -> int:
    return sum(bool(FULL_STOP.search(text)) for text in texts)


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))
