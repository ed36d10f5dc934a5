"""How the fast recipe evens out its inputs, so that one learning rate suits every model.

Layers differ in size a hundredfold, and a few dimensions of a few words can dwarf the rest.
Both corrections are folded into the probe, which applies to the states as they are.
"""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from transformer_lens_bigram.probing.states.word_states import WordStates

_SAMPLE = 1024  # words
_MEDIAN_TO_DEVIATION = 1.48  # of a normal distribution
_LARGEST_GAIN = 2


def sample_words(states: WordStates, layers: slice) -> Float[Tensor, "layer word d_model"]:
    random, kept, words = np.random.default_rng(0), states.kept, []
    for index in random.choice(kept, _SAMPLE // 4):
        sentence = states[index][layers]
        words.append(sentence[:, random.integers(sentence.shape[1], size=4)])
    return torch.cat(words, 1)


def layer_scales(sample: Float[Tensor, "layer word d_model"]) -> Float[Tensor, " layer"]:
    """What gives each layer's typical dimension a deviation of 1."""
    typical = torch.stack([(layer - layer.median(0).values).abs().median() for layer in sample])
    return (1 / (_MEDIAN_TO_DEVIATION * typical)).nan_to_num(posinf=1)


def dimension_gains(
    sample: Float[Tensor, "layer word d_model"], mixing: Float[Tensor, "probe layer"]
) -> Float[Tensor, "probe d_model 1"]:
    """What brings each dimension of a probe's mixture near the typical one."""
    spreads = torch.stack([torch.tensordot(weights, sample, 1).std(0) for weights in mixing])
    gains = spreads.median(1, keepdim=True).values / spreads
    return gains.nan_to_num(nan=1).clamp(max=_LARGEST_GAIN)[..., None]
