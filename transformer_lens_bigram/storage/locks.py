"""Locks between processes, which the system lifts however their holder ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from transformer_lens_bigram.storage.atomic import writing_to


@contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[bool]:
    """Whether this process alone may write `path` in the block."""
    from filelock import FileLock, Timeout  # slow, and --help imports this module

    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        with writing_to(path):
            lock.acquire(blocking=wait)
    except Timeout:
        yield False
        return
    try:
        yield True
    finally:
        lock.release()
