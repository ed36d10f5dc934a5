"""Lines of text to token ids, prepared as the model's own training text was."""

import threading
import unicodedata
from array import array
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from jaxtyping import Int

from transformer_lens_bigram.corpus.segmenting import Segmenter, load_segmenter
from transformer_lens_bigram.corpus.words import WordForms
from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.vocabulary import Vocabulary, as_in_running_text, lower_cases
from transformer_lens_bigram.quoting import quote

LINE_END = -1

_TOKENISING = threading.Lock()  # a tokenizer that is written in Python may be unsafe in two threads

Encode = Callable[[list[str]], list[list[int]]]


class Encoder:
    def __init__(
        self, tokenizer: Any, *, lowercase: bool | None, segment: str | Segmenter | None
    ) -> None:
        self.texts = Vocabulary(tokenizer, len(tokenizer)).texts
        if segment is None and WordForms(self.texts).expects_segmented_text:
            raise InputError(
                f"{tokenizer.name_or_path} was trained on text that was cut into words. Give "
                "--segment (segment= in Python): fugashi, FILE.py:FUNCTION for the segmenter that "
                "its model card names, or none if your text is cut already."
            )
        self.lowercase = lower_cases(tokenizer) if lowercase is None else lowercase
        self._segment, self._encode = segment, batch_encoder(tokenizer)
        self._segmenter = load_segmenter(segment)

    def __getstate__(self) -> dict[str, Any]:
        """fugashi's tagger cannot be sent to a worker, which makes its own."""
        return vars(self) | {"_segmenter": None}

    def __call__(self, lines: list[str]) -> Int[np.ndarray, " token"]:
        """The lines' ids, with LINE_END after every line and no other token added."""
        self._segmenter = self._segmenter or load_segmenter(self._segment)
        if self._segmenter:
            lines = [self._segmenter(line) for line in lines]
        return _flattened(self._encode([s.lower() for s in lines] if self.lowercase else lines))


def _flattened(lines: list[list[int]]) -> Int[np.ndarray, " token"]:
    ids = array("I")  # unsigned, which converts faster
    for line in lines:
        ids.fromlist(line)
        ids.append(LINE_END % 2**32)
    return np.frombuffer(ids, np.int32)


def batch_encoder(tokenizer: Any) -> Encode:
    if backend := offset_backend(tokenizer):
        encode = partial(backend.encode_batch_fast, add_special_tokens=False)
        return lambda lines: [encoding.ids for encoding in encode(lines)]
    if processor := _sentencepiece_of(tokenizer):
        return processor.encode
    return partial(_in_python, tokenizer)


def _in_python(tokenizer: Any, lines: list[str]) -> list[list[int]]:
    with _TOKENISING:
        return tokenizer(lines, add_special_tokens=False, verbose=False)["input_ids"]


def tokenizer_identity(tokenizer: Any) -> str:
    """The same for two tokenizers only if they cut every text alike."""
    backend = offset_backend(tokenizer)
    rules = backend.to_str() if backend else tokenizer.name_or_path
    return xxhash.xxh3_128_hexdigest(f"{lower_cases(tokenizer)} {rules}".encode())


def inside_text(vocabulary: Vocabulary, text: str) -> list[int]:
    """The tokens of a part of a text. One that starts with a bare word opens its text."""
    tokenizer = vocabulary.tokenizer
    if not text:
        return []
    if tokenizer is None:
        raise InputError("This model has no tokenizer, so it cannot read text. Give it one.")
    normal = unicodedata.normalize("NFC", text.lower() if lower_cases(tokenizer) else text)
    processor, unknown = _sentencepiece_of(tokenizer), tokenizer.unk_token_id
    encode = processor.encode if processor else partial(tokenizer.encode, add_special_tokens=False)
    ids = encode(normal)
    # SentencePiece puts a word-start mark before whatever it is given, so give it something else.
    for anchor in ("1", "a", "。") if as_in_running_text(text) == text else ():
        before, whole = encode(anchor), encode(anchor + normal)
        if unknown not in before and whole[: len(before)] == before != whole:
            ids = whole[len(before) :]
            break
    if any(i >= vocabulary.size or i == unknown for i in ids):
        raise InputError(f"Part of {quote(text[:60])} is not in the vocabulary.")
    return ids


def offset_backend(tokenizer: Any) -> Any:
    """The tokenizer's compiled core, which gives offsets. None if it has none that is right."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None or _sentencepiece_of(tokenizer):
        return None
    # A copy, since earlier calls leave their truncation and padding switched on in the original.
    backend = type(backend).from_str(backend.to_str())
    backend.no_truncation()
    backend.no_padding()
    return backend


def _sentencepiece_of(tokenizer: Any) -> Any:
    """The tokenizer's own SentencePiece model, which model cards ask for with `use_fast=False`.

    The conversions of these classes lose byte fallback, and can give unknowns the wrong id.
    """
    file = Path(
        getattr(tokenizer, "vocab_file", None) or tokenizer.init_kwargs.get("vocab_file") or ""
    )
    if not type(tokenizer).__name__.startswith(("T5", "Reformer")) or file.suffix != ".model":
        return None
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor(model_proto=file.read_bytes())
    ids = list(range(len(processor)))
    return processor if processor.id_to_piece(ids) == tokenizer.convert_ids_to_tokens(ids) else None
