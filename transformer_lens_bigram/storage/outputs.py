"""The one check that what a job writes neither replaces nor joins what it reads."""

from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.storage.atomic import PathLike, absolute
from transformer_lens_bigram.storage.listing import files_at, matches_of


def require_apart(outputs: Iterable[PathLike], inputs: Iterable[PathLike]) -> None:
    """Refuse an output that is an input, lies in an input's folder, or would match its glob."""
    targets = {output: absolute(output) for output in outputs}
    for source in inputs if targets else ():
        # A name that is no path, or one that cannot be read, is for its own reader to report.
        taken: list[Path] = []
        with suppress(InputError, OSError, ValueError):
            taken.append(absolute(source))
            for match in matches_of(source):
                inside = files_at(str(match)) if match.is_dir() else []
                # Links may lead out of the folder, to files or to whole folders.
                taken += map(absolute, {match, *inside, *(file.parent for file in inside)})
        # By the file system's own identity too, since it may ignore case.
        known = {*taken, *filter(None, map(_identity, taken))}
        for output, target in targets.items():
            places = [target, *target.parents]
            is_among = not known.isdisjoint([*places, *map(_identity, places)])
            if is_among or _would_match(output, Path(source).expanduser()):
                raise InputError(
                    f"{output} would replace or lie among the input {source}. Write it somewhere "
                    "else."
                )


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        if (status := path.stat()).st_ino:
            return status.st_dev, status.st_ino
    return None


def _would_match(output: PathLike, pattern: Path) -> bool:
    """Whether the glob would find the output, or a folder that is made for it."""
    target = absolute(output)
    with suppress(InputError, OSError, ValueError):
        folders = set(map(absolute, matches_of(pattern.parent)))
        return any(
            place.parent in folders and fnmatch(place.name, pattern.name)
            for place in (target, *target.parents)
        )
    return False
