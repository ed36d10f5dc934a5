"""Finding out by a short trial how a Hugging Face model is built."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.borrowing import replaced
from transformer_lens_bigram.model.general.routing import Edit, Route, changes_for, part_named
from transformer_lens_bigram.model.soundness import trial_tokens

_LONGEST_STATED = 10**6  # a tokenizer with no limit states a huge one
_USUAL_CONTEXT = 2048


@dataclass(frozen=True)
class Survey:
    """`blocks` are in the order in which they run. ALBERT runs the same one each time.

    XLM has no modules for its blocks. There the streams are the outputs of the `joints`.
    """

    blocks: list[nn.Module]
    joints: list[nn.Module]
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
    joints = _joints_of(weights)
    entering: list[Tensor] = []
    leaving: list[Tensor] = []
    routes = [Route(one, _keeper(entering), _keeper(leaving)) for one in dict.fromkeys(blocks)]
    if joints:
        routes = [route._replace(after=_keeper([])) for route in routes]
        routes += [Route(joint, after=_keeper(leaving)) for joint in joints[1:]]
    with replaced(changes_for(routes)):
        weights(tokens, attention_mask=mask)
    if not all(stream.isfinite().all() for stream in leaving):
        precision = str(leaving[0].dtype).removeprefix("torch.")
        raise InputError(
            f"{name} gives values that are not finite in {precision}. Load it in float32 or "
            "bfloat16, and check that its weights are sound."
        )
    if not _are_one_stream(entering, leaving, len(tokens)):
        raise InputError(
            f"{name} has no single stack of blocks with a state for each token. Use a model "
            "that is built like BERT, T5 or GPT-2."
        )
    last = leaving[-1]
    looks_ahead = _change(last[0, :2], last[1, :2]) > max(
        4 * anatomy.unit_roundoff(last.dtype), 1e-4
    )
    return Survey(
        blocks,
        joints,
        width=last.shape[-1],
        causal=not (looks_ahead or _is_encoder(weights.config)),
        reads_padding=_change(last[0, :3], last[2, :3]) > 1e-5,
    )


def _keeper(streams: list[Tensor]) -> Edit:
    def keep(stream: Tensor) -> Tensor:
        streams.append(stream.clone())
        return stream

    return keep


def _are_one_stream(entering: list[Tensor], leaving: list[Tensor], rows: int) -> bool:
    """Each block must take what the last one gave. DeBERTa alters that after the first alone."""
    shapes = {stream.shape for stream in entering + leaving}
    if len(shapes) != 1 or entering[0].ndim != 3 or len(entering[0]) != rows:
        return False
    pairs = zip(leaving[1:-1], entering[2:], strict=False)
    return all(given[:, :3].equal(taken[:, :3].to(given.device)) for given, taken in pairs)


def _change(first: Float[Tensor, "pos d_model"], second: Float[Tensor, "pos d_model"]) -> float:
    """Of a typical dimension, since a few huge ones would hide the rest."""
    shares = (first - second).float().abs() / first.float().abs()
    return shares.nan_to_num(0).median(-1).values.max().item()


def _is_encoder(config: Any) -> bool:
    """In half precision, the trial alone could miss that a model looks ahead."""
    import transformers

    kind = type(config)
    decodes = kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    return anatomy.is_masked(config) or (
        kind in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING and not decodes
    )


def _joints_of(weights: nn.Module) -> list[nn.Module]:
    first, after_each = part_named(weights, "layer_norm_emb"), part_named(weights, "layer_norm2")
    return [first, *after_each] if first and isinstance(after_each, nn.ModuleList) else []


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
