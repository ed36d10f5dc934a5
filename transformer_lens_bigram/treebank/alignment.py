"""Which of a model's tokens make up each word of a sentence."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache
from itertools import groupby

import numpy as np
from jaxtyping import Int

from transformer_lens_bigram.model.fast.slicing import slices_of
from transformer_lens_bigram.model.tokens.cutting import lowered
from transformer_lens_bigram.model.tokens.vocabulary import Vocabulary
from transformer_lens_bigram.model.tokens.words import WordForms
from transformer_lens_bigram.quoting import quote
from transformer_lens_bigram.treebank.sentence import Sentence, Span, spaced

_BYTE = re.compile("<0x([0-9A-F]{2})>")


@dataclass(frozen=True, slots=True)
class Aligned:
    """A sentence's token ids, and each word's first token and one past its last."""

    ids: Int[np.ndarray, " token"]
    ranges: Int[np.ndarray, "word 2"]
    unknown: int  # how many words have an unknown token

    @property
    def merged(self) -> int:
        """How many words have the same tokens as the word before."""
        return int((self.ranges[1:] == self.ranges[:-1]).all(1).sum())

    def between(self, before: list[int], after: list[int]) -> "Aligned":
        ids = np.array([*before, *self.ids.tolist(), *after], np.int32)
        return Aligned(ids, self.ranges + len(before), self.unknown)


def align(vocabulary: Vocabulary, sentences: Sequence[Sentence]) -> Iterator[Aligned | str]:
    """Each sentence's tokens, with no special ones, or the reason why it cannot be read."""
    forms, cutter = WordForms(vocabulary.texts), vocabulary.cutter(literal=True)
    special = set(vocabulary.special.ids.values())
    for block in slices_of(len(sentences), 1000):
        read = [
            spaced(sentence.words)
            if forms.expects_segmented_text
            else (sentence.text, sentence.spans)
            for sentence in sentences[block]
        ]
        texts = [lowered(text) if vocabulary.lower_cases else text for text, _ in read]
        for sentence, text, (_, spans), (ids, offsets, _) in zip(
            sentences[block], texts, read, cutter.cuts(texts), strict=True
        ):
            if max(ids, default=0) >= vocabulary.size:
                yield "the model has no embedding for one of its tokens"
                continue
            if offsets is None:
                offsets = _matched_offsets(text, spans, ids, forms, vocabulary.special.unknown)
            yield _by_word(sentence, spans, ids, offsets, special)


def _by_word(
    sentence: Sentence,
    spans: Sequence[Span],
    ids: list[int],
    offsets: Sequence[Span],
    special: set[int],
) -> Aligned | str:
    solid = [place for place, (start, end) in enumerate(offsets) if start < end]
    starts, ends = ([offsets[place][side] for place in solid] for side in (0, 1))
    ranges = []
    for word, (start, end) in zip(sentence.words, spans, strict=True):
        first, stop = bisect_right(ends, start), bisect_left(starts, end)
        if first >= stop or start == end:
            return f"the tokenizer gives the word {quote(word)} no token"
        ranges.append((solid[first], solid[stop - 1] + 1))
    # Ordinary text becomes a special token only where the tokenizer has no token for it.
    unread = not special.isdisjoint(ids)
    unknown = sum(not special.isdisjoint(ids[a:b]) for a, b in ranges) if unread else 0
    return Aligned(np.array(ids, np.int32), np.array(ranges, np.int32), unknown)


@cache
def _skeleton(char: str) -> str:
    """A character as it is under most normalisations, and nothing if it is a space or unseen."""
    parts = unicodedata.normalize("NFKD", char).casefold()
    return "".join(part for part in parts if unicodedata.category(part)[0] not in "ZC")


def _token_bytes(spelling: str) -> bytes:
    parts = enumerate(_BYTE.split(spelling))
    return b"".join(bytes.fromhex(part) if place % 2 else part.encode() for place, part in parts)


def _spelt(pieces: list[bytes]) -> list[tuple[str, set[int]]]:
    """The skeleton that the tokens spell, each letter with the tokens that hold its bytes."""
    owners, start = [token for token, piece in enumerate(pieces) for _ in piece], 0
    letters = []
    for char in b"".join(pieces).decode(errors="surrogateescape"):
        held = set(owners[start : (start := start + len(char.encode(errors="surrogateescape")))])
        letters += [(letter, held) for letter in _skeleton(char)]
    return letters


def _matched_offsets(
    text: str, spans: Sequence[Span], ids: list[int], forms: WordForms, unknown: int | None
) -> list[Span]:
    """Offsets for a tokenizer that gives none, from the tokens' own spelling."""
    spelt = _spelt([b"" if i == unknown else _token_bytes(forms.spelling(i)) for i in ids])
    written = [(letter, place) for place, char in enumerate(text) for letter in _skeleton(char)]
    ours, theirs = ([letter for letter, _ in letters] for letters in (spelt, written))
    offsets = [(0, 0)] * len(ids)
    for in_tokens, in_text, size in SequenceMatcher(
        None, ours, theirs, False
    ).get_matching_blocks():
        for step in range(size):
            char = written[in_text + step][1]
            for token in spelt[in_tokens + step][1]:
                offsets[token] = (offsets[token][0] if offsets[token][1] else char, char + 1)

    # Unknown tokens stand for the text that their neighbours leave between them.
    lettered = {token for _, held in spelt for token in held}
    visible = [place for place, i in enumerate(ids) if i == unknown or place in lettered]
    for matched, group in groupby(visible, lambda place: offsets[place][1] > 0):
        if matched:
            continue
        run = list(group)
        left = max((end for _, end in offsets[: run[0]]), default=0)
        right = min((start for start, end in offsets[run[-1] :] if end), default=len(text))
        clipped = ((max(start, left), min(end, right)) for start, end in dict.fromkeys(spans))
        gaps = [(start, end) for start, end in clipped if start < end]
        if len(gaps) == len(run):
            for place, gap in zip(run, gaps, strict=True):
                offsets[place] = gap
        elif gaps and 1 in (len(gaps), len(run)):
            for place in run:
                offsets[place] = (gaps[0][0], gaps[-1][1])
    return offsets
