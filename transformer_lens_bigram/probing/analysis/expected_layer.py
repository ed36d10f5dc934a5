"""The Expected Layer of a set of arcs, from section 2 of Derivational Probing.

1. S(l) is the share of the arcs that the probe of layers 0 to l finds.
2. Layer l gains S(l) - S(l - 1).
3. The Expected Layer is the mean of l, weighted by those gains.

Its interval comes from resampling the test sentences.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import sparse

from transformer_lens_bigram.bootstrap import Resamples, interval

_RESAMPLES = 1000
_FEWEST_SENTENCES = 10  # resampling fewer gives an interval that is far too narrow


def expected_layer(
    scores: Float[np.ndarray, "*curve layer"], *, clamp: bool = False
) -> Float[np.ndarray, "*curve"]:
    """The mean layer of the gains of a curve that starts at layer 0. NaN where it gains nothing."""
    gains = np.diff(scores).clip(min=0) if clamp else np.diff(scores)
    layers, total = np.arange(1, scores.shape[-1]), gains.sum(-1)
    return (gains * layers).sum(-1) / np.where(total > 1e-9, total, np.nan)


@dataclass(frozen=True)
class Estimate:
    """A value for each seed, and their mean on each resample of the sentences."""

    by_seed: Float[np.ndarray, " seed"]
    resampled: Float[np.ndarray, " resample"]

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.by_seed - other.by_seed, self.resampled - other.resampled)

    def columns(self, name: str) -> dict[str, float]:
        """The mean over the seeds under this name, their deviation, and the 95% interval."""
        low, high = interval(self.resampled)
        spread = self.by_seed.std(ddof=1) if len(self.by_seed) > 1 else np.nan
        return {name: self.by_seed.mean(), "seed_std": spread, "low": low, "high": high}


class ArcEstimates:
    """Estimates for any rows of the arcs. They share their resamples, so differences are paired."""

    def __init__(
        self,
        arcs: pd.DataFrame,
        found: Bool[np.ndarray, "arc seed layer"],
        *,
        clamp: bool,
        seed: int,
    ) -> None:
        self._sentences = pd.Index(arcs["sentence"].unique())
        self._found, self._clamp = found, clamp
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

    def _resampled(self, sentences: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The sum of the sentences' counts in each resample."""
        if len(sentences) < _FEWEST_SENTENCES:
            return np.full((_RESAMPLES, *counts.shape[1:]), np.nan)
        return self._resamples.sums(counts, self._sentences.get_indexer(sentences))

    def uuas(self, arcs: pd.DataFrame) -> list[Estimate]:
        """The share of some rows of the arcs that each layer's probe finds."""
        sentences, counts = self.by_sentence(arcs)
        sizes = arcs["sentence"].value_counts()[sentences].to_numpy(float)
        found, total = (self._resampled(sentences, part) for part in (counts.mean(1), sizes))
        shares = found / np.where(total > 0, total, np.nan)[:, None]
        return list(map(Estimate, (counts.sum(0) / len(arcs)).T, shares.T))

    def estimate(self, arcs: pd.DataFrame, weights: pd.Series | None = None) -> Estimate:
        """The Expected Layer of some rows of the arcs, each of which counts once by default."""
        # The number of arcs would divide every layer's count alike, and so cancels.
        sentences, counts = self.by_sentence(arcs, weights)
        whole = expected_layer(counts.sum(0), clamp=self._clamp)
        curves = self._resampled(sentences, counts)
        return Estimate(whole, expected_layer(curves, clamp=self._clamp).mean(1))
