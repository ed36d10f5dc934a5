"""Linguists' marks of judgement, which are no part of a sentence."""

import re
from collections import Counter

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.quoting import quote

UNSPACED = r"[\u3001-\u9fff\uff01-\uff9f]"  # Chinese and Japanese, with their punctuation

_STAR = r"(?:[*＊∗⁎﹡✱✗✘×✕✖☓❌❎]\ufe0f?)"
_TICK = "[✓✔✅]"
_MARK = rf"(?:{_STAR}|[?？⁇!！]|[#＃%％](?!\d))"  # not #1, nor Turkish %50
_LETTER = r"[^\W\d_]"
_NO_NUMBER_BEFORE = r"(?<!\d)(?<!\d )"

# Shapes and emoji, such as ○ and △, whose meaning differs from writer to writer.
_SYMBOL = re.compile(
    r"[√†‡\u25a0-\u27bf\u2b00-\u2bff\U0001f300-\U0001faff]|^〇|^\(?(?:ok|OK)\b(?!,)"
)
_ANY_SIGN = re.compile(f"{_MARK}|{_SYMBOL.pattern}")
_JUDGEMENT = re.compile(
    rf"^\s*(?:{_MARK}\s*)+"
    rf"|(?:(?<=[\s“‘«「『—])|(?<=^[\"'])|(?<=\s[\"'])){_MARK}+(?=[\"'“‘«「『¿¡$\[]?{_LETTER})"
    rf"|(?<=\D\s){_MARK}+(?=\d)"
    rf"|(?<={UNSPACED})(?={_MARK}?{_MARK}?{_STAR}){_MARK}+(?=\w)"
)
_NOTATION = re.compile(
    rf"[/／(（{{]{_MARK}+{_LETTER}"  # run/*runs and (*that)
    rf"|(?<!\S){_NO_NUMBER_BEFORE}{_MARK}+[(（{{]"  # *(that)
    rf"|(?<={UNSPACED}){_STAR}[(（{{]"
    rf"|(?<!\S)[(（\[]{_MARK}+[)）\]]{_LETTER}|^\s*[(（\[]{_MARK}+[)）\]]"  # (?)
    rf"|{_TICK}"
)
# These are text if both sentences have them.
_LOOKALIKE = re.compile(
    r"(?<!\S)\*\w(?:[^*]*[^*\s])?\*(?!\w)"  # emphasis
    r"|(?<=\s)[#!]\w+|(?:https?://|www\.)\S+"  # hashtags, !Kung and addresses
    r"|\w×(?=\w)|×\d|××+"  # products, and the blank for a name
)
_DOUBTFUL = re.compile(
    rf"{_NO_NUMBER_BEFORE}(?:{_STAR}|{_MARK}(?={_LETTER}))|[(（]{_MARK}+[)）]|{_STAR}\s*$"
    rf"|[?？]{{2,}}|⁇|(?<=\D\s){_MARK}+(?=\s+\w)"  # doubled, or alone between words
    rf"|(?:(?<!\.\w)[.。]\s*|[?!]\s+){_MARK}+\s*$"  # after the end, but not U.S.?
)


def without_marks(good: str, bad: str) -> str:
    """The bad sentence less its marks. Marks that cannot simply be dropped are an error."""
    if not (_ANY_SIGN.search(good) or _ANY_SIGN.search(bad)):
        return bad
    shared = set(_LOOKALIKE.findall(good)) & set(_LOOKALIKE.findall(bad))

    def masked(text: str) -> str:
        return _LOOKALIKE.sub(lambda m: "x" * len(m[0]) if m[0] in shared else m[0], text)

    for text in (good, bad):
        if _NOTATION.search(masked(text)):
            raise _unclear(text)
    if _JUDGEMENT.search(masked(good)):
        raise InputError(
            f"The good sentence {quote(good[:80])} has a mark of judgement. Check which sentence "
            "is the good one, and delete the mark or the pair."
        )
    marks = {place for mark in _JUDGEMENT.finditer(masked(bad)) for place in range(*mark.span())}
    plain = "".join(char for place, char in enumerate(bad) if place not in marks)
    # A sign that is text stands in both sentences.
    in_good, in_bad = _signs(good), _signs(plain)
    if in_good != in_bad or not plain.strip():
        raise _unclear(good if in_good - in_bad else bad)
    return plain


def _signs(text: str) -> Counter[str]:
    return Counter([*_DOUBTFUL.findall(text), *set(_SYMBOL.findall(text))])


def _unclear(text: str) -> InputError:
    return InputError(
        f"{quote(text[:80])} has a mark of judgement that cannot simply be dropped. Write both "
        "sentences out in full, with no marks."
    )
