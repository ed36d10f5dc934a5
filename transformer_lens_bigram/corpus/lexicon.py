"""Word lists and WordNets, as sets of lemmas."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import xxhash

from transformer_lens_bigram.errors import InputError, first_line, missing_extra
from transformer_lens_bigram.model.tokens.scripts import UNSPACED
from transformer_lens_bigram.quoting import quote
from transformer_lens_bigram.storage.atomic import Sources, listed
from transformer_lens_bigram.storage.listing import find_files
from transformer_lens_bigram.storage.records import at_line, is_json, json_values, read_lines

_SYNSET = re.compile(r"\s*\d{8}-[nvars]\s*\t")
_INDEX_ROW = re.compile(r"\s*(\S+) [nvar] \d+ \d+ ")
_COLUMNS = re.compile(r"[\t,;|]| [\d.]+$|^(\d+[.)]?|[-*•]) |/[A-Z]+$")
_COMMENT = re.compile(r"\s(?:[#＃]|//).*|(?:(?<=\w\w)|(?<=[^\0-\x7f]))[#＃].+")  # not C# major
# Tags that end lemmas too, such as the V of Henry V, are not among these.
_TAG = (
    r"ADJ|ADP|ADV|ART|AUX|[CS]?CONJ|DET|INTJ|NOUN|NUM|PART|PREP|PRON|PROPN|VERB"
    r"|DT|JJ[RS]?|NNP?S?|PRP|RB[RS]?|VB[DGNPZ]?|(?:n|v|adj|adv)\."
)
_REMARK = re.compile(rf"(?<=\S)(?:\s+(?:{_TAG})|\s+[(\[][^,;]*[)\]]|\s*（.*）)$")
# Either side of these could be the word, or both could be one lemma.
_GAP = re.compile(rf"\s\s|: |\s[-–—=]\s|{UNSPACED.pattern}(?:[\u3000：(]| [ぁ-んa-z])")
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")+"(?=\s*(?:[\t,;|]|$))')
# A comma is the lemma's own in 1,000 and in king,_jr.
_SECOND_COLUMN = re.compile(r"[\t;|]|,(?!_)(?!(?<=\d,)\d)|(?<=[a-z])/[A-Z]+$| [\d.]+$")
_LEXICON_FILE = re.compile(r"index\.(noun|verb|adj|adv)|(?!readme|licen[cs]e).*\.(tab|txt)")
_SEVERAL_COLUMNS = "this has several columns or flags. Keep the words alone, one on each line."
_WN_ID = re.compile(r"(oewn|ewn|omw-[\w-]+)(:\S+)?|wn:\S+")


def _key(word: str) -> str:
    """Case, character width, and `_` against a space make no difference."""
    return "_".join(unicodedata.normalize("NFKC", word).lower().split())


@dataclass(frozen=True)
class Lexicon:
    """The lemmas that count as words. Make one with `read_lexicon` or `Lexicon.of`.

    `word in lexicon` ignores case, character width, and `_` against a space.

    Attributes:
        name: What results and messages call the lexicon.
        lemmas: The lemmas in lower case and Unicode's form NFKC, with `_` for a space.
    """

    name: str
    lemmas: frozenset[str] = field(repr=False)

    @classmethod
    def of(cls, words: Iterable[str], name: str = "a word list") -> "Lexicon":
        """Make a lexicon from strings.

        Args:
            words: The lemmas, each taken whole. Blank ones are left out.
            name: What results and messages call the lexicon.
        """
        lemmas = frozenset(map(_key, words)) - {""}
        if not lemmas:
            raise InputError(f"{name} holds no words. Give a list with one word on each line.")
        return cls(name, lemmas)

    @property
    def digest(self) -> str:
        """A hash that is the same for the same lemmas, whatever files they came from."""
        return xxhash.xxh3_128_hexdigest("\n".join(sorted(self.lemmas)).encode())

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and _key(word) in self.lemmas

    def __len__(self) -> int:
        return len(self.lemmas)


LexiconSource = Lexicon | Sources


def read_lexicon(source: LexiconSource, *, encoding: str = "utf-8") -> Lexicon:
    """Read plain lists, OMW .tab files, Princeton index files, or lexicons of the `wn` library.

    Args:
        source: A file, a folder, a glob or an id of the `wn` library such as "oewn:2024", or
            several, whose lemmas are pooled. A Lexicon is returned as it is.
        encoding: The files' text encoding.

    Returns:
        The lemmas, named after their sources.
    """
    if isinstance(source, Lexicon):
        return source
    names, words = listed(source), list[str]()
    for name in names:
        paths = find_files(name, _LEXICON_FILE.fullmatch)
        if paths:
            words += (word for path in paths for word in _file_words(path, encoding))
        elif _WN_ID.fullmatch(name):
            words += _wn_words(name.removeprefix("wn:"))
        else:
            raise InputError(
                f"Found no lexicon at {name}. Give a file, a folder, an id of the wn library "
                "such as omw-ja, oewn:2024 or wn:ID, or in Python, Lexicon.of(words)."
            )
    return Lexicon.of(words, ", ".join(names))


def _file_words(path: Path, encoding: str) -> Iterator[str]:
    lines = read_lines(path, encoding, "--lexicon-encoding")
    if is_json(lines):
        return _json_words(path, lines)
    rows = [
        (number, line.rstrip())
        for number, line in enumerate(lines, start=1)
        if line.strip() and not line.lstrip().startswith("#")
    ]
    if rows and rows[0][1].startswith("<?xml"):
        raise InputError(f"{path} is XML. Add it to the wn library with wn.add(), and give its id.")
    if any(_SYNSET.match(line.replace('"', "")) for _, line in rows[:100]):
        return _tab_words(path, rows)
    if any(_INDEX_ROW.match(line) for _, line in rows[:100]):
        return _index_words(path, rows)
    return _list_words(path, rows)


def _tab_words(path: Path, rows: list[tuple[int, str]]) -> Iterator[str]:
    """OMW rows are synset, kind, word. Japanese WordNet's own are synset, word, confidence."""
    for number, line in rows:
        cells = [_unquoted(cell) for cell in line.split("\t")]
        kind = (
            re.fullmatch(r"([\w-]+:)?(lemma|def|exe)(:\w+)?", cells[1].lower())
            if cells[1:]
            else None
        )
        if not _SYNSET.match(line.replace('"', "")) or len(cells) < (3 if kind else 2):
            raise InputError(
                f"{path}, line {number}: expected a synset, a tab and a word. Mend it."
            )
        if kind is None or kind[2] == "lemma":
            yield cells[2 if kind else 1]


