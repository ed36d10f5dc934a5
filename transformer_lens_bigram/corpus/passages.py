"""Stretches of running text, from a corpus in any of its forms."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from transformer_lens_bigram.corpus.counting import count_bigrams
from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.corpus.gathering import gather_counts
from transformer_lens_bigram.corpus.reading.given import Corpus, Strings, sorted_by_kind
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.tokens.unknown import require_mostly_known

Texts = Corpus | BigramCounts


class Passage(NamedTuple):
    """Some tokens of a line. `line`, of those with text, and the place `start` count from 1."""

    line: int
    start: int
    ids: list[int]


def counted(model: Model, texts: Texts) -> BigramCounts:
    """The counts, with their tokens, of anything that `count_bigrams` reads, or of saved ones."""
    given: Any = list(texts) if isinstance(texts, Iterator) else texts
    kind = None if isinstance(given, BigramCounts) else sorted_by_kind(given, "text")
    if kind is None or isinstance(kind, list):
        counts = gather_counts(model, given)
    else:  # typed texts are read as they are, though they may look like wrapped lines
        is_typed = isinstance(kind, Strings) and isinstance(given, list | tuple | pd.Series)
        counts = count_bigrams(model, given, markup="none" if is_typed else "auto")
    counts.require_model(model)
    require_mostly_known(counts.unknown_share, "the texts' tokens")
    return counts


def _by_block(counts: BigramCounts) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each block's ids, and each token's line and place in it, from 1. A line's end has place 0."""
    before = 0
    for ids in counts.token_blocks():
        every, is_end = np.arange(len(ids)), ids < 0
        places = every - np.maximum.accumulate(np.where(is_end, every, -1))
        lines = before + np.cumsum(places == 1)
        yield ids, lines, places
        before = lines[-1]


def sampled_passages(counts: BigramCounts, length: int, tokens: int, seed: int) -> list[Passage]:
    """Lines, cut into parts of 2 to `length` tokens, drawn until they hold so many. In order."""
    random, drawn = np.random.default_rng(seed), []
    share = (2 * tokens + 32 * length) / counts.tokens
    for ids, lines, places in _by_block(counts):
        starts = np.flatnonzero((places % length == 1) & (np.roll(places, -1) > 1))
        keys = random.random(len(starts))
        for start, key in zip(starts[keys < share], keys[keys < share], strict=True):
            part = ids[start : start + length]
            own = part[np.cumsum(part < 0) == 0].tolist()
            drawn.append((key, Passage(int(lines[start]), int(places[start]), own)))
    passages = [passage for _, passage in sorted(drawn)]
    held = np.cumsum([0, *(len(passage.ids) for passage in passages)])
    return sorted(passages[: np.searchsorted(held, tokens)])


def also_in(counts: BigramCounts, passages: list[Passage], length: int) -> list[Passage]:
    """Those that the corpus has too, when it is cut to the same `length`, as often as it has."""
    factors = np.random.default_rng(0).integers(2**63, size=length).astype(np.uint64)
    keys = [
        ((np.array(p.ids) + 1).astype(np.uint64) * factors[: len(p.ids)]).sum() for p in passages
    ]
    held = Counter[np.uint64]()
    for ids, _, places in _by_block(counts):
        terms = (ids + 1).astype(np.uint64) * factors[(places - 1) % length]
        if len(starts := np.flatnonzero(places % length == 1)):
            sums = np.add.reduceat(terms, starts)
            held.update(sums[np.isin(sums, keys)])
    found = []
    for key, passage in zip(keys, passages, strict=True):
        held[key] -= 1
        if held[key] >= 0:
            found.append(passage)
    return found


def before_occurrences(
    counts: BigramCounts, token_id: int, length: int, count: int, seed: int
) -> list[list[int]]:
    """The tokens before some of a token's occurrences: each text once, and one for each line."""
    random, drawn = np.random.default_rng(seed), []
    for ids, lines, places in _by_block(counts):
        found: Int[np.ndarray, " found"] = random.permutation(np.flatnonzero(ids == token_id))
        found = found[np.unique(lines[found], return_index=True)[1]]
        keys = random.random(len(found))
        for best in keys.argsort()[: 4 * count]:
            at = found[best]
            drawn.append((keys[best], tuple(ids[at - min(length, places[at] - 1) : at].tolist())))
    return list(map(list, dict.fromkeys(text for _, text in sorted(drawn))))[:count]
