"""The unprocessed twin of a model, built from its checkpoint when something must be recovered."""

import copy
import os
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from torch import nn

from transformer_lens_bigram.errors import InputError, first_line
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.checkpoints import load_weights
from transformer_lens_bigram.model.wrapping import to_bridge, to_hooked
from transformer_lens_bigram.storage.atomic import PathLike

Checkpoint = PathLike | nn.Module


@dataclass
class _Source:
    checkpoint: Checkpoint | None
    twin: Model | None = None


_SOURCES: WeakKeyDictionary[Model, _Source] = WeakKeyDictionary()


def name_checkpoint(model: Model, checkpoint: Checkpoint | None) -> None:
    """Remember where this model's weights came from. None keeps what is known."""
    known = _SOURCES.get(model)
    if checkpoint is not None and (known is None or known.checkpoint != checkpoint):
        _SOURCES[model] = _Source(checkpoint)


def unrecoverable(model: Model, reason: str) -> InputError:
    loader = (
        "TransformerBridge.boot_transformers(name), without compatibility mode"
        if anatomy.is_bridge(model)
        else "HookedTransformer.from_pretrained_no_processing(name)"
    )
    return InputError(
        f"TransformerLens has processed the weights of {anatomy.name_of(model)}, and they cannot "
        f"be recovered: {reason}. Name their source with checkpoint=, or load the model with "
        f"transformer_lens_bigram.load_model(name) or {loader}."
    )


def twin_of(model: Model) -> Model:
    """The checkpoint as a model on the CPU. Callers verify what they take from it."""
    source = _SOURCES.setdefault(model, _Source(None))
    if source.twin is None:
        try:
            twin = _build_twin(model, source.checkpoint)
        except MemoryError:
            raise
        except Exception as error:
            raise unrecoverable(model, first_line(error).rstrip(".")) from error
        sizes = ("n_heads", "d_head", "d_model")
        fewer_layers = twin.cfg.n_layers < model.cfg.n_layers
        if fewer_layers or any(getattr(twin.cfg, s) != getattr(model.cfg, s) for s in sizes):
            raise unrecoverable(model, "the checkpoint is of another size")
        source.twin = twin
    return source.twin


def _build_twin(model: Model, checkpoint: Any) -> Model:
    if hasattr(checkpoint, "hook_dict"):
        return checkpoint
    dtype = anatomy.dtype_of(model)
    if isinstance(checkpoint, nn.Module):
        weights = copy.deepcopy(checkpoint).to("cpu", dtype)  # wrapping would alter the user's
    else:
        name, revision = (os.fspath(checkpoint), None) if checkpoint else _recorded_source(model)
        weights = load_weights(name, {"revision": revision}, dtype=dtype)
    if anatomy.is_bridge(model):
        return to_bridge(weights, model.tokenizer)
    cfg = copy.copy(model.cfg)
    cfg.original_architecture, cfg.dtype = type(weights).__name__, dtype
    return to_hooked(weights, cfg)


def _recorded_source(model: Model) -> tuple[str, str | None]:
    cfg = model.cfg
    if anatomy.is_bridge(model):
        config = anatomy.wrapped_model(model).config
        return config.name_or_path or cfg.model_name, getattr(config, "_commit_hash", None)
    # `model_name` has lost its owner; `tokenizer_name` is the full name, if it is the model's.
    name = cfg.tokenizer_name or ""
    if not name.endswith(cfg.model_name):
        raise InputError("the model does not name its checkpoint")
    prefix = "checkpoint-" if name.startswith("stanford-crfm") else "step"
    return name, f"{prefix}{cfg.checkpoint_value}" if cfg.from_checkpoint else None
