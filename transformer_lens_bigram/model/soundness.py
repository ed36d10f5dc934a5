"""Checks, made once for each model, that it computes what it is said to."""

from importlib.metadata import version
from weakref import WeakSet

import torch
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import replaced
from transformer_lens_bigram.model.hooking import activations, undisturbed

_FAITHFUL: WeakSet[Model] = WeakSet()
_CAUSAL: WeakSet[Model] = WeakSet()


def trial_tokens(rows: int, device: torch.device) -> Int[Tensor, "1 pos"]:
    """Eight tokens, spread over a vocabulary of so many rows."""
    return (torch.arange(1, 9) * rows // 9)[None].to(device)


def require_faithful(model: Model, expected: Float[Tensor, "1 pos d_vocab"] | None = None) -> None:
    """Refuse a model whose logits on the `trial_tokens` are not Hugging Face's.

    Without those, a bridge is compared with itself as it runs the attention that it wraps.
    Either way, an attention mask that hides nothing must change nothing.
    """
    rewritten = anatomy.is_bridge(model) and anatomy.hf_config(model) is not None
    if model in _FAITHFUL or anatomy.is_general(model) or (expected is None and not rewritten):
        return
    tokens = trial_tokens(model.cfg.d_vocab, anatomy.device_of(model))[:, : model.cfg.n_ctx]
    with undisturbed(model), torch.no_grad():
        expected = _with_wrapped_attention(model, tokens) if expected is None else expected
        plain = anatomy.run(model, tokens)
        masked = model(tokens, **anatomy.padding_options(model, tokens, [tokens.shape[1]]))
    _require_close(model, plain if expected is None else expected, plain)
    _require_close(model, plain, masked)
    _FAITHFUL.add(model)


def _with_wrapped_attention(model: Model, tokens: Tensor) -> Tensor | None:
    # A bridge copies the weights of a joint projection, and the user may have edited the copies.
    attentions = [block.attn for block in model.blocks if hasattr(block, "attn")]
    sharing = [attention for attention in attentions if not hasattr(attention, "qkv")]
    try:
        with replaced((a, "forward", a.original_component.forward) for a in sharing):
            return anatomy.run(model, tokens) if sharing else None
    except (AttributeError, TypeError, ValueError, RuntimeError):
        return None  # the bridge has changed what that attention is called with


def _require_close(model: Model, expected: Tensor, found: Tensor) -> None:
    anatomy.require_no_overflow(model, expected, found)
    dtype = anatomy.dtype_of(model)
    halved = dtype.itemsize < 4  # then two right implementations round differently at every step
    tolerance = anatomy.rounding_tolerance(expected, dtype) * (4 if halved else 1)
    if not torch.allclose(expected.float(), found.float(), rtol=0, atol=tolerance, equal_nan=True):
        precision = str(dtype).removeprefix("torch.")
        raise InputError(
            f"TransformerLens {version('transformer_lens')} miscomputes {anatomy.name_of(model)} "
            f"in {precision}: its logits are not Hugging Face's. "
            "Load it with transformer_lens_bigram.load_model(name)."
        )


def require_causal(model: Model, logits: Float[Tensor, "2 pos d_vocab"] | None = None) -> None:
    """Refuse a model whose first prediction depends on the second token.

    `logits` spare a pass: they are those of two rows that differ only in that token.
    """
    anatomy.require_decoder(model)
    if model in _CAUSAL:
        return
    require_faithful(model)
    if logits is None:
        tokens = torch.tensor([[1, 2], [1, 3]], device=anatomy.device_of(model))
        with undisturbed(model):
            logits = activations(model, tokens * model.cfg.d_vocab // 5, [])["logits"]
    anatomy.require_no_overflow(model, logits[:, 0])
    both_ways = anatomy.setting_of(model, "use_bidirectional_attention") in (True, "all")
    if both_ways or not anatomy.agree(logits[0, 0], logits[1, 0], anatomy.dtype_of(model)):
        raise anatomy.not_causal(anatomy.name_of(model))
    _CAUSAL.add(model)
