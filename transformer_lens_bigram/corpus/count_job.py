"""One pass over some text, in memory that follows its distinct pairs."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.corpus.encoding import LINE_END, Encoder
from transformer_lens_bigram.corpus.reading.text import TextReader
from transformer_lens_bigram.corpus.repeats import require_distinct
from transformer_lens_bigram.corpus.token_file import TokenFile
from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.jobs.cluster import Cluster
from transformer_lens_bigram.jobs.running import each
from transformer_lens_bigram.progress import progress_bar

_FEWEST_TO_MERGE = 2**21
_BYTES_A_UNIT = 2**21

Source = Path | str


@dataclass(frozen=True)
class Counter:
    blank: BigramCounts  # which has the vocabulary and the settings
    special_ids: list[int]
    unknown_id: int | None
    keep_tokens: bool

    def __call__(self, blocks: Iterable[np.ndarray], bar: Any) -> BigramCounts:
        """The counts of these ids, as yet with no sources."""
        tally = _Tally(len(self.blank.texts), self.special_ids)
        kept = (TokenFile.temporary(),) if self.keep_tokens else ()
        with ExitStack() as stack:
            writers = [stack.enter_context(file.writing()) for file in kept]
            for ids in blocks:
                tally.add(ids)
                for write in writers:
                    write(ids)
                bar.update(len(ids))
        return replace(
            self.blank,
            matrix=tally.merged(),
            unigrams=(tally.occurrences * tally.ordinary)[:-1],
            lines=int(tally.occurrences[LINE_END]),
            unknown=0 if self.unknown_id is None else int(tally.occurrences[self.unknown_id]),
            token_files=kept,
        )


@dataclass(frozen=True)
class CountJob:
    reader: TextReader
    encoder: Encoder
    counter: Counter

    def by_blocks(
        self, sources: list[Source], cluster: Cluster, bar: Any, **pool: int
    ) -> BigramCounts:
        """This process reads and tallies, and others tokenise."""
        with each(self.encoder, self.reader.blocks(sources), cluster, brief=True, **pool) as blocks:
            counts = self.counter(blocks, bar)
        records = [self.reader.records[source] for source in sources]
        require_distinct(records)
        return replace(counts, sources=records)

    def by_files(self, sources: list[Source], cluster: Cluster, bar: Any) -> BigramCounts:
        """Workers count whole files, and this process only adds."""
        sums: list[BigramCounts] = []
        with each(self._unit, _units(sources), cluster, brief=True) as parts:
            for part, tokens in parts:
                kept = tuple(TokenFile.holding(*file) for file in tokens)
                sums.append(replace(part, token_files=kept))
                bar.update(part.tokens)
                # An addition passes over both sides' pairs, so sums of like size go together.
                while len(sums) > 1 and 2 * sums[-1].matrix.nnz >= sums[-2].matrix.nnz:
                    sums[-2:] = [sums[-2] + sums[-1]]
        return sum(sums[1:], sums[0])

    def _unit(self, sources: list[Source]) -> tuple[BigramCounts, list[tuple[bytes, str]]]:
        if unseen := [s for s in sources if isinstance(s, Path) and not s.exists()]:
            raise InputError(f"A worker cannot see {unseen[0]}. Put the corpus on a shared disk.")
        counts = self.by_blocks(sources, None, progress_bar(False))
        tokens = [(file.path.read_bytes(), file.identity) for file in counts.token_files]
        return replace(counts, token_files=()), tokens


def _units(sources: list[Source]) -> Iterator[list[Source]]:
    unit, size = [], 0
    for source in sources:
        unit.append(source)
        size += source.stat().st_size if isinstance(source, Path) else _BYTES_A_UNIT
        if size >= _BYTES_A_UNIT or source is sources[-1]:
            yield unit
            unit, size = [], 0


class _Tally:
    """The arrays have one entry past the vocabulary, which is the one that LINE_END looks up."""

    def __init__(self, size: int, special_ids: list[int]) -> None:
        self.occurrences = np.zeros(size + 1, np.int64)
        self.ordinary = np.ones(size + 1, bool)
        self.ordinary[[i for i in (*special_ids, LINE_END) if i is not None and i < size]] = False
        self._matrix = sparse.csr_matrix((size, size), dtype=np.int64)
        self._pending: list[np.ndarray] = []
        self._last = LINE_END

    def add(self, ids: np.ndarray) -> None:
        size = self._matrix.shape[0]
        self.occurrences += np.roll(np.bincount(ids + 1, minlength=size + 1), -1)
        if self._last != LINE_END:  # a long sequence goes on from the last block
            ids = np.insert(ids, 0, self._last)
        self._last, ordinary = int(ids[-1]), self.ordinary[ids]
        unsigned = ids.astype(np.uint32 if size < 2**16 else np.uint64)  # narrow keys sort faster
        keys = unsigned[:-1] * size + unsigned[1:]
        self._pending.append(keys[ordinary[:-1] & ordinary[1:]])
        # A merge passes over all the pairs so far, so it waits for a share of as many new ones.
        if sum(map(len, self._pending)) >= max(_FEWEST_TO_MERGE, self._matrix.nnz // 4):
            self.merged()

    def merged(self) -> sparse.csr_matrix:
        if self._pending:
            keys, counts = np.unique(np.concatenate(self._pending), return_counts=True)
            shape, self._pending = self._matrix.shape, []
            firsts, seconds = np.divmod(keys.astype(np.int64), shape[0])
            starts = np.searchsorted(firsts, np.arange(shape[0] + 1))
            self._matrix += sparse.csr_matrix((counts, seconds, starts), shape=shape)
        return self._matrix
