"""Using a model that belongs to the user: one call at a time, and given back as it was found."""

import inspect
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import wraps
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import torch
from torch import nn

from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.devices import require_sound_device

Function = TypeVar("Function", bound=Callable[..., Any])

Kept = TypeVar("Kept")

_TURNS: WeakKeyDictionary[Model, threading.RLock] = WeakKeyDictionary()
_KEPT: WeakKeyDictionary[Model, dict[Hashable, Any]] = WeakKeyDictionary()


def turn_with(model: Model) -> AbstractContextManager[Any]:
    """In the block, other threads' calls on this model wait."""
    anatomy.require_lens_model(model)
    return _TURNS.setdefault(model, threading.RLock())


def kept_while_borrowed(model: Model, name: Hashable, make: Callable[[], Kept]) -> Kept:
    """Something made from the weights. It lasts for one call, so that every edit is seen."""
    kept = _KEPT.get(model, {})
    if name not in kept:
        kept[name] = make()
    return kept[name]


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    casting = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(
        device.type
    )
    return torch.autocast(device.type, enabled=False) if casting else nullcontext()


@contextmanager
def borrowed(model: Any) -> Iterator[None]:
    """Take a turn with the model, and compute in its own precision whatever torch is set to."""
    with turn_with(model), ExitStack() as stack:
        if model not in _KEPT:
            stack.callback(_KEPT.pop, model, None)
            _KEPT[model] = {}
        require_sound_device(anatomy.device_of(model))
        for device in {torch.device("cpu"), anatomy.device_of(model)}:
            stack.enter_context(without_autocast(device))
        if (dtype := torch.get_default_dtype()) != torch.float32:
            stack.callback(torch.set_default_dtype, dtype)
            torch.set_default_dtype(torch.float32)
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        yield


def borrows_model(function: Function) -> Function:
    """Run a function or a method while its argument `model` is `borrowed`."""
    place = list(inspect.signature(function).parameters).index("model")

    @wraps(function)
    def in_turn(*args: Any, **kwargs: Any) -> Any:
        with borrowed(args[place] if place < len(args) else kwargs.get("model")):
            return function(*args, **kwargs)

    return cast(Function, in_turn)


@contextmanager
def undoing(undo: Callable[[], None]) -> Iterator[None]:
    """Call `undo` after the block. If Ctrl-C cuts it short, it is called again."""
    try:
        yield
    finally:
        try:
            undo()
        except BaseException:
            undo()
            raise


@contextmanager
def replaced(changes: Iterable[tuple[Any, str, Any]]) -> Iterator[None]:
    """For the block, give each (owner, name, value) that attribute.

    It bypasses `setattr`, which on a bridge would pass the value to another module.
    """
    planned = [(vars(owner), name, value) for owner, name, value in changes]
    absent = object()
    before = [(attributes, name, attributes.get(name, absent)) for attributes, name, _ in planned]

    def restore() -> None:
        for attributes, name, value in before:
            if value is absent:
                attributes.pop(name, None)
            else:
                attributes[name] = value

    with undoing(restore):
        for attributes, name, value in planned:
            attributes[name] = value
        yield


def dropout_off(model: Model) -> list[tuple[nn.Module, str, bool]]:
    """The changes, for `replaced`, that put the model in evaluation mode."""
    return [(module, "training", False) for module in anatomy.all_modules(model) if module.training]


@contextmanager
def frozen(model: Model) -> Iterator[None]:
    """Build no graph for the weights in the block."""
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]

    def set_all(wanted: bool) -> None:
        for parameter in trainable:
            parameter.requires_grad_(wanted)

    with undoing(lambda: set_all(True)):
        set_all(False)
        yield
