"""A linear classifier of each word's tag, beside two controls.

1. The baseline gives each word the tag that it most often had in training.
2. Hewitt and Liang's control task gives each word type a random tag, drawn as often as the real
   ones occur. A second classifier learns that. The selectivity is the real accuracy less its own.
"""

import inspect
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import xxhash
from jaxtyping import Int
from torch import Tensor

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.probing.kinds.by_word import NO_TARGET, Rows, WordKind, cross_entropy
from transformer_lens_bigram.probing.kinds.kind import Parameters, Scores
from transformer_lens_bigram.treebank.sentence import Sentence

MOST_TAGS = 1000


class Tags(WordKind):
    """The kind of probe that tells each word's tag from its state at one layer.

    Args:
        label: "upos", a morphological feature such as "Number", or a function from a `Sentence` to
            a label for each of its words. Words with None, or without the feature, are left out.
    """

    cumulative, needs_trees = False, False

    def __init__(self, label: str | Callable[[Sentence], Sequence[Any]] = "upos") -> None:
        self.label = label

    @property
    def name(self) -> str:
        label: Any = self.label if isinstance(self.label, str) else inspect.unwrap(self.label)
        return f"tags:{getattr(label, '__name__', label)}"

    def tags_of(self, sentence: Sentence) -> list[str | None]:
        if isinstance(self.label, str):
            given = sentence.upos if self.label.lower() == "upos" else sentence.feature(self.label)
            return [None if tag == "_" else tag for tag in given]
        given = self.label(sentence)
        if isinstance(given, str) or not hasattr(given, "__len__") or len(given) != len(sentence):
            raise InputError(
                f"{self.name} must give a list with a label for each word of {sentence}."
            )
        return [None if tag is None or tag != tag else str(tag) for tag in given]

    def learn(self, sentences: Sequence[Sentence]) -> dict[str, Any]:
        by_word: dict[str, Counter[str]] = defaultdict(Counter)
        counts = Counter[str]()
        for sentence in sentences:
            for word, tag in zip(sentence.words, self.tags_of(sentence), strict=True):
                if tag is not None:
                    by_word[word][tag] += 1
                    counts[tag] += 1
        if not 2 <= len(counts) <= MOST_TAGS:
            cells = {cell for sentence in sentences for cell in sentence.feats if cell != "_"}
            features = {pair.partition("=")[0] for cell in cells for pair in cell.split("|")}
            raise InputError(
                f"The training words have {len(counts):,} values of {self.name}, and a probe needs "
                f"2 to {MOST_TAGS:,}. Their features are: {', '.join(sorted(features)) or 'none'}."
            )
        majority = {word: own.most_common(1)[0][0] for word, own in by_word.items()}
        return {"counts": dict(counts.most_common()), "majority": majority}

    @cached_property
    def _places(self) -> dict[str, int]:
        return {tag: place for place, tag in enumerate(self.learnt["counts"])}

    @cached_property
    def _cumulative_shares(self) -> np.ndarray:
        counts = np.cumsum(list(self.learnt["counts"].values()))
        return counts / counts[-1]

    def parameters(self, projection: Tensor) -> Parameters:
        columns = 2 * len(self._places)  # the real task's, and then the control task's
        return {"projection": torch.zeros(len(projection), columns), "bias": torch.zeros(columns)}

    def targets(self, sentence: Sentence) -> Int[Tensor, "word 2"]:
        """A tag that training never met has no place, so it adds no loss and is never right."""
        tags = self.tags_of(sentence)
        words = (word.encode(errors="replace") for word in sentence.words)
        draws = [xxhash.xxh3_64_intdigest(word) / 2**64 for word in words]
        controls = self._cumulative_shares.searchsorted(draws).tolist()
        return torch.tensor(
            [
                [NO_TARGET] * 2 if tag is None else [self._places.get(tag, NO_TARGET), control]
                for tag, control in zip(tags, controls, strict=True)
            ]
        )

    def _logits(self, points: Tensor, parameters: Parameters) -> Tensor:
        return (points + parameters["bias"][:, None, None]).unflatten(-1, (2, -1))

    def word_losses(self, points: Tensor, rows: Rows, parameters: Parameters) -> Tensor:
        real, control = cross_entropy(self._logits(points, parameters), rows.targets).unbind(-1)
        # The control task learns, but has no say in which epoch and layer count as the best.
        return real + (control - control.detach())

    def subspace(self, projection: Tensor) -> Tensor:
        return projection[:, : len(self._places)]

    def scores(
        self, points: Tensor, sentences: Sequence[Sentence], parameters: Parameters
    ) -> Scores:
        targets = torch.stack([self.targets(sentence) for sentence in sentences])
        guesses, tagged = self._logits(points, parameters).argmax(-1).cpu(), targets[..., 1] >= 0
        real, control = (guesses == targets)[:, tagged].numpy().transpose(2, 0, 1).astype(float)
        commonest = next(iter(self._places))
        baseline = [
            tag == self.learnt["majority"].get(word, commonest)
            for sentence in sentences
            for word, tag in zip(sentence.words, self.tags_of(sentence), strict=True)
            if tag is not None
        ]
        return {
            "accuracy": real,
            "majority_by_word": np.tile(baseline, (len(real), 1)),
            "control_accuracy": control,
            "selectivity": real - control,
        }
