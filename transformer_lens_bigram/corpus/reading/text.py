"""The lines of a corpus: from text files, JSON Lines, Parquet or a Hugging Face data set."""

import json
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from transformer_lens_bigram.corpus.reading import wrapping
from transformer_lens_bigram.corpus.reading.markup import (
    MARKUPS,
    detect_markup,
    is_from_wikiextractor,
    without_markup,
)
from transformer_lens_bigram.corpus.repeats import TextHash, without_copies
from transformer_lens_bigram.errors import InputError, first_line
from transformer_lens_bigram.storage.atomic import Sources, listed
from transformer_lens_bigram.storage.lines import (
    LONGEST_LINE,
    line_blocks,
    normalised_lines,
    refuse_disguised,
    too_long,
)
from transformer_lens_bigram.storage.listing import distinct_files, named, plain_name

logger = logging.getLogger(__name__)

DATA_SET = "hf:"
_RECORDS = 256
_BLOCK_CHARACTERS = 2**20
_CORPUS_FILE = re.compile(r".*\.(txt|text|jsonl|ndjson|json|parquet|raw|tokens)|wiki_\d+")
_NOT_PROSE = (".csv", ".tsv", ".conll", ".conllu", ".conllx", ".xml", ".htm", ".html", ".xhtml")
_JSON_OBJECT = re.compile(r'\{\s*"[^"\n]*"\s*:')
_JSON_ARRAY = re.compile(r'\[\s*(\{\s*"[^"\n]*"\s*:|"([^"\\\n]|\\.)*"\s*,\s*")')
_WEB_PAGE = re.compile(r"<(!doctype html|html|\?xml)\b", re.IGNORECASE)


def find_sources(sources: Sources) -> list[Path | str]:
    """Every file and then every data set that is meant, each once."""
    names = listed(sources)
    data_sets = dict.fromkeys(name for name in names if name.startswith(DATA_SET))
    local = [name for name in names if name not in data_sets]
    paths = distinct_files(local, _CORPUS_FILE.fullmatch, _no_text)
    return [*without_copies(paths), *data_sets]


def _no_text(source: str) -> InputError:
    return InputError(
        f"Found no text at {source}. Give a file, a glob, a folder of .txt, .jsonl or "
        f".parquet files, or a data set as {DATA_SET}NAME:CONFIG:SPLIT."
    )


