"""The counts of a corpus that is given as text, as saved counts, or as some of each."""

from pathlib import Path
from typing import Any

from transformer_lens_bigram.corpus.counting import count_bigrams, vocabulary_for
from transformer_lens_bigram.corpus.counts import BigramCounts, is_saved_counts, load_counts
from transformer_lens_bigram.corpus.reading.text import DATA_SET, find_sources
from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.storage.atomic import Sources

READING = ("encoding", "column", "markup", "lowercase", "segment")


def sorted_out(sources: Sources) -> tuple[list[str], list[str]]:
    """The sources that are saved counts, and those that are text."""
    saved: list[str] = []
    text: list[str] = []
    for name in map(str, find_sources(sources)):
        (saved if is_saved_counts(name) else text).append(name)
    return saved, text


def _as_name(name: str) -> Path | str:
    """A path is never taken for text."""
    return name if name.startswith(DATA_SET) else Path(name)


def gather_counts(model: Any, sources: Sources | BigramCounts, **options: Any) -> BigramCounts:
    """The sum of them all. The options are those of `count_bigrams`."""
    parts = [sources] if isinstance(sources, BigramCounts) else []
    saved, text = sorted_out([] if isinstance(sources, BigramCounts) else sources)
    parts += map(load_counts, saved)
    if parts and not text and (reading := options.keys() & READING):
        raise InputError(f"--{min(reading)} cannot change saved counts. Count the text again.")
    vocabulary, name = vocabulary_for(model)
    for part in parts:
        part.require_vocabulary(vocabulary.texts, name)
    if text or not parts:
        parts.append(count_bigrams(model, list(map(_as_name, text)), **options))
    return sum(parts[1:], parts[0])
