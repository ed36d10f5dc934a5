"""Files that appear whole or not at all."""

import errno
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from transformer_lens_bigram.errors import InputError

PathLike = str | os.PathLike[str]
Sources = PathLike | Iterable[PathLike]


def listed(sources: Sources) -> list[str]:
    several = isinstance(sources, Iterable) and not isinstance(sources, str)
    names: list[Any] = list(cast(Iterable[Any], sources)) if several else [sources]
    if stray := [name for name in names if not isinstance(name, str | os.PathLike)]:
        raise InputError(f"Expected the name of a file or folder, not {type(stray[0]).__name__}.")
    return list(map(os.fspath, names))


def absolute(path: PathLike) -> Path:
    return Path(path).expanduser().resolve()


def check_writable(path: PathLike) -> Path:
    """Fail before a long job, not after it, if its result could not be saved at `path`."""
    target = absolute(path)
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is a folder or a device. Give the name of a file.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: create the folder {target.parent} first.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: choose a folder that you may write to.")
    return target


@contextmanager
def writing_to(path: PathLike) -> Iterator[None]:
    """A full disk's error names no file, and a run may be writing to several disks."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(
            f"Cannot write {path}: {os.strerror(error.errno).lower()}. Make room, and try again."
        ) from error


@contextmanager
def replacing(path: PathLike) -> Iterator[None]:
    """Windows refuses to replace or remove a file that is open, as in a spreadsheet."""
    try:
        yield
    except PermissionError as error:
        raise InputError(
            f"Cannot replace {path}: it is open in some program, or not yours to change. Close "
            "it, and try again."
        ) from error


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path, which replaces `path` only if the block ends without an error."""
    target = check_writable(path)
    scratch = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with writing_to(path):
            scratch.touch()
            usual_mode = scratch.stat().st_mode
            yield scratch
            scratch.chmod(usual_mode)  # safetensors leaves its files readable by their owner alone
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            with replacing(path):
                scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(text: str, path: PathLike) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")
