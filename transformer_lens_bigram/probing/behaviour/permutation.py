"""Could chance put the wrong items' Expected Layer so far from the right items'?"""

import numpy as np
from jaxtyping import Bool, Float, Int

from transformer_lens_bigram.model.fast.slicing import slices_of
from transformer_lens_bigram.probing.analysis.expected_layer import Estimator, expected_layer

PERMUTATIONS = 9999
_ROUNDING = 1e-9


def p_value(
    found: Float[np.ndarray, "item seed layer"],
    wrong: Bool[np.ndarray, " item"],
    strata: Int[np.ndarray, " item"],
    estimator: Estimator,
    seed: int,
) -> float:
    """Twice the smaller tail, when outcomes are shuffled within each stratum.

    `found` counts each item's arcs that a probe finds. A shuffle whose difference is undefined
    counts in both tails, so that leaving it out cannot make a result look rare.
    """
    flat, whole = found.reshape(len(found), -1), found.sum(0)

    def differences(chosen: Bool[np.ndarray, "shuffle item"]) -> Float[np.ndarray, " shuffle"]:
        theirs = (chosen.astype(flat.dtype) @ flat).reshape(-1, *whole.shape)
        ours = expected_layer(whole - theirs, estimator)
        return (expected_layer(theirs, estimator) - ours).mean(1)

    if np.isnan(observed := differences(wrong[None])[0]):
        return np.nan
    random, tails = np.random.default_rng(seed), np.ones(2)
    members = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    for block in slices_of(PERMUTATIONS, max(1, 2**22 // len(wrong))):
        chosen = np.tile(wrong, (block.stop - block.start, 1))
        for places in members:
            chosen[:, places] = random.permuted(chosen[:, places], axis=1)
        gaps = differences(chosen) - observed
        tails += [np.sum(~(gaps > _ROUNDING)), np.sum(~(gaps < -_ROUNDING))]
    return min(1.0, 2 * tails.min() / (PERMUTATIONS + 1))
