"""The JSON header inside each saved file: what it is, and how it was made."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.storage.atomic import PathLike, check_writable

_HEADER_KEY = "transformer_lens_bigram"


def to_json(fields: Any, **options: Any) -> str:
    """An option may have been given as one of NumPy's or torch's numbers."""
    return json.dumps(fields, default=lambda number: number.item(), **options)


@dataclass(frozen=True)
class Format:
    kind: str
    version: int

    def fields(self, **fields: Any) -> dict[str, Any]:
        from importlib.metadata import version  # slow, and --help imports this module

        made_by = version("transformer_lens_bigram")
        return {"kind": self.kind, "format_version": self.version, "made_by": made_by} | fields

    def header(self, **fields: Any) -> dict[str, str]:
        """Metadata for a Parquet or safetensors file."""
        return {_HEADER_KEY: to_json(self.fields(**fields))}

    def parse_header(self, metadata: Mapping[Any, Any] | None, path: PathLike) -> dict[str, Any]:
        """The reverse of `header`. Arrow gives its keys back as bytes."""
        found = metadata or {}
        return self.parse(found.get(_HEADER_KEY) or found.get(_HEADER_KEY.encode()), path)

    def require_replaceable(self, path: PathLike, metadata_of: Callable[[Path], Any]) -> None:
        """Refuse a path that holds anything but an earlier file of this kind."""
        target = check_writable(path)
        if not target.exists() or target.stat().st_size == 0:
            return
        try:
            self.parse_header(metadata_of(target), path)
        except Exception:  # each library has error classes of its own for a foreign file
            raise InputError(
                f"{path} exists, and does not hold {self.kind} that this release can read. Choose "
                "another name, or remove it."
            ) from None

    def parse(self, text: str | bytes | None, path: PathLike) -> dict[str, Any]:
        """The fields of a header, once it is known to be of this kind and not too new."""
        try:
            fields = dict(json.loads(text or "{}"))
        except (TypeError, ValueError):
            fields = {}
        if fields.get("kind") != self.kind:
            found = fields.get("kind", "other or damaged data")
            raise InputError(f"{path} holds {found}, not {self.kind} saved by tl-bigram.")
        if fields["format_version"] > self.version:
            raise InputError(
                f"{path} has format version {fields['format_version']}, and this release reads "
                f"up to {self.version}. Upgrade transformer_lens_bigram."
            )
        return fields
