"""UUAS and Expected Layers of any set of arcs, with intervals over the sentences and the seeds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import sparse, stats

from transformer_lens_bigram.bootstrap import Resamples, interval
from transformer_lens_bigram.probing.analysis.expected_layer import Estimator, expected_layer

_RESAMPLES = 1000
_FEWEST_SENTENCES = 10  # resampling fewer gives an interval that is far too narrow


@dataclass(frozen=True)
class Estimate:
    """A value for each seed, their mean on each resample of the sentences, and its bounds."""

    by_seed: Float[np.ndarray, " seed"]
    resampled: Float[np.ndarray, " resample"]
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def __sub__(self, other: "Estimate") -> "Estimate":
        """For two estimates from the same probes."""
        return Estimate(self.by_seed - other.by_seed, self.resampled - other.resampled)

    def draws(self, stream: int = 0) -> Float[np.ndarray, " resample"]:
        """The resamples, each moved by a draw of the seeds' own error.

        That follows Student's t, since resampling two or three seeds would understate it.
        Estimates from different probes take different `stream`s of draws.
        """
        seeds, count = len(self.by_seed), len(self.resampled)
        if seeds < 2:
            return self.resampled
        places = np.random.default_rng(stream).permutation(count) + 0.5
        errors = stats.t.ppf(places / count, seeds - 1) * self.by_seed.std(ddof=1) / seeds**0.5
        return (self.resampled + errors).clip(*self.bounds)

    def columns(self, name: str) -> dict[str, float]:
        """The mean over the seeds under this name, their deviation, and the 95% interval."""
        low, high = interval(self.draws())
        spread = self.by_seed.std(ddof=1) if len(self.by_seed) > 1 else np.nan
        return {name: self.by_seed.mean(), "seed_std": spread, "low": low, "high": high}


class ArcEstimates:
    """Estimates for any rows of the arcs. They share their resamples, so differences are paired."""

    def __init__(
        self,
        arcs: pd.DataFrame,
        found: Bool[np.ndarray, "arc seed layer"],
        seed: int,
        estimator: Estimator = "monotone",
    ) -> None:
        self._sentences = pd.Index(arcs["sentence"].unique())
        self._found, self.estimator = found, estimator
        self._resamples = Resamples(len(self._sentences), _RESAMPLES, seed)

    def by_sentence(
        self, arcs: pd.DataFrame, weights: pd.Series | None = None
    ) -> tuple[Int[np.ndarray, " sentence"], Float[np.ndarray, "sentence seed layer"]]:
        """The sentences of some rows of the arcs, and how many of each one's a probe finds."""
        rows, (_, seeds, layers) = arcs.index.to_numpy(), self._found.shape
        owners, sentences = pd.factorize(arcs["sentence"].to_numpy())
        counted = np.ones(len(rows)) if weights is None else weights.to_numpy()
        summing = sparse.csr_array(
            (counted, (owners, np.arange(len(rows)))), shape=(len(sentences), len(rows))
        )
        counts = summing @ self._found[rows].reshape(len(rows), seeds * layers)
        return sentences, counts.reshape(len(sentences), seeds, layers)

    def _curves(
        self, arcs: pd.DataFrame, weights: pd.Series | None
    ) -> tuple[Float[np.ndarray, "seed layer"], Float[np.ndarray, "resample seed layer"]]:
        """The share of the arcs that each probe finds, as it is and in each resample."""
        sentences, counts = self.by_sentence(arcs, weights)
        each = pd.Series(1.0, arcs.index) if weights is None else weights
        sizes = each.groupby(arcs["sentence"]).sum().reindex(sentences).to_numpy(float)
        whole = counts.sum(0) / (sizes.sum() or np.nan)
        if len(sentences) < _FEWEST_SENTENCES:
            return whole, np.full((_RESAMPLES, *whole.shape), np.nan)
        places = self._sentences.get_indexer(sentences)
        found, total = (self._resamples.sums(part, places) for part in (counts, sizes))
        return whole, found / np.where(total > 0, total, np.nan)[:, None, None]

    def uuas(self, arcs: pd.DataFrame) -> list[Estimate]:
        """The share of some rows of the arcs that each layer's probe finds."""
        whole, resampled = self._curves(arcs, None)
        return [Estimate(*own, (0, 1)) for own in zip(whole.T, resampled.mean(1).T, strict=True)]

    def expected_layer(self, arcs: pd.DataFrame, weights: pd.Series | None = None) -> Estimate:
        """The Expected Layer of some rows of the arcs, each of which counts once by default."""
        whole, resampled = self._curves(arcs, weights)
        if self.estimator == "monotone" and not interval(_gain(whole, resampled).draws())[0] > 0:
            return Estimate(np.full(len(whole), np.nan), np.full(_RESAMPLES, np.nan))
        by_seed, again = (expected_layer(own, self.estimator) for own in (whole, resampled))
        bounds = (-np.inf, np.inf) if self.estimator == "literal" else (1, whole.shape[1] - 1)
        return Estimate(by_seed, again.mean(1), bounds)

    def summary(self, arcs: pd.DataFrame) -> dict[str, float]:
        """The columns of some arcs' Expected Layer, and of what it rests on."""
        gain = _gain(*self._curves(arcs, None)).columns("gain")
        return self.expected_layer(arcs).columns("expected_layer") | {
            "gain": gain["gain"],
            "gain_low": gain["low"],
            "gain_high": gain["high"],
            "arcs": len(arcs),
            "sentences": arcs["sentence"].nunique(),
        }


def _gain(whole: np.ndarray, resampled: np.ndarray) -> Estimate:
    """What the last layer's probe finds beyond the first's."""
    by_seed, again = (curves[..., -1] - curves[..., 0] for curves in (whole, resampled))
    return Estimate(by_seed, again.mean(1), (-1, 1))
