"""Finding the finished runs in a folder, and reading their files."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from transformer_lens_bigram.report.runs.kinds import BY_NAME
from transformer_lens_bigram.report.tables import load_csv

# What a folder's record adds to a result's own.
_OF_THE_FOLDER = {"kind", "format_version", "made_by", "identity", "files"}


@dataclass(frozen=True)
class SavedRun:
    name: str  # of its kind
    folder: Path
    record: dict[str, Any]

    @property
    def provenance(self) -> dict[str, Any]:
        return {name: value for name, value in self.record.items() if name not in _OF_THE_FOLDER}

    def holds(self, file: str) -> bool:
        return file in self.record["files"]

    def file(self, file: str) -> Path:
        return BY_NAME[self.name].checked(self.folder, self.record, file)

    def table(self, name: str, text: Iterable[str] = ()) -> pd.DataFrame:
        return load_csv(self.file(f"{name}.csv"), text=text)

    def table_if_held(self, name: str) -> pd.DataFrame | None:
        return self.table(name) if self.holds(f"{name}.csv") else None


def runs_in(top: Path) -> Iterator[SavedRun]:
    """Those in the folder or beneath it."""
    names = {kind.record: name for name, kind in BY_NAME.items()}
    for path in sorted(top.rglob("*.json")):
        hidden = any(step.startswith(".") for step in path.relative_to(top).parts)
        if path.name not in names or hidden:
            continue
        kind = BY_NAME[names[path.name]]
        if any(path.with_name(name).exists() for name in kind.outputs):  # others use such names too
            yield SavedRun(names[path.name], path.parent, kind.read(path.parent))
