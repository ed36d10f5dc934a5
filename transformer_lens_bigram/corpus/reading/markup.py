"""Turning two common corpus formats back into the prose that a model was trained on."""

import html
import re
from collections.abc import Iterable, Iterator
from typing import Any

from transformer_lens_bigram.storage.lines import normalised_lines

MARKUPS = ("auto", "none", "wikitext", "wikiextractor", "wrapped")

_HEADING = re.compile(r"^[ \t]*= .* =[ \t]*$", re.MULTILINE)
_DOCUMENT_START = re.compile(r"\s*<doc [^>]*id=")
# With no semicolon it is no entity, as in the address ?a=1&copy=2.
_ENTITY = re.compile(r"&#?\w+;")
_ATTRIBUTES = r"(?:\s[^<>=]*=[^<>]*)?\s*/?"
_FOOTNOTE = re.compile(rf"<ref{_ATTRIBUTES}(?<!/)>[^<]*</ref>", re.IGNORECASE)
_BREAKING_TAG = re.compile(
    r"</?(?:blockquote|br|caption|center|d[dlt]|div|gallery|h[1-6r]|li|[ou]l|p|poem|pre|table"
    rf"|t[dhr]){_ATTRIBUTES}>",
    re.IGNORECASE,
)
_INLINE_TAG = re.compile(
    r"</?(?:a|abbr|b|bd[io]|big|chem|cite|code|del|dfn|em|font|i|includeonly|ins|kbd|mark|math"
    r"|noinclude|nowiki|onlyinclude|q|ref|references|s|samp|section|small|span|strike|strong"
    rf"|su[bp]|templatestyles|time|tt|u|var|wbr){_ATTRIBUTES}>",
    re.IGNORECASE,
)
_WIKITEXT_RULES = [
    (_HEADING, ""),
    (re.compile(r" @([-,.])@ "), r"\1"),
    (re.compile(r" (?=[.,;:!?%)\]]|'(?:s|t|re|ve|ll|d|m)\b)|(?<=[(\[$£€]) "), ""),
    (re.compile(r'" ([^"\n]*?) "'), r'"\1"'),
    (re.compile(r"(?<=s) '(?= )"), "'"),
]


def without_markup(blocks: Iterable[list[str]], markup: str, lost: str) -> Iterator[list[str]]:
    """`lost` takes the place of a word that the corpus's makers removed."""
    if markup == "wikitext":
        return (_from_wikitext(lines, lost) for lines in blocks)
    return _from_wikiextractor(blocks) if markup == "wikiextractor" else iter(blocks)


def detect_markup(lines: list[str]) -> str:
    """Judge a source by its first lines."""
    sample = "\n".join(lines[:2000])
    if _DOCUMENT_START.match(sample):
        return "wikiextractor"
    if not (_HEADING.search(sample) or " @-@ " in sample):
        return "none"
    spaced, tight = (len(re.findall(rf"\w{gap}[.,](?:\s|$)", sample)) for gap in (" ", ""))
    return "wikitext" if spaced > 2 * tight else "none"


def is_from_wikiextractor(record: dict[str, Any], file_name: str) -> bool:
    """Many a crawl has these keys too, but not WikiExtractor's addresses or file names."""
    if not record.keys() >= {"id", "url", "title"}:
        return False
    return "?curid=" in str(record["url"]) or bool(re.fullmatch(r"wiki_\d+", file_name))


def _from_wikitext(lines: list[str], lost: str) -> list[str]:
    text = "\n".join(lines)
    for rule, replacement in _WIKITEXT_RULES:
        text = rule.sub(replacement, text)
    return text.replace("<unk>", lost).split("\n")


def _from_wikiextractor(blocks: Iterable[list[str]]) -> Iterator[list[str]]:
    """Drop each document's tags, and the line after the opening tag, which repeats its title."""
    title = None
    for lines in blocks:
        kept = []
        for line in filter(None, map(str.strip, lines)):
            if _DOCUMENT_START.match(line):
                title = _unescaped(line.partition(' title="')[2].removesuffix('">'))
            elif line != "</doc>":
                text = _unescaped(line)
                if text != title:
                    kept += _without_tags(text).split("\n")
                title = None
        yield kept


def _unescaped(text: str) -> str:
    return "\n".join(normalised_lines(_ENTITY.sub(lambda entity: html.unescape(entity[0]), text)))


def _without_tags(text: str) -> str:
    if "<" not in text:
        return text
    text = _INLINE_TAG.sub("", _FOOTNOTE.sub("", text))
    return re.sub("  +", " ", _BREAKING_TAG.sub("\n", text))
