"""A folder of results. Whatever stops a run, its record and files are all of one run or another."""

import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.storage.atomic import (
    PathLike,
    absolute,
    replacing,
    write_text,
    writing_to,
)
from transformer_lens_bigram.storage.header import Format, to_json
from transformer_lens_bigram.storage.locks import locked

Writer = Callable[[Path], object]


def _own_identity(record: dict[str, Any]) -> dict[str, Any]:
    return record.get("identity", {})


def _hash(path: Path) -> str:
    return xxhash.xxh3_128_hexdigest(path.read_bytes())


@dataclass(frozen=True)
class RunKind:
    """The record that a kind of run leaves, and the names of all the files that it may write."""

    form: Format
    record: str
    outputs: tuple[str, ...]
    # Gives the identity of a record that an earlier release may have written.
    identity_of: Callable[[dict[str, Any]], dict[str, Any]] = _own_identity

    def read(self, folder: Path) -> dict[str, Any]:
        return self.form.parse((folder / self.record).read_bytes(), folder / self.record)

    def checked(self, folder: Path, record: dict[str, Any], name: str) -> Path:
        """One of a run's files, if it is still as the run wrote it."""
        if not (path := folder / name).is_file() or _hash(path) != record["files"][name]:
            raise InputError(
                f"{path} is missing, or was edited or cut short after {self.record} was written. "
                "Put it back as it was, or move it away and make the results again."
            )
        return path

    @contextmanager
    def claim(self, path: PathLike, overwrite: bool | None = None) -> Iterator["RunFolder"]:
        """Keep other runs of this kind out of the folder for the block.

        With `overwrite`, any earlier results of this kind may be replaced. None means that the
        user has no such option.
        """
        if (folder := absolute(path)).is_file():
            raise InputError(f"{path} is a file. Give a folder.")
        with writing_to(folder):
            folder.mkdir(parents=True, exist_ok=True)
        with locked(folder / self.record, wait=False) as ours:
            if not ours:
                raise InputError(
                    f"Another run is writing to {folder}. Wait for it, or choose another folder."
                )
            yield RunFolder(self, folder, overwrite)


@dataclass(frozen=True)
class Contents:
    """The results that a folder holds. A worker can check its run against this before it starts."""

    path: Path
    files: list[str]
    identity: dict[str, Any]
    may_overwrite: bool

    def require(self, identity: Mapping[str, Any]) -> None:
        """Refuse a run that differs in any of these."""
        for name, value in json.loads(to_json(identity)).items():
            if self.identity.get(name, value) != value:
                raise self.refusal(f"{self.files[0]}, made with another {name}")

    def refusal(self, what: str) -> InputError:
        remedy = "give --overwrite (overwrite=True)" if self.may_overwrite else "empty this one"
        return InputError(f"{self.path} already holds {what}. Choose another folder, or {remedy}.")


class RunFolder:
    """New files gather in a hidden folder. Renaming that is the moment when they take over."""

    def __init__(self, kind: RunKind, path: Path, overwrite: bool | None) -> None:
        self.kind, self.path, self._overwrite = kind, path, overwrite
        self._staging, self._ready = (path / f".{kind.record}.{s}" for s in ("staging", "ready"))
        self._move_in()  # what a killed run had got as far as this
        self._look()

    def _look(self) -> None:
        """Refuse a folder in which a file that the run may write is the user's own."""
        files = [name for name in self.kind.outputs if (self.path / name).exists()]
        record = self.kind.read(self.path) if (self.path / self.kind.record).exists() else {}
        standing = [] if self._overwrite else files
        self.before = record if standing else {}
        identity = self.kind.identity_of(record) if standing else {}
        self.contents = Contents(self.path, standing, identity, self._overwrite is False)
        for name in files:
            if name not in record.get("files", ()):
                raise InputError(
                    f"{self.path} already holds {name}, which is not in any {self.kind.record}. "
                    "Choose another folder, or move that file away."
                )
            self.kind.checked(self.path, record, name)

    def fill(
        self, identity: Mapping[str, Any], fields: Mapping[str, Any], writers: Mapping[str, Writer]
    ) -> None:
        """Replace the results of the same things. Until every new file is written, they stay."""
        self._look()
        self.contents.require(identity)
        if lost := [name for name in self.contents.files if name not in writers]:
            raise self.contents.refusal(f"{lost[0]}, which these results would not give again")
        shutil.rmtree(self._staging, ignore_errors=True)
        try:
            with writing_to(self.path):
                self._staging.mkdir()
            for name, write in writers.items():
                write(self._staging / name)
            files = {name: _hash(self._staging / name) for name in writers}
            record = self.kind.form.fields(**fields, identity=identity, files=files)
            write_text(to_json(record, indent=1), self._staging / self.kind.record)
            self._staging.rename(self._ready)
        finally:
            shutil.rmtree(self._staging, ignore_errors=True)
        self._move_in()

    def _move_in(self) -> None:
        if (self._ready / self.kind.record).exists():
            (self.path / self.kind.record).unlink(missing_ok=True)
            for name in set(self.kind.outputs) - self.kind.read(self._ready)["files"].keys():
                with replacing(self.path / name):
                    (self.path / name).unlink(missing_ok=True)
            for name in (*self.kind.outputs, self.kind.record):
                if (self._ready / name).exists():
                    with replacing(self.path / name):
                        (self._ready / name).replace(self.path / name)
        shutil.rmtree(self._ready, ignore_errors=True)
