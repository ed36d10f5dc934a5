"""Running the model over sentences, and pooling its tokens' states by word."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.devices import text_tokens
from transformer_lens_bigram.model.fast.engine import Batch, Engine, Read
from transformer_lens_bigram.model.fast.memory import MemoryPool
from transformer_lens_bigram.model.fast.shortcuts import FEWEST_TO_GAIN, quicker_arithmetic
from transformer_lens_bigram.model.fast.slicing import runs_of
from transformer_lens_bigram.model.residuals import residual_streams
from transformer_lens_bigram.treebank.alignment import Aligned


@dataclass(frozen=True, kw_only=True)
class _SentenceBatch(Batch):
    sentences: Sequence[Aligned]
    layers: Sequence[int]


def _batch_of(model: Model, sentences: Sequence[Aligned], layers: Sequence[int]) -> _SentenceBatch:
    rows = [torch.from_numpy(sentence.ids).long() for sentence in sentences]
    tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True).to(anatomy.device_of(model))
    return _SentenceBatch(tokens=tokens, sentences=sentences, layers=layers)


class Extractor:
    """Gives words' states. It tries shortcuts if the sentences of the `job` are worth it."""

    def __init__(self, model: Model, job: Sequence[Aligned] = ()) -> None:
        self._model, self._memory = model, MemoryPool(anatomy.device_of(model))
        tokens = sum(len(sentence.ids) for sentence in job)
        shortcuts = quicker_arithmetic(model, tokens) if tokens >= FEWEST_TO_GAIN else []

        def trial(read: Read) -> Tensor:
            ids = np.concatenate([sentence.ids for sentence in job[-32:]])
            ids = ids[: min(32, model.cfg.n_ctx - 2)]
            ranges = np.arange(len(ids))[:, None] + [0, 1]  # each token is a word
            return read(_batch_of(model, [Aligned(ids, ranges, 0)], [model.cfg.n_layers]))

        self._engine = Engine(model, self._pooled, shortcuts, trial, "word states")

    def states(
        self, sentences: Sequence[Aligned], layers: Sequence[int]
    ) -> Iterator[Float[Tensor, "layer word d_model"]]:
        """The states of the sentences' words in order, a batch at a time. Give short ones first."""
        most, on_cpu = text_tokens(self._model, logits=False), self._memory.device.type == "cpu"
        # Padding is worth as much as one more pass over the weights would cost.
        padding = anatomy.most_padding(self._model, 96 if on_cpu else most // 4)
        runs = runs_of([len(one.ids) for one in sentences], most, padding)
        return (self._engine(_batch_of(self._model, sentences[run], layers)) for run in runs)

    def _pooled(self, batch: _SentenceBatch) -> Float[Tensor, "layer word d_model"]:
        """A word is the mean of its tokens."""
        tokens, lengths = batch.tokens, [len(sentence.ids) for sentence in batch.sentences]
        members, starts = (t.to(tokens.device) for t in _bags(batch.sentences, tokens.shape[1]))
        streams = residual_streams(self._model, tokens, lengths, batch.layers)
        pooled = self._memory.empty(len(streams), len(starts), streams[0].shape[-1])
        for layer, stream in zip(pooled, streams, strict=True):
            flat = stream.flatten(0, 1).float()
            layer[:] = nn.functional.embedding_bag(members, flat, starts, mode="mean")
        return pooled


def _bags(
    batch: Sequence[Aligned], width: int
) -> tuple[Int[Tensor, " token"], Int[Tensor, " word"]]:
    """Every word's tokens in the flattened batch, and where each word's share of them starts."""
    first, stop = np.concatenate([s.ranges + row * width for row, s in enumerate(batch)]).T
    sizes = (stop - first).astype(np.int64)
    starts = sizes.cumsum() - sizes
    members = np.arange(sizes.sum()) + np.repeat(first - starts, sizes)
    return torch.from_numpy(members), torch.from_numpy(starts)
