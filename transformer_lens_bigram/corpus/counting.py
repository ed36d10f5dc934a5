"""Counting a corpus's bigrams."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from loky import cpu_count
from scipy import sparse

from transformer_lens_bigram.collector import seldom_collecting
from transformer_lens_bigram.corpus.count_job import Counter, CountJob
from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.corpus.encoding import Encoder
from transformer_lens_bigram.corpus.reading.given import (
    Corpus,
    Ids,
    StringReader,
    Strings,
    sorted_by_kind,
)
from transformer_lens_bigram.corpus.reading.text import TextReader, find_sources, report_markup
from transformer_lens_bigram.corpus.reading.token_ids import IdReader
from transformer_lens_bigram.corpus.segmenting import Segmenter
from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.jobs.cluster import Cluster
from transformer_lens_bigram.model.anatomy import Model, name_of
from transformer_lens_bigram.model.checkpoints import load_tokenizer
from transformer_lens_bigram.model.tokens.vocabulary import Vocabulary, vocabulary_of
from transformer_lens_bigram.progress import progress_bar
from transformer_lens_bigram.storage.atomic import PathLike

logger = logging.getLogger(__name__)

_WORTH_SHARING_OUT = 8  # files; about as many workers as this process can read for
_WORTH_A_PROCESS = 2**22  # bytes


@seldom_collecting()
def count_bigrams(
    model: Model | PathLike | Any,
    sources: Corpus,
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
    if not (given := sorted_by_kind(sources, column)):
        raise InputError("There is nothing to count. Give a file, a folder, strings or token ids.")
    if isinstance(given, Ids):
        if lowercase or segment not in (None, "none") or markup not in ("auto", "none"):
            raise InputError(
                "lowercase=, segment= and markup= are for text. Leave them out for ids."
            )
        counts = _count_ids(model, given, keep_tokens, progress)
    else:
        counts = _count_text(
            model,
            given,
            encoding,
            column,
            markup,
            lowercase,
            segment,
            keep_tokens,
            cluster,
            progress,
        )
    if counts.unknown_share > 0.05:
        logger.warning(
            "%.0f%% of the tokens are unknown. Check the corpus's language and --lowercase.",
            100 * counts.unknown_share,
        )
    return counts


def _count_ids(model: Any, ids: Ids, keep_tokens: bool, progress: bool) -> BigramCounts:
    vocabulary, name = vocabulary_for(model)
    reader = IdReader(ids, vocabulary.line_breaks)
    counter = _counter(vocabulary, name, keep_tokens, lowercase=False, segment="none")
    with progress_bar(progress, unit="token", unit_scale=True) as bar:
        counts = counter(reader.blocks(), bar)
    if not counts.matrix.nnz:
        raise InputError(
            "No sequence holds two ordinary tokens in a row. Give the ids as [sequence, pos]."
        )
    return replace(counts, sources=[reader.record])


def _count_text(
    model: Any,
    given: list[str] | Strings,
    encoding: str,
    column: str,
    markup: str,
    lowercase: bool | None,
    segment: str | Segmenter | None,
    keep_tokens: bool,
    cluster: Cluster,
    progress: bool,
) -> BigramCounts:
    reader: TextReader
    if isinstance(given, Strings):
        reader, names = StringReader(encoding, column, markup, strings=given.items), [given.name]
    else:
        reader, names = TextReader(encoding, column, markup), given
    found: list[Path | str] = [*names] if isinstance(given, Strings) else find_sources(names)
    vocabulary, name = vocabulary_for(model)
    if vocabulary.tokenizer is None:
        raise InputError("This model has no tokenizer, so it cannot read text. Give token ids.")
    encoder = Encoder(vocabulary, lowercase=lowercase, segment=segment)
    preparation = {"lowercase": encoder.lowercase, "segment": _segmenter_name(segment)}
    job = CountJob(reader, encoder, _counter(vocabulary, name, keep_tokens, **preparation))
    with progress_bar(progress, unit="token", unit_scale=True) as bar:
        if cluster is not None and sum(isinstance(s, Path) for s in found) >= _WORTH_SHARING_OUT:
            counts = job.by_files(found, cluster, bar)
        else:
            counts = job.by_blocks(found, cluster, bar, **_pool(segment, found))
    if not counts.unigrams.any():
        raise InputError(f"Found no text that the tokenizer knows in {', '.join(names)}.")
    report_markup(counts.sources, markup)
    return counts


def _counter(vocabulary: Vocabulary, name: str, keep_tokens: bool, **preparation: Any) -> Counter:
    blank = BigramCounts(
        matrix=sparse.csr_matrix((0, 0)),
        unigrams=np.zeros(0, np.int64),
        lines=0,
        unknown=0,
        texts=vocabulary.texts,
        tokenizer_name=name,
        preparation=preparation,
        sources=[],
    )
    special = vocabulary.special
    return Counter(blank, list(special.ids.values()), special.unknown, keep_tokens)


def _pool(segment: str | Segmenter | None, sources: list[Path | str]) -> dict[str, int]:
    if segment in (None, "none"):
        return {"threads": 2}  # one keeps the tokenizer busy while the other holds Python's lock
    # A segmenter holds that lock throughout, and some need a main thread, for its signals.
    size = sum(s.stat().st_size if isinstance(s, Path) else _WORTH_A_PROCESS for s in sources)
    return {"processes": min(cpu_count(), size // _WORTH_A_PROCESS)} if segment == "fugashi" else {}


def vocabulary_for(model: Any) -> tuple[Vocabulary, str]:
    """The tokens that counts for this model, tokenizer or name are over, and their owner's name."""
    if isinstance(model, str | os.PathLike):
        model = load_tokenizer(model)
    tokenizer = model if hasattr(model, "all_special_ids") else getattr(model, "tokenizer", None)
    if tokenizer is not None:
        return Vocabulary(tokenizer, len(tokenizer)), tokenizer.name_or_path
    if not hasattr(model, "hook_dict"):
        raise InputError("Counting needs a TransformerLens model, a tokenizer or its name.")
    return vocabulary_of(model), name_of(model)


def _segmenter_name(segment: str | Segmenter | None) -> str:
    if callable(segment):
        return getattr(segment, "__name__", type(segment).__name__)
    return segment or "none"
