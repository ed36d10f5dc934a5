"""Our own functions at TransformerLens's hook points, placed around the user's hooks.

A hook of ours among the user's would mean one thing or another by its place in their list, and
would cut their backward hooks out of the graph. A tap instead edits what enters a hook point, or
reads what has left it. The user's hooks, forward and backward, run in between, as if the model
itself had computed the edited activation.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import undoing

HookFunction = Callable[..., Tensor | None]
Hooks = list[tuple[str, HookFunction]]


class Stage(IntEnum):
    """When a tap runs. The user's hooks come just before READ."""

    CONVERT = 1  # into other coordinates; done once, however many taps ask for it
    REPLACE = 2  # sets the activation aside, so a point can have only one
    EDIT = 3
    ABLATE = 4  # after a pattern's edits, so that a head that is silenced stays silent
    CONVERT_BACK_UNSEEN = 5  # unless another tap has the user's hooks see the new coordinates
    READ = 6
    CONVERT_BACK = 7


class Tap(NamedTuple):
    """A function of the activation at a named hook point. It returns a new one, or None."""

    name: str
    stage: Stage
    function: Callable[[Tensor], Tensor | None]


@dataclass(eq=False)
class Placed:
    """A tap on its point. One that is `held_by` hooks serves one pass, and only while they stay."""

    tap: Tap
    held_by: Callable[[], bool] | None = None
    suspended: bool = False

    def __deepcopy__(self, memo: Any) -> "Placed":
        if self.held_by is None:
            raise InputError(
                "A copy would keep the pattern for ever. Copy the model outside `attach`."
            )
        return Placed(self.tap, held_by=lambda: False)


class _TappedPoint:
    """What a HookPoint also is while it has taps. torch has no hook after its backward hooks."""

    placed: list[Placed]

    def __call__(self, activation: Tensor) -> Tensor:
        with_hooks = super().__call__  # type: ignore[misc]
        active = taps_on(self)
        try:
            return _around(self, [placed.tap for placed in active], with_hooks, activation)
        finally:
            _remove(self, [placed for placed in active if placed.held_by])

    def has_hooks(self, dir: str = "both", *args: Any, **kwargs: Any) -> bool:
        """Some blocks skip a hook point unless this is true."""
        return dir != "bwd" or super().has_hooks(dir, *args, **kwargs)  # type: ignore[misc]


@cache
def _tapped_class(plain: type) -> type:
    return type(plain.__name__, (_TappedPoint, plain), {})


def _around(
    point: Any, taps: Sequence[Tap], with_hooks: Callable[[Tensor], Tensor], activation: Tensor
) -> Tensor:
    # A bridge's point may hold the heads side by side, and show them to its hooks one by one.
    layout = getattr(point, "hook_conversion", None)

    def through(stages: Iterable[Stage], activation: Tensor) -> Tensor:
        for stage in stages:
            for tap in _at_stage(taps, stage):
                shown = layout.convert(activation) if layout else activation
                if (edited := tap.function(shown)) is None:
                    continue
                if stage == Stage.REPLACE and shown.requires_grad:
                    # What is set aside gets a gradient of zero, so its backward hooks still fire.
                    edited = torch.where(shown.new_ones((), dtype=torch.bool), edited, shown)
                activation = layout.revert(edited) if layout else edited
        return activation

    entering = through((stage for stage in Stage if stage < Stage.READ), activation)
    return through((Stage.READ, Stage.CONVERT_BACK), with_hooks(entering))


def _at_stage(taps: Sequence[Tap], stage: Stage) -> list[Tap]:
    found = [tap for tap in taps if tap.stage == stage]
    if stage == Stage.REPLACE and len(found) > 1:
        raise InputError(
            "Two patterns are attached to this model, and one would undo the other. "
            "Leave the first `attach` block before you use another pattern."
        )
    if stage == Stage.CONVERT_BACK_UNSEEN and _at_stage(taps, Stage.CONVERT_BACK):
        return []
    return found[:1] if stage.name.startswith("CONVERT") else found


def _add(point: Any, placed: Placed) -> None:
    if not isinstance(point, _TappedPoint):
        vars(point)["placed"] = []
        point.__class__ = _tapped_class(point.__class__)
    point.placed.append(placed)


def _remove(point: Any, leaving: Sequence[Placed]) -> None:
    if leaving and isinstance(point, _TappedPoint):
        point.placed[:] = [placed for placed in point.placed if placed not in leaving]
        if not point.placed:
            point.__class__ = type(point).__bases__[1]
            del point.placed


def taps_on(module: Any) -> list[Placed]:
    """The taps that would run now. Those that a broken-off pass left behind are dropped."""
    every = list(vars(module).get("placed", ())) if isinstance(module, _TappedPoint) else []
    stale = [placed for placed in every if placed.held_by and not placed.held_by()]
    _remove(module, stale)
    return [placed for placed in every if not placed.suspended and placed not in stale]


@contextmanager
def tapped(model: Model, taps: Iterable[Tap]) -> Iterator[None]:
    """Run these taps in every forward pass of the block."""
    taps = list(taps)
    points = model.hook_dict if taps else {}
    places = [(points[tap.name], Placed(tap)) for tap in taps]

    def remove_all() -> None:
        for point, placed in places:
            _remove(point, [placed])

    with undoing(remove_all):
        for point, placed in places:
            _add(point, placed)
        yield


def as_hooks(model: Model, taps: Iterable[Tap]) -> Hooks:
    """A list for `run_with_hooks`, in which an earlier point of each block places its taps."""
    points = model.hook_dict
    at_point: dict[str, list[Tap]] = {}
    for tap in taps:
        at_point.setdefault(tap.name, []).append(tap)
    announced: dict[str, list[str]] = {}
    for name in at_point:
        announced.setdefault(_earlier_point(name), []).append(name)

    def ours(name: str) -> list[Placed]:
        placed_here = taps_on(points[name])
        return [one for one in placed_here if any(one.tap is tap for tap in at_point[name])]

    def place(earlier: str, activation: Tensor, hook: Any) -> None:
        handles = list(points[earlier].fwd_hooks)

        def still_attached() -> bool:
            return {*map(id, handles)} <= {*map(id, points[earlier].fwd_hooks)}

        for name in announced[earlier]:
            _remove(points[name], ours(name))
            for tap in at_point[name]:
                _add(points[name], Placed(tap, still_attached))

    def stand_in(name: str, activation: Tensor, hook: Any) -> Tensor | None:
        """`generate` and `start_at_layer` can bypass the embedding, which places the first taps."""
        return None if ours(name) else _around(None, at_point[name], lambda same: same, activation)

    placing = [(earlier, partial(place, earlier)) for earlier in announced]
    return [*placing, *((name, partial(stand_in, name)) for name in at_point)]


def _earlier_point(name: str) -> str:
    in_a_block = name.startswith("blocks.") and name != anatomy.RESID_PRE.format(0)
    return anatomy.RESID_PRE.format(name.split(".")[1]) if in_a_block else anatomy.EMBED
