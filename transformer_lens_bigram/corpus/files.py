"""Finding a user's files, and reading their lines."""

import codecs
import io
import logging
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

from xopen import xopen

from transformer_lens_bigram.errors import InputError, first_line
from transformer_lens_bigram.storage.atomic import Sources, listed

logger = logging.getLogger(__name__)

LONGEST_LINE = 10_000_000
_BLOCK_BYTES = 2**20
_MOST_NAMED = 10
# Capitals tell LICENSE-MIT and NOTICE.txt from licence_to_kill.txt and notice.txt.
_ACCESSORY = re.compile(
    r"(?i:read_?me.*|(licen[cs]es?|copying|copyright|changelog)(\..*)?|.*\.tokens\.parquet)"
    r"|(LICEN[CS]E|COPYING|NOTICE|AUTHORS|CITATION|CHANGES|CONTRIBUT(ING|ORS)|MANIFEST)([-_. ].*)?"
    r"|(MD5|SHA\d+)SUMS(\..*)?|Makefile"
)
_NOT_TEXT = {
    b"version https://git-lfs.github.com/spec/": (
        "is a Git LFS pointer, not the file itself. Fetch that with: git lfs pull"
    ),
    b"{\\rtf": "is in Rich Text Format. Save it as plain text.",
    b"%PDF-": "is a PDF. Save its text as plain text.",
    b"PK\x03\x04": "is a zip archive or an office document. Unpack it, or save it as plain text.",
}

Belongs = Callable[[str], object]


def plain_name(path: Path) -> str:
    """The file's name in lower case, less the ending of its compression."""
    return re.sub(r"\.(gz|bz2|xz|zst)$", "", path.name.lower())


def distinct_files(
    sources: Sources, belongs: Belongs, missing: Callable[[str], InputError]
) -> list[Path]:
    """The files of several sources, each once. `missing` makes the error for one that has none."""
    found = []
    for source in listed(sources):
        if not (paths := find_files(source, belongs)):
            raise missing(source)
        found += paths
    return _each_once(found)


def find_files(source: str, belongs: Belongs) -> list[Path]:
    """A file that is named outright, or those of a folder or a glob whose plain name `belongs`.

    READMEs, licences and hidden files never do. A glob also takes its matches that have no
    ending, and takes matches of any ending if none belongs.
    """
    path = Path(source).expanduser()
    if os.path.lexists(path) and not _is_folder(path):
        return [path]
    present = files_at(source)
    candidates = [file for file in present if not _ACCESSORY.fullmatch(file.name)]
    chosen = {file for file in candidates if belongs(plain_name(file))}
    if not path.exists():
        chosen |= {file for file in candidates if not chosen or "." not in plain_name(file)}
    read = _each_once(file for file in present if file in chosen)
    if left_out := _each_once(file for file in present if file not in chosen):
        logger.warning("In %s, reading %s; left out %s.", source, named(read), named(left_out))
    return read


def files_at(source: str) -> list[Path]:
    """Every file that a name or a glob leads to, through folders and links, but for hidden ones."""
    path = Path(source).expanduser()
    seen: set[tuple[int, int]] = set()
    found: list[Path] = []
    for match in _matches(Path(), path.parts):
        if _is_folder(match):
            found += (entry for entry in _beneath(match, seen) if entry.is_file())
        elif match.is_file():
            found.append(match)
    return sorted(set(found))


def named(paths: Sequence[Path]) -> str:
    """Such as "2 files (a.txt, b.txt)"."""
    if not paths:
        return "no file"
    names = ", ".join(path.name for path in paths[:_MOST_NAMED])
    if len(paths) > _MOST_NAMED:
        names += ", ..."
    return f"1 file ({names})" if len(paths) == 1 else f"{len(paths):,} files ({names})"


def _matches(start: Path, parts: Sequence[str]) -> Iterator[Path]:
    """The glob module passes over unreadable folders, and takes `folder [2]` for a pattern."""
    if not parts:
        yield start
        return
    if not _is_folder(start):
        return
    part, rest = parts[0], parts[1:]
    if part == "**":
        steps = [start, *filter(Path.is_dir, _beneath(start, set()))]
    elif re.search(r"[*?\[]", part) and not os.path.lexists(start / part):
        entries = _entries(start, hidden=part.startswith("."))
        steps = [entry for entry in entries if fnmatch(entry.name, part)]
    else:
        steps = [start / part]
    for step in steps:
        yield from _matches(step, rest)


