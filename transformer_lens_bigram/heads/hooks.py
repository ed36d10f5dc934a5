"""Patterns, and their building blocks, as hooks for the user's own forward passes."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import torch
from jaxtyping import Int
from torch import Tensor

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.heads.intervention import Intervention
from transformer_lens_bigram.heads.patterns import (
    Pattern,
    PatternFunction,
    intervene,
    require_indices,
    resolve,
)
from transformer_lens_bigram.heads.support import prepare, require_supported
from transformer_lens_bigram.heads.weighting import own_values, taps_for, weighted_heads
from transformer_lens_bigram.model.anatomy import HEAD_OUTPUT, Model, device_of
from transformer_lens_bigram.model.borrowing import borrowed, borrows_model, turn_with
from transformer_lens_bigram.model.processed.twin import Checkpoint
from transformer_lens_bigram.model.taps import Hooks, Stage, Tap, as_hooks, tapped
from transformer_lens_bigram.model.token_watch import TokenGuard, watching_tokens

Context = Literal["remove", "keep"]


def _taps_on(
    model: Model, pattern: PatternFunction, guard: TokenGuard, context: Context, depth: int | None
) -> list[Tap]:
    """What applies the pattern to a pass over the guard's tokens."""
    if context not in ("remove", "keep"):
        raise InputError(f'context must be "remove" or "keep", not {context!r}.')
    # A single token is asked about twice, or its weights could not be told from constant ones.
    ids = guard.tokens.flatten()
    asked = intervene(model, pattern, ids.repeat(2) if len(ids) == 1 else ids, depth)
    taps = taps_for(model, asked.for_tokens(slice(len(ids))), keep_context=context == "keep")
    reads_out_early = asked.depth is not None and asked.depth < model.cfg.n_layers
    return [*guard.taps(), *taps] if asked.depends_on_tokens or reads_out_early else taps


@borrows_model
def make_hooks(
    model: Model,
    pattern: Pattern,
    tokens: Int[Tensor, "batch pos"],
    *,
    context: Context = "remove",
    depth: int | None = None,
    checkpoint: Checkpoint | None = None,
) -> Hooks:
    """Hooks that apply a pattern in `run_with_hooks`.

    Args:
        model: A causal model.
        pattern: Which attention heads are on.
        tokens: The ids of the run, as `[batch, pos]`. On any others the hooks raise an error.
        context: With "remove", each position gives what its token gives alone. With "keep",
            attention and positions are left alone, and the heads are only scaled.
        depth: Read out after so many blocks, and skip the rest.
        checkpoint: The source of processed weights, if the model does not name it.
    """
    unfolding = prepare(model, checkpoint)
    if not isinstance(tokens, Tensor) or tokens.is_floating_point() or tokens.ndim not in (1, 2):
        raise InputError("tokens must be a tensor of ids of shape [batch, pos].")
    guard = TokenGuard(model, torch.atleast_2d(tokens).to(device_of(model), copy=True))
    taps = _taps_on(model, resolve(pattern), guard, context, depth)
    return [guard.hook(), *as_hooks(model, unfolding + taps)]


@contextmanager
def attach(
    model: Model,
    pattern: Pattern = "fl",
    *,
    context: Context = "remove",
    depth: int | None = None,
    checkpoint: Checkpoint | None = None,
) -> Iterator[Model]:
    """Apply a pattern to every forward pass inside a `with` block, whatever its tokens.

    Args:
        model: A causal model.
        pattern: Which attention heads are on.
        context: With "remove", each position gives what its token gives alone. With "keep",
            attention and positions are left alone, and the heads are only scaled.
        depth: Read out after so many blocks, and skip the rest.
        checkpoint: The source of processed weights, if the model does not name it.
    """

    def place_taps(guard: TokenGuard) -> None:
        with borrowed(model):
            taps = _taps_on(model, function, guard, context, depth)
        this_pass.close()
        this_pass.enter_context(tapped(model, unfolding + taps))

    with turn_with(model), ExitStack() as this_pass:
        with borrowed(model):
            unfolding, function = prepare(model, checkpoint), resolve(pattern)
        # Bad patterns fail here, and constant ones then serve a run that starts from embeddings.
        place_taps(TokenGuard(model, torch.zeros(1, 2, dtype=torch.long, device=device_of(model))))
        with watching_tokens(model, place_taps):
            yield model


@borrows_model
def zero_heads(
    model: Model, heads: Iterable[tuple[int, int]], *, checkpoint: Checkpoint | None = None
) -> Hooks:
    """Hooks that silence some attention heads, value bias included, and change nothing else.

    Args:
        model: A causal model.
        heads: The heads, as (block, head) pairs that count from 0.
        checkpoint: The source of processed weights, if the model does not name it.
    """
    unfolding = prepare(model, checkpoint)
    weights = torch.ones(1, model.cfg.n_layers, model.cfg.n_heads)
    pairs: list[Any] = list(heads)
    for pair in pairs:
        if not hasattr(pair, "__len__") or len(pair) != 2:
            raise InputError(f"heads must be (block, head) pairs, not {pair!r}.")
        require_indices("block", pair[:1], model.cfg.n_layers)
        require_indices("head", pair[1:], model.cfg.n_heads)
        weights[0, pair[0], pair[1]] = 0
    silencing, blocks = Intervention(weights).checked(model, 1), {int(pair[0]) for pair in pairs}
    taps = weighted_heads(silencing, blocks, Stage.ABLATE)
    for tap in unfolding:
        if tap.name in map(HEAD_OUTPUT.format, blocks):
            unseen = tap.stage == Stage.CONVERT_BACK  # the user's hooks see what they always do
            taps.append(tap._replace(stage=Stage.CONVERT_BACK_UNSEEN) if unseen else tap)
    return as_hooks(model, taps)


@borrows_model
def keep_self_value(model: Model, blocks: Iterable[int] | None = None) -> Hooks:
    """Hooks that make each head output its token's own value, as if it attended only to that.

    Args:
        model: A causal model.
        blocks: The blocks whose heads to change. By default, all.
    """
    require_supported(model)
    chosen = list(range(model.cfg.n_layers) if blocks is None else blocks)
    require_indices("block", chosen, model.cfg.n_layers)
    return as_hooks(model, own_values(model, set(map(int, chosen))))
