"""How often each token follows each other, and the file that holds it."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
import xxhash
from jaxtyping import Int
from scipy import sparse

from transformer_lens_bigram.corpus.repeats import require_disjoint
from transformer_lens_bigram.corpus.token_file import TokenFile, saving_beside
from transformer_lens_bigram.errors import InputError, TooLittleError
from transformer_lens_bigram.model.anatomy import Model, name_of
from transformer_lens_bigram.model.tokens.vocabulary import require_own_outputs, vocabulary_of
from transformer_lens_bigram.model.tokens.words import WordForms
from transformer_lens_bigram.quoting import quote
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike, absolute, check_writable
from transformer_lens_bigram.storage.header import Format
from transformer_lens_bigram.storage.tensors import load_tensors, require_replaceable, save_tensors

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT = Format("bigram counts", version=1)
_SHOWN = 20


@dataclass(frozen=True, eq=False, repr=False)
class BigramCounts(Result):
    """A corpus's counts over a tokenizer's vocabulary. Those of two corpora add up with `+`.

    Attributes:
        matrix: The sparse counts of pairs, as `[first, second]`.
        unigrams: Each token's count. Special and unknown tokens are in neither array.
        unknown: How many of the corpus's tokens were unknown to the tokenizer.
        texts: The vocabulary, by id.
        preparation: What was done to the text before the tokenizer saw it.
        sources: Each source's name, its markup, and a hash of its content.
    """

    matrix: sparse.csr_matrix
    unigrams: Int[np.ndarray, " vocabulary"]
    lines: int
    unknown: int
    texts: list[str]
    tokenizer_name: str
    preparation: dict[str, Any]
    sources: list[dict[str, str]]
    token_files: tuple[TokenFile, ...] = field(default=())

    @property
    def tokens(self) -> int:
        """How many tokens were counted, unknown ones included."""
        return int(self.unigrams.sum()) + self.unknown

    @property
    def unknown_share(self) -> float:
        """The share of the tokens that were unknown to the tokenizer."""
        return self.unknown / self.tokens

    @property
    def fingerprint(self) -> str:
        """A hash of the vocabulary."""
        return hashlib.sha256(json.dumps(self.texts).encode()).hexdigest()[:16]

    @property
    def digest(self) -> str:
        """A hash that is the same for the same counts, whatever files they came from."""
        matrix, hashed = self.matrix.sorted_indices(), xxhash.xxh3_128()
        for array in (matrix.indptr, matrix.indices, matrix.data, self.unigrams):
            hashed.update(np.ascontiguousarray(array, np.int64).data)
        return hashed.hexdigest()

    @cached_property
    def forms(self) -> WordForms:
        """Which tokens of the vocabulary start, end or spell words."""
        return WordForms(self.texts)

    def __repr__(self) -> str:
        more = f" and {len(self.sources) - 1:,} more" if len(self.sources) > 1 else ""
        origin = f", from {self.sources[0]['name']}{more}" if self.sources else ""
        return (
            f"{self.tokens:,} tokens ({self.unknown_share:.2%} unknown) in {self.lines:,} lines, "
            f"{self.matrix.nnz:,} distinct pairs{origin}"
        )

    def _shown(self) -> tuple[pd.DataFrame, list[str]]:
        return self.to_dataframe(_SHOWN), [repr(self)]

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Draw the most frequent pairs, and save that to any `path`."""
        table = self.to_dataframe(_SHOWN)
        names = table["first"].map(quote) + " " + table["second"].map(quote)
        return self._dots(table.assign(pair=names), path, label="pair", value="count")

    def to_dataframe(self, most: int | None = None) -> pd.DataFrame:
        """One row for each pair, the most frequent first, up to `most` rows if that is given."""
        pairs, texts = self.matrix.tocoo(), np.array(self.texts, dtype=object)
        order = (
            pd.Series(pairs.data).nlargest(most).index
            if most
            else np.argsort(-pairs.data, kind="stable")
        )
        first, second = pairs.row[order], pairs.col[order]
        columns = {"first": texts[first], "second": texts[second]}
        return pd.DataFrame(
            columns | {"first_id": first, "second_id": second, "count": pairs.data[order]}
        )

    def __add__(self, other: "BigramCounts") -> "BigramCounts":
        if not isinstance(other, BigramCounts):
            return NotImplemented
        if (self.texts, self.preparation) != (other.texts, other.preparation):
            own, its = (
                f"{c.tokenizer_name} ({len(c.texts):,} tokens) with {c.preparation}"
                for c in (self, other)
            )
            raise InputError(
                f"Counts by {own} cannot be added to counts by {its}. Count both alike."
            )
        if other is not self:  # `counts + counts` can only be meant
            require_disjoint(self, other)
        both_kept = self.token_files and other.token_files
        return replace(
            self,
            matrix=self.matrix + other.matrix,
            unigrams=self.unigrams + other.unigrams,
            lines=self.lines + other.lines,
            unknown=self.unknown + other.unknown,
            sources=self.sources + other.sources,
            token_files=self.token_files + other.token_files if both_kept else (),
        )

    def __radd__(self, other: Any) -> "BigramCounts":
        return self if other == 0 else NotImplemented  # where `sum` starts

    def require_vocabulary(self, texts: list[str], owner: str) -> None:
        """One vocabulary may run longer than the other, but only by tokens that never occur."""
        shared = min(len(texts), len(self.texts))
        if texts[:shared] != self.texts[:shared] or self.unigrams[shared:].any():
            if self.forms.numbered:
                raise InputError(
                    f"These counts are of a model with {len(self.texts)} tokens and no tokenizer, "
                    f"which {owner} is not. Count the ids again with {owner}."
                )
            raise InputError(
                f"These counts were made with the tokenizer of {self.tokenizer_name}, which is "
                f"not that of {owner}. Count the corpus again with {owner}."
            )

    def require_model(self, model: Model) -> None:
        """Refuse a model that has another tokenizer."""
        require_own_outputs(model)
        self.require_vocabulary(vocabulary_of(model).texts, name_of(model))

    def token_blocks(self) -> Iterator[Int[np.ndarray, " token"]]:
        """The corpus again, in blocks of whole lines, with -1 after each line."""
        if not self.token_files:
            raise TooLittleError(
                "These counts did not keep their tokens, which context words and phrases need. "
                "Count again without --no-tokens (keep_tokens=True in Python)."
            )
        return _whole_lines(block for file in self.token_files for block in file.blocks())

    def save(self, path: PathLike) -> None:
        """Write the counts to `path`, and any kept tokens to `path` + ".tokens.parquet"."""
        require_replaceable(path, FORMAT)
        arrays = {name: getattr(self.matrix, name) for name in ("data", "indices", "indptr")}
        arrays["unigrams"] = self.unigrams
        arrays["texts"] = np.frombuffer(bytearray(json.dumps(self.texts).encode()), np.uint8)
        with saving_beside(check_writable(path), self.token_files) as token_file:
            save_tensors(
                path,
                FORMAT,
                {name: torch.from_numpy(array) for name, array in arrays.items()},
                tokenizer={"name": self.tokenizer_name, "fingerprint": self.fingerprint},
                settings=self.preparation,
                sources=self.sources,
                lines=self.lines,
                unknown=self.unknown,
                token_file=token_file,
            )


