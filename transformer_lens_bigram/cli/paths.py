"""What a subcommand reads and writes. Each option that names a path has one of these types."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from transformer_lens_bigram.storage.atomic import absolute, check_writable
from transformer_lens_bigram.storage.user_code import names_a_file


class Input(str):
    """A file, a folder or a glob to read, or a model's name."""


class Definition(str):
    """A pattern or a segmenter: a name of ours, a file, or FILE.py:FUNCTION."""


class Results(str):
    """A folder of results to read. Other kinds of result may be saved there too."""


class OutputFile(str):
    """A file to write."""


class OutputFolder(str):
    """A folder to write into."""


def _flat(value: Any) -> list[Any]:
    return [one for part in value for one in _flat(part)] if isinstance(value, list) else [value]


def _given(args: argparse.Namespace, kind: type) -> Iterator[Any]:
    for value in vars(args).values():
        yield from (one for one in _flat(value) if type(one) is kind)


def check_outputs(args: argparse.Namespace) -> None:
    """Fail before any work if an output cannot be written, or would harm an input."""
    files, folders = list(_given(args, OutputFile)), list(_given(args, OutputFolder))
    if not (files or folders):
        return
    from transformer_lens_bigram.report.runs.kinds import EVERY_NAME
    from transformer_lens_bigram.storage.outputs import require_apart

    for file in files:
        check_writable(file)
    definitions = (
        d.removeprefix("tags:").removeprefix("averaged:") for d in _given(args, Definition)
    )
    named = (d.rpartition(":")[0] if names_a_file(d) else d for d in definitions)
    read_files = [name for name in [*named, *_given(args, Results)] if _is_file(name)]
    require_apart([*files, *folders], [*_given(args, Input), *read_files])
    saved = [absolute(folder) / name for folder in folders for name in EVERY_NAME]
    require_apart(files, [*_given(args, Results), *saved])
    require_apart([path for path in saved if path.exists()], _given(args, Input))


def _is_file(name: str) -> bool:
    try:
        return Path(name).expanduser().is_file()
    except (OSError, RuntimeError):  # too long for a path, or in nobody's home
        return False
