"""One view of a HookedTransformer, a HookedEncoder and a TransformerBridge."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any, Protocol

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from transformer_lens_bigram.errors import InputError

EMBED = "hook_embed"
POSITION = "hook_pos_embed"
BRIDGE_IDS = "embed.hook_in"
RESID_PRE = "blocks.{}.hook_resid_pre"
RESID_POST = "blocks.{}.hook_resid_post"
VALUE = "blocks.{}.attn.hook_v"
HEAD_OUTPUT = "blocks.{}.attn.hook_z"
ATTENTION_OUTPUT = "blocks.{}.hook_attn_out"
MLP_OUTPUT = "blocks.{}.hook_mlp_out"

_QUANTISERS = ("torch.ao.", "torchao", "bitsandbytes", "optimum.quanto", "hqq")


class Model(Protocol):
    """What the model classes of TransformerLens share. No version has all the classes."""

    cfg: Any
    blocks: Any
    embed: Any
    tokenizer: Any

    @property
    def hook_dict(self) -> dict[str, Any]: ...
    def modules(self) -> Iterator[nn.Module]: ...
    def parameters(self) -> Iterator[nn.Parameter]: ...
    def forward(self, *args: Any, **kwargs: Any) -> Any: ...
    def run_with_cache(self, *args: Any, **kwargs: Any) -> Any: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...


def lens_version() -> tuple[int, ...]:
    return tuple(int(part) for part in version("transformer_lens").split(".")[:2])


def wrapped_model(model: Model) -> Any:
    """The Hugging Face model inside a bridge; None for the other classes."""
    return getattr(model, "original_model", None)


def is_bridge(model: Model) -> bool:
    return wrapped_model(model) is not None


def all_modules(model: Model) -> list[nn.Module]:
    """Every module that can run. A bridge's own tree leaves out some of the wrapped model's."""
    wrapped = wrapped_model(model).modules() if is_bridge(model) else ()
    return list(dict.fromkeys([*model.modules(), *wrapped]))


def all_parameters(model: Model) -> list[tuple[nn.Module, str, nn.Parameter]]:
    """Every weight once, with its owner and its name there."""
    found = {
        id(parameter): (module, name, parameter)
        for module in all_modules(model)
        for name, parameter in module._parameters.items()
        if parameter is not None
    }
    return list(found.values())


def device_of(model: Model) -> torch.device:
    return next(getattr(model, "embed", model).parameters()).device


def dtype_of(model: Model) -> torch.dtype:
    return next(model.embed.parameters()).dtype


def name_of(model: Model) -> str:
    return str(model.cfg.model_name)


def has_position_embedding(model: Model) -> bool:
    kind = model.cfg.positional_embedding_type
    return kind not in ("rotary", "alibi") and POSITION in model.hook_dict


def setting_of(model: Model, name: str) -> Any:
    """An entry of the text model's Hugging Face configuration, or else of TransformerLens's."""
    config = wrapped_model(model).config.get_text_config() if is_bridge(model) else model.cfg
    return getattr(config, name, None)


def require_lens_model(model: Model) -> None:
    if not (isinstance(model, nn.Module) and hasattr(model, "hook_dict")):
        raise InputError(
            f"Expected a HookedTransformer or a TransformerBridge, not {type(model).__name__}. "
            "Load one with transformer_lens_bigram.load_model(name)."
        )


def require_model(model: Model) -> None:
    """Refuse anything but a TransformerLens model with blocks, and with its weights at hand."""
    require_lens_model(model)
    if model.cfg.n_layers < 1:
        raise InputError(f"{name_of(model)} has no blocks. These methods need at least one.")
    weights = [parameter for _, _, parameter in all_parameters(model)]
    config = getattr(wrapped_model(model), "config", None)
    makers = {kind.__module__ for kind in {*map(type, [*weights, *all_modules(model)])}}
    if (
        getattr(config, "quantization_config", None)
        or any(maker.startswith(_QUANTISERS) for maker in makers)
        or any(not w.is_floating_point() or w.element_size() < 2 for w in weights)
    ):
        raise unusable(name_of(model), "is quantised")
    devices = sorted({str(weight.device) for weight in weights})
    if "meta" in devices:
        raise unusable(name_of(model), "has weights that are offloaded, or were never loaded")
    if len(devices) > 1:
        raise unusable(name_of(model), f"is spread over {' and '.join(devices)}")


def unusable(name: str, reason: str) -> InputError:
    return InputError(
        f"{name} {reason}. These methods need the trained weights, all on one device. Load them "
        "with transformer_lens_bigram.load_model(name); dtype=bfloat16 halves their memory."
    )


def is_masked(config: Any) -> bool:
    """Whether a Hugging Face configuration is of BERT's kind, whatever class it was saved from."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    decodes = getattr(config, "is_decoder", False) or getattr(config, "causal", False)
    return config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not decodes