def _beneath(folder: Path, seen: set[tuple[int, int]]) -> Iterator[Path]:
    """What a folder holds at any depth. Links may lead back to one that was `seen`."""
    if _identity(folder) in seen:
        return
    seen.add(_identity(folder))
    for entry in _entries(folder):
        yield entry
        if _is_folder(entry):
            yield from _beneath(entry, seen)


def _entries(folder: Path, *, hidden: bool = False) -> list[Path]:
    try:
        return sorted(entry for entry in folder.iterdir() if hidden or entry.name[0] != ".")
    except OSError as error:
        raise unreadable(folder, error) from error


def _is_folder(path: Path) -> bool:
    try:
        if path.is_symlink() and not path.exists():
            raise InputError(
                f"{path} is a link to {path.readlink()}, which is not there. Mend it or remove it."
            )
        return path.is_dir()
    except OSError as error:
        raise unreadable(path, error) from error


def unreadable(path: Path, error: OSError) -> InputError:
    return InputError(
        f"Cannot read {path} ({error.strerror}). Make it readable, or name only the other files."
    )


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    # Some network drives give every file the number 0.
    return status.st_dev, status.st_ino or hash(path.resolve())


def _each_once(paths: Iterable[Path]) -> list[Path]:
    firsts: dict[tuple[int, int], Path] = {}
    for path in paths:
        firsts.setdefault(_identity(path), path)
    return list(firsts.values())


def normalised_lines(text: str) -> list[str]:
    """Lines as they read, whichever editor or system saved them."""
    lines = text.replace("\ufeff", "").replace("\xa0", " ").split("\n")
    # Line by line, since one combining mark puts a whole string on the slow path.
    return [unicodedata.normalize("NFC", line) for line in lines]


def too_long(where: str) -> InputError:
    return InputError(
        f"{where} is longer than the limit of {LONGEST_LINE:,} characters. "
        "Break it into paragraphs or sentences, or if it is JSON, into one object on each line."
    )


def refuse_disguised(path: Path) -> None:
    """Refuse a file whose first bytes show it to be something else, whatever its name."""
    if not path.is_file():  # a pipe can be read only once
        return
    with path.open("rb") as file:
        opening = file.read(64)
    for signature, problem in _NOT_TEXT.items():
        if opening.startswith(signature):
            raise InputError(f"{path} {problem}")


def _remedy(opening: bytes, option: str) -> str:
    """What to do about a file that opens so and does not decode."""
    how = f"{option} (encoding= in Python)"
    if opening.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return f"It is UTF-32: give utf-32 as {how}, or save it as UTF-8."
    if opening.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return f"It is UTF-16: give utf-16 as {how}, or save it as UTF-8."
    return (
        f"Unpack it if it is an archive, or name its encoding with {how}: cp1252 for Windows' "
        "Western text, cp932 for Shift_JIS, or utf-16-le for UTF-16 with no byte-order mark, say."
    )


def line_blocks(
    path: Path, encoding: str, option: str = "--encoding"
) -> Iterator[tuple[int, list[str]]]:
    """A file's lines, about a megabyte at a time, each block with the number of its first line."""
    try:
        b" ".decode(encoding, "ignore")
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Try utf-8, cp932 or utf-16.") from None
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    number, rest, ended, opening = 1, "", False, b""
    try:
        refuse_disguised(path)
        with xopen(path, "rb", threads=0) as file:
            while not ended:
                ended = not (block := file.read(_BLOCK_BYTES))
                opening = opening or block[:4]
                text = rest + decoder.decode(block, final=ended)
                if number == 1 and "\0" in text[:4096]:
                    number += text.count("\n", 0, text.index("\0"))
                    raise InputError(
                        f"{path}, line {number}: there is a zero byte, which text does not hold. "
                        f"Remove it if it is a stray one. {_remedy(opening, option)}"
                    )
                if len(text.partition("\n")[0]) > LONGEST_LINE:
                    raise too_long(f"{path}, line {number}")
                whole, newline, rest = (text, text, "") if ended else text.rpartition("\n")
                if newline:
                    lines = normalised_lines(whole)
                    yield number, lines
                    number += len(lines)
    except UnicodeError as error:
        before = getattr(error, "object", b"")[: getattr(error, "start", 0)]
        number += before.count(b"\n")
        raise InputError(
            f"{path}, line {number}: this is not {encoding} text. {_remedy(opening, option)}"
        ) from error
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each kind of compression has an error class of its own
        raise InputError(
            f"{path}, line {number}: cannot read on ({first_line(error)}). "
            "Check that the file is whole and readable."
        ) from error
