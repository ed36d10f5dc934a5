"""Reading CoNLL-U, CoNLL-U Plus and CoNLL-X files, and writing CoNLL-U."""

import logging
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from transformer_lens_bigram.collector import seldom_collecting
from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.quoting import quote
from transformer_lens_bigram.storage.atomic import PathLike, Sources, atomic_path, listed
from transformer_lens_bigram.storage.lines import line_blocks
from transformer_lens_bigram.storage.listing import distinct_files
from transformer_lens_bigram.treebank.sentence import Sentence, Sentences, Span, as_sentences
from transformer_lens_bigram.treebank.universal import fetch_treebank, names_a_treebank

logger = logging.getLogger(__name__)

_ID, _FORM, _UPOS, _FEATS, _HEAD, _LABEL, _MISC = 0, 1, 3, 5, 6, 7, 9
_NUMBERING = re.compile(r"([0-9]{1,9})(?:([-.])([0-9]{1,9}))?")
_HEAD_NUMBER = re.compile("-?[0-9]{1,9}")
_SENTENCE_ID = re.compile(r"#\s*sent_id\s*=\s*(.+)")
_DECLARED_COLUMNS = re.compile(r"#\s*global\.columns\s*=(.*)")
_COLUMNS = ["ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC"]
_TREEBANK_FILE = re.compile(r".*\.(conll|conllu|conllup|conllx|cupt)")

Row = list[str]


@seldom_collecting()
def read_treebank(
    sources: Sources, *, encoding: str = "utf-8", skip_invalid: bool = False, spaced: bool = False
) -> list[Sentence]:
    """Read sentences and their dependency trees from CoNLL-U, CoNLL-U Plus or CoNLL-X files.

    A sentence whose words are blanked out as `_` is left out and counted. Each file is read once.
    One that is only tagged, with `_` for every head, gives sentences with no trees.

    Args:
        sources: Files, folders, globs, or a name such as `ud:English-EWT:train`.
        encoding: The files' text encoding.
        skip_invalid: Whether to leave out a sentence that is not one tree, instead of raising.
        spaced: Whether models read the words with spaces between them, and not as written.
    """
    names: list[str] = []
    for source in listed(sources):
        names += map(str, fetch_treebank(source)) if names_a_treebank(source) else [source]
    files = distinct_files(names, _TREEBANK_FILE.fullmatch, _missing)
    sentences = _without_blanked(
        [sentence for file in files for sentence in _read_file(file, encoding, skip_invalid)]
    )
    return [replace(sentence, text="", spans=()) for sentence in sentences] if spaced else sentences


def _missing(source: str) -> InputError:
    return InputError(
        f"There is no treebank at {source}. Give a CoNLL file, or ud:English-EWT:train."
    )


def _without_blanked(sentences: list[Sentence]) -> list[Sentence]:
    """Treebanks blank out the text that they may not pass on."""
    kept: list[Sentence] = []
    blanked: list[Sentence] = []
    for sentence in sentences:
        is_blanked = sentence.words.count("_") > len(sentence) / 2
        (blanked if is_blanked else kept).append(sentence)
    if blanked and not kept:
        raise InputError(
            f"Every sentence is blanked out as _, from {blanked[0]} on. Restore the text as the "
            "treebank's README says."
        )
    if blanked:
        logger.warning(
            "Left out %d of %d sentences, whose words are blanked out as _. The first is %s",
            len(blanked),
            len(sentences),
            blanked[0],
        )
    return kept


def _read_file(path: Path, encoding: str, skip_invalid: bool) -> list[Sentence]:
    sentences, invalid, only_tagged = [], [], False
    for number, (line, identifier, rows) in enumerate(_paragraphs(path, encoding), start=1):
        name = f"{path}, line {line}, sentence {number}"
        name += f" ({quote(identifier)})" if identifier else ""
        has_no_heads = all(row[_HEAD] == "_" for row in rows)
        only_tagged = has_no_heads if number == 1 else only_tagged
        try:
            sentences.append(_sentence(rows, name, identifier, only_tagged and has_no_heads))
        except InputError as error:
            invalid.append(f"{name}: {error}")
            if not skip_invalid:
                raise InputError(
                    f"{name}: {error} Mend it, or give --skip-invalid (skip_invalid=True)."
                ) from None
    if invalid:
        logger.warning("Left out %d invalid sentences. The first is %s", len(invalid), invalid[0])
    if not sentences:
        raise InputError(f"{path} holds no sentences. Give a CoNLL-U or CoNLL-X file.")
    return sentences


def _paragraphs(path: Path, encoding: str) -> Iterator[tuple[int, str, list[Row]]]:
    """Each sentence's first line number, sent_id and rows."""
    start, identifier, has_word, columns = 0, "", False, _COLUMNS
    rows: list[Row] = []
    for first, lines in line_blocks(path, encoding):
        for number, line in enumerate(map(str.strip, lines), start=first):
            comment = line.startswith("#")
            named = _SENTENCE_ID.match(line) if comment else None
            if comment and (declared := _DECLARED_COLUMNS.match(line)):
                columns = _declared_columns(declared[1], path, number)
            row = _row(line, columns, path, number) if line and not comment else None
            # Files that were joined can lack the blank line between two sentences.
            restarts = row and (row[_ID] == "1" or row[_ID].startswith("1-"))
            if has_word and (not line or named or restarts):
                yield start, identifier, rows
                rows, identifier, has_word = [], "", False
            identifier = named[1] if named else identifier
            if row:
                start = start if rows else number
                rows.append(row)
                has_word = has_word or row[_ID].isdecimal()
    if rows:
        yield start, identifier, rows


