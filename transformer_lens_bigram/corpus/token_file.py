"""A corpus's token ids on disk, so that a second count needs no second tokenisation."""

import glob
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.storage.atomic import atomic_path, writing_to
from transformer_lens_bigram.storage.header import Format

FORMAT = Format("a corpus's tokens", version=1)


@dataclass(frozen=True, eq=False)
class TokenFile:
    """A row group for each block of whole lines. `identity` ties the file to its counts."""

    path: Path
    identity: str

    @classmethod
    def temporary(cls, identity: str = "") -> "TokenFile":
        """A file that lasts as long as this object."""
        with tempfile.NamedTemporaryFile(
            prefix="tl-bigram-", suffix=".parquet", delete=False
        ) as file:
            token_file = cls(Path(file.name), identity or uuid.uuid4().hex)
        weakref.finalize(token_file, token_file.path.unlink, missing_ok=True)
        return token_file

    @classmethod
    def holding(cls, contents: bytes, identity: str) -> "TokenFile":
        """A temporary copy of a worker's file."""
        copy = cls.temporary(identity)
        with writing_to(copy.path):
            copy.path.write_bytes(contents)
        return copy

    @classmethod
    def beside(cls, counts: Path, identity: str) -> "TokenFile":
        return cls(counts.with_name(counts.name + ".tokens.parquet"), identity)

    @property
    def waiting(self) -> Path:
        """Where the file is from before its counts are saved until just after."""
        tag = xxhash.xxh3_64_hexdigest(self.identity.encode())
        return self.path.with_name(f".{self.path.name}.{tag}")

    @contextmanager
    def writing(self) -> Iterator[Callable[[np.ndarray], None]]:
        schema = pa.schema({"token_id": pa.int32()}, FORMAT.header(identity=self.identity))
        with (
            writing_to(self.path),
            pq.ParquetWriter(self.path, schema, compression="zstd", use_dictionary=False) as writer,
        ):
            yield lambda ids: writer.write_table(pa.table([ids], schema=schema), len(ids))

    def blocks(self) -> Iterator[np.ndarray]:
        try:
            with pq.ParquetFile(self.waiting if self.waiting.exists() else self.path) as file:
                header = FORMAT.parse_header(file.schema_arrow.metadata, self.path)
                if header["identity"] != self.identity:
                    raise InputError(
                        f"{self.path} belongs to other counts. Count the corpus again."
                    )
                for group in range(file.num_row_groups):
                    yield file.read_row_group(group).column(0).to_numpy()
        except (pa.ArrowInvalid, OSError) as error:
            raise InputError(
                f"{self.path} is missing or damaged, and context words need it. "
                "Keep it beside its counts, or count the corpus again."
            ) from error


@contextmanager
def saving_beside(counts: Path, parts: Sequence[TokenFile]) -> Iterator[str | None]:
    """Save `parts` as one file, and yield its identity to a block that replaces `counts`.

    The old counts keep their tokens until that moment, and the new ones have theirs from it.
    """
    # The same tokens keep their identity, so that saving over their own file is harmless.
    whole = TokenFile.beside(counts, "+".join(part.identity for part in parts))
    left_by_a_kill = whole.waiting.exists()
    if parts:
        with (
            atomic_path(whole.waiting) as scratch,
            TokenFile(scratch, whole.identity).writing() as write,
        ):
            for part in parts:
                for ids in part.blocks():
                    write(ids)
    try:
        yield whole.identity or None
    except InputError:  # the counts were not replaced
        if not left_by_a_kill:
            whole.waiting.unlink(missing_ok=True)
        raise
    if parts:
        whole.waiting.replace(whole.path)
    else:
        whole.path.unlink(missing_ok=True)
    for stale in counts.parent.glob(glob.escape(whole.waiting.stem) + "." + "[0-9a-f]" * 16):
        stale.unlink()
