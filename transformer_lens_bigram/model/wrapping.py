"""Turning a Hugging Face model into one of TransformerLens's, with its weights unprocessed."""

import copy
import dataclasses
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import torch

from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrowed, replaced, without_autocast
from transformer_lens_bigram.model.checkpoints import without_advice
from transformer_lens_bigram.model.soundness import require_faithful, trial_tokens


def suits_lens(weights: Any) -> bool:
    """Whether TransformerLens's own class is worth trying. It knows few of the encoders."""
    config = weights.config
    if config.is_encoder_decoder or weights.get_output_embeddings() is None:
        return False
    known = config.model_type in ("bert", "roberta") or not anatomy.is_masked(config)
    return known and anatomy.is_whole(weights)


@torch.no_grad()
def to_lens(weights: Any, tokenizer: Any, name: str, device: torch.device) -> Model:
    """The class that this TransformerLens does best with, shown to compute what `weights` did."""
    bridging = anatomy.lens_version() >= (3, 9)
    weights = weights.to(device if bridging else "cpu")
    config = weights.config.get_text_config()
    tokens = trial_tokens(config.vocab_size, weights.device)
    with without_autocast(weights.device):
        # First, since a bridge alters the model that it wraps.
        expected = weights(tokens[:, : getattr(config, "max_position_embeddings", None)]).logits
    model = (
        to_bridge(weights, tokenizer) if bridging else _to_hooked_class(weights, tokenizer, name)
    )
    with borrowed(model):
        require_faithful(model, expected)
    return model if bridging else cast(Any, model).to(str(device), print_details=False)


def to_bridge(weights: Any, tokenizer: Any) -> Model:
    """Not by `boot_transformers`, which for a multimodal model runs pip to install torchvision."""
    from transformer_lens.model_bridge.sources import build_bridge_from_module
    from transformer_lens.model_bridge.sources.transformers import (
        determine_architecture_from_hf_config,
    )

    with without_advice(), _keeping(tokenizer):
        bridge = build_bridge_from_module(
            weights,
            determine_architecture_from_hf_config(weights.config),
            hf_config=copy.deepcopy(weights.config),
            tokenizer=tokenizer,
            model_name=weights.name_or_path,
        )
    return bridge.eval()


def to_hooked(weights: Any, cfg: Any, tokenizer: Any = None) -> Any:
    """An unprocessed HookedTransformer on the CPU, of the shape that `cfg` gives."""
    from transformer_lens import HookedTransformer
    from transformer_lens.loading_from_pretrained import get_pretrained_state_dict

    cfg = copy.copy(cfg)
    cfg.device, cfg.n_devices, cfg.from_checkpoint = "cpu", 1, False
    cfg.tokenizer_name, cfg.init_weights = None, False
    # Given the weights, this only converts them; an existing path passes its check of the name.
    state = get_pretrained_state_dict(".", cfg, weights, dtype=cfg.dtype)
    if cfg.normalization_type and "blocks.0.ln1.w" in state:
        cfg.normalization_type = cfg.normalization_type.removesuffix("Pre")
    with without_advice(), _keeping(tokenizer):
        model = HookedTransformer(cfg, tokenizer, move_to_device=False)
        model.load_state_dict(model.fill_missing_keys(state), strict=False)
    return model.eval()


def _to_encoder(weights: Any, cfg: Any, tokenizer: Any) -> Any:
    """A HookedEncoder on the CPU. Its next-sentence head, which a masked model lacks, is zero."""
    from transformer_lens import HookedEncoder
    from transformer_lens.pretrained.weight_conversions import convert_bert_weights

    def zeros(rows: int) -> SimpleNamespace:
        return SimpleNamespace(weight=torch.zeros(rows, cfg.d_model), bias=torch.zeros(rows))

    parts = SimpleNamespace(
        bert=SimpleNamespace(
            **dict(weights.bert.named_children()), pooler=SimpleNamespace(dense=zeros(cfg.d_model))
        ),
        cls=SimpleNamespace(predictions=weights.cls.predictions, seq_relationship=zeros(2)),
    )
    with _keeping(tokenizer):
        cfg = dataclasses.replace(cfg, device="cpu")
        model = HookedEncoder(cfg, tokenizer, move_to_device=False)
    model.load_state_dict(convert_bert_weights(parts, cfg), strict=False)
    return model.eval()


def _to_hooked_class(weights: Any, tokenizer: Any, name: str) -> Any:
    from transformer_lens.loading_from_pretrained import get_pretrained_model_config as configure

    cfg = None
    if not Path(name).exists():
        with suppress(ValueError):  # a name outside its list
            cfg = configure(name, dtype=weights.dtype)
    if cfg is None:
        # It accepts any folder, but guesses from the folder's name and wants GPT-2's old n_ctx.
        config = copy.deepcopy(weights.config)
        config.n_ctx = getattr(config, "max_position_embeddings", None)
        with tempfile.TemporaryDirectory() as folder:
            config.save_pretrained(folder)
            cfg = configure(folder, dtype=weights.dtype)
    convert = _to_encoder if cfg.attention_dir == "bidirectional" else to_hooked
    return convert(weights, dataclasses.replace(cfg, model_name=name), tokenizer)


@contextmanager
def _keeping(tokenizer: Any) -> Iterator[None]:
    """TransformerLens loads a tokenizer again, perhaps as another class, unless it adds a BOS."""
    settings = getattr(tokenizer, "init_kwargs", {}) | {"add_bos_token": True}
    with replaced([] if tokenizer is None else [(tokenizer, "init_kwargs", settings)]):
        yield
