"""Loading a model with its weights as they were trained, on any supported TransformerLens."""

import logging
import os
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn

from transformer_lens_bigram.collector import seldom_collecting
from transformer_lens_bigram.errors import InputError, missing_extra
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.checkpoints import (
    failing_as,
    load_config,
    load_tokenizer,
    load_weights,
    without_advice,
)
from transformer_lens_bigram.model.devices import default_device
from transformer_lens_bigram.model.tokens.special_tokens import own_length
from transformer_lens_bigram.model.wrapping import suits_lens, to_lens
from transformer_lens_bigram.storage.atomic import PathLike

logger = logging.getLogger(__name__)

DTYPES = ("float32", "float64", "bfloat16", "float16", "int8", "int4")
_ARGUMENTS: WeakKeyDictionary[Model, dict[str, Any]] = WeakKeyDictionary()


@seldom_collecting()
def load_model(
    name: PathLike | nn.Module,
    *,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    trust_remote_code: bool = False,
) -> Model:
    """Load a Hugging Face text model with hook points, and with no weight processing.

    The result is of TransformerLens's own class where that gives Hugging Face's logits. Any other
    model runs its own code inside a general bridge, which has the main hook points.

    Args:
        name: A hub name, a folder, or a Hugging Face model in memory. That is neither copied nor
            changed, so it takes no `device` or `dtype`. Of an encoder-decoder, the encoder is used.
        tokenizer: The name or folder of its tokenizer, or the tokenizer itself, if the checkpoint
            has none. False is for a model that reads only ids.
        revision: A branch, tag or commit on the hub.
        device: By default, a CUDA GPU if there is one. "auto" spreads the model over the GPUs, and
            offloads what does not fit.
        dtype: "float32" by default, or "float64", "bfloat16" or "float16". With bitsandbytes,
            "int8" and "int4" quantise it. A quantised checkpoint is by default loaded as it is.
        trust_remote_code: Whether to run Python code that the checkpoint ships.
    """
    source = {"revision": revision, "trust_remote_code": trust_remote_code}
    if isinstance(name, nn.Module):
        if device is not None or dtype is not None:
            raise InputError(
                "A model in memory is left as it is, so it takes no device or dtype. Move or "
                "convert it first, with its own .to()."
            )
        return _in_memory(name, tokenizer, source)
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"Give a hub name, a folder or a Hugging Face model, not {name!r:.80}.")

    target = "auto" if device == "auto" else _choose_device(device)
    precision = None if dtype is None else str(dtype).removeprefix("torch.")
    if precision not in (None, *DTYPES):
        raise InputError(f"dtype must be one of {', '.join(DTYPES)}, not {dtype!r}.")
    config = load_config(name, **source)
    options, cutting = _placement(config, target, precision), tokenizer_for(name, tokenizer, source)
    if tokenizer:
        _require_fitting(cutting, config, name)

    def weights() -> Any:
        return load_weights(name, source, **options)

    model = _with_hook_points(
        weights, cutting, str(name), None if "device_map" in options else target
    )
    _ARGUMENTS[model] = source | {"name": name, "tokenizer": tokenizer, "dtype": precision}
    return model


def arguments_of(model: Model) -> dict[str, Any] | None:
    """What `load_model` was given, but for the device. None for a model from elsewhere."""
    return _ARGUMENTS.get(model)


def tokenizer_for(name: PathLike, tokenizer: Any, source: dict[str, Any]) -> Any:
    """The model's tokenizer, or what `load_model`'s argument of that name stands for."""
    if tokenizer is None:
        return load_tokenizer(name, **source)
    if isinstance(tokenizer, str | os.PathLike):  # the revision is the model's
        return load_tokenizer(tokenizer, trust_remote_code=source["trust_remote_code"])
    if tokenizer is not False and not hasattr(tokenizer, "convert_ids_to_tokens"):
        raise InputError(
            f"tokenizer must be a name, a folder or a tokenizer of transformers, not "
            f"{type(tokenizer).__name__}."
        )
    return None if tokenizer is False else tokenizer


def _with_hook_points(weights: Callable[[], Any], tokenizer: Any, name: str, device: Any) -> Model:
    """`weights` loads the model, and is called again if TransformerLens has altered it in vain."""
    if suits_lens(loaded := weights()):
        try:
            return to_lens(loaded, tokenizer, name, device or loaded.device)
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception:  # it refuses, or miscomputes, an architecture in many ways
            logger.info("TransformerLens cannot wrap %s", name, exc_info=True)
        del loaded
        loaded = weights()
    return _in_general_bridge(loaded.to(device) if device else loaded, tokenizer, name)


def _in_general_bridge(weights: Any, tokenizer: Any, name: str) -> Model:
    from transformer_lens_bigram.model.general.bridge import GeneralBridge

    remedy = "Use a text model that is built like BERT, T5 or GPT-2"
    with failing_as(f"Cannot run {name} on token ids", remedy), without_advice():
        if weights.config.is_encoder_decoder:
            weights = weights.get_encoder()
        elif weights.get_output_embeddings() is None:
            weights = weights.base_model  # without a classifier's head
        return GeneralBridge(weights, tokenizer, name)


def _in_memory(weights: Any, tokenizer: Any, source: dict[str, Any]) -> Model:
    if hasattr(weights, "hook_dict") or not hasattr(weights, "get_input_embeddings"):
        raise InputError(
            f"{type(weights).__name__} is not a Hugging Face model. A TransformerLens model needs "
            "no loading, so give it to the functions as it is."
        )
    name = weights.config.name_or_path
    cutting = tokenizer_for(name, False if tokenizer is None and not name else tokenizer, source)
    name = name or type(weights).__name__
    if tokenizer:
        _require_fitting(cutting, weights.config, name)
    return _in_general_bridge(weights, cutting, name)


def _require_fitting(tokenizer: Any, config: Any, name: PathLike) -> None:
    """Another model's tokenizer would give plausible numbers."""
    rows, tokens = config.get_text_config().vocab_size, own_length(tokenizer)
    spare = rows // 10 + 128  # vocabularies are padded to round sizes
    if tokenizer.vocab_size > rows or rows - tokens > spare:
        raise InputError(
            f"This tokenizer has {tokens:,} tokens, and {name} has embeddings for {rows:,}. Give "
            "the tokenizer that it was trained with."
        )


def _placement(config: Any, device: Any, dtype: str | None) -> dict[str, Any]:
    """The options of `from_pretrained`. A quantised model cannot be moved afterwards."""
    import transformers

    quantised = getattr(config, "quantization_config", None)
    if dtype not in ("int8", "int4"):
        placing = {"device_map": device} if quantised or device == "auto" else {}
        return placing | {"dtype": dtype or ("auto" if quantised else "float32")}
    if quantised:
        raise InputError("This checkpoint is quantised already. Leave out --dtype (dtype=).")
    if find_spec("bitsandbytes") is None:
        raise missing_extra("bitsandbytes", "quantised")
    rest = torch.bfloat16 if torch.cuda.is_available() and str(device) != "cpu" else torch.float32
    settings = transformers.BitsAndBytesConfig(
        load_in_8bit=dtype == "int8",
        load_in_4bit=dtype == "int4",
        bnb_4bit_quant_type="nf4",
        bnb_4bit_compute_dtype=rest,
    )
    return {"device_map": device, "dtype": rest, "quantization_config": settings}


def _choose_device(device: str | torch.device | None) -> torch.device:
    if device is None:
        return torch.device(default_device())
    with failing_as(f"Cannot use the device {device}", "Try cpu, or leave it out"):
        return torch.empty(0, device=device).device
