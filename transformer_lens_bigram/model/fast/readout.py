"""The logits at chosen places of running text, with the unembedding spent on those alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.fast.engine import Batch, Engine, Read, Shortcut
from transformer_lens_bigram.model.fast.shortcuts import FEWEST_TO_GAIN, quicker_arithmetic
from transformer_lens_bigram.model.hooking import is_hooked
from transformer_lens_bigram.model.residuals import stream_name
from transformer_lens_bigram.model.soundness import require_causal
from transformer_lens_bigram.model.taps import Stage, Tap
from transformer_lens_bigram.model.tokens.vocabulary import vocabulary_of


@dataclass(frozen=True, kw_only=True)
class TextBatch(Batch):
    """Rows that are padded on the right. `places` are the wanted ones of the flattened rows."""

    lengths: Sequence[int]
    places: Int[Tensor, " place"] | slice


def flat_places(wanted: Bool[Tensor, "row pos"], device: torch.device) -> Int[Tensor, " place"]:
    return wanted.flatten().nonzero()[:, 0].to(device)


class _Narrowing(Shortcut):
    """From some hook point on, each position is on its own, so unwanted ones are dropped there."""

    def __init__(self, point: str) -> None:
        self.name, self._point = f"wanted places from {point}", point

    def __call__(self, read: Read, batch: TextBatch) -> Tensor:
        if isinstance(wanted := batch.places, slice):  # an earlier point has seen to it
            return read(batch)
        width = batch.tokens.shape[1]

        def narrow(stream: Tensor) -> Tensor:
            # In whole rows, since some models view the stream by its length once more.
            padded = nn.functional.pad(wanted, (0, -len(wanted) % width))
            return stream.flatten(0, 1)[padded].unflatten(0, (-1, width))

        taps = [*batch.taps, Tap(self._point, Stage.EDIT, narrow)]
        return read(replace(batch, taps=taps, places=slice(len(wanted))))


def text_engine(model: Model, tokens: int, *, tapped: bool = False) -> Engine:
    """Gives a TextBatch's logits, [place, vocabulary], in a job of so many tokens.

    Say so if the batches will be `tapped`, since taps must see every position, as hooks must.
    """
    if anatomy.is_causal(model):
        require_causal(model)
    size, device = vocabulary_of(model).size, anatomy.device_of(model)

    def logits_of(batch: TextBatch) -> Float[Tensor, "place vocabulary"]:
        options = anatomy.padding_options(model, batch.tokens, batch.lengths)
        return model(batch.tokens, **options).flatten(0, 1)[batch.places][:, :size]

    def trial(read: Read) -> Tensor:
        width = min(8, model.cfg.n_ctx - 2)
        numbers = torch.arange(3 * width).view(3, width)
        ids, places = ((5 + 7 * numbers) % size).to(device), flat_places(numbers % 4 == 1, device)
        return read(TextBatch(tokens=ids, lengths=[width, width, width - 1], places=places))

    shortcuts: list[Shortcut] = []
    if tokens >= FEWEST_TO_GAIN:
        if not (tapped or is_hooked(model)):
            shortcuts += map(_Narrowing, _last_points(model))
        shortcuts += quicker_arithmetic(model, tokens)
    return Engine(model, logits_of, shortcuts, trial)


def _last_points(model: Model) -> list[str]:
    """Before the last MLP, where that follows the attention's sum, and after the last block."""
    last, after = model.cfg.n_layers - 1, stream_name(model, model.cfg.n_layers)
    if not anatomy.is_bridge(model):
        return [f"blocks.{last}.hook_resid_mid", after]
    if anatomy.is_causal(model) or anatomy.is_general(model):
        return [after]
    return [f"blocks.{last}.ln1.hook_out", after]
