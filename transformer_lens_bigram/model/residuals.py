"""The residual stream between the blocks of a masked or causal model."""

from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.hooking import stopping_after
from transformer_lens_bigram.model.soundness import require_faithful
from transformer_lens_bigram.model.tokens.vocabulary import vocabulary_of


def require_readable(model: Model) -> None:
    """Refuse a model that has no single stack of blocks, or no tokenizer."""
    anatomy.require_model(model)
    two_stacks = getattr(anatomy.hf_config(model), "is_encoder_decoder", False)
    if not hasattr(model, "blocks") or (two_stacks and not anatomy.is_general(model)):
        raise InputError(
            f"{anatomy.name_of(model)} has no single stack of blocks. To read its encoder, load "
            "it with transformer_lens_bigram.load_model(name)."
        )
    if model.tokenizer is None:
        raise InputError("This model has no tokenizer, and probes read words. Give it one.")
    require_faithful(model)


def special_tokens(model: Model, bos: bool) -> tuple[list[int], list[int]]:
    """What goes before and after a sentence."""
    special = vocabulary_of(model).special
    if not anatomy.is_causal(model):
        if anatomy.is_general(model) and any(special.frame):
            return special.frame
        before, after = special.id_for("cls"), special.id_for("sep")
        return [] if before is None else [before], [] if after is None else [after]
    if bos and not special.opening:
        raise InputError(f"{anatomy.name_of(model)} has no BOS token. Give --no-bos (bos=False).")
    return special.opening if bos else [], []


def stream_name(model: Model, layer: int) -> str:
    if anatomy.is_bridge(model) and not anatomy.is_general(model):
        return f"blocks.{layer - 1}.hook_out" if layer else "blocks.0.hook_in"
    if layer == 0:
        return anatomy.RESID_PRE.format(0)
    after_norm = f"blocks.{layer - 1}.hook_normalized_resid_post"
    return after_norm if after_norm in model.hook_dict else anatomy.RESID_POST.format(layer - 1)


@torch.no_grad()
def residual_streams(
    model: Model, tokens: Int[Tensor, "batch pos"], lengths: Sequence[int], layers: Sequence[int]
) -> list[Float[Tensor, "batch pos d_model"]]:
    """The stream entering block 0 (layer 0) or leaving block k - 1. Padding is on the right."""
    names = [stream_name(model, layer) for layer in layers]
    options = anatomy.padding_options(model, tokens, lengths)
    with stopping_after(model, stream_name(model, max(layers))):
        _, cache = model.run_with_cache(tokens, names_filter=names, **options)
    # Longformer and BigBird pad the rows further, and later blocks may be on other devices.
    return [cache[name][:, : tokens.shape[1]].to(tokens.device) for name in names]
