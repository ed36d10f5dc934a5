"""Reading a Hugging Face checkpoint's configuration, tokenizer and weights. No code is run."""

import logging
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from transformer_lens_bigram.errors import InputError, first_line
from transformer_lens_bigram.model.anatomy import is_masked
from transformer_lens_bigram.storage.atomic import PathLike

_NAME_A_MODEL = "Give a hub name or a folder that holds a Hugging Face text model"
_GIVE_TOKENIZER = "Name the one that it was trained with by --tokenizer (tokenizer=)"
_FINE_TUNED = ("Classification", "QuestionAnswering", "MultipleChoice")


def load_tokenizer(name: PathLike, **source: Any) -> Any:
    from transformers import AutoTokenizer

    with failing_as(f"Cannot load the tokenizer of {name}", _GIVE_TOKENIZER), without_advice():
        tokenizer = AutoTokenizer.from_pretrained(_locate(name), **_safely(source))
    # A folder with no tokenizer files yields one that holds only its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise InputError(f"{name} has no tokenizer. {_GIVE_TOKENIZER}.")
    return tokenizer


def load_config(name: PathLike, **source: Any) -> Any:
    from transformers import AutoConfig

    location = _locate(name)
    if (
        Path(location, "adapter_config.json").is_file()
        and not Path(location, "config.json").is_file()
    ):
        raise InputError(
            f"{name} holds an adapter, and no model. Load it with peft, and give load_model the "
            "result of its merge_and_unload()."
        )
    with failing_as(f"Cannot load {name}", _NAME_A_MODEL), without_advice():
        return AutoConfig.from_pretrained(location, **_safely(source))


def load_weights(name: PathLike, source: dict[str, Any], **options: Any) -> Any:
    """The Hugging Face model, with its language-model head if the checkpoint has one.

    `options` go to `from_pretrained`. Pickled weights pass through torch's `weights_only` reader.
    """
    config = load_config(name, **source)
    with failing_as(f"Cannot load {name}", _NAME_A_MODEL), without_advice():
        try:
            weights, report = _loader_for(config).from_pretrained(
                _with_weights(name, source.get("revision")),
                weights_only=True,
                attn_implementation="eager",
                output_loading_info=True,
                **_safely(source) | options,
            )
        except Exception as error:
            # torch's own message advises the unsafe reader, and transformers 4 hides the cause.
            if "UnpicklingError" not in "".join(traceback.format_exception(error)):
                raise
            raise InputError(
                f"The weights of {name} are damaged, or hold Python objects that could run code. "
                "Save the model again with save_pretrained(), where you trust it."
            ) from error
    weights.config.architectures = [type(weights).__name__]
    weights.name_or_path = weights.config.name_or_path = _locate(name)

    unreached = re.compile(r"pooler\.|^decoder\." if config.is_encoder_decoder else r"pooler\.")
    missing = [key for key in report["missing_keys"] if not unreached.search(key)]
    body = "" if weights.base_model is weights else f"{weights.base_model_prefix}."
    if lacking := [key for key in missing if key.startswith(body)]:
        raise InputError(
            f"{name} lacks weights, such as {min(lacking)}, which would be random. Check that "
            "its config.json belongs to these weights."
        )
    # A classifier's weights can fill a language-model head that they were never trained to be.
    is_fine_tuned = any(saved.endswith(_FINE_TUNED) for saved in config.architectures or ())
    return (weights.base_model if missing or is_fine_tuned else weights).eval()


def _loader_for(config: Any) -> Any:
    import transformers as hf

    remote = getattr(config, "auto_map", None) or ()
    if not config.is_encoder_decoder:
        if is_masked(config):
            return hf.AutoModelForMaskedLM
        if type(config) in hf.MODEL_FOR_CAUSAL_LM_MAPPING or "AutoModelForCausalLM" in remote:
            return hf.AutoModelForCausalLM
    encodes = type(config) in hf.MODEL_FOR_TEXT_ENCODING_MAPPING
    return hf.AutoModelForTextEncoding if encodes else hf.AutoModel


def _with_weights(name: PathLike, revision: str | None) -> str:
    """Given a hub name with no safetensors, transformers would ask a service to convert it."""
    from huggingface_hub import snapshot_download
    from transformers.utils import cached_file

    if Path(location := _locate(name)).is_dir():
        return location
    for file in ("model.safetensors", "model.safetensors.index.json"):
        with suppress(OSError):
            cached_file(location, file, revision=revision)
            return location
    wanted = ["*config.json", "pytorch_model*", "*.py"]
    return snapshot_download(location, revision=revision, allow_patterns=wanted)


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
def failing_as(failure: str, remedy: str) -> Iterator[None]:
    """The libraries report an unusable name, file or device with exceptions of many classes."""
    try:
        yield
    except (InputError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            remedy = "If you trust that code, give --trust-remote-code (trust_remote_code=True)"
        cause = re.split(r"[.!](?: |$)", first_line(error))[0]
        raise InputError(f"{failure}: {cause}. {remedy}.") from error


@contextmanager
def without_advice() -> Iterator[None]:
    """The libraries log reports on names and keys that concern our call, not the user."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        yield
    finally:
        logging.disable(before)
