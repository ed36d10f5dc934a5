"""Which of a vocabulary's tokens are words, and which end a sentence."""

import re
import unicodedata
from collections.abc import Container, Iterable, Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np
from jaxtyping import Bool

from transformer_lens_bigram.model.tokens.scripts import UNSPACED

CLOSERS = "\"'”’)\\]」』）"
_ABBREVIATION = re.compile(r" ?(Mr|Mrs|Ms|Dr|St|Mt|Prof|vs|[A-Z])")


def is_letter(char: str) -> bool:
    """Many scripts write vowels as combining marks, and some put joiners inside words."""
    return unicodedata.category(char)[0] in "LM" or char in "\u200c\u200d"


def is_letters(text: str) -> bool:
    return text.isalpha() or (bool(text) and all(map(is_letter, text)))


class WordForms:
    """A vocabulary marks where words start (" the", or "##ing") or end ("the</w>", or "un@@")."""

    def __init__(self, texts: Sequence[str]) -> None:
        def is_common(mark: str) -> bool:
            return sum(map(bool, map(re.compile(mark).search, texts))) > 0.02 * len(texts)

        self.texts = texts
        self._wordpiece = is_common(r"^##\w")
        self._end_mark = next((mark for mark in ("</w>", "@@") if is_common(rf"\w{mark}$")), None)
        self._marked = not self._wordpiece and any(re.match(r" \w", text) for text in texts)

    @cached_property
    def numbered(self) -> bool:
        """Whether these are a model's with no tokenizer, whose every token stands for a word."""
        return all(text == f"<{token_id}>" for token_id, text in enumerate(self.texts))

    @property
    def marks_ends(self) -> bool:
        return self._end_mark is not None

    @cached_property
    def expects_segmented_text(self) -> bool:
        """Whether its Japanese words mostly carry a word-start mark: they were cut with spaces."""
        words = [text for text in self.texts if len(text.strip()) > 1 and UNSPACED.match(text[-1])]
        marked = sum(text[0] == " " for text in words)
        return len(words) > len(self.texts) / 10 and marked > 0.4 * len(words)

    def spelling(self, token_id: int) -> str:
        """What the token adds to running text, with the space that its mark stands for."""
        text = self.texts[token_id]
        if self._wordpiece:
            return text[2:] if text.startswith("##") else " " + text
        if self._end_mark:
            ends = text.endswith("</w>") if self._end_mark == "</w>" else not text.endswith("@@")
            return text.removesuffix(self._end_mark) + (" " if ends else "")
        return text

    def word_numbers(self, ids: Sequence[int]) -> list[int]:
        """For each token of a text, a number that only the tokens of its word share."""
        marked = [int(self.at_word_edge(i)) for i in ids]
        return list(accumulate([0, *marked[:-1]] if self.marks_ends and ids else marked))

    def at_word_edge(self, token_id: int) -> bool:
        """Whether the token starts a word, or where the vocabulary marks ends, ends one."""
        spelling = self.spelling(token_id)
        if self.marks_ends:
            return spelling.endswith(" ")
        if spelling.startswith(" ") or not (self._marked or self._wordpiece):
            return True
        return not (self._wordpiece or self.expects_segmented_text) and bool(
            UNSPACED.match(spelling)
        )

    def is_word(self, token_id: int, lexicon: Container[str] | None = None) -> bool:
        """Whether the token is a lemma; with no lexicon, whether it is made of letters."""
        if not self.at_word_edge(token_id):
            return False
        text = self.spelling(token_id).strip()
        if lexicon is not None:
            return text in lexicon
        return self.numbered or (text[:1].isalpha() and is_letters(text))

    def word_mask(self, lexicon: Container[str] | None) -> Bool[np.ndarray, " vocabulary"]:
        return np.array([self.is_word(i, lexicon) for i in range(len(self.texts))])

    def variants_of(self, token_ids: Iterable[int]) -> Bool[np.ndarray, " vocabulary"]:
        """These tokens, and those that differ from one only in case, width or space."""
        spellings = (self.spelling(i).strip() for i in range(len(self.texts)))
        keys = [unicodedata.normalize("NFKC", text).casefold() for text in spellings]
        chosen = {keys[i] for i in token_ids if i < len(keys)}
        return np.array([key in chosen for key in keys])

    def joined(self, first: int, second: int) -> str | None:
        """The word or compound that two tokens spell, if they can spell one."""
        tail = self.spelling(second)
        if not (
            self.at_word_edge(second if self.marks_ends else first) and is_letters(tail.strip())
        ):
            return None
        if self.marks_ends:
            return self.spelling(first) + tail.strip()
        head = self.spelling(first).strip()
        return head + (tail.strip() if UNSPACED.match(tail.strip()) else tail) if head else None

    def sentence_ends(self, ids: np.ndarray) -> Bool[np.ndarray, " token"]:
        """Where sentences end in a run of ids, in which -1 ends a line."""
        always, before_word, new_word, abbreviation = self._sentence_marks
        ends = always[ids]
        ends[1:-1] |= before_word[ids[1:-1]] & new_word[ids[2:]] & ~abbreviation[ids[:-2]]
        return ends

    @cached_property
    def _sentence_marks(self) -> list[np.ndarray]:
        rules = [
            re.compile(f"[。｡！？][{CLOSERS}]*$").search,
            re.compile(f"[.!?][{CLOSERS}]*$").search,
            re.compile(f" |{UNSPACED.pattern}").match,  # NFKC turns ！ and ？ into ! and ?
            _ABBREVIATION.fullmatch,
        ]
        spellings = [self.spelling(token_id) for token_id in range(len(self.texts))]
        if self.marks_ends:
            spellings = [" " + spelling.rstrip() for spelling in spellings]
        # The extra entry is what the id -1 looks up.
        return [
            np.array([bool(rule(text)) for text in spellings] + [rule is rules[0]])
            for rule in rules
        ]
