"""The fast path: many lone tokens through the model's own forward pass, with the same hooks.

What makes it quick is a set of shortcuts. Each call tries them on a few of its tokens, against
the plain pass, and keeps those that match. Nothing is kept from one call to the next.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.errors import require_count
from transformer_lens_bigram.heads.intervention import Intervention
from transformer_lens_bigram.heads.patterns import Pattern, for_some_tokens, intervene, resolve
from transformer_lens_bigram.heads.support import prepare
from transformer_lens_bigram.heads.weighting import taps_for
from transformer_lens_bigram.model import anatomy, shortcuts
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import evaluating
from transformer_lens_bigram.model.checkpoint import Checkpoint
from transformer_lens_bigram.model.devices import rows_that_fit
from transformer_lens_bigram.model.hooking import undisturbed
from transformer_lens_bigram.model.shortcuts import Shortcut
from transformer_lens_bigram.model.slicing import slices_of
from transformer_lens_bigram.model.taps import tapped
from transformer_lens_bigram.model.vocabulary import vocabulary_of


@dataclass(frozen=True)
class Batch:
    """Tokens that are about to run, and what the pattern asks for them."""

    tokens: Int[Tensor, "token 1"]
    places: Int[Tensor, " token"]  # among all the tokens of the call, on the CPU
    intervention: Intervention
    applying: Callable[[Intervention], AbstractContextManager[None]]

    def weighted(self) -> AbstractContextManager[None]:
        """In the block, the model runs under the pattern."""
        return self.applying(self.intervention)


Reader = Callable[[Batch], Float[Tensor, "token ..."]]
Consumer = Callable[[slice, Float[Tensor, "token ..."]], None]

_TOKENS_A_ROUND = 16384  # a pattern is asked about so many at once
_TRIAL_TOKENS = 16
_FEWEST_TO_GAIN = 128  # below this, trying the shortcuts costs more than they save


@torch.no_grad()
def run_lone_tokens(
    model: Model,
    token_ids: Int[Tensor, " token"],
    pattern: Pattern,
    consume: Consumer,
    *,
    read: Reader | None = None,
    depth: int | None = None,
    keep_position: bool = False,
    try_shortcuts: bool = True,
    batch_size: int | None = None,
    checkpoint: Checkpoint | None = None,
) -> None:
    """Run each token alone under the pattern, and hand what `read` gives to `consume` in order.

    By default that is the logits, less any padding rows of the vocabulary.
    """
    if batch_size is not None:
        require_count("batch_size", batch_size)
    unfolding = prepare(model, checkpoint)

    def applying(intervention: Intervention) -> AbstractContextManager[None]:
        return tapped(model, unfolding + taps_for(model, intervention, keep_position=keep_position))

    def logits_of(batch: Batch) -> Tensor:
        with batch.weighted():
            return anatomy.run(model, batch.tokens)[:, 0, :size]

    size, device = vocabulary_of(model).size, anatomy.device_of(model)
    pattern = pattern if isinstance(pattern, Intervention | Tensor) else resolve(pattern)
    batch_size = batch_size or rows_that_fit(
        model, max(model.cfg.d_vocab, 4 * model.cfg.d_model), on_cpu=4096
    )

    step = max(1, _TOKENS_A_ROUND // batch_size) * batch_size  # so that batches come out whole
    for start in range(0, len(token_ids), step):
        round_rows = slice(start, min(start + step, len(token_ids)))
        ids = token_ids[round_rows].to(device)
        function = resolve(for_some_tokens(pattern, model, len(token_ids), round_rows))
        places, asked = torch.arange(start, round_rows.stop), intervene(model, function, ids, depth)
        lone = _LoneTokens(model, Batch(ids[:, None], places, asked, applying), read or logits_of)
        proven = _proven_shortcuts(lone) if try_shortcuts and len(ids) >= _FEWEST_TO_GAIN else []
        with evaluating(model), shortcuts.using(proven):
            for rows in slices_of(len(ids), batch_size):
                consume(slice(start + rows.start, start + rows.stop), lone.read(rows))


class _LoneTokens:
    """Some tokens, and what the pattern asks for them."""

    def __init__(self, model: Model, every: Batch, read: Reader) -> None:
        self.model, self.intervention, self.count = model, every.intervention, len(every.tokens)
        self._every, self._read = every, read
        self.running = 0

    def read(self, rows: slice | Tensor) -> Float[Tensor, "token ..."]:
        every = self._every
        tokens, asked = every.tokens[rows], every.intervention.for_tokens(rows)
        self.running = len(tokens)
        return self._read(Batch(tokens, every.places[rows], asked, every.applying))


def _proven_shortcuts(lone: _LoneTokens) -> list[Shortcut]:
    model, weights = lone.model, lone.intervention.head_weights
    silent = (~weights.any(dim=2).any(dim=0)).tolist()
    needless = shortcuts.needless_modules(
        model, silent, lone.intervention.depth or model.cfg.n_layers
    )
    replays = {n: shortcuts.Replay(group, lambda: lone.running) for n, group in needless.items()}
    candidates: dict[str, Shortcut] = dict(replays)
    candidates |= shortcuts.quicker_arithmetic(model, lone.count)

    # Spread over the tokens, but with those among them that have the most heads on.
    half = _TRIAL_TOKENS // 2
    busiest = weights.abs().sum((1, 2)).expand(lone.count).topk(half).indices.cpu()
    spread = torch.arange(half) * (lone.count - 1) // (half - 1)
    trial = torch.cat([spread, busiest])

    def matches(chosen: list[Shortcut]) -> bool:
        with shortcuts.using(chosen):
            return anatomy.agree(expected, lone.read(trial), anatomy.dtype_of(model))

    with undisturbed(model):
        with shortcuts.using(replay.recording for replay in replays.values()):
            expected = lone.read(trial)
        return shortcuts.proven(candidates, matches)
