"""The Expected Layer of a set of arcs, from section 2 of Derivational Probing.

1. S(l) is the share of the arcs that the probe of layers 0 to l finds.
2. Layer l gains S(l) - S(l - 1).
3. The Expected Layer is the mean of l, weighted by those gains.

A probe can do all that the one before it does, so a fall in S is noise. By default, S is therefore
first replaced by the nearest curve that never falls.
"""

from typing import Literal, get_args

import numpy as np
from jaxtyping import Float

from transformer_lens_bigram.errors import InputError

Estimator = Literal["monotone", "literal", "clamped"]


def estimator_for(*, clamp: bool, literal: bool) -> Estimator:
    if clamp and literal:
        raise InputError("--clamp (clamp=) and --literal (literal=) exclude each other. Give one.")
    return "clamped" if clamp else "literal" if literal else "monotone"


def expected_layer(
    scores: Float[np.ndarray, "*curve layer"], estimator: Estimator = "monotone"
) -> Float[np.ndarray, "*curve"]:
    """The mean layer at which a curve rises, or NaN if it gains nothing.

    Args:
        scores: Any score by layer, from layer 0 on, or an array of such curves.
        estimator: "monotone" first fits a curve that never falls. "literal" counts the falls, as
            the paper does, and "clamped" counts each as 0, as the authors' code does.
    """
    if estimator not in get_args(Estimator):
        raise InputError(f"estimator must be monotone, literal or clamped, not {estimator!r}.")
    scores = np.asarray(scores, float)
    gains = np.diff(isotonic(scores) if estimator == "monotone" else scores)
    if estimator == "clamped":
        gains = gains.clip(min=0)
    layers, total = np.arange(1, scores.shape[-1]), gains.sum(-1)
    return (gains * layers).sum(-1) / np.where(total > 1e-9, total, np.nan)


def isotonic(scores: Float[np.ndarray, "*curve layer"]) -> Float[np.ndarray, "*curve layer"]:
    """The least-squares fit that never falls, of many curves at once.

    At layer l, it is the largest over i <= l of the smallest over j >= l of the mean of S(i..j).
    """
    sums = np.cumsum([np.zeros(scores.shape[:-1]), *np.moveaxis(scores, -1, 0)], axis=0)
    count = scores.shape[-1]
    fit = np.full((count, *scores.shape[:-1]), -np.inf)
    for first in range(count):
        smallest = np.full(scores.shape[:-1], np.inf)
        for last in reversed(range(first, count)):
            smallest = np.minimum(smallest, (sums[last + 1] - sums[first]) / (last + 1 - first))
            fit[last] = np.maximum(fit[last], smallest)
    return np.moveaxis(fit, 0, -1)
