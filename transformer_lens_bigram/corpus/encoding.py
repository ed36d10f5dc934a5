"""Lines of text to token ids, prepared as the model's own training text was."""

from array import array
from typing import Any

import numpy as np
from jaxtyping import Int

from transformer_lens_bigram.corpus.segmenting import Segmenter, load_segmenter
from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.tokens.cutting import lowered
from transformer_lens_bigram.model.tokens.vocabulary import Vocabulary
from transformer_lens_bigram.model.tokens.words import WordForms

LINE_END = -1


class Encoder:
    def __init__(
        self, vocabulary: Vocabulary, *, lowercase: bool | None, segment: str | Segmenter | None
    ) -> None:
        tokenizer, self.special = vocabulary.tokenizer, vocabulary.special
        if segment is None and WordForms(vocabulary.texts).expects_segmented_text:
            raise InputError(
                f"{tokenizer.name_or_path} was trained on text that was cut into words. Give "
                "--segment (segment= in Python): fugashi, FILE.py:FUNCTION for the segmenter that "
                "its model card names, or none if your text is cut already."
            )
        self.lowercase = vocabulary.lower_cases if lowercase is None else lowercase
        self._segment, self._cutter = segment, vocabulary.cutter(literal=False)
        self._segmenter = load_segmenter(segment)

    def __getstate__(self) -> dict[str, Any]:
        """fugashi's tagger cannot be sent to a worker, which makes its own."""
        return vars(self) | {"_segmenter": None}

    def __call__(self, lines: list[str]) -> Int[np.ndarray, " token"]:
        """The lines' ids, with LINE_END after every line and no other token added."""
        self._segmenter = self._segmenter or load_segmenter(self._segment)
        if self._segmenter:
            lines = [self.special.sparing(self._segmenter, line) for line in lines]
        if self.lowercase:
            lines = [self.special.sparing(lowered, line) for line in lines]
        return _flattened(self._cutter.ids(lines))


def _flattened(lines: list[list[int]]) -> Int[np.ndarray, " token"]:
    ids = array("I")  # unsigned, which converts faster
    for line in lines:
        ids.fromlist(line)
        ids.append(LINE_END % 2**32)
    return np.frombuffer(ids, np.int32)
