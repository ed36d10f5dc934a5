"""Keeping the same text from being counted twice."""

import logging
from collections import Counter
from pathlib import Path, PurePath
from typing import Any, Protocol

import xxhash

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.storage.listing import named, unreadable


class Counted(Protocol):
    """What is needed of counts to tell whether they share a text."""

    @property
    def sources(self) -> list[dict[str, str]]: ...
    @property
    def matrix(self) -> Any: ...
    @property
    def digest(self) -> str: ...


logger = logging.getLogger(__name__)


class TextHash:
    """The same for the same text, however it was compressed, encoded, spaced or wrapped."""

    def __init__(self) -> None:
        self._hashed = xxhash.xxh3_128()

    def add(self, lines: list[str]) -> None:
        self._hashed.update("".join(lines).encode().translate(None, b" \t"))

    def __str__(self) -> str:
        return self._hashed.hexdigest()


def without_copies(paths: list[Path]) -> list[Path]:
    """Leave out each file that has the very bytes of an earlier one."""
    sizes = {path: path.stat().st_size for path in paths if path.is_file()}
    files_of_size = Counter(sizes.values())
    originals: dict[str, Path] = {}
    copies = set()
    for path, size in sizes.items():
        if files_of_size[size] > 1 and originals.setdefault(_hash_of(path), path) != path:
            copies.add(path)
    if copies:
        logger.warning("Left out %s: exact copies of files that are read.", named(sorted(copies)))
    return [path for path in paths if path not in copies]


def _hash_of(path: Path) -> str:
    hashed = xxhash.xxh3_128()
    try:
        with path.open("rb") as file:
            while block := file.read(2**20):
                hashed.update(block)
    except OSError as error:
        raise unreadable(path, error) from error
    return hashed.hexdigest()


def require_distinct(sources: list[dict[str, str]]) -> None:
    """Refuse two sources that hold the same text. Any number may hold none."""
    names: dict[str, str] = {}
    no_text = str(TextHash())
    for source in sources:
        content = source.get("content", no_text)
        if content in names and content != no_text:
            raise _counted_twice(f"{source['name']} has the same text as {names[content]}")
        names[content] = source["name"]


def require_disjoint(first: Counted, second: Counted) -> None:
    """Refuse two counts that share a text. Those with no hashes are judged by names and pairs."""
    require_distinct(first.sources + second.sources)
    # A text and its ids have different hashes.
    forms = {source.get("form") for source in first.sources + second.sources}
    if len(forms) > 1 and first.digest == second.digest:
        raise _counted_twice("One text is there both as ids and as text")
    for old, other in ((first, second), (second, first)):
        unhashed = {source["name"] for source in old.sources if "content" not in source}
        if unhashed and _seem_to_share(old, unhashed, other):
            raise _counted_twice(f"Both counts seem to hold {min(unhashed)} or what came with it")


def _seem_to_share(old: Counted, names: set[str], other: Counted) -> bool:
    others = {source["name"] for source in other.sources}
    if len(old.sources) > 1 and len(other.sources) > 1 and names & others:
        return True  # their pairs could not show otherwise
    if {PurePath(name).name for name in names} & {PurePath(name).name for name in others}:
        difference = old.matrix - other.matrix
        return difference.min() >= 0 or difference.max() <= 0
    return old.digest == other.digest


def _counted_twice(cause: str) -> InputError:
    return InputError(
        f"{cause}, so it would be counted twice. Leave one of them out: saved counts already "
        "hold the text that they were made from."
    )
