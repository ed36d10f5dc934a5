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
NEURONS = "blocks.{}.mlp.hook_post"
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


def hf_config(model: Model) -> Any:
    """A bridge's Hugging Face configuration. One from `boot_native` has none."""
    return getattr(wrapped_model(model), "config", None)


def is_general(model: Model) -> bool:
    """Whether it is our own bridge, which has the hook names of a HookedTransformer."""
    return vars(type(model)).get("is_general", False)


def has_head(model: Model) -> bool:
    """Whether the model predicts tokens."""
    return not is_general(model) or model.cfg.has_head


def is_bridge(model: Model) -> bool:
    return wrapped_model(model) is not None


def attention_of(block: Any) -> nn.Module:
    """The module that computes a block's attention. The general bridge's `attn` only watches."""
    return vars(block.attn).get("wrapped", block.attn)


def all_modules(model: Any) -> list[nn.Module]:
    """Every module that can run. A bridge's own tree leaves out some of the wrapped model's."""
    # In the order of torch's own walk, which spends most of its time on the modules' names.
    found: dict[nn.Module, None] = {}
    waiting: list[Any] = [wrapped_model(model), model]
    while waiting:
        if (module := waiting.pop()) is not None and module not in found:
            found[module] = None
            waiting += reversed(module._modules.values())
    return list(found)


def all_parameters(model: Model) -> list[tuple[nn.Module, str, nn.Parameter]]:
    """Every weight once, with its owner and its name there."""
    found = {
        id(parameter): (module, name, parameter)
        for module in all_modules(model)
        for name, parameter in module._parameters.items()
        if parameter is not None
    }
    return list(found.values())


def _embedding(model: Any) -> nn.Module:
    if is_general(model):
        return model.original_model.get_input_embeddings()
    return getattr(model, "embed", model)


def _running_device(embedding: nn.Module) -> torch.device:
    """An offloaded weight is "meta", and accelerate's hook knows where it will be used."""
    device = next(embedding.parameters()).device
    hooks = (vars(module).get("_hf_hook") for module in embedding.modules())
    stated = (getattr(hook, "execution_device", None) for hook in hooks)
    used = (torch.device(one) for one in stated if one is not None)
    return next(used, device) if device.type == "meta" else device


def input_device(weights: Any) -> torch.device:
    """Where a Hugging Face model takes its tokens."""
    return _running_device(weights.get_input_embeddings())


def device_of(model: Model) -> torch.device:
    """Where the model takes its tokens. Its later blocks may be elsewhere."""
    return _running_device(_embedding(model))


def dtype_of(model: Model) -> torch.dtype:
    return next(_embedding(model).parameters()).dtype


def is_whole(model: Any) -> bool:
    """Whether a model or a module has plain weights, all in the memory of one device."""
    modules, weights = all_modules(model), [weight for _, _, weight in all_parameters(model)]
    makers = {kind.__module__ for kind in {*map(type, [*weights, *modules])}}
    devices = {weight.device for weight in weights}
    return not (
        getattr(hf_config(model) or vars(model).get("config"), "quantization_config", None)
        or any(maker.startswith(_QUANTISERS) for maker in makers)
        or any(not w.is_floating_point() or w.element_size() < 2 for w in weights)
        or len(devices) > 1
        or torch.device("meta") in devices
    )


def name_of(model: Model) -> str:
    return str(model.cfg.model_name)


def has_position_embedding(model: Model) -> bool:
    kind = model.cfg.positional_embedding_type
    return kind not in ("rotary", "alibi") and POSITION in model.hook_dict


def setting_of(model: Model, name: str) -> Any:
    """An entry of the text model's Hugging Face configuration, or else of TransformerLens's."""
    config = hf_config(model)
    return getattr(model.cfg if config is None else config.get_text_config(), name, None)


def require_lens_model(model: Model) -> None:
    if not (isinstance(model, nn.Module) and hasattr(model, "hook_dict")):
        raise InputError(
            f"Expected a HookedTransformer or a TransformerBridge, not {type(model).__name__}. "
            "Give a name or a Hugging Face model to transformer_lens_bigram.load_model first."
        )


def require_model(model: Model) -> None:
    """Refuse anything but a TransformerLens model with blocks, and with its weights at hand."""
    require_lens_model(model)
    if model.cfg.n_layers < 1:
        raise InputError(f"{name_of(model)} has no blocks. These methods need at least one.")
    modules = all_modules(model)
    weights = (weight for module in modules for weight in module._parameters.values())
    if any(weight is not None and weight.is_meta for weight in weights) and not any(
        "_hf_hook" in vars(module) for module in modules
    ):
        raise InputError(
            f"{name_of(model)} has weights that were never loaded. Load it with "
            "transformer_lens_bigram.load_model(name)."
        )


def not_whole(model: Model, need: str) -> InputError:
    return InputError(
        f"{need} plain weights on one device, and {name_of(model)} is quantised, offloaded or "
        "spread over several. Load it whole with transformer_lens_bigram.load_model(name)."
    )


def is_masked(config: Any) -> bool:
    """Whether a Hugging Face configuration is of BERT's kind, whatever class it was saved from."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    decodes = getattr(config, "is_decoder", False) or getattr(config, "causal", False)
    remote = "AutoModelForMaskedLM" in (getattr(config, "auto_map", None) or ())
    return (remote or config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES) and not decodes


def is_causal(model: Model) -> bool:
    config = hf_config(model)
    masked = "Encoder" in type(model).__name__ or (config is not None and is_masked(config))
    return not masked and hasattr(model, "blocks") and model.cfg.attention_dir == "causal"


def require_decoder(model: Model) -> None:
    """Refuse anything but a TransformerLens model that predicts the next token."""
    require_model(model)
    if not is_causal(model):
        raise not_causal(name_of(model))
    require_head(model)


def require_head(model: Model) -> None:
    if not has_head(model):
        raise InputError(
            f"{name_of(model)} has no language-model head, so it gives states but predicts no "
            "tokens. Use a checkpoint that was saved with a masked or causal head."
        )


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


def most_padding(model: Model, worthwhile: int) -> int:
    """The padding to allow in a batch. Some encoders mix tokens in ways that no mask stops."""
    return 0 if is_general(model) and model.cfg.reads_padding else worthwhile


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
