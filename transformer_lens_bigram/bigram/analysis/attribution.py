"""Which neurons and heads make a follower likely: activation times gradient, and their ablation."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.heads.support import inert_points
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import dropout_off, frozen, replaced
from transformer_lens_bigram.model.fast.ranking import require_finite
from transformer_lens_bigram.model.fast.readout import causal_batches
from transformer_lens_bigram.model.taps import Hooks, Stage, Tap, tapped
from transformer_lens_bigram.model.tokens.vocabulary import vocabulary_of

POINTS = {"neuron": anatomy.NEURONS, "head": anatomy.HEAD_OUTPUT}


def shows_neurons(model: Model) -> bool:
    """A mixture of experts gives that hook point's name to its output, which holds no neurons."""
    cfg = model.cfg
    points = [anatomy.NEURONS.format(layer) for layer in range(cfg.n_layers)]
    if cfg.attn_only or inert_points(model, points):
        return False
    return not any("moe" in type(module).__name__.lower() for module in model.modules())


def effects(
    model: Model,
    texts: Sequence[Sequence[int]],
    pieces: int,
    parts: Sequence[str],
    taps: Sequence[Tap],
    batch_size: int | None,
) -> dict[str, pd.DataFrame]:
    """Each neuron's or head's mean effect on the log-odds of the texts' last `pieces` tokens.

    It is taken at the positions that predict those, and the largest comes first.
    """
    layers, size = range(model.cfg.n_layers), vocabulary_of(model).size
    names = {POINTS[part].format(layer): (part, layer) for part in parts for layer in layers}
    seen: dict[str, Tensor] = {}

    def watch(name: str, activation: Tensor) -> Tensor:
        seen[name] = activation + torch.zeros_like(activation, requires_grad=True)
        return seen[name].clone()  # the user's hooks may write to it

    taps = [*taps, *(Tap(name, Stage.ABLATE, partial(watch, name)) for name in names)]
    texts, totals = sorted(texts, key=len), dict.fromkeys(names, torch.zeros(()))
    for batch in causal_batches(model, texts, [len(t) - pieces for t in texts], batch_size):
        options = anatomy.padding_options(model, batch.tokens, batch.lengths)
        with torch.enable_grad(), frozen(model), replaced(dropout_off(model)), tapped(model, taps):
            logits = model(batch.tokens, **options).flatten(0, 1)[batch.places][:, :size]
            odds = _log_odds(logits.float(), batch.targets.to(logits.device), pieces).sum()
        gradients = torch.autograd.grad(odds, [seen[name] for name in names])
        for (name, (part, _)), gradient in zip(names.items(), gradients, strict=True):
            products = seen[name].detach().float() * gradient
            products = products.sum(-1) if part == "head" else products
            wanted = products.reshape(batch.tokens.numel(), -1).to(batch.tokens.device)[
                batch.places
            ]
            totals[name] = totals[name] + wanted.sum(0).cpu()
    require_finite(torch.cat(list(totals.values())))
    tables: dict[str, list[pd.DataFrame]] = {part: [] for part in parts}
    for name, (part, layer) in names.items():
        effect = (totals[name] / len(texts)).numpy()
        tables[part].append(
            pd.DataFrame({"block": layer, part: range(len(effect)), "effect": effect})
        )
    return {
        part: pd.concat(own).sort_values(
            "effect", ascending=False, kind="stable", ignore_index=True
        )
        for part, own in tables.items()
    }


def joint_effects(
    model: Model,
    texts: Sequence[Sequence[int]],
    pieces: int,
    lone: pd.DataFrame,
    count: int,
    taps: Sequence[Tap],
    batch_size: int | None,
) -> pd.DataFrame:
    """The neurons' effects again, halfway to the ablation of the best `count` by `lone` effect.

    Neurons stand in for each other, so some matter only once the leading ones are gone.
    """
    halved = lone.head(count)
    halving = [Tap(tap.name, tap.stage, partial(_halfway, tap)) for tap in zeroing_taps(halved)]
    found = effects(model, texts, pieces, ["neuron"], [*taps, *halving], batch_size)["neuron"]
    table = lone.rename(columns={"effect": "lone_effect"}).merge(found, "left")
    table.loc[: len(halved) - 1, "effect"] *= 2  # their activations were seen halved
    table = table.sort_values("effect", ascending=False, kind="stable", ignore_index=True)
    return table[["block", "neuron", "effect", "lone_effect"]]


def _halfway(ablation: Tap, activation: Tensor) -> Tensor:
    return (activation + ablation.function(activation)) / 2  # type: ignore[operator]


def _log_odds(
    logits: Float[Tensor, "place vocabulary"], targets: Int[Tensor, " place"], pieces: int
) -> Float[Tensor, " text"]:
    """A word fails at its first wrong piece. Summing those chances stays exact near certainty."""
    log_probs = logits.log_softmax(-1)
    right = log_probs.gather(1, targets[:, None]).view(-1, pieces)
    wrong = log_probs.scatter(1, targets[:, None], -torch.inf).logsumexp(-1).view(-1, pieces)
    return right.sum(1) - (right.cumsum(1) - right + wrong).logsumexp(1)


def _zeroed(indices: list[int], axis: int, activation: Tensor, hook: Any = None) -> Tensor:
    return activation.index_fill(axis, torch.tensor(indices, device=activation.device), 0)


def zeroing_hooks(table: pd.DataFrame) -> Hooks:
    """They set the table's neurons or heads to zero at every position."""
    part, axis = ("head", -2) if "head" in table else ("neuron", -1)
    return [
        (POINTS[part].format(block), partial(_zeroed, indices.tolist(), axis))
        for block, indices in table.groupby("block")[part]
    ]


def zeroing_taps(table: pd.DataFrame) -> list[Tap]:
    return [Tap(name, Stage.ABLATE, hook) for name, hook in zeroing_hooks(table)]
