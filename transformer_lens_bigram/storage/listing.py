"""The one way to list the files that a name, a folder or a glob stands for."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.storage.atomic import PathLike, Sources, listed

logger = logging.getLogger(__name__)

_MOST_NAMED = 10
_LICENCE_NAME = r"(cc|mit|[al]?gpl|gfdl|bsd|apache|mpl|odbl|lesser)(v?\d+)?"
# Capitals tell LICENSE-MIT and NOTICE.txt from licence_to_kill.txt and notice.txt.
_ACCESSORY = re.compile(
    r"(?i:read_?me.*|(licen[cs]es?|copying|copyright|changelog)(\..*)?|.*\.tokens\.parquet)"
    r"|(?i:.*[\W\d_]readme([\W\d_].*)?)"
    rf"|(?i:((licen[cs]e|copying)[-_ ]{_LICENCE_NAME}|{_LICENCE_NAME}[-_ ]licen[cs]e)([\W_].*)?)"
    r"|(.*[a-z][-_.]|\d+[-_]?)(LICEN[CS]E|COPYING)(\..*)?"
    r"|(LICEN[CS]E|COPYING|NOTICE|AUTHORS|CITATION|CHANGES|CONTRIBUT(ING|ORS)|MANIFEST)([-_. ].*)?"
    r"|(MD5|SHA\d+)SUMS(\..*)?|Makefile"
)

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
    seen: set[tuple[int, int]] = set()
    found: list[Path] = []
    for match in matches_of(source):
        if _is_folder(match):
            found += (entry for entry in _beneath(match, seen) if entry.is_file())
        elif match.is_file():
            found.append(match)
    return sorted(set(found))


def matches_of(source: PathLike) -> Iterator[Path]:
    """The files and folders that a name or a glob stands for."""
    return _matches(Path(), Path(source).expanduser().parts)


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