def is_causal(model: Model) -> bool:
    wrapped = wrapped_model(model)
    masked = "Encoder" in type(model).__name__ or (wrapped and is_masked(wrapped.config))
    return not masked and hasattr(model, "blocks") and model.cfg.attention_dir == "causal"


def require_decoder(model: Model) -> None:
    """Refuse anything but a TransformerLens model that predicts the next token."""
    require_model(model)
    if not is_causal(model):
        raise not_causal(name_of(model))


def not_causal(name: str) -> InputError:
    return InputError(
        f"{name} is not a causal language model. Next words need a decoder-only model, "
        "such as gpt2, not a masked, bidirectional or encoder-decoder one."
    )


def padding_options(
    model: Model, tokens: Int[Tensor, "batch pos"], lengths: Sequence[int]
) -> dict[str, Any]:
    """What a forward pass needs to know of rows that are padded on the right."""
    # Given no mask, a model whose tokenizer pads on the left may take its BOS for padding.
    mask = torch.arange(tokens.shape[1]) < torch.tensor(lengths)[:, None]
    usual = is_bridge(model) or is_causal(model)
    options: dict[str, Any] = {
        "attention_mask" if usual else "one_zero_attention_mask": mask.long().to(tokens.device)
    }
    if is_bridge(model):
        options |= {"use_cache": False, "output_attentions": False}
    return options


def run(model: Model, tokens: Int[Tensor, "batch pos"]) -> Float[Tensor, "batch pos d_vocab"]:
    """The model's own forward pass, with no key-value cache built."""
    return model(tokens, use_cache=False) if is_bridge(model) else model(tokens)


def require_no_overflow(model: Model, *values: Tensor) -> None:
    """Name float16 as the cause of values that are not finite, before a check blames the model."""
    if dtype_of(model) == torch.float16 and not all(v.isfinite().all() for v in values):
        raise InputError(
            f"{name_of(model)} gives values that are not finite in float16. Load it in float32 "
            "or bfloat16."
        )


def unit_roundoff(dtype: torch.dtype) -> float:
    """The relative step of `dtype`, or of the coarser type that float32 products are set to use."""
    try:
        products = torch.get_float32_matmul_precision()
    except RuntimeError:  # it was set for one backend alone
        products = "high"
    coarser = {"highest": 0, "high": 2**-10, "medium": 2**-7}[products]
    return max(torch.finfo(dtype).eps, coarser if dtype == torch.float32 else 0)


def rounding_tolerance(values: Float[Tensor, "..."], dtype: torch.dtype) -> float:
    """How far two computations of `values` in `dtype` may differ by rounding alone."""
    relative = max(2 * unit_roundoff(dtype), 512 * torch.finfo(torch.float32).eps)
    return relative * values.detach().float().nan_to_num(0, 0, 0).abs().max().item()


def agree(first: Tensor, second: Tensor, dtype: torch.dtype) -> bool:
    """Whether two results are the same but for rounding."""
    tolerance = rounding_tolerance(first, dtype)
    return first.shape == second.shape and torch.allclose(
        first.float(), second.to(first.device).float(), rtol=0, atol=tolerance, equal_nan=True
    )
