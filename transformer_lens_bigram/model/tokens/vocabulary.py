"""The one account of a model's tokens: their exact text, and which are special or line breaks."""

import operator
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.anatomy import Model, name_of
from transformer_lens_bigram.model.tokens.cutting import Cutter, lower_cases, lowered
from transformer_lens_bigram.model.tokens.scripts import as_in_running_text
from transformer_lens_bigram.model.tokens.special_tokens import SpecialTokens, own_length
from transformer_lens_bigram.quoting import quote

Token = int | str
Tokens = Token | Iterable[Token] | Tensor
Pieces = tuple[int, ...]  # the tokens of one word
Word = Token | Pieces
Words = Word | Iterable[Word] | Tensor

# Byte-level vocabularies write a visible Latin-1 byte as itself, and the rest from U+0100 on.
_VISIBLE_BYTES = [byte for byte in range(256) if chr(byte).isprintable() and byte != 0x20]
_OTHER_BYTES = [byte for byte in range(256) if byte not in _VISIBLE_BYTES]
_TO_BYTE = {0x100 + rank: byte for rank, byte in enumerate(_OTHER_BYTES)}
_STRAY_BYTE = {0xDC00 + byte: f"<0x{byte:02X}>" for byte in range(0x80, 0x100)}
_LINE_BREAK = re.compile(r"[\n\r]|^<0x0[AD]>$")


class SeveralTokensError(InputError):
    """A text is several tokens, where one is needed."""


class Vocabulary:
    """The tokens that a model can read and rank: its tokenizer's, with no padding rows."""

    def __init__(self, tokenizer: Any, rows: int) -> None:
        self.tokenizer = tokenizer
        self.size = rows if tokenizer is None else min(rows, own_length(tokenizer))
        self.special = SpecialTokens(tokenizer, self.size)
        self.outline = self.size, repr(getattr(tokenizer, "special_tokens_map", None))
        self._cutters: dict[bool, Cutter] = {}

    def cutter(self, *, literal: bool) -> Cutter:
        """What cuts text into these tokens. With `literal`, no text is a special token."""
        if self.tokenizer is None:
            raise InputError("This model has no tokenizer, so it cannot read text. Give it one.")
        if literal not in self._cutters:
            self._cutters[literal] = Cutter(self.special, literal=literal)
        return self._cutters[literal]

    @property
    def lower_cases(self) -> bool:
        return self.tokenizer is not None and lower_cases(self.tokenizer)

    def cased(self, text: str) -> str:
        """The text in the case that the model was trained on, special tokens aside."""
        return self.special.sparing(lowered, text) if self.lower_cases else text

    @cached_property
    def line_breaks(self) -> Bool[np.ndarray, " vocabulary"]:
        return np.array([bool(_LINE_BREAK.search(text)) for text in self.texts])

    @cached_property
    def countable(self) -> Bool[np.ndarray, " vocabulary"]:
        """The tokens that a corpus's pairs can hold: no line break, and no special token."""
        ordinary = ~self.line_breaks
        ordinary[list(self.special.ids.values())] = False
        return ordinary

    @cached_property
    def texts(self) -> list[str]:
        """Each token's text. A word-start mark is a space, and half a character is `<0xE3>`."""
        if self.tokenizer is None:
            return [f"<{token_id}>" for token_id in range(self.size)]
        pieces = self.tokenizer.convert_ids_to_tokens(list(range(self.size)))
        byte_level = self.tokenizer.convert_tokens_to_string(["a", "Ġb"]) == "a b"
        literal = self.tokenizer.get_added_vocab()

        def text(token_id: int, piece: str | None) -> str:
            if piece is None or piece in literal:
                return piece or f"<{token_id}>"
            if not byte_level:
                return piece.replace("▁", " ")
            raw = piece.translate(_TO_BYTE).encode("latin-1", "backslashreplace")
            return raw.decode("utf-8", "surrogateescape").translate(_STRAY_BYTE)

        return [text(token_id, piece) for token_id, piece in enumerate(pieces)]

    @cached_property
    def splits_characters(self) -> bool:
        return "<0xE3>" in self._ids

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {text: token_id for token_id, text in enumerate(self.texts)}

    def id_of(self, token: Token) -> int:
        """The id of a token given by id or by its text."""
        if isinstance(token, str):
            return self._id_of_text(token)
        if isinstance(token, bool) or not hasattr(token, "__index__"):
            raise InputError(f"A token is an id or the text of one token, not {token!r}.")
        token_id = operator.index(token)
        if not 0 <= token_id < self.size:
            raise InputError(f"Token id {token_id} is outside the range 0 to {self.size - 1}.")
        return token_id

    def ids_of(self, tokens: Tokens) -> Int[Tensor, " token"]:
        """The ids of one token or a flat sequence of them, on the CPU."""
        items = list(_listed(tokens))
        if not (set(map(type, items)) == {int} and min(items) >= 0 and max(items) < self.size):
            items = list(map(self.id_of, items))
        return torch.from_numpy(np.array(items, np.int64))

    def pieces_of(self, words: Words) -> list[Pieces]:
        """The tokens of each word, which is a token, a text of several, or a tuple of ids."""
        return [self._pieces(word) for word in _listed(words)]

    def _pieces(self, word: Any) -> Pieces:
        if isinstance(word, tuple) and word:
            return tuple(map(self.id_of, word))
        try:
            return (self.id_of(word),)
        except SeveralTokensError:
            return tuple(self.inside_text(unicodedata.normalize("NFC", word)))

    def id_of_word(self, word: str) -> int:
        return self._id_of_text(as_in_running_text(word))

    def inside_text(self, text: str) -> list[int]:
        """The tokens of a part of a text. One that starts with a bare word opens its text."""
        if not text:
            return []
        cutter, unknown, cased = self.cutter(literal=False), self.special.unknown, self.cased(text)
        (ids,) = cutter.ids([cased])
        # SentencePiece puts a word-start mark before whatever it is given, so give it more.
        for anchor in ("1", "a", "。") if as_in_running_text(text) == text else ():
            before, whole = cutter.ids([anchor, anchor + cased])
            if unknown not in before and whole[: len(before)] == before != whole:
                ids = whole[len(before) :]
                break
        if any(i >= self.size or i == unknown for i in ids):
            raise InputError(f"Part of {quote(text[:60])} is not in the vocabulary.")
        return ids

    def _id_of_text(self, text: str) -> int:
        if self.tokenizer is None:
            raise InputError("This model has no tokenizer. Give token ids, not text.")
        for spelling in (text, text.replace("▁", " ")):
            if spelling in self._ids:
                return self._ids[spelling]
        # The tokenizer may spell it otherwise: lower-cased, normalised, or with a word-start mark.
        normal = unicodedata.normalize("NFC", self.cased(text))
        if normal in self._ids:
            return self._ids[normal]
        (ids,) = self.cutter(literal=False).ids([normal])
        if any(i >= self.size or i in self.special.ids.values() for i in ids):
            raise InputError(f"{quote(text)} is not in the vocabulary. Try another token.")
        if len(ids) == 2 and self.texts[ids[0]] == " " and not text[0].isspace():
            ids = ids[1:]  # SentencePiece put a lone word-start mark before it
        if len(ids) == 1:
            return ids[0]
        pieces = ", ".join(quote(self.texts[i]) for i in ids[:20]) or "none"
        raise (SeveralTokensError if ids else InputError)(
            f"{quote(text[:200])} is not one token; its pieces are {pieces}. Ask for one."
        )


