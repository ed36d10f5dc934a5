"""Safetensors files with our header."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from transformer_lens_bigram.errors import InputError, first_line
from transformer_lens_bigram.storage.atomic import PathLike, absolute, atomic_path
from transformer_lens_bigram.storage.header import Format


def save_tensors(path: PathLike, form: Format, tensors: dict[str, Tensor], **fields: Any) -> None:
    dense = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    try:
        with atomic_path(path) as scratch:
            save_file(dense, scratch, form.header(**fields))
    except SafetensorError as error:
        raise InputError(f"Cannot write {path} ({first_line(error)}). Is the disk full?") from error


def require_replaceable(path: PathLike, form: Format) -> None:
    """Before a save under a name of the user's, which could be that of a model's weights."""
    form.require_replaceable(path, lambda file: safe_open(file, "pt").metadata())


def load_tensors(path: PathLike, form: Format) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors, which keep no hold on the file, and the header."""
    mapped, fields = map_tensors(path, form)
    return {name: tensor.clone() for name, tensor in mapped.items()}, fields


def map_tensors(path: PathLike, form: Format) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The same, unread until used. While one lives, Windows cannot replace or remove the file."""
    with _opened(path, form) as file:
        fields = form.parse_header(file.metadata(), path)
        return {name: file.get_tensor(name) for name in file.keys()}, fields  # noqa: SIM118


def load_header(path: PathLike, form: Format) -> dict[str, Any]:
    with _opened(path, form) as file:
        return form.parse_header(file.metadata(), path)


@contextmanager
def _opened(path: PathLike, form: Format) -> Iterator[Any]:
    try:
        with safe_open(absolute(path), "pt") as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise InputError(
            f"Cannot read {path} as {form.kind}: it is missing, cut short or of another kind "
            f"({first_line(error)})."
        ) from error