def _declared_columns(declared: str, path: Path, number: int) -> list[str]:
    columns = declared.upper().split()
    if lacking := [name for name in ("ID", "FORM", "HEAD", "DEPREL") if name not in columns]:
        raise InputError(
            f"{path}, line {number}: this CoNLL-U Plus file has no column {lacking[0]}, so it "
            "holds no labelled trees. Give one with ID, FORM, HEAD and DEPREL."
        )
    return columns


def _row(line: str, columns: list[str], path: Path, number: int) -> Row:
    """The line's fields, as the ten of CoNLL-U."""
    row = line.split("\t")
    if " " in line:
        row = [field.strip(" ") for field in row]
    if len(row) != len(columns):
        raise InputError(
            f"{path}, line {number}: expected {len(columns)} columns with tabs between them, and "
            f"found {len(row)}. Check that the file is whole and has its tabs, or name other "
            "columns in a first line such as # global.columns = ID FORM HEAD DEPREL"
        )
    if columns is not _COLUMNS:
        fields = dict(zip(columns, row, strict=True))
        row = [fields.get(name, "_") for name in _COLUMNS]
    if (
        '""' in row[_FORM]
        and len(row[_FORM]) > 2
        and re.fullmatch(r'"(?:[^"]*"")+[^"]*"', row[_FORM])
    ):
        raise InputError(
            f"{path}, line {number}: a spreadsheet has put quotes around the word "
            f"{quote(row[_FORM])}. Save the file from a text editor."
        )
    return row


def _sentence(rows: list[Row], name: str, sent_id: str, only_tagged: bool) -> Sentence:
    words: list[Row] = []
    tokens: dict[int, tuple[Row, int]] = {}  # multiword tokens, by the place of their first word
    for row in rows:
        if row[_ID] != str(len(words) + 1):
            numbering = _NUMBERING.fullmatch(row[_ID])
            if numbering and numbering[2] == ".":
                continue  # an empty node
            if not numbering or int(numbering[1]) != len(words) + 1:
                raise InputError(f"Expected word {len(words) + 1}, not the id {quote(row[_ID])}.")
            if numbering[2]:
                tokens[len(words)] = row, int(numbering[3])
                continue
        if not (row[_FORM] and (only_tagged or _HEAD_NUMBER.fullmatch(row[_HEAD]))):
            raise InputError(f"Word {row[_ID]} lacks its form, or a number as its head.")
        words.append(row)
    text, spans = _as_written(words, tokens)
    forms, upos, feats, labels = (
        [sys.intern(row[column]) for row in words] for column in (_FORM, _UPOS, _FEATS, _LABEL)
    )
    heads = [] if only_tagged else [int(row[_HEAD]) for row in words]
    return Sentence(forms, heads, labels, upos, text, spans, name, feats, sent_id)


def _as_written(words: list[Row], tokens: dict[int, tuple[Row, int]]) -> tuple[str, list[Span]]:
    text = ""
    spans: list[Span] = []
    while (place := len(spans)) < len(words):
        token, end = tokens.get(place, (words[place], place + 1))
        if not place < end <= len(words):
            raise InputError(f"The token {token[_ID]} does not cover words of its sentence.")
        forms = (
            [token[_FORM]] if token is words[place] else [row[_FORM] for row in words[place:end]]
        )
        if "".join(forms) == token[_FORM]:
            for form in forms:
                spans.append((len(text), len(text) + len(form)))
                text += form
        else:  # as in du = de + le
            spans += [(len(text), len(text) + len(token[_FORM]))] * len(forms)
            text += token[_FORM]
        text += "" if "SpaceAfter=No" in token[_MISC].split("|") else " "
    return text.rstrip(" "), spans


def write_treebank(sentences: Sentences, path: PathLike) -> None:
    """Write `sentences` that have trees to the CoNLL-U file `path`, with their spacing."""
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as file:
        for number, sentence in enumerate(as_sentences(sentences, with_trees=True), start=1):
            cells = [*sentence.words, *sentence.labels, *sentence.upos, *sentence.feats]
            if re.search(r"[\t\n\r]", "".join([sentence.text, sentence.sent_id, *cells])):
                raise InputError(
                    f"{sentence} has a tab or a line break, which CoNLL-U cannot hold."
                )
            file.write(f"# sent_id = {sentence.sent_id or number}\n# text = {sentence.text}\n")
            file.writelines("\t".join(row) + "\n" for row in _rows(sentence))
            file.write("\n")


def _rows(sentence: Sentence) -> Iterator[Row]:
    for (start, end), run in groupby(range(len(sentence)), lambda place: sentence.spans[place]):
        places = list(run)
        misc = "SpaceAfter=No" if sentence.text[end : end + 1].strip() else "_"
        if len(places) > 1:
            yield [f"{places[0] + 1}-{places[-1] + 1}", sentence.text[start:end], *"_" * 7, misc]
        for place in places:
            row = [str(place + 1), sentence.words[place], "_", sentence.upos[place], "_"]
            arc = [sentence.feats[place], str(sentence.heads[place]), sentence.labels[place]]
            yield [*row, *arc, "_", misc if len(places) == 1 else "_"]
