"""Where things that can be made again are kept."""

import logging
import os
import re
import shutil
import tempfile
from pathlib import Path

import platformdirs

from transformer_lens_bigram.storage.atomic import PathLike, absolute, writing_to

logger = logging.getLogger(__name__)

CACHE_VARIABLE = "TL_BIGRAM_CACHE"
_OURS = re.compile(r"[0-9a-f]{32}(\.\d+)?\.safetensors|\..*")


def cache_folder(chosen: PathLike | None = None) -> Path:
    default = os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("tl-bigram")
    return absolute(chosen or default)


def states_folder(chosen: PathLike | None = None) -> Path:
    return cache_folder(chosen) / "word-states"


def scratch_folder(chosen: PathLike | None = None) -> "tempfile.TemporaryDirectory[str]":
    """A folder that lasts as long as the object, or if its run is killed, until a clearing."""
    with writing_to(folder := states_folder(chosen)):
        folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True)


def cache_size(cache: PathLike | None = None) -> int:
    """The bytes that word states take."""
    return sum(file.stat().st_size for file in states_folder(cache).rglob("*") if file.is_file())


def clear_cache(cache: PathLike | None = None) -> int:
    """Remove the word states, and nothing else in the folder. Returns the bytes that were freed.

    Args:
        cache: The folder. By default, that of `TL_BIGRAM_CACHE`, or else the user's cache folder.
    """
    size, folder, refused = cache_size(cache), states_folder(cache), False
    # Entry by entry, since the folder itself may be a link to a larger disk.
    for entry in folder.glob("*"):
        try:
            if entry.is_dir() and entry.name.startswith("tmp"):
                shutil.rmtree(entry)
            elif _OURS.fullmatch(entry.name) and entry.is_file():
                entry.unlink()
        except PermissionError:
            refused = True
    if refused:
        logger.warning(
            "Some states stay in %s: they are in use, or not yours to remove. Let go of the "
            "results that hold them, and clear the cache again.",
            folder,
        )
    return size - cache_size(cache)
