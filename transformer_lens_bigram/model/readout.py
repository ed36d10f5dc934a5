"""The logits at chosen places of running text, with the unembedding spent on those alone."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from transformer_lens_bigram.model import anatomy, shortcuts
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import evaluating
from transformer_lens_bigram.model.hooking import is_hooked, undisturbed
from transformer_lens_bigram.model.residuals import stream_name
from transformer_lens_bigram.model.soundness import require_causal
from transformer_lens_bigram.model.taps import Stage, Tap, tapped
from transformer_lens_bigram.model.vocabulary import vocabulary_of

Tokens = Int[Tensor, "batch pos"]
Places = Bool[Tensor, "batch pos"]  # on the CPU
Readout = Callable[[Tokens, Sequence[int], Places], Float[Tensor, "place vocabulary"]]


@contextmanager
def reading_out(model: Model, tokens: int) -> Iterator[Readout]:
    """For a job of so many tokens: rows padded on the right, their lengths and places to logits."""
    if anatomy.is_causal(model):
        require_causal(model)
    with torch.no_grad():
        point, chosen = _proven(model, tokens) if tokens >= shortcuts.FEWEST_TO_GAIN else (None, [])
        with evaluating(model), shortcuts.using(chosen):
            yield partial(_logits, model, point)


def _logits(
    model: Model, point: str | None, tokens: Tokens, lengths: Sequence[int], places: Places
) -> Float[Tensor, "place vocabulary"]:
    """From `point` on, each position is on its own, so the unwanted ones are dropped there."""
    wanted, width = places.flatten().nonzero()[:, 0].to(tokens.device), tokens.shape[1]

    def narrow(stream: Tensor) -> Tensor:
        # In whole rows, since some models view the stream by its length once more.
        padded = torch.nn.functional.pad(wanted, (0, -len(wanted) % width))
        return stream.flatten(0, 1)[padded].unflatten(0, (-1, width))

    with tapped(model, [Tap(point, Stage.EDIT, narrow)] if point else []):
        logits = model(tokens, **anatomy.padding_options(model, tokens, lengths)).flatten(0, 1)
    return (logits[: len(wanted)] if point else logits[wanted])[:, : vocabulary_of(model).size]


def _proven(model: Model, job: int) -> tuple[str | None, list[shortcuts.Shortcut]]:
    width, last = min(8, model.cfg.n_ctx - 2), model.cfg.n_layers - 1
    ids = torch.arange(3 * width, device=anatomy.device_of(model)).view(3, width)
    trial = (5 + 7 * ids) % vocabulary_of(model).size, [width, width, width - 1], ids.cpu() % 4 == 1

    def matches(point: str | None, chosen: list[shortcuts.Shortcut]) -> bool:
        with shortcuts.using(chosen):
            return anatomy.agree(expected, _logits(model, point, *trial), anatomy.dtype_of(model))

    # Before the last MLP where the model allows it. The user's hooks must see every position.
    before_mlp = "ln1.hook_out" if anatomy.is_bridge(model) else "hook_resid_mid"
    points = [f"blocks.{last}.{before_mlp}", stream_name(model, last + 1)] * (not is_hooked(model))
    with undisturbed(model):
        expected = _logits(model, None, *trial)
        point = next((p for p in points if shortcuts.holds(partial(matches, p, []))), None)
        candidates = shortcuts.quicker_arithmetic(model, job)
        return point, shortcuts.proven(candidates, partial(matches, point))