def _whole_lines(blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """A long sequence of ids is kept in several blocks."""
    held = []
    for block in blocks:
        held.append(block)
        if block[-1] < 0:
            yield np.concatenate(held)
            held = []


def is_saved_counts(source: str) -> bool:
    """A safetensors file opens with a length of eight bytes, then JSON."""
    path = Path(source).expanduser()
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(10)[4:] == b'\0\0\0\0{"'


def load_counts(path: PathLike, model: Model | None = None) -> BigramCounts:
    """Read the counts saved at `path`. Given a `model`, refuse those of another tokenizer."""
    path = absolute(path)
    tensors, header = load_tensors(path, FORMAT)
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    texts, kept = json.loads(arrays["texts"].tobytes()), header["token_file"]
    counts = BigramCounts(
        matrix=sparse.csr_matrix(
            (arrays["data"], arrays["indices"], arrays["indptr"]), shape=(len(texts), len(texts))
        ),
        unigrams=arrays["unigrams"],
        lines=header["lines"],
        unknown=header["unknown"],
        texts=texts,
        tokenizer_name=header["tokenizer"]["name"],
        preparation=header["settings"],
        sources=header["sources"],
        token_files=(TokenFile.beside(path, kept),) if kept else (),
    )
    if model is not None:
        counts.require_model(model)
    return counts
