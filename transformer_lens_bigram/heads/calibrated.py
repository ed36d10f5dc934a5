"""The calibrated pattern: each head outputs what it does, on average, in running text.

1. The untouched model writes a few short texts, and its activations at their words are kept.
2. Each head's output z is regressed on the token's own value v: `z = w * v + (1 - w) * fill`.
3. The words run alone under those weights. With no context to dilute them, MLPs overshoot, so
   each is scaled halfway toward what it gave in the text.
"""

from collections import defaultdict
from copy import deepcopy
from dataclasses import replace
from functools import partial

import torch
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.heads.intervention import Intervention
from transformer_lens_bigram.heads.support import inert_points, prepare
from transformer_lens_bigram.heads.weighting import taps_for
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.attention import per_query_head
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.fast.writing import write_texts
from transformer_lens_bigram.model.hooking import activations
from transformer_lens_bigram.model.identity import kept_while_unchanged
from transformer_lens_bigram.model.taps import Stage, Tap
from transformer_lens_bigram.model.tokens.vocabulary import vocabulary_of
from transformer_lens_bigram.model.tokens.words import WordForms

_TEXTS, _LENGTH, _SEED = 32, 16, 0
_SMALL = 2**22  # blocks times the width squared; such a model can afford texts twice as long
_FEWEST_WORDS, _WORDS_ALONE = 32, 128
_LEAST_GAP = 0.01  # a fill is divided by 1 - w


def calibrated(model: Model, token_ids: Int[Tensor, " token"]) -> Intervention:
    """The same for every token. It is made again whenever the model's weights change."""
    return kept_while_unchanged(model, "calibrated", partial(_calibrate, model))


@borrows_model
def calibrate(model: Model) -> Intervention:
    """The pattern "calibrated" for the `model` as it is now, which later edits will not change."""
    return deepcopy(calibrated(model, torch.empty(0)))


def _calibrate(model: Model) -> Intervention:
    cfg, unfolding = model.cfg, prepare(model, None)
    values, outputs, mlps = (
        [name.format(layer) for layer in range(cfg.n_layers)]
        for name in (anatomy.VALUE, anatomy.HEAD_OUTPUT, anatomy.MLP_OUTPUT)
    )
    mlps = mlps if not (cfg.attn_only or inert_points(model, mlps)) else []
    positions = [anatomy.POSITION] if anatomy.has_position_embedding(model) else []
    words, seen = _in_running_text(model, [*values, *outputs, *mlps, *positions], unfolding)

    lines = [
        _regressed(seen[output], per_query_head(seen[value], cfg.n_heads, 1))
        for value, output in zip(values, outputs, strict=True)
    ]
    weights, fill = map(torch.stack, zip(*lines, strict=True))
    position = seen[anatomy.POSITION].mean(0) if positions else None
    heads = Intervention(weights[None], fill, position).checked(model, 1)
    if not mlps:
        return heads
    scales: list[Tensor] = []
    some = slice(None, None, -(-len(words) // _WORDS_ALONE))

    def scaled(name: str, alone: Tensor) -> Tensor:
        in_text = seen[name][some]
        scales.append((1 + _scale(alone.reshape(in_text.shape).to(in_text), in_text)) / 2)
        return alone * scales[-1].to(alone)

    scaling = [Tap(name, Stage.EDIT, partial(scaled, name)) for name in mlps]
    taps = [*unfolding, *taps_for(model, heads), *scaling]
    activations(model, words[some, None], [], edits=taps, stop_at=mlps[-1])
    return replace(heads, mlp_weights=torch.stack(scales)[None])


def _in_running_text(
    model: Model, names: list[str], unfolding: list[Tap]
) -> tuple[Int[Tensor, " word"], dict[str, Float[Tensor, "word ..."]]]:
    """Step 1."""
    cfg, device = model.cfg, anatomy.device_of(model)
    length = min(_LENGTH * (2 if cfg.n_layers * cfg.d_model**2 < _SMALL else 1), cfg.n_ctx)
    steps: dict[str, list[Tensor]] = defaultdict(list)
    rows: list[int] = []

    def keep(name: str, activation: Tensor) -> None:
        if name == names[0]:
            rows.append(len(activation))
        steps[name].append(activation)

    reading = [Tap(name, Stage.READ, partial(keep, name)) for name in names]
    texts = write_texts(model, _TEXTS, length, _SEED, unfolding + reading)
    chosen = _typical_words(model, texts)

    def by_word(name: str) -> Tensor:
        # OPT's MLPs have no axis for the position, and positions may have one row for all texts.
        shape = steps[name][0].shape[-2 if ".attn." in name else -1 :]
        latest = [
            (step if name == anatomy.POSITION else step.reshape(count, -1, *shape))
            .select(-1 - len(shape), -1)
            .expand(count, *shape)
            for step, count in zip(steps.pop(name), rows, strict=True)
        ]
        batches = [torch.stack(latest[at : at + length], 1) for at in range(0, len(rows), length)]
        return torch.cat(batches).to(device).flatten(0, 1)[chosen].float()

    return texts.flatten()[chosen], {name: by_word(name) for name in names}


def _typical_words(model: Model, texts: Int[Tensor, "row pos"]) -> Int[Tensor, " word"]:
    """Their places in the flattened texts. Where a model writes few words, any token serves."""
    ids, length = texts.cpu(), texts.shape[1]
    forms = WordForms(vocabulary_of(model).texts)
    late = torch.arange(ids.numel()) % length >= length // 4  # the first positions are untypical
    words = late & torch.tensor([forms.is_word(i) for i in ids.flatten().tolist()])
    return (words if words.sum() >= _FEWEST_WORDS else late).nonzero()[:, 0].to(texts.device)


def _regressed(
    z: Float[Tensor, "word head d_head"], v: Float[Tensor, "word head d_head"]
) -> tuple[Float[Tensor, " head"], Float[Tensor, "head d_head"]]:
    """Step 2: each head's w and fill, by least squares."""
    z_mean, v_mean = z.mean(0), v.mean(0)
    covariance, variance = (((x - x.mean(0)) * (v - v_mean)).mean((0, 2)) for x in (z, v))
    varies = variance > 1e-8 * v.square().mean((0, 2))
    w = torch.where(varies, covariance / variance, 0)
    w = torch.where((1 - w).abs() < _LEAST_GAP, 1 - _LEAST_GAP, w)
    return w, (z_mean - w[:, None] * v_mean) / (1 - w[:, None])


def _scale(
    alone: Float[Tensor, "word d_model"], in_text: Float[Tensor, "word d_model"]
) -> Float[Tensor, ""]:
    """Step 3. A median, as a few tokens have huge outputs. Centring hides weight processing."""
    alone, in_text = (x - x.mean(1, keepdim=True) for x in (alone, in_text))
    ratios = (alone * in_text).sum(1) / alone.square().sum(1)
    return ratios.nan_to_num(1, 1, 1).quantile(0.5)
