"""Cutting text into token ids: always the same ids, by the quickest route that is right."""

import json
import threading
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.tokens.special_tokens import SpecialTokens

_IN_PYTHON = threading.Lock()  # a tokenizer that is written in Python may be unsafe in two threads


class Cut(NamedTuple):
    """A text's tokens. Only a compiled tokenizer gives their places and the numbers of words."""

    ids: list[int]
    offsets: list[tuple[int, int]] | None = None
    words: list[int] | None = None


class Cutter:
    """Adds no token. With `literal`, a text's own "[SEP]" is ordinary text, and not that token."""

    def __init__(self, special: SpecialTokens, *, literal: bool) -> None:
        self._special, self._literal, tokenizer = special, literal, special.tokenizer
        self._sentencepiece = _sentencepiece_of(tokenizer)
        self._core = None if self._sentencepiece else _compiled_core(special)
        if self._core:
            self._core.encode_special_tokens = literal
        elif tokenizer.init_kwargs.get("sp_model_kwargs", {}).get("enable_sampling"):
            raise InputError(
                f"The tokenizer of {tokenizer.name_or_path} cuts text at random. Take "
                "enable_sampling out of its tokenizer_config.json."
            )

    def ids(self, texts: list[str]) -> list[list[int]]:
        if self._core:
            found = self._core.encode_batch_fast(texts, add_special_tokens=False)
            return [encoding.ids for encoding in found]
        if self._sentencepiece:
            return self._by_sentencepiece(texts)
        if self._literal:  # some tokenizers keep a special token whole whatever they are told
            texts = [self._special.broken_up(text) for text in texts]
        with _IN_PYTHON:
            options = {"add_special_tokens": False, "verbose": False}
            return self._special.tokenizer(texts, **options)["input_ids"] if texts else []

    def cuts(self, texts: list[str]) -> list[Cut]:
        if not self._core:
            return list(map(Cut, self.ids(texts)))
        found = self._core.encode_batch(texts, add_special_tokens=False)
        return [Cut(encoding.ids, encoding.offsets, encoding.word_ids) for encoding in found]

    def _by_sentencepiece(self, texts: list[str]) -> list[list[int]]:
        rows = self._sentencepiece.encode(texts)
        for row, text in zip(rows, [] if self._literal else texts, strict=False):
            first, *rest = self._special.split(text)
            if rest:
                row[:] = self._sentencepiece.encode(first)
                for mark, after in zip(rest[::2], rest[1::2], strict=True):
                    row += [self._special.ids[mark], *self._sentencepiece.encode(after)]
        return rows

    def identity(self) -> str:
        """The same for two cutters only if they cut every text alike."""
        tokenizer = self._special.tokenizer
        rules = self._core.to_str() if self._core else tokenizer.name_or_path
        return xxhash.xxh3_128_hexdigest(f"{lower_cases(tokenizer)} {rules}".encode())


def lower_cases(tokenizer: Any) -> bool:
    """Whether text must be lower-cased first. T5-style tokenizers say so, but do not do it."""
    stated = tokenizer.init_kwargs.get("do_lower_case", False)
    return bool(getattr(tokenizer, "do_lower_case", False) or stated)


def lowered(text: str) -> str:
    """In lower case, with every character in its place: İ would become two."""
    return text.replace("İ", "I").lower()


def _compiled_core(special: SpecialTokens) -> Any:
    """A copy of the tokenizer's core, unless a model's own class may do more than call that."""
    tokenizer = special.tokenizer
    core = getattr(tokenizer, "backend_tokenizer", None)
    if core is None or not type(tokenizer).__module__.startswith("transformers."):
        if core and getattr(core.model, "dropout", None):
            core.model.dropout = None
        return None
    rules = core.to_str()
    if type(core.model).__name__ == "Unigram":
        rules = _with_own_unknown(rules, special)
    # Earlier calls leave their truncation and padding switched on in the original.
    core = type(core).from_str(rules)
    core.no_truncation()
    core.no_padding()
    if getattr(core.model, "dropout", None):  # a way of training, which cuts at random
        core.model.dropout = None
    return core


def _with_own_unknown(rules: str, special: SpecialTokens) -> str:
    """transformers 5 rebuilds a T5 tokenizer with 2 as its unknown id, and no byte fallback."""
    parsed = json.loads(rules)
    model = parsed["model"]
    if not model.get("byte_fallback") and any(piece == "<0xE3>" for piece, _ in model["vocab"]):
        raise InputError(
            f"The tokenizer of {special.tokenizer.name_or_path} lost its byte fallback when it was "
            "saved again. Copy the original model's spiece.model into that folder."
        )
    if special.unknown in (None, model.get("unk_id")):
        return rules
    model["unk_id"] = special.unknown
    return json.dumps(parsed)


def _sentencepiece_of(tokenizer: Any) -> Any:
    """The tokenizer's own SentencePiece model, which model cards ask for with `use_fast=False`.

    The conversions of these classes lose byte fallback, and can give unknowns the wrong id.
    """
    named = getattr(tokenizer, "vocab_file", None) or tokenizer.init_kwargs.get("vocab_file")
    file, kind = Path(named or ""), type(tokenizer).__name__
    if not (kind.startswith(("T5", "Reformer")) and file.suffix == ".model" and file.is_file()):
        return None
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor(model_proto=file.read_bytes())
    ids = list(range(len(processor)))
    return processor if processor.id_to_piece(ids) == tokenizer.convert_ids_to_tokens(ids) else None
