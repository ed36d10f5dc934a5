"""Ways to read the real model, which are named where a pattern is and are compared with them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, NoReturn

from transformer_lens_bigram.errors import InputError, require_count, require_seed

_DRAWS = 32


@dataclass(frozen=True, eq=False, repr=False)
class Reference:
    name: str

    def __call__(self, model: Any, token_ids: Any) -> NoReturn:
        raise InputError(
            f"{self} reads the real model, and has no head weights. Use a pattern here, such as "
            "calibrated or fl."
        )

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False, repr=False)
class Averaged(Reference):
    """The model's own bigram distribution: its prediction after a token, averaged over contexts.

    It goes wherever a pattern is read out. The name "averaged" stands for `Averaged()`.

    Attributes:
        contexts: Texts, a corpus or its counts to take contexts from. By default, the model's own.
        draws: How many contexts to draw for each query, by how likely they make it.
        seed: For the texts and the draws.
    """

    name: str = field(default="averaged", init=False)
    contexts: Any = None
    draws: int = _DRAWS
    seed: int = 0

    def __post_init__(self) -> None:
        require_count("draws", self.draws)
        require_seed(self.seed)
        if isinstance(self.contexts, Iterator):  # it may be read for several calls or models
            object.__setattr__(self, "contexts", list(self.contexts))

    def __repr__(self) -> str:
        unusual = [f"{self.draws} draws"] * (self.draws != _DRAWS) + [f"seed {self.seed}"] * bool(
            self.seed
        )
        return ", ".join([self.name + " over a corpus" * (self.contexts is not None), *unusual])

    def is_like(self, other: object) -> bool:
        """Whether the `other` has the same contexts and settings."""
        if not (isinstance(other, Averaged) and repr(other) == repr(self)):
            return False
        are_names = all(isinstance(one.contexts, str | PathLike) for one in (self, other))
        return self.contexts == other.contexts if are_names else self.contexts is other.contexts


UNTOUCHED, AFTER_BOS = Reference("untouched"), Reference("after-bos")
