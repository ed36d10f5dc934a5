"""Seeing which token ids a forward pass runs on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import replaced
from transformer_lens_bigram.model.taps import HookFunction, Stage, Tap


@contextmanager
def watching_tokens(model: Model, on_tokens: Callable[["TokenGuard"], None]) -> Iterator[None]:
    """Each time that the model is about to embed some ids, give `on_tokens` a guard for them."""
    whole = model.forward
    guards: list[TokenGuard] = []

    def watch(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        guard = TokenGuard(model, torch.atleast_2d((*args, *kwargs.values())[0]))
        on_tokens(guard)
        guard.confirm()
        guards.append(guard)

    def forward(*args: Any, **kwargs: Any) -> Any:
        earlier = len(guards)  # a pattern may run the model in the middle of a pass
        try:
            return whole(*args, **kwargs)
        finally:  # a pass that stops early must not vouch for one that starts late
            while len(guards) > earlier:
                guards.pop().confirm(False)

    watching = model.embed.register_forward_pre_hook(watch, with_kwargs=True)
    with watching, replaced([(model, "forward", forward)]):
        yield


class _Arrived(Exception):
    """Carries what reaches our hook, before any later hook can see it."""


class TokenGuard:
    """Keeps weights that were made for some tokens from serving a pass over others."""

    def __init__(self, model: Model, tokens: Int[Tensor, "batch pos"]) -> None:
        self.tokens, self._model = tokens, model
        self._confirmed: set[int] = set()  # the blocks that may run once
        self._rehearsing = False

    def confirm(self, known: bool = True) -> None:
        """Say whether the coming pass is known to be on these tokens."""
        self._confirmed = set(range(self._model.cfg.n_layers)) if known else set()

    def hook(self) -> tuple[str, HookFunction]:
        """A hook that confirms the tokens of each pass, and raises on any others."""
        return anatomy.BRIDGE_IDS if anatomy.is_bridge(self._model) else anatomy.EMBED, self._check

    def taps(self) -> list[Tap]:
        """Taps that raise in a pass whose tokens nobody has confirmed."""
        return [
            Tap(anatomy.VALUE.format(layer), Stage.READ, partial(self._spend, layer))
            for layer in range(self._model.cfg.n_layers)
        ]

    def _spend(self, layer: int, value: Tensor) -> None:
        if layer not in self._confirmed or value.shape[:2] != self.tokens.shape:
            raise InputError(
                "This pattern depends on the tokens or reads out early, and this pass does not "
                "start from tokens. Run the model on token ids; to generate, use attach and keep "
                "the key-value cache on."
            )
        self._confirmed.remove(layer)

    def _check(self, activation: Tensor, hook: Any) -> None:
        if self._rehearsing:
            raise _Arrived(activation)
        if not self._matches(activation, hook):
            raise InputError(
                "These hooks were made for other tokens, or follow a hook that edits the "
                "embeddings at random. Call make_hooks again with the tokens that you run, or use "
                "attach, which reads them as they pass."
            )
        self.confirm()

    @torch.no_grad()
    def _matches(self, activation: Tensor, point: Any) -> bool:
        tokens = self.tokens.to(activation.device)
        if anatomy.is_bridge(self._model):
            return torch.equal(activation.long(), tokens.long())
        # A HookedTransformer shows its hooks the embeddings only, which the user's may have edited.
        expected = self._model.embed(tokens)
        if activation.shape != expected.shape:
            return False
        return torch.equal(activation, expected) or torch.equal(
            activation, self._after_earlier_hooks(point, expected)
        )

    def _after_earlier_hooks(self, point: Any, embedded: Tensor) -> Tensor:
        self._rehearsing = True
        try:
            return point(embedded)
        except _Arrived as arrived:
            return arrived.args[0]
        finally:
            self._rehearsing = False
