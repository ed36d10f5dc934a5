"""The same architecture, untrained."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor, nn

from transformer_lens_bigram.errors import require_seed
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrowed, turn_with, undoing
from transformer_lens_bigram.model.hooking import undisturbed

_SPREAD = 0.02  # what BERT and GPT-2 start from
_LARGEST_NORM = 2**16  # weights; some norms have a row of gains for each head


@contextmanager
def random_weights(model: Model, seed: int = 0) -> Iterator[Model]:
    """Give a model untrained weights inside a `with` block, and its own back afterwards.

    Matrices are N(0, 0.02), biases are 0 and norms have a gain of 1.

    Args:
        model: A masked or causal model.
        seed: For the weights.
    """
    with turn_with(model):
        anatomy.require_model(model)
        if not anatomy.is_whole(model):
            raise anatomy.not_whole(model, "Random weights need")
        require_seed(seed)
        parameters, name = anatomy.all_parameters(model), model.cfg.model_name
        trained = [parameter.data for _, _, parameter in parameters]

        def restore() -> None:
            model.cfg.model_name = name
            for (_, _, parameter), weights in zip(parameters, trained, strict=True):
                parameter.data = weights

        with undoing(restore):
            model.cfg.model_name = f"{name} with random weights"
            with borrowed(model), undisturbed(model), torch.no_grad():
                _initialise(parameters, torch.Generator().manual_seed(seed))
            yield model


def _initialise(
    parameters: list[tuple[nn.Module, str, nn.Parameter]], generator: torch.Generator
) -> None:
    biases = [weights for _, role, weights in parameters if _is_bias(role)]
    for bias in biases:
        bias.data = torch.zeros_like(bias)
    for owner, role, weights in parameters:
        if _is_bias(role):
            continue
        if (gain := _unit_gain(owner, weights)) is not None:
            fresh = torch.full(weights.shape, gain)
        elif weights.ndim < 2:
            fresh = torch.ones(weights.shape)
        else:
            fresh = torch.empty(weights.shape).normal_(0, _SPREAD, generator=generator)
        weights.data = fresh.to(weights)


def _is_bias(role: str) -> bool:
    return "bias" in role or role.lstrip("_").partition("_")[0] == "b"


def _unit_gain(owner: nn.Module, weights: nn.Parameter) -> float | None:
    """If the owner is a norm, the weight that gives it a gain of 1. Some add 1 to their weight."""
    if not 1 < weights.numel() <= _LARGEST_NORM:
        return None
    signs = (torch.arange(weights.numel()) % 2 * 2 - 1).view(1, 1, *weights.shape).to(weights)
    for candidate in (1.0, 0.0):
        weights.data = torch.full_like(weights, candidate)
        # A module of another kind may fail in any way, as does a gated norm without its gate.
        with suppress(Exception):
            if _is_about(owner.forward(4 * signs), signs):
                return candidate
    return None


def _is_about(output: Tensor, signs: Tensor) -> bool:
    """Loosely, since a norm that subtracts the mean moves an odd number of signs."""
    return output.shape == signs.shape and bool((output - signs).abs().mean() < 0.4)
