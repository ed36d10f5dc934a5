"""Checks, made once for each model, that its hook points do what the methods need of them."""

from functools import partial
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.heads.intervention import Intervention
from transformer_lens_bigram.heads.weighting import taps_for
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.attention import per_query_head
from transformer_lens_bigram.model.hooking import activations, undisturbed
from transformer_lens_bigram.model.processed.detection import norms_dropped
from transformer_lens_bigram.model.processed.recovery import unfolding_taps
from transformer_lens_bigram.model.processed.twin import Checkpoint, name_checkpoint
from transformer_lens_bigram.model.soundness import require_causal
from transformer_lens_bigram.model.taps import Stage, Tap
from transformer_lens_bigram.model.tokens.vocabulary import vocabulary_of

_SUPPORTED: WeakSet[Model] = WeakSet()
_EDITABLE: WeakKeyDictionary[Model, set[str]] = WeakKeyDictionary()


def prepare(model: Model, checkpoint: Checkpoint | None) -> list[Tap]:
    """Refuse a model that would give wrong numbers, and give the taps that undo its processing."""
    require_supported(model)
    name_checkpoint(model, checkpoint)
    return unfolding_taps(model)


def require_supported(model: Model) -> None:
    anatomy.require_decoder(model)
    if model not in _SUPPORTED:
        if norms_dropped(model):
            raise InputError(
                f"fold_ln has discarded the norms of {anatomy.name_of(model)}. "
                "Load it with HookedTransformer.from_pretrained_no_processing(name)."
            )
        if anatomy.setting_of(model, "clip_qkv"):
            raise _unsupported(model, "it clips its heads' values (clip_qkv) where no hook sees it")
        with undisturbed(model):
            _check_heads(model)
        _SUPPORTED.add(model)


def _unsupported(model: Model, reason: str) -> InputError:
    return InputError(
        f"Head weighting does not apply to {anatomy.name_of(model)}: {reason}. "
        "Use a model whose blocks all have ordinary attention."
    )


def _check_heads(model: Model) -> None:
    dtype, layers = anatomy.dtype_of(model), range(model.cfg.n_layers)
    size = vocabulary_of(model).size
    a, b, c = size // 4, size // 2, 3 * size // 4
    tokens = torch.tensor([[a, b], [a, c], [b, a]], device=anatomy.device_of(model))
    pairs = [(anatomy.VALUE.format(i), anatomy.HEAD_OUTPUT.format(i)) for i in layers]
    seen = activations(model, tokens, [name for pair in pairs for name in pair])
    require_causal(model, seen["logits"][:2])
    for layer, (value, output) in enumerate(pairs):
        if value not in seen or output not in seen or seen[output].ndim != 4:
            raise _unsupported(
                model, f"block {layer} does not expose its heads' values and outputs"
            )
        own = per_query_head(seen[value][:, 0], model.cfg.n_heads, axis=1)
        anatomy.require_no_overflow(model, seen[output][:, 0], own)
        if own.isfinite().all() and not anatomy.agree(own, seen[output][:, 0], dtype):
            reason = f"on a lone token, block {layer}'s heads do not output their values"
            raise _unsupported(model, reason)
    all_on = taps_for(model, Intervention(torch.ones(1, 1, 1)).checked(model, 1))
    logits = activations(model, tokens, [], edits=all_on)["logits"]
    if not anatomy.agree(logits[0], logits[2].flip(0), dtype):
        raise _unsupported(model, "context or position reaches a token by a way that has no hook")


def require_applicable(model: Model, intervention: Intervention) -> None:
    """Refuse an intervention that needs a hook point at which an edit would change nothing."""
    n_layers, names = model.cfg.n_layers, []
    if intervention.position is not None:
        names.append(anatomy.RESID_PRE.format(0))
    if intervention.mlp_weights is not None and not model.cfg.attn_only:
        names += map(anatomy.MLP_OUTPUT.format, range(n_layers))
    if intervention.depth is not None and intervention.depth < n_layers:
        names += map(anatomy.RESID_POST.format, (intervention.depth - 1, n_layers - 1))
    if inert := inert_points(model, names):
        raise InputError(
            f"This pattern needs the hook point {inert[0]}, which has no effect in "
            f"{anatomy.name_of(model)}. Use a pattern that weights only the heads."
        )


def inert_points(model: Model, names: list[str]) -> list[str]:
    """Those of the hook points that are absent, or at which an edit would change nothing."""
    proven = _EDITABLE.setdefault(model, set())
    untried = [name for name in names if name not in proven]
    inert = _without_effect(model, untried) if untried else []
    proven.update([] if inert else untried)
    return inert


def _without_effect(model: Model, names: list[str]) -> list[str]:
    """One pass over copies of a token. Each row but the last is shifted at one of the points."""
    if absent := [name for name in names if name not in model.hook_dict]:
        return absent

    def shifted(row: int, activation: Tensor) -> Tensor:
        edited = activation.clone()
        edited[row, ..., ::2] += 1 + activation[row].abs().max()
        return edited

    edits = [Tap(name, Stage.EDIT, partial(shifted, row)) for row, name in enumerate(names)]
    tokens = torch.zeros(len(names) + 1, 1, dtype=torch.long, device=anatomy.device_of(model))
    with undisturbed(model):
        logits = activations(model, tokens, [], edits=edits)["logits"]
    unmoved = (logits[:-1] == logits[-1]).flatten(1).all(1).tolist()
    return [name for name, same in zip(names, unmoved, strict=True) if same]
