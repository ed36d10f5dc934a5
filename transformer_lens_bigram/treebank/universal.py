"""Universal Dependencies treebanks by name, such as `ud:English-EWT:train`."""

import os
import re
import shutil
import zipfile
import zlib
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from transformer_lens_bigram.errors import InputError, first_line
from transformer_lens_bigram.storage.atomic import atomic_path
from transformer_lens_bigram.storage.cache import cache_folder

RELEASE = "2.16"  # fixed, so that a name means the same sentences next year
MIRROR_VARIABLE = "TL_BIGRAM_UD_MIRROR"
_HOME = "https://github.com/UniversalDependencies"
_NAME = re.compile(
    r"ud:(?:UD_)?([A-Za-z_]+-\w+)(?:@r?([0-9]+(?:\.[0-9]+)+))?:(train|dev|test)", re.ASCII
)
_LARGEST = 2**31  # bytes, packed or unpacked


def names_a_treebank(source: str) -> bool:
    return source.startswith("ud:")


def fetch_treebank(source: str) -> list[Path]:
    """The files of one split. The treebank is downloaded the first time only."""
    if not (named := _NAME.fullmatch(source)):
        raise InputError(
            f"{source} is not a treebank and a split. Write it as ud:English-EWT:train, "
            "or with a release: ud:Japanese-GSD@2.12:test."
        )
    treebank, release, split = f"UD_{named[1]}", named[2] or RELEASE, named[3]
    folder = cache_folder() / "treebanks" / f"{treebank}-r{release}"
    archive = folder / "archive.zip"
    if not zipfile.is_zipfile(archive):
        home = os.environ.get(MIRROR_VARIABLE, _HOME).rstrip("/")
        _download(f"{home}/{treebank}/archive/refs/tags/r{release}.zip", archive)
    try:
        return _unpack(archive, split)
    except (zipfile.BadZipFile, zlib.error) as error:
        archive.unlink()
        raise InputError(f"{archive} was damaged, and is now removed. Try again.") from error


def _download(url: str, archive: Path) -> None:
    try:
        with urlopen(url, timeout=60) as response:
            archive.parent.mkdir(parents=True, exist_ok=True)
            with atomic_path(archive) as scratch:
                with scratch.open("wb") as file:
                    while file.tell() <= _LARGEST and (block := response.read(2**20)):
                        file.write(block)
                if not zipfile.is_zipfile(scratch):
                    raise InputError(f"{url} did not give a whole zip file under 2 GB. Try again.")
    except (OSError, HTTPException) as error:
        missing = isinstance(error, HTTPError) and error.code == 404
        remedy = "Check the name and release" if missing else "Try again, or give CoNLL-U files"
        raise InputError(f"Cannot download {url} ({first_line(error)}). {remedy}.") from error


def _unpack(archive: Path, split: str) -> list[Path]:
    # A large split comes in parts: train-a, train-b. Only a file's own name reaches the disk.
    wanted = re.compile(rf"[^/]+/([\w-]+-ud-{split}(?:-[\w-]+)?\.conllu)", re.ASCII)
    files = []
    with zipfile.ZipFile(archive) as packed:
        for member in packed.infolist():
            if not (found := wanted.fullmatch(member.filename)):
                continue
            if member.file_size > _LARGEST:
                raise InputError(f"{found[1]} in {archive} is over the limit of 2 GB.")
            files.append(file := archive.with_name(found[1]))
            if not (file.exists() and file.stat().st_size == member.file_size):
                with (
                    atomic_path(file) as scratch,
                    scratch.open("wb") as out,
                    packed.open(member) as text,
                ):
                    shutil.copyfileobj(text, out)
    if not files:
        raise InputError(f"{archive.parent.name} has no {split} split. Choose another.")
    return sorted(files)
