"""Finding out by a short trial how a Hugging Face model is built."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.borrowing import replaced
from transformer_lens_bigram.model.general.routing import Route, part_named
from transformer_lens_bigram.model.soundness import trial_tokens

_LONGEST_STATED = 10**6  # a tokenizer with no limit states a huge one
_USUAL_CONTEXT = 2048


@dataclass(frozen=True)
class Survey:
    """`blocks` are in the order in which they run. ALBERT runs the same one each time."""

    blocks: list[nn.Module]
    width: int
    causal: bool
    reads_padding: bool


def survey(weights: Any, name: str) -> Survey:
    config, device = weights.config.get_text_config(), anatomy.input_device(weights)
    # Two rows that differ in their last word, and one that differs from the first in its padding.
    tokens = trial_tokens(config.vocab_size, device)[:, :4].repeat(3, 1)
    tokens[1, 2], tokens[2, 3] = tokens[0, 0], tokens[0, 0]
    mask = torch.tensor([[1, 1, 1, 0]] * 3, device=device)

    blocks = _blocks_of(weights, tokens, mask, config.num_hidden_layers)
    streams: list[Tensor] = []

    def keep(stream: Tensor) -> Tensor:
        streams.append(stream)
        return stream

    with replaced(Route(block, keep, keep).change() for block in dict.fromkeys(blocks)):
        weights(tokens, attention_mask=mask)
    shapes = {stream.shape for stream in streams}
    if len(shapes) != 1 or streams[0].ndim != 3 or len(streams[0]) != len(tokens):
        raise InputError(
            f"{name} has no single stack of blocks with a state for each token. Use a model "
            "that is built like BERT, T5 or GPT-2."
        )
    last = streams[-1]
    return Survey(
        blocks,
        width=last.shape[-1],
        causal=anatomy.agree(last[0, :2], last[1, :2], last.dtype),
        reads_padding=not anatomy.agree(last[0, :3], last[2, :3], last.dtype),
    )


def _blocks_of(weights: nn.Module, tokens: Tensor, mask: Tensor, count: int) -> list[nn.Module]:
    """The members of the first list of modules to run, if they run so many times in all."""
    lists = [module for module in weights.modules() if isinstance(module, nn.ModuleList)]
    owner = {member: own for own in lists for member in own}
    ran: list[nn.Module] = []
    with ExitStack() as stack:
        for member in owner:
            stack.enter_context(member.register_forward_pre_hook(lambda m, _: ran.append(m)))
        weights(tokens, attention_mask=mask)
    blocks = [member for member in ran if owner[member] is owner[ran[0]]]
    return blocks if len(blocks) == count else []


def position_table(weights: nn.Module) -> nn.Module | None:
    return part_named(weights, "wpe", "positions_embed", "embed_positions", "position_embeddings")


def context_length(weights: Any, tokenizer: Any) -> int:
    config = weights.config.get_text_config()
    if positions := getattr(config, "max_position_embeddings", None):
        # RoBERTa and its kin number their positions from after the padding token's id.
        padding = getattr(position_table(weights), "padding_idx", None)
        return positions if padding is None else positions - padding - 1
    stated = getattr(tokenizer, "model_max_length", _LONGEST_STATED)
    return stated if stated < _LONGEST_STATED else _USUAL_CONTEXT
