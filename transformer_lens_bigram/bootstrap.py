"""The one bootstrap: 95% intervals from resampling items, such as queries or sentences."""

import numpy as np
from jaxtyping import Float, Int


class Resamples:
    """Draws of `count` items with replacement. Estimates that share them are paired."""

    def __init__(self, count: int, resamples: int, seed: int) -> None:
        random = np.random.default_rng(seed)
        self._times_drawn = np.empty((count, resamples), np.uint8)
        for column in self._times_drawn.T:
            column[:] = np.bincount(random.integers(count, size=count), minlength=count)

    def __len__(self) -> int:
        return self._times_drawn.shape[1]

    def sums(
        self,
        values: Float[np.ndarray, "item *shape"],
        items: Int[np.ndarray, " item"] | None = None,
    ) -> Float[np.ndarray, "resample *shape"]:
        """The sum of the values in each resample. They are of every item, or of those named."""
        drawn = self._times_drawn if items is None else self._times_drawn[items]
        return np.tensordot(drawn.T, values, 1)


def interval(estimates: Float[np.ndarray, " resample"]) -> tuple[float, float]:
    """There is none if more of the estimates are undefined than one of its tails holds."""
    if np.isnan(estimates).mean() > 0.025:
        return np.nan, np.nan
    low, high = np.nanpercentile(estimates, [2.5, 97.5])
    return low, high
