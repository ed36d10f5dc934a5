"""The paper's patterns, and the ways to name a pattern."""

import os
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.heads.calibrated import calibrated
from transformer_lens_bigram.heads.fitted import (
    CALLED,
    FittedPattern,
    fits_copied_into,
    load_pattern,
)
from transformer_lens_bigram.heads.gate import qk_gate
from transformer_lens_bigram.heads.intervention import Intervention
from transformer_lens_bigram.heads.references import AFTER_BOS, UNTOUCHED, Averaged, Reference
from transformer_lens_bigram.heads.support import require_applicable
from transformer_lens_bigram.model.anatomy import Model, device_of
from transformer_lens_bigram.model.borrowing import undoing
from transformer_lens_bigram.model.hooking import undisturbed
from transformer_lens_bigram.storage.atomic import PathLike
from transformer_lens_bigram.storage.user_code import load_definition, names_a_file

PatternFunction = Callable[[Model, Int[Tensor, " token"]], Intervention | Tensor]
Pattern = PathLike | PatternFunction | Intervention | Tensor


def require_indices(kind: str, indices: Iterable[Any], count: int) -> None:
    for index in indices:
        if not hasattr(index, "__index__") or not 0 <= index < count:
            raise InputError(f"This model has no {kind} {index!r}: choose from 0 to {count - 1}.")


class Blocks:
    """The pattern in which every head of the given `blocks` is on, and all others are off.

    Blocks count from 0, so `Blocks(0)` is the pattern "fl".
    """

    def __init__(self, *blocks: int) -> None:
        self.blocks = blocks

    def __call__(self, model: Model, token_ids: Tensor) -> Float[Tensor, "1 layer 1"]:
        require_indices("block", self.blocks, model.cfg.n_layers)
        weights = torch.zeros(1, model.cfg.n_layers, 1)
        weights[:, list(self.blocks)] = 1
        return weights

    def __repr__(self) -> str:
        return "blocks:" + ",".join(map(str, self.blocks))


@dataclass(frozen=True, repr=False)
class FLQK:
    """The pattern that keeps only the heads of block 0 whose `qk_gate` is open for the token.

    Attributes:
        threshold: The self-similarity, from 0 to 1, at which a head's gate opens.
        norm: Whether queries and keys pass through the block's norms, or come from bare embeddings.
        scale: Whether the scores are divided by sqrt(d_head).
    """

    threshold: float = 0.9
    norm: bool = False
    scale: bool = False

    def __call__(self, model: Model, token_ids: Tensor) -> Float[Tensor, "token layer head"]:
        gate = qk_gate(model, token_ids, threshold=self.threshold, norm=self.norm, scale=self.scale)
        weights = torch.zeros(len(gate), model.cfg.n_layers, gate.shape[1], device=gate.device)
        weights[:, 0] = gate
        return weights

    def __repr__(self) -> str:
        switches = [field.name for field in fields(self)[1:] if getattr(self, field.name)]
        return ",".join([f"flqk:threshold={self.threshold}", *switches])


def _direct(pattern: PatternFunction) -> PatternFunction:
    return lambda model, token_ids: intervene(model, pattern, token_ids, depth=1)


DEFAULT = "calibrated"
NAMED: dict[str, PatternFunction] = {
    DEFAULT: calibrated,
    "fl": Blocks(0),
    "flqk": FLQK(),
    "mlp": Blocks(),
    "second": Blocks(1),
    "first-two": Blocks(0, 1),
}
NAMED |= {f"direct-{name}": _direct(NAMED[name]) for name in ("fl", "flqk", "mlp")}
# Its own object, by which an evaluation knows to take the best of the three.
NAMED["direct"] = _direct(NAMED["fl"])
NAMED |= {reference.name: reference for reference in (UNTOUCHED, AFTER_BOS, Averaged())}


def pattern_name(pattern: Pattern) -> str:
    """What results call the pattern."""
    if isinstance(pattern, str | os.PathLike | Blocks | FLQK | FittedPattern | Reference):
        return str(pattern)
    return getattr(pattern, "__name__", type(pattern).__name__)


def resolve(pattern: Pattern) -> PatternFunction:
    """The function that a name, a saved file, `file.py:name` or constant weights stand for."""
    if callable(pattern):
        return pattern
    if isinstance(pattern, os.PathLike):
        return load_pattern(pattern)
    if not isinstance(pattern, str):
        return lambda model, token_ids: pattern
    if names_a_file(pattern):
        return resolve(load_definition(pattern))
    if pattern.lower() in NAMED and _holds_a_fit(pattern):
        raise InputError(
            f"{pattern} is both a built-in pattern and a fitted one's file here. Write "
            f"./{pattern} for the file, or rename it."
        )
    kind, _, listed = pattern.lower().partition(":")
    options = [option.strip() for option in listed.split(",")]
    try:
        if kind == "blocks":
            return Blocks(*map(int, options))
        if kind == "averaged" and listed:
            return Averaged(pattern.partition(":")[2])
        if kind == "flqk" and listed:
            return FLQK(**dict(map(_gate_option, options)))
        return NAMED[pattern.lower()]
    except (KeyError, ValueError):
        if os.path.isfile(os.path.expanduser(pattern)):  # noqa: PTH111, PTH113 (never raises)
            return load_pattern(pattern)
        raise InputError(
            f"Unknown pattern {pattern!r}. Use one of {', '.join(NAMED)}, or the form "
            "blocks:0,2 or flqk:threshold=0.5,norm,scale or file.py:function, or the file of a "
            "fitted pattern."
        ) from None


def _holds_a_fit(name: str) -> bool:
    try:
        return Path(name).is_file() and bool(load_pattern(name))
    except InputError:
        return False


def for_some_tokens(pattern: Pattern, model: Model, count: int, rows: slice) -> Pattern:
    """Weights that are given outright may have a row for each of a call's `count` tokens."""
    given = Intervention(pattern) if isinstance(pattern, Tensor) else pattern
    return (
        given.checked(model, count).for_tokens(rows) if isinstance(given, Intervention) else given
    )


def _gate_option(option: str) -> tuple[str, Any]:
    if option in ("norm", "scale"):
        return option, True
    return "threshold", float(option.removeprefix("threshold="))


def intervene(
    model: Model, pattern: PatternFunction, token_ids: Int[Tensor, " token"], depth: int | None
) -> Intervention:
    """Ask a pattern about some tokens. It sees the bare model, on whichever path it runs."""
    needs_no_shield = isinstance(pattern, Blocks) or pattern is calibrated
    with nullcontext() if needs_no_shield else undisturbed(model):
        answer = pattern(model, token_ids.clone())
    intervention = answer if isinstance(answer, Intervention) else Intervention(answer)
    if depth is not None:
        intervention = replace(intervention, depth=depth)
    intervention = intervention.checked(model, len(token_ids))
    require_applicable(model, intervention)
    return intervention


def fits_behind(
    model: Model, pattern: Pattern, token_ids: Int[Tensor, " token"]
) -> list[FittedPattern]:
    """The fitted patterns that this one is, or draws on for these tokens."""
    function = resolve(pattern)
    if isinstance(function, FLQK | Reference) or any(function is own for own in NAMED.values()):
        return []  # without paying for the gate
    called: list[FittedPattern] = []
    listening = CALLED.set(called)
    with undoing(lambda: CALLED.reset(listening)), undisturbed(model), torch.no_grad():
        answer = function(model, token_ids.to(device_of(model), copy=True))
        copied = fits_copied_into(answer, model, token_ids)
    return list(dict.fromkeys([*called, *getattr(answer, "fits", ()), *copied]))