@dataclass(frozen=True)
class TextReader:
    encoding: str = "utf-8"
    column: str = "text"
    markup: str = "auto"
    lost: str = "\n"  # stands for a removed word, whose neighbours are not a pair
    # The name, markup and hash of each source, filled in as it is read.
    records: dict[Path | str, dict[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.markup not in MARKUPS:
            raise InputError(f"markup must be one of {', '.join(MARKUPS)}, not {self.markup!r}.")

    def blocks(self, sources: Sequence[Path | str]) -> Iterator[list[str]]:
        """Stripped lines with no blank ones, in blocks of about a million characters."""
        block: list[str] = []
        size = 0
        for source in sources:
            for lines in self._prose(source):
                for line in filter(None, map(str.strip, lines)):
                    block.append(line)
                    size += len(line)
                    if size >= _BLOCK_CHARACTERS:
                        yield block
                        block, size = [], 0
        if block:
            yield block

    def _prose(self, source: Path | str) -> Iterator[list[str]]:
        record = self.records[source] = {"name": str(source), "markup": self.markup}
        rest = wrapping.stretches(self._hashed_blocks(source))
        first = next(rest, [])
        runs: Iterator[list[str]] = chain([first], rest)
        if record["markup"] == "auto":
            record["markup"] = detect_markup(first)
            if record["markup"] == "none":
                wrapped = wrapping.is_wrapped(first)
                record["markup"] = "wrapped" if wrapped else "none"
                runs = wrapping.checked(runs, wrapped, str(source))
        if record["markup"] == "wrapped":
            return wrapping.unwrapped(runs, str(source))
        return without_markup(runs, record["markup"], self.lost)

    def _hashed_blocks(self, source: Path | str) -> Iterator[list[str]]:
        content = TextHash()
        for lines in self._raw_blocks(source):
            content.add(lines)
            yield lines
        self.records[source]["content"] = str(content)

    def _raw_blocks(self, source: Path | str) -> Iterator[list[str]]:
        if isinstance(source, str):
            return self._split(source, self._data_set(source))
        name = plain_name(source)
        if name.endswith(_NOT_PROSE):
            raise InputError(
                f"{source} is a table or markup, not prose. Save its text as .txt, or in the "
                f"column {self.column!r} of a .jsonl or .parquet file."
            )
        return (
            self._split(source, self._parquet(source))
            if name.endswith(".parquet")
            else self._text(source)
        )

    def _text(self, path: Path) -> Iterator[list[str]]:
        is_json = None
        for start, lines in line_blocks(path, self.encoding):
            if is_json is None and (opening := "\n".join(lines).lstrip()):
                is_json = _holds_json_lines(path, opening)
            if not is_json:
                yield lines
                continue
            texts = [
                self._field(line, path, number)
                for number, line in enumerate(lines, start)
                if line.strip()
            ]
            yield _lines_of(texts)

    def _field(self, line: str, path: Path, number: int) -> str | None:
        where = f"{path}, line {number}"
        try:
            record = json.loads(line)
        except json.JSONDecodeError as error:
            raise InputError(f"{where}: {error.msg}. Write one JSON object on each line.") from None
        self._require_column(where, record if isinstance(record, dict) else [])
        text, found = self._checked(record[self.column], where), self.records[path]
        if found["markup"] == "auto" and is_from_wikiextractor(record, plain_name(path)):
            found["markup"] = "wikiextractor"
        if text and found["markup"] == "wikiextractor":
            return text.removeprefix(f"{record.get('title')}\n\n")
        return text

    def _parquet(self, path: Path) -> Iterator[list[Any]]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            refuse_disguised(path)
            with pq.ParquetFile(path) as file:
                self._require_column(str(path), file.schema_arrow.names)
                for batch in file.iter_batches(_RECORDS, columns=[self.column]):
                    yield batch.column(0).to_pylist()
        except pa.ArrowInvalid as error:
            raise InputError(f"{path} is not a whole Parquet file ({first_line(error)})") from error

    def _data_set(self, source: str) -> Iterator[list[Any]]:
        import datasets

        name, config, split = [*source.removeprefix(DATA_SET).split(":", 2), "", ""][:3]
        try:
            rows = datasets.load_dataset(
                name, config or None, split=split or "train", streaming=True
            )
            for batch in rows.iter(_RECORDS):
                self._require_column(source, batch)
                yield batch[self.column]
        except (InputError, MemoryError):
            raise
        except Exception as error:  # the library has no one class for a bad name or a lost link
            raise InputError(
                f"Cannot read {source} ({first_line(error)}). "
                f"Check the connection and the form {DATA_SET}NAME:CONFIG:SPLIT."
            ) from error

    def _split(self, source: Path | str, batches: Iterator[list[Any]]) -> Iterator[list[str]]:
        row = 1
        for batch in batches:
            yield _lines_of(
                [self._checked(v, f"{source}, row {n}") for n, v in enumerate(batch, row)]
            )
            row += len(batch)

    def _require_column(self, where: str, names: Any) -> None:
        if self.column not in names:
            raise InputError(
                f"{where} has no column {self.column!r}. Name one of {list(names)[:20]} with "
                "--column (column= in Python)."
            )

    def _checked(self, value: Any, where: str) -> str | None:
        if not isinstance(value, str | None):
            raise InputError(
                f"{where}: {self.column!r} holds {type(value).__name__}, not text. "
                "Name the text's column with --column (column= in Python)."
            )
        if value and len(value) > LONGEST_LINE:
            raise too_long(where)
        return value


def _holds_json_lines(path: Path, opening: str) -> bool:
    """By its name or its opening, since WikiExtractor's --json output has no ending."""
    named_so = plain_name(path).endswith((".jsonl", ".ndjson", ".json"))
    if _JSON_ARRAY.match(opening) or (named_so and opening.startswith("[")):
        raise InputError(
            f"{path} holds a JSON array, not JSON Lines. Write one object on each line, as "
            "pandas.read_json(OLD).to_json(NEW, orient='records', lines=True) does."
        )
    if _WEB_PAGE.match(opening):
        raise InputError(f"{path} is HTML or XML, not prose. Save its text as plain text.")
    return named_so or bool(_JSON_OBJECT.match(opening))


def _lines_of(texts: list[str | None]) -> list[str]:
    """With a blank line after each record, so that no paragraph runs into the next."""
    joined = "".join(f"{text}\n\n" for text in texts if text)
    # JSON can escape half a character, which no tokenizer accepts.
    joined = re.sub("[\ud800-\udfff]", "\ufffd", joined)
    return normalised_lines(joined.replace("\r\n", "\n").replace("\r", "\n"))


def report_markup(records: Iterable[dict[str, str]], asked: str) -> None:
    """Say what was done to the sources without being asked for."""
    sources: dict[str, list[Path]] = {}
    for record in records:
        sources.setdefault(record["markup"], []).append(Path(record["name"]))
    for kind in sorted(sources.keys() - {"none", asked}):
        done = (
            "Found hard-wrapped prose and joined its lines"
            if kind == "wrapped"
            else f"Found {kind} markup and took it out"
        )
        logger.warning("%s, in %s; --markup none would leave it.", done, named(sources[kind]))
