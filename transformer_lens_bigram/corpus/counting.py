"""Counting a corpus's bigrams."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
from loky import cpu_count
from scipy import sparse

from transformer_lens_bigram.collector import seldom_collecting
from transformer_lens_bigram.corpus.count_job import CountJob
from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.corpus.encoding import Encoder
from transformer_lens_bigram.corpus.segmenting import Segmenter
from transformer_lens_bigram.corpus.text import TextReader, find_sources, report_markup
from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.jobs.cluster import Cluster
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.loading import load_tokenizer
from transformer_lens_bigram.progress import progress_bar
from transformer_lens_bigram.storage.atomic import PathLike, Sources, listed

logger = logging.getLogger(__name__)

_WORTH_SHARING_OUT = 8  # files; about as many workers as this process can read for
_WORTH_A_PROCESS = 2**22  # bytes


@seldom_collecting()
def count_bigrams(
    model: Model | PathLike | Any,
    sources: Sources,
    *,
    encoding: str = "utf-8",
    column: str = "text",
    markup: str = "auto",
    lowercase: bool | None = None,
    segment: str | Segmenter | None = None,
    keep_tokens: bool = True,
    cluster: Cluster = None,
    progress: bool = False,
) -> BigramCounts:
    """Count how often each token follows each other within the lines of a corpus.

    Args:
        model: A model, a tokenizer, or the name of either. Only the tokenizer is used.
        sources: Text files, folders, globs, or data sets as `hf:NAME:CONFIG:SPLIT`.
        encoding: The files' text encoding.
        column: The column or key that holds the text, where a source has records.
        markup: What to undo: "wikitext", "wikiextractor", "wrapped" lines, "none", or "auto".
        lowercase: Whether to lower-case the text. By default, only if the model needs it.
        segment: What cuts a line into words first: "fugashi", a function from a line to its words,
            "file.py:name" for one, or "none" for text that is cut already.
        keep_tokens: Whether to keep the ids in a temporary file. Evaluating context words and
            phrases needs them.
        cluster: A Dask cluster, its client or its address. It reads a corpus of many files itself,
            and otherwise tokenises what this process reads.
        progress: Whether to show progress bars.
    """
    if not (names := listed(sources)):
        raise InputError("There is nothing to count. Give a file, a folder or a glob.")
    reader, found = TextReader(encoding, column, markup), find_sources(names)
    tokenizer = _tokenizer(model)
    encoder = Encoder(tokenizer, lowercase=lowercase, segment=segment)
    blank = BigramCounts(
        matrix=sparse.csr_matrix((0, 0)),
        unigrams=np.zeros(0, np.int64),
        lines=0,
        unknown=0,
        texts=encoder.texts,
        tokenizer_name=tokenizer.name_or_path,
        preparation={"lowercase": encoder.lowercase, "segment": _segmenter_name(segment)},
        sources=[],
    )
    special = encoder.special
    job = CountJob(reader, encoder, blank, list(special.ids.values()), special.unknown, keep_tokens)
    with progress_bar(progress, unit="token", unit_scale=True) as bar:
        if cluster is not None and sum(isinstance(s, Path) for s in found) >= _WORTH_SHARING_OUT:
            counts = job.by_files(found, cluster, bar)
        else:
            counts = job.by_blocks(found, cluster, bar, **_pool(segment, found))
    if not counts.unigrams.any():
        raise InputError(f"Found no text that the tokenizer knows in {', '.join(names)}.")
    report_markup(counts.sources, markup)
    if counts.unknown_share > 0.05:
        logger.warning(
            "%.0f%% of the tokens are unknown. Check the corpus's language and --lowercase.",
            100 * counts.unknown_share,
        )
    return counts


def _pool(segment: str | Segmenter | None, sources: list[Path | str]) -> dict[str, int]:
    if segment in (None, "none"):
        return {"threads": 2}  # one keeps the tokenizer busy while the other holds Python's lock
    # A segmenter holds that lock throughout, and some need a main thread, for its signals.
    size = sum(s.stat().st_size if isinstance(s, Path) else _WORTH_A_PROCESS for s in sources)
    return {"processes": min(cpu_count(), size // _WORTH_A_PROCESS)} if segment == "fugashi" else {}


def _tokenizer(model: Any) -> Any:
    if isinstance(model, str | os.PathLike):
        return load_tokenizer(model)
    tokenizer = model if hasattr(model, "all_special_ids") else getattr(model, "tokenizer", None)
    if tokenizer is None:
        raise InputError("Counting needs a tokenizer, its name, or a model that has one.")
    return tokenizer


def _segmenter_name(segment: str | Segmenter | None) -> str:
    if callable(segment):
        return getattr(segment, "__name__", type(segment).__name__)
    return segment or "none"
