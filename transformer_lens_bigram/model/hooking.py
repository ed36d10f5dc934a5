"""The user's hooks: finding them, and setting them aside for passes of our own.

torch has no public way to list a module's hooks, so this file alone reads its tables of them.
"""

import uuid
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor, nn

from transformer_lens_bigram.model.anatomy import Model, all_modules, run
from transformer_lens_bigram.model.borrowing import dropout_off, replaced
from transformer_lens_bigram.model.taps import Stage, Tap, tapped, taps_on

_TABLES = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def _origin(function: Any) -> str:
    return getattr(getattr(function, "func", function), "__module__", None) or ""


def _is_the_libraries_own(module: nn.Module, key: int, hook: Any) -> bool:
    if "fwd_hooks" not in vars(module):
        return _origin(hook).partition(".")[0] in ("transformer_lens", "transformers")
    # The bridge joins up the MLP hook points of BERT and OPT with hooks of its own.
    return any(
        handle.hook.id == key and _origin(getattr(handle, "user_hook", None)).endswith("_setup")
        for handle in vars(module)["fwd_hooks"]
    )


def _without_added_hooks(module: nn.Module) -> Iterator[tuple[str, dict[int, Any]]]:
    """Each table to which someone has added a hook, as it would be without it."""
    for name in _TABLES:
        if table := vars(module)[name]:
            own = [entry for entry in table.items() if _is_the_libraries_own(module, *entry)]
            if len(own) < len(table):
                yield name, OrderedDict(own)


def _is_hooked(module: nn.Module) -> bool:
    return bool(taps_on(module) or [*_without_added_hooks(module)])


def has_hooks(module: nn.Module) -> bool:
    """Whether someone watches or edits anything inside the module."""
    return any(map(_is_hooked, all_modules(module)))


def hook_names(model: Model) -> list[str]:
    """Where the model has hooks: each hook point's name, or another module's class."""
    hooked = filter(_is_hooked, all_modules(model))
    names = (vars(module).get("name") or type(module).__name__ for module in hooked)
    return list(dict.fromkeys(map(str, names)))


def hooks_record(names: list[str]) -> dict[str, Any]:
    """What a result records of these hooks. They cannot be hashed, so no two runs share a mark."""
    return {"hooks": names, "hooks_mark": uuid.uuid4().hex if names else None}


def is_hooked(model: Model) -> bool:
    return any(map(_is_hooked, all_modules(model)))


@contextmanager
def undisturbed(model: Model) -> Iterator[None]:
    """The bare model, for runs of our own that the user's hooks should neither see nor alter."""
    changes: list[tuple[Any, str, Any]] = []
    for module in all_modules(model):
        changes += [(module, name, table) for name, table in _without_added_hooks(module)]
        changes += [(placed, "suspended", True) for placed in taps_on(module)]
    with replaced([*changes, *dropout_off(model)]):
        yield


class _Stop(Exception):
    """Ends a forward pass early, which `stop_at_layer` does differently in each version."""


def _stop(activation: Tensor) -> None:
    raise _Stop


def stopping_after(model: Model, name: str) -> AbstractContextManager[None]:
    """Forward passes end, and return None, once every hook on the named point has run."""
    whole = model.forward

    def forward(*args: Any, **kwargs: Any) -> None:
        with tapped(model, [Tap(name, Stage.READ, _stop)]), suppress(_Stop):
            whole(*args, **kwargs)

    return replaced([(model, "forward", forward)])


def activations(
    model: Model,
    tokens: Int[Tensor, "batch pos"],
    names: Iterable[str],
    *,
    edits: Iterable[Tap] = (),
    stop_at: str | None = None,
) -> dict[str, Tensor]:
    """Those of the named activations that fire, in firing order, and the "logits" if reached."""
    seen: dict[str, Tensor] = {}

    def recorder(name: str) -> Tap:
        return Tap(name, Stage.READ, lambda activation: seen.update({name: activation}))

    points = model.hook_dict
    wanted = [name for name in dict.fromkeys([*names, stop_at]) if name and name in points]
    taps = [*edits, *map(recorder, wanted)]
    if stop_at in points:
        taps.append(Tap(stop_at, Stage.READ, _stop))
    with tapped(model, taps), torch.no_grad(), suppress(_Stop):
        seen["logits"] = run(model, tokens)
    return seen