def _index_words(path: Path, rows: list[tuple[int, str]]) -> Iterator[str]:
    for number, line in rows:
        if row := _INDEX_ROW.match(line):
            yield row[1]
        elif not re.match(r"\s*\d+\b", line):  # the licence's lines are numbered
            raise InputError(f"{path}, line {number}: this is no row of a WordNet index. Mend it.")


def _json_words(path: Path, lines: list[str]) -> Iterator[str]:
    for number, value in json_values(lines, path):
        if not isinstance(value, str):
            raise at_line(path, number, "this JSON is no array of words. Keep the words alone.")
        yield value


def _list_words(path: Path, rows: list[tuple[int, str]]) -> Iterator[str]:
    """A few rows may have a second column. In a whole table, any column could be the words."""
    entries = [(number, _COMMENT.sub("", line).strip(" \t,;")) for number, line in rows]
    several = [number for number, entry in entries if _COLUMNS.search(entry)]
    if len(several) > 1 and len(several) >= len(entries) / 2:
        raise at_line(path, several[0], _SEVERAL_COLUMNS)
    for number, entry in entries:
        if quoted := _QUOTED_CELL.match(entry):
            yield _unquoted(quoted[0])
            continue
        word, *rest = _SECOND_COLUMN.split(entry)
        if len(rest) > 1 and len(entries) == 1:  # a whole list on one line
            raise at_line(path, number, _SEVERAL_COLUMNS)
        if rest and word.isdecimal() and any(char.isalpha() for char in entry):
            raise at_line(path, number, _SEVERAL_COLUMNS)
        lemma = _REMARK.sub("", word.strip())
        if _GAP.search(lemma):
            raise at_line(
                path,
                number,
                f"{quote(lemma[:40])} may be one lemma, or a word and a remark. Put _ for the "
                "spaces of a lemma, or # before a remark.",
            )
        yield lemma
        if entry.removeprefix(word).startswith((" ", ", ")):  # catch 22 may be one lemma
            yield entry


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _wn_words(identifier: str) -> list[str]:
    try:
        import wn
    except ImportError as error:
        raise missing_extra("wn", "wordnet") from error
    try:
        return list(wn.Wordnet(identifier, expand="").lemmas())
    except wn.Error as error:
        raise InputError(
            f"The wn library has no {identifier} ({first_line(error)}). "
            f"Fetch it with: python -m wn download {identifier}"
        ) from error
