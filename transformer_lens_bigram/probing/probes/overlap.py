"""Which test sentences a probe has met in training."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
import xxhash
from jaxtyping import Int
from torch import Tensor

from transformer_lens_bigram.treebank.sentence import Sentence, treebank_hash

SEEN = {"train": "training", "dev": "dev"}


def sentence_keys(sentences: Iterable[Sentence]) -> Int[Tensor, " sentence"]:
    """A number for each sentence, the same however it is capitalised or cut into words."""
    texts = ("".join(sentence.text.split()).casefold() for sentence in sentences)
    hashes = [xxhash.xxh3_64_intdigest(text.encode(errors="replace")) >> 1 for text in texts]
    return torch.tensor(hashes, dtype=torch.long)


def overlap_of(
    sentences: Sequence[Sentence], seen: Mapping[str, Tensor], settings: Mapping[str, Any]
) -> dict[str, int | None]:
    """How many of the sentences are in each set that the probes saw, or None if that is unknown."""
    if seen:
        keys = sentence_keys(sentences)
        return {split: int(torch.isin(keys, seen[split]).sum()) for split in SEEN}
    # Probes of format version 1 kept only a hash of each whole set.
    whole = treebank_hash(sentences)
    return {split: len(sentences) if settings[split]["hash"] == whole else None for split in SEEN}


def overlap_notes(overlap: Mapping[str, int | None], count: int) -> list[str]:
    return [
        f"{shared:,} of the {count:,} test sentences are {SEEN[split]} sentences too, which "
        "inflates the scores."
        for split, shared in overlap.items()
        if shared
    ]
