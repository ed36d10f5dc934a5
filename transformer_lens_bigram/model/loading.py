"""Loading a model with its weights as they were trained, on any supported TransformerLens."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch

from transformer_lens_bigram.collector import seldom_collecting
from transformer_lens_bigram.errors import InputError, first_line
from transformer_lens_bigram.model.anatomy import (
    Model,
    is_masked,
    unusable,
)
from transformer_lens_bigram.model.devices import default_device
from transformer_lens_bigram.model.wrapping import to_lens
from transformer_lens_bigram.storage.atomic import PathLike

DTYPES = {name: getattr(torch, name) for name in ("float32", "float64", "bfloat16", "float16")}

_CANNOT_LOAD = "Cannot load {}. Give a hub name or a folder with safetensors weights"
_ARGUMENTS: WeakKeyDictionary[Model, dict[str, Any]] = WeakKeyDictionary()


@seldom_collecting()
def load_model(
    name: PathLike,
    *,
    revision: str | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype = "float32",
    trust_remote_code: bool = False,
) -> Model:
    """Load a Hugging Face model by hub name or from a folder, with no weight processing.

    The result is a TransformerBridge, or before TransformerLens 3.9 a HookedTransformer or a
    HookedEncoder. It is refused unless its logits are Hugging Face's. It goes on a GPU if there is
    one, unless `device` says otherwise.
    """
    target, precision = _choose_device(device), DTYPES.get(str(dtype).removeprefix("torch."))
    if precision is None:
        raise InputError(f"dtype must be one of {', '.join(DTYPES)}, not {dtype!r}.")
    source = {"revision": revision, "trust_remote_code": trust_remote_code}
    weights = load_weights(name, dtype=precision, **source)
    tokenizer = load_tokenizer(name, **source)
    with _failing_as(f"TransformerLens {version('transformer_lens')} cannot wrap {name}"):
        model = to_lens(weights, tokenizer, str(name), target)
    _ARGUMENTS[model] = source | {"name": name, "dtype": str(precision).removeprefix("torch.")}
    return model


def arguments_of(model: Model) -> dict[str, Any] | None:
    """What `load_model` was given, but for the device. None for a model from elsewhere."""
    return _ARGUMENTS.get(model)


def load_tokenizer(name: PathLike, **source: Any) -> Any:
    from transformers import AutoTokenizer

    with _failing_as(f"Cannot load the tokenizer of {name}. Check the name, or its folder"):
        tokenizer = AutoTokenizer.from_pretrained(_locate(name), **_safely(source))
    # A folder with no tokenizer files yields one that holds only its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise InputError(f"{name} has no tokenizer. Put one there: tokenizer.save_pretrained().")
    return tokenizer


def load_config(name: PathLike, **source: Any) -> Any:
    from transformers import AutoConfig

    with _failing_as(_CANNOT_LOAD.format(name)):
        config = AutoConfig.from_pretrained(_locate(name), **_safely(source))
    if getattr(config, "quantization_config", None):
        raise unusable(str(name), "is quantised")
    return config


def load_weights(name: PathLike, *, dtype: torch.dtype, **source: Any) -> Any:
    """The Hugging Face model, from safetensors only: the other formats are pickles."""
    import transformers

    masked = is_masked(load_config(name, **source))
    with _failing_as(_CANNOT_LOAD.format(name)):
        _require_safetensors(name, source.get("revision"))
        loader = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
        weights, report = loader.from_pretrained(
            _locate(name),
            dtype=dtype,
            use_safetensors=True,
            attn_implementation="eager",
            output_loading_info=True,
            **_safely(source),
        )
    if report["missing_keys"]:
        raise InputError(
            f"{name} lacks weights, such as {min(report['missing_keys'])}, which would be random. "
            "Use a checkpoint that was saved with its language-model head."
        )
    weights.config.architectures = [type(weights).__name__]
    return weights.eval()


def _require_safetensors(name: PathLike, revision: str | None) -> None:
    """Asked for ones that are absent, transformers has them made, or takes a pull request's."""
    from transformers.utils import cached_file

    try:
        cached_file(_locate(name), "model.safetensors", revision=revision)
    except OSError:
        try:
            cached_file(_locate(name), "model.safetensors.index.json", revision=revision)
        except OSError as error:
            raise InputError(
                f"Found no safetensors weights for {name}, and other formats are pickles. Check "
                "the connection, or load the model yourself and save it with save_pretrained()."
            ) from error


def _choose_device(device: str | torch.device | None) -> torch.device:
    if device is None:
        return torch.device(default_device())
    with _failing_as(f"Cannot use the device {device}. Try cpu, or leave it out"):
        return torch.empty(0, device=device).device


def _locate(name: PathLike) -> str:
    path = Path(name).expanduser()
    if path.is_file():
        raise InputError(f"{name} is a file. Give the folder that holds the model.")
    if not path.is_dir() and (path.is_absolute() or str(name).startswith(".")):
        raise InputError(f"There is no folder {name}. Give a hub name or a model's folder.")
    return str(path) if path.is_dir() else str(name)


def _safely(source: dict[str, Any]) -> dict[str, Any]:
    """Left unsaid, `trust_remote_code` makes transformers ask at the terminal."""
    return {"trust_remote_code": False} | source


@contextmanager
def _failing_as(message: str) -> Iterator[None]:
    """The libraries report an unusable name, file or device with exceptions of many classes."""
    try:
        yield
    except (InputError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise InputError(f"{message} ({first_line(error)})") from error
