"""How a probe is trained."""

import math
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any, Literal

from transformer_lens_bigram.errors import InputError, require_count

_WARM_UP = 0.02  # of the steps


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of training with Adam. The defaults are the recipe "fast".

    Attributes:
        name: What results call the recipe.
        rank: The dimensions of a word's point, or None for as many as the model has.
        rate: The learning rate of the projection, and of a kind's other parameters.
        mixing_rate: The learning rate of the mixture of layers.
        mixing_every: The mixture is updated on one step in so many.
        batch_size: The sentences in a step.
        most_epochs: The most passes over the training sentences.
        most_sentences: Training ends with the epoch in which so many have been shown, or None.
        patience: Training ends after so many epochs with no gain in the dev loss, or None.
        schedule: "linear" raises the rates over 2% of the steps and then lowers them to 0.
            "plateau" divides them by 10 after each epoch that has no better dev loss.
        standardise: Whether each layer and dimension is scaled to a typical size first. The scales
            are folded into the finished probe.
        start: "even" weights the layers equally, with squared distances near 2.5. "uniform" draws
            every weight from U(-0.05, 0.05).
    """

    name: str = "custom"
    rank: int | None = 128
    rate: float = 1e-3
    mixing_rate: float = 0.1
    mixing_every: int = 4
    batch_size: int = 32
    most_epochs: int = 40
    most_sentences: int | None = 60_000
    patience: int | None = None
    schedule: Literal["linear", "plateau"] = "linear"
    standardise: bool = True
    start: Literal["even", "uniform"] = "even"

    def __post_init__(self) -> None:
        for name in ("mixing_every", "batch_size", "most_epochs"):
            require_count(name, getattr(self, name))
        for name in ("rank", "most_sentences", "patience"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        for name in ("rate", "mixing_rate"):
            if not (isinstance(rate := getattr(self, name), Real) and 0 <= float(rate) < math.inf):
                raise InputError(f"{name} must be a number of 0 or more, not {rate!r}.")
        for name, choices in (("schedule", ("linear", "plateau")), ("start", ("even", "uniform"))):
            if (choice := getattr(self, name)) not in choices:
                raise InputError(f"{name} must be {' or '.join(choices)}, not {choice!r}.")

    def rank_for(self, width: int) -> int:
        """The rank on a model of this `width`."""
        return min(width, self.rank or width)

    def epochs(self, sentences: int) -> int:
        """The most epochs over so many training `sentences`."""
        needed = math.ceil(self.most_sentences / sentences) if self.most_sentences else math.inf
        return int(min(needed, self.most_epochs))

    def steps(self, sentences: int) -> int:
        """The steps in one epoch over so many `sentences`."""
        return math.ceil(sentences / self.batch_size)

    def decay(self, done: float) -> float:
        """The share of the rate that is in force when the share `done` of the training is over."""
        return min(done / _WARM_UP + 0.01, 1 - done) if self.schedule == "linear" else 1.0


RECIPES = {
    "fast": Recipe(name="fast"),
    "paper": Recipe(
        name="paper",
        rank=None,
        mixing_rate=1e-3,
        mixing_every=1,
        most_sentences=None,
        patience=5,
        schedule="plateau",
        standardise=False,
        start="uniform",
    ),
}


def resolve_recipe(recipe: str | Recipe) -> Recipe:
    if isinstance(recipe, Recipe):
        return recipe
    if not isinstance(recipe, str) or recipe not in RECIPES:
        raise InputError(f"recipe must be {' or '.join(RECIPES)}, or a Recipe, not {recipe!r}.")
    return RECIPES[recipe]


def with_current_recipe(settings: dict[str, Any]) -> dict[str, Any]:
    """In format version 1, a recipe's `budget` stood for all that tells "fast" from "paper"."""
    if "budget" not in (fields := dict(settings.get("recipe", {}))):
        return settings
    budget = fields.pop("budget")
    like = RECIPES["fast" if budget else "paper"]
    return settings | {"recipe": asdict(replace(like, most_sentences=budget, **fields))}
