"""Parsing many sentences in batches, which are kept so that a stopped run can go on."""

import json
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.jobs.cluster import Cluster
from transformer_lens_bigram.jobs.running import each
from transformer_lens_bigram.progress import progress_bar
from transformer_lens_bigram.storage.atomic import write_text, writing_to
from transformer_lens_bigram.storage.header import Format
from transformer_lens_bigram.treebank.parsing.filters import Filter
from transformer_lens_bigram.treebank.parsing.parser import (
    Outcome,
    describe,
    load_parser,
    parse_batch,
)
from transformer_lens_bigram.treebank.sentence import Sentence

FORMAT = Format("parsed sentences", version=1)

_BATCH = 500  # sentences
_WORTH_A_PROCESS = 300_000  # characters, which take about as long as starting one


def hash_of(parts: Iterable[Any]) -> str:
    hashed = xxhash.xxh3_128()
    for part in parts:
        hashed.update(f"{part}\n".encode())
    return hashed.hexdigest()


@dataclass(frozen=True)
class ParseJob:
    parser: str
    rules: Filter
    identity: dict[str, str]
    folder: Path | None

    def __call__(self, texts: list[str]) -> list[Outcome]:
        if describe(load_parser(self.parser)) != self.identity:
            raise InputError(
                f"A worker has another version of {self.parser} or of spaCy. Start the workers "
                "again, from the same environment as this program."
            )
        return parse_batch(self.parser, self.rules, texts)

    def run(
        self, texts: list[str], enough: int, cluster: Cluster, processes: int, progress: bool
    ) -> tuple[list[Sentence], Counter[str]]:
        """The first `enough` texts that pass, and the rules that removed others before them."""
        batches = [texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH)]
        saved = [self._saved(batch) for batch in batches]
        unparsed = [batch for batch, known in zip(batches, saved, strict=True) if known is None]
        likely = len(texts) if self.rules.plain else min(enough, len(texts))
        size = sum(len(text) for batch in unparsed[: -(-likely // _BATCH)] for text in batch)
        processes = min(processes, size // _WORTH_A_PROCESS)
        passed, broken = list[Sentence](), Counter[str]()
        with (
            each(self, unparsed, cluster, brief=True, processes=processes) as new,
            progress_bar(progress, total=likely, desc="Parsing", unit=" sentences") as bar,
        ):
            for batch, known in zip(batches, saved, strict=True):
                for outcome in known or self._keep(batch, next(new)):
                    if isinstance(outcome, str):
                        broken[outcome] += 1
                    else:
                        passed.append(Sentence(**outcome))
                    bar.update()
                    if len(passed) == enough:
                        return passed, broken
        return passed, broken

    def _path(self, batch: list[str]) -> Path | None:
        return self.folder and self.folder / f"{hash_of([self.identity, self.rules, *batch])}.json"

    def _saved(self, batch: list[str]) -> list[Outcome] | None:
        if (path := self._path(batch)) and path.exists():
            with suppress(InputError):  # damaged, and quick to make again
                return FORMAT.parse(path.read_bytes(), path)["outcomes"]
        return None

    def _keep(self, batch: list[str], outcomes: list[Outcome]) -> list[Outcome]:
        if path := self._path(batch):
            with writing_to(path):
                path.parent.mkdir(exist_ok=True)
            write_text(json.dumps(FORMAT.fields(outcomes=outcomes)), path)
        return outcomes
