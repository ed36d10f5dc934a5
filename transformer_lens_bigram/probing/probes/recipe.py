"""The two ways to train a probe."""

import math
from dataclasses import dataclass

from transformer_lens_bigram.errors import InputError


@dataclass(frozen=True)
class Recipe:
    name: str
    rank: int | None  # None: the model's width
    rate: float
    mixing_rate: float
    batch_size: int = 32
    most_epochs: int = 40
    # With a budget, the rate falls to zero over about so many sentences, and the states are
    # standardised. Without one, the rate falls on plateaus, which also end the training.
    budget: int | None = None
    mixing_every: int = 1  # steps

    def rank_for(self, width: int) -> int:
        return min(width, self.rank or width)

    def epochs(self, sentences: int) -> int:
        needed = math.ceil(self.budget / sentences) if self.budget else self.most_epochs
        return min(needed, self.most_epochs)

    def steps(self, sentences: int) -> int:
        """In one epoch."""
        return math.ceil(sentences / self.batch_size)

    def decay(self, done: float) -> float:
        """The share of the rate that is in force when this share of the training is done."""
        return min(done / 0.02 + 0.01, 1 - done) if self.budget else 1.0


RECIPES = {
    "fast": Recipe("fast", rank=128, rate=1e-3, mixing_rate=0.1, budget=60_000, mixing_every=4),
    "paper": Recipe("paper", rank=None, rate=1e-3, mixing_rate=1e-3),
}


def recipe_named(name: str) -> Recipe:
    if not isinstance(name, str) or name not in RECIPES:
        raise InputError(f"recipe must be {' or '.join(RECIPES)}, not {name!r}.")
    return RECIPES[name]
