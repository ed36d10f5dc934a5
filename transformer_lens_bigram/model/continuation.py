"""Reading on from rows that the model has read already, through its key-value cache."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.model import anatomy, shortcuts
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import evaluating
from transformer_lens_bigram.model.hooking import is_hooked, stopping_after, undisturbed
from transformer_lens_bigram.model.residuals import stream_name
from transformer_lens_bigram.model.soundness import require_causal
from transformer_lens_bigram.model.vocabulary import vocabulary_of

Rows = Int[Tensor, "batch pos"]

_TRIAL_LENGTH = 4


@dataclass(frozen=True)
class Prefixes:
    """Rows of one length. Unless `caching`, they are read again each time.

    With `room` for so many tokens, the cache grows in place: read on from each result only once.
    """

    model: Model
    tokens: Rows
    caching: bool
    cache: Any = None
    room: int = 0

    def __getitem__(self, rows: Int[Tensor, " row"]) -> "Prefixes":
        rows = rows.to(self.tokens.device)
        return replace(self, tokens=self.tokens[rows], cache=_copied(self.cache, rows))

    def then(self, tokens: Rows) -> "Prefixes":
        """These rows with more tokens after them."""
        if not self.caching or tokens.numel() == 0:
            return replace(self, tokens=torch.cat([self.tokens, tokens], dim=1))
        with stopping_after(self.model, stream_name(self.model, self.model.cfg.n_layers)):
            return self._run(tokens)[0]

    def predict(
        self, tokens: Int[Tensor, " batch"]
    ) -> tuple["Prefixes", Float[Tensor, "batch vocabulary"]]:
        """These rows with one more token, and the logits after it."""
        longer, logits = self._run(tokens[:, None])
        return longer, logits[:, -1, : vocabulary_of(self.model).size]

    def _run(self, tokens: Rows) -> tuple["Prefixes", Any]:
        model, whole = self.model, torch.cat([self.tokens, tokens], dim=1)
        options = anatomy.padding_options(model, whole, [whole.shape[1]] * len(whole))
        if not self.caching:
            return replace(self, tokens=whole), model(whole, **options)
        cache = _copied(self.cache)
        cache = _empty_cache(model, len(whole), self.room) if cache is None else cache
        if anatomy.is_bridge(model):
            options |= {"past_key_values": cache, "use_cache": True}
        else:
            options = {"past_kv_cache": cache, "attention_mask": torch.ones_like(tokens)}
        return replace(self, tokens=whole, cache=cache), model(tokens, **options)


def _roomy_cache(room: int) -> Any:
    """Joining a long cache anew for each token takes longer than the model does."""
    from transformers.cache_utils import DynamicCache, DynamicLayer

    class RoomyLayer(DynamicLayer):
        def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> Any:
            if (start := self.get_seq_length()) == 0:
                self.spaces = [t.new_empty(*t.shape[:2], room, t.shape[3]) for t in (keys, values)]
                self.dtype, self.device, self.is_initialized = keys.dtype, keys.device, True
            stop = start + keys.shape[2]
            for space, new in zip(self.spaces, (keys, values), strict=True):
                space[:, :, start:stop] = new
            self.keys, self.values = (space[:, :, :stop] for space in self.spaces)
            return self.keys, self.values

    cache = DynamicCache()
    cache.layer_class_to_replicate = RoomyLayer if room else DynamicLayer
    return cache


def _empty_cache(model: Model, rows: int, room: int) -> Any:
    if anatomy.is_bridge(model):
        return _roomy_cache(room)
    if anatomy.lens_version() < (3, 0):
        kind = import_module("transformer_lens").HookedTransformerKeyValueCache
    else:
        kind = import_module("transformer_lens.cache.key_value_cache").TransformerLensKeyValueCache
    return kind.init_cache(model.cfg, anatomy.device_of(model), rows)


def _copied(part: Any, rows: Tensor | None = None) -> Any:
    """Some rows of a cache, or all. Tensors can be shared: growing never alters what they hold."""
    if isinstance(part, Tensor):
        return part if rows is None or part.ndim < 2 else part[rows]
    if isinstance(part, list):
        return [_copied(item, rows) for item in part]
    if not type(part).__name__.endswith(("Cache", "CacheEntry", "Layer")):
        return part
    twin = copy.copy(part)
    vars(twin).update({name: _copied(value, rows) for name, value in vars(part).items()})
    return twin


@contextmanager
def continuing(model: Model, tokens: int, room: int = 0) -> Iterator[Prefixes]:
    """One empty row to read on from, for a job of so many tokens."""
    require_causal(model)
    device = anatomy.device_of(model)
    empty = Prefixes(model, torch.empty(1, 0, dtype=torch.long, device=device), caching=False)
    empty = replace(empty, room=room and max(room, _TRIAL_LENGTH))
    with torch.no_grad():
        start, chosen = (
            _proven(empty, tokens) if tokens >= shortcuts.FEWEST_TO_GAIN else (empty, [])
        )
        with evaluating(model), shortcuts.using(chosen):
            yield start


def _proven(empty: Prefixes, job: int) -> tuple[Prefixes, list[shortcuts.Shortcut]]:
    model, places = empty.model, torch.arange(16, device=empty.tokens.device)
    ids = (5 + 7 * places) % vocabulary_of(model).size

    def logits(start: Prefixes) -> Tensor:
        stems = start.then(ids[None, :1])[places[:2] * 0].then(ids[1:5].view(2, 2))
        return stems[places % 2].predict(ids)[1]

    def matches(start: Prefixes, chosen: list[shortcuts.Shortcut]) -> bool:
        with shortcuts.using(chosen):
            return anatomy.agree(expected, logits(start), anatomy.dtype_of(model))

    # The user's hooks must see every position.
    hooked, cached = is_hooked(model), replace(empty, caching=True)
    with undisturbed(model):
        expected = logits(empty)
        candidates = shortcuts.quicker_arithmetic(model, job)
        if not hooked and shortcuts.holds(
            partial(matches, cached, every := [*candidates.values()])
        ):
            return cached, every
        start = cached if not hooked and shortcuts.holds(partial(matches, cached, [])) else empty
        return start, shortcuts.proven(candidates, partial(matches, start))
