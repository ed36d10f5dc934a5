"""Reading on from rows that the model has read already, through its key-value cache."""

import copy
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.fast.engine import Batch, Engine, Read, Shortcut
from transformer_lens_bigram.model.fast.shortcuts import FEWEST_TO_GAIN, quicker_arithmetic
from transformer_lens_bigram.model.hooking import is_hooked, stopping_after
from transformer_lens_bigram.model.residuals import stream_name
from transformer_lens_bigram.model.soundness import require_causal
from transformer_lens_bigram.model.tokens.vocabulary import vocabulary_of

Rows = Int[Tensor, "row pos"]

_TRIAL_LENGTH = 4


@dataclass(frozen=True, kw_only=True)
class _Step(Batch):
    """Whole rows, whose last `new` tokens have not been read. `cache` holds a cache, or nothing."""

    new: int
    predicts: bool
    cache: list[Any]
    options: dict[str, Any] | None = None


@dataclass(frozen=True)
class Prefixes:
    """Rows of one length. Where the engine keeps no cache, they are read again each time."""

    read: Read
    tokens: Rows
    cache: list[Any]

    def __getitem__(self, rows: Int[Tensor, " row"]) -> "Prefixes":
        rows = rows.to(self.tokens.device)
        return replace(self, tokens=self.tokens[rows], cache=_copied(self.cache, rows))

    def then(self, tokens: Rows) -> "Prefixes":
        """These rows with more tokens after them."""
        return self._step(tokens, predicts=False)[0] if tokens.numel() else self

    def predict(
        self, tokens: Int[Tensor, " row"]
    ) -> tuple["Prefixes", Float[Tensor, "row vocabulary"]]:
        """These rows with one more token, and the logits after it."""
        return self._step(tokens[:, None], predicts=True)

    def _step(self, tokens: Rows, predicts: bool) -> tuple["Prefixes", Tensor]:
        whole, cache = torch.cat([self.tokens, tokens], dim=1), _copied(self.cache)
        step = _Step(tokens=whole, new=tokens.shape[1], predicts=predicts, cache=cache)
        return Prefixes(self.read, whole, cache), self.read(step)


class _KeyValueCache(Shortcut):
    """Runs only a step's new tokens, and adds their keys and values to its cache."""

    name = "key-value cache"

    def __init__(self, model: Model, room: int) -> None:
        self._model, self._room = model, room

    def __call__(self, read: Read, step: _Step) -> Tensor:
        model, (rows, length), new = self._model, step.tokens.shape, step.tokens[:, -step.new :]
        if not step.cache:
            step.cache.append(_empty_cache(model, rows, self._room))
        if anatomy.is_bridge(model):
            options = anatomy.padding_options(model, step.tokens, [length] * rows)
            options |= {"past_key_values": step.cache[0], "use_cache": True}
        else:
            options = {"past_kv_cache": step.cache[0], "attention_mask": torch.ones_like(new)}
        return read(replace(step, tokens=new, options=options))


def empty_prefix(model: Model, tokens: int, room: int = 0) -> Prefixes:
    """One empty row to read on from, for a job of so many tokens.

    With `room` for so many tokens, the cache grows in place: read on from each result only once.
    """
    require_causal(model)
    size, device = vocabulary_of(model).size, anatomy.device_of(model)
    nothing = torch.empty(1, 0, dtype=torch.long, device=device)

    def last_logits(step: _Step) -> Tensor:
        rows, length = step.tokens.shape
        if step.predicts:
            options = step.options or anatomy.padding_options(model, step.tokens, [length] * rows)
            return model(step.tokens, **options)[:, -1, :size]
        if step.options:  # only to fill the cache
            with stopping_after(model, stream_name(model, model.cfg.n_layers)):
                model(step.tokens, **step.options)
        return nothing

    def trial(read: Read) -> Tensor:
        places = torch.arange(16, device=device)
        ids = (5 + 7 * places) % size
        stems = Prefixes(read, nothing, []).then(ids[None, :1])[places[:2] * 0]
        return stems.then(ids[1:5].view(2, 2))[places % 2].predict(ids)[1]

    shortcuts: list[Shortcut] = []
    if tokens >= FEWEST_TO_GAIN and model.cfg.n_ctx >= _TRIAL_LENGTH:
        if not is_hooked(model):  # the user's hooks must see every position
            shortcuts.append(_KeyValueCache(model, room and max(room, _TRIAL_LENGTH)))
        shortcuts += quicker_arithmetic(model, tokens)
    return Prefixes(Engine(model, last_logits, shortcuts, trial, "prefixes"), nothing, [])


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