def _listed(given: Any) -> Iterable[Any]:
    items = given.tolist() if hasattr(given, "tolist") else given
    return [items] if isinstance(items, str) or not isinstance(items, Iterable) else items


def first_tokens(words: Iterable[Pieces]) -> Int[Tensor, " word"]:
    return torch.tensor([pieces[0] for pieces in words], dtype=torch.long)


def spelt(texts: Sequence[str], pieces: Iterable[int]) -> str:
    """The text of some tokens of the vocabulary `texts`."""
    return text_of(texts[token_id] for token_id in pieces)


def text_of(pieces: Iterable[str]) -> str:
    """Several tokens' texts as one, with the halves of a character put together."""

    def character(run: re.Match[str]) -> str:
        raw = bytes.fromhex(re.sub("<0x|>", "", run[0]))
        return raw.decode("utf-8", "surrogateescape").translate(_STRAY_BYTE)

    return re.sub("(<0x[0-9A-F]{2}>)+", character, "".join(pieces))


def has_own_outputs(model: Model) -> bool:
    """Whether its outputs are its next tokens, and not classes as in modular addition."""
    outputs = getattr(model.cfg, "d_vocab_out", -1)
    return model.tokenizer is not None or outputs in (vocabulary_of(model).size, -1, None)


def require_own_outputs(model: Model) -> None:
    if not has_own_outputs(model):
        size, outputs = vocabulary_of(model).size, model.cfg.d_vocab_out
        raise InputError(
            f"{name_of(model)} reads {size} tokens but has {outputs} outputs, so those are not its "
            "next tokens. Use a model whose d_vocab_out is its d_vocab."
        )


_VOCABULARIES: WeakKeyDictionary[Model, Vocabulary] = WeakKeyDictionary()


def vocabulary_of(model: Model) -> Vocabulary:
    known, tokenizer = _VOCABULARIES.get(model), model.tokenizer
    fresh = Vocabulary(tokenizer, model.cfg.d_vocab)
    # Users often add tokens, or name a BOS, after loading.
    if known is None or known.tokenizer is not tokenizer or known.outline != fresh.outline:
        known = _VOCABULARIES[model] = fresh
    return known
