"""Running the model over sentences, and pooling its tokens' states by word."""

from collections.abc import Generator, Sequence

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from transformer_lens_bigram.corpus.alignment import Aligned
from transformer_lens_bigram.model import anatomy, shortcuts
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import evaluating
from transformer_lens_bigram.model.devices import text_tokens
from transformer_lens_bigram.model.hooking import undisturbed
from transformer_lens_bigram.model.residuals import residual_streams
from transformer_lens_bigram.model.shortcuts import Shortcut
from transformer_lens_bigram.model.slicing import runs_of


def proven_shortcuts(model: Model, sentences: Sequence[Aligned]) -> list[Shortcut]:
    """The shortcuts that leave this model's states as they are."""
    tokens = sum(len(sentence.ids) for sentence in sentences)
    if tokens < shortcuts.FEWEST_TO_GAIN:
        return []
    ids = np.concatenate([sentence.ids for sentence in sentences[-32:]])[
        : min(32, model.cfg.n_ctx - 2)
    ]
    trial = torch.from_numpy(ids).long().to(anatomy.device_of(model))[None]

    def last_stream(chosen: list[Shortcut]) -> Tensor:
        with shortcuts.using(chosen):
            return residual_streams(model, trial, [len(ids)], [model.cfg.n_layers])[0]

    with undisturbed(model):
        expected, dtype = last_stream([]), anatomy.dtype_of(model)
        return shortcuts.proven(
            shortcuts.quicker_arithmetic(model, tokens),
            lambda chosen: anatomy.agree(expected, last_stream(chosen), dtype),
        )


def pooled_states(
    model: Model, sentences: Sequence[Aligned], layers: Sequence[int], chosen: Sequence[Shortcut]
) -> Generator[tuple[slice, list[Float[Tensor, "word d_model"]]], None, None]:
    """A run of the sentences' words, and their states in each layer. Give short ones first."""
    device, done = anatomy.device_of(model), 0
    # Padding is worth as much as one more pass over the weights would cost.
    most = text_tokens(model, logits=False)
    limits = most, 96 if device.type == "cpu" else most // 4
    with evaluating(model), shortcuts.using(chosen):
        for run in runs_of([len(sentence.ids) for sentence in sentences], *limits):
            batch = sentences[run]
            rows = [torch.from_numpy(sentence.ids).long() for sentence in batch]
            tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True).to(device)
            members, starts = (t.to(device) for t in _bags(batch, tokens.shape[1]))
            words = slice(done, done := done + len(starts))
            streams = residual_streams(model, tokens, list(map(len, rows)), layers)
            flat = (stream.flatten(0, 1).float() for stream in streams)
            yield (
                words,
                [nn.functional.embedding_bag(members, s, starts, mode="mean") for s in flat],
            )


def _bags(
    batch: Sequence[Aligned], width: int
) -> tuple[Int[Tensor, " token"], Int[Tensor, " word"]]:
    """Every word's tokens in the flattened batch, and where each word's share of them starts."""
    first, stop = np.concatenate([s.ranges + row * width for row, s in enumerate(batch)]).T
    sizes = (stop - first).astype(np.int64)
    starts = sizes.cumsum() - sizes
    members = np.arange(sizes.sum()) + np.repeat(first - starts, sizes)
    return torch.from_numpy(members), torch.from_numpy(starts)
