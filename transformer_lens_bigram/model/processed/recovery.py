"""What weight processing took out of a model, recovered from its checkpoint.

Each call checks the live weights against the checkpoint again, so no edit goes unnoticed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from einops import einsum
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.attention import (
    Projection,
    embeddings,
    per_query_head,
    projection,
    queries_and_keys,
    values_of,
)
from transformer_lens_bigram.model.hooking import undisturbed
from transformer_lens_bigram.model.processed import detection
from transformer_lens_bigram.model.processed.twin import twin_of, unrecoverable
from transformer_lens_bigram.model.taps import Stage, Tap


@dataclass(frozen=True)
class FoldedValues:
    """How one block's `hook_z` relates to the checkpoint's: live = (original - bias) @ basis."""

    bias: Float[Tensor, "head d_head"]
    basis: Float[Tensor, "head d_head d_head"] | None  # None unless the heads were refactored

    def to_live(self, original: Float[Tensor, "... head d_head"]) -> Tensor:
        shifted = original - self._bias_for(original)
        return shifted if self.basis is None else _per_head(shifted, self.basis)

    def to_original(self, live: Float[Tensor, "... head d_head"]) -> Tensor:
        shifted = live if self.basis is None else _per_head(live, self.basis.inverse())
        return shifted + self._bias_for(live)

    def _bias_for(self, vectors: Tensor) -> Tensor:
        """Values may have fewer heads than queries."""
        return self.bias[:: len(self.bias) // vectors.shape[-2]].to(vectors)


def _per_head(vectors: Tensor, matrices: Float[Tensor, "head a b"]) -> Tensor:
    return einsum(vectors, matrices.to(vectors), "... head a, head a b -> ... head b")


def unfolding_taps(model: Model) -> list[Tap]:
    """Taps by which every hook sees and edits `hook_v` and `hook_z` as the checkpoint has them."""
    taps = []
    for layer, folded in enumerate(folded_values(model) or ()):
        for name in (anatomy.VALUE.format(layer), anatomy.HEAD_OUTPUT.format(layer)):
            taps.append(Tap(name, Stage.CONVERT, folded.to_original))
            taps.append(Tap(name, Stage.CONVERT_BACK, folded.to_live))
    return taps


def folded_values(model: Model) -> list[FoldedValues] | None:
    """For each block, the value bias that now sits in `b_O`; None if nothing was moved."""
    refactored = detection.heads_refactored(model)
    if not (refactored or detection.value_biases_folded(model)):
        return None
    twin = twin_of(model)
    return [_folded_values(model, twin, layer, refactored) for layer in range(model.cfg.n_layers)]


def _folded_values(model: Model, twin: Model, layer: int, refactored: bool) -> FoldedValues:
    live, original = (_on_cpu(projection(one, layer, "o")) for one in (model, twin))
    value = _on_cpu(projection(twin, layer, "v"))
    # Centring moves every output by a constant, which no later norm can see.
    live_weight, live_bias = _centred(live.weight), _centred(live.bias)
    basis = _centred(original.weight) @ torch.linalg.pinv(live_weight) if refactored else None

    biases = [value.bias, torch.zeros_like(value.bias)]
    norm_bias = detection.norm_parameter(twin, layer, "bias")
    if norm_bias is not None:
        biases.append(value.bias + norm_bias.float().cpu() @ value.weight)
    candidates = [FoldedValues(per_query_head(b, model.cfg.n_heads, 0), basis) for b in biases]

    def misfit(candidate: FoldedValues) -> float:
        silent = candidate.to_live(torch.zeros_like(candidate.bias))
        unfolded = live_bias + silent.flatten() @ live_weight.flatten(0, 1)
        return (unfolded - _centred(original.bias)).norm().item()

    best = min(candidates, key=misfit)
    if not misfit(best) <= _noise(model) * (live_bias.norm() + original.bias.norm()):
        raise unrecoverable(model, f"W_O or b_O of block {layer} differs from the checkpoint's")
    return best


@dataclass(frozen=True)
class FirstBlock:
    """The embeddings, and block 0's query and key maps, as the model was trained."""

    embed: Callable[[Int[Tensor, " token"]], Float[Tensor, "token d_model"]]
    query: Projection
    key: Projection


def original_first_block(model: Model) -> FirstBlock:
    """Call this, and the result's `embed`, while the model is `undisturbed`."""
    source = model
    if detection.norms_folded(model) or detection.heads_refactored(model):
        source = twin_of(model)
        _verify_scores(model, source)
    embed = original_embeddings(model)
    return FirstBlock(embed, projection(source, 0, "q"), projection(source, 0, "k"))


def uncentred_twin(model: Model) -> Model | None:
    """The checkpoint, if the model's residual stream has been centred."""
    if not detection.embeddings_centred(model):
        return None
    twin, sample = twin_of(model), torch.arange(min(64, model.cfg.d_vocab))
    with undisturbed(model), undisturbed(twin):
        live, original = (_centred(embeddings(one, sample).float().cpu()) for one in (model, twin))
    # Only means are taken from the checkpoint, so a few edited rows may differ.
    if not ((live - original).norm(dim=-1) - _noise(model) * original.norm(dim=-1)).median() <= 0:
        raise unrecoverable(model, "its embeddings differ from the checkpoint's")
    return twin


def with_original_means(model: Model, live: Tensor, original: Tensor) -> Tensor:
    """Centring took each vector's mean, which the checkpoint knows only for its own stream."""
    gaps = (_centred(live) - _centred(original)).norm(dim=-1)
    if (gaps > max(_noise(model), 1e-3) * original.norm(dim=-1)).any():
        raise unrecoverable(model, "an edit or a hook has changed its centred residual stream")
    return _centred(live) + original.mean(-1, keepdim=True)


def original_embeddings(model: Model) -> Callable[[Tensor], Tensor]:
    """A function from ids to uncentred embeddings. Call it while the model is `undisturbed`."""
    twin = uncentred_twin(model)
    if twin is None:
        return partial(embeddings, model)

    def embed(token_ids: Tensor) -> Tensor:
        live = embeddings(model, token_ids).float()
        with undisturbed(twin):
            return _centred(live) + embeddings(twin, token_ids).to(live).mean(-1, keepdim=True)

    return embed


class HeadMaps(NamedTuple):
    """A block's maps into its heads' outputs and out of them, for each query head, as trained."""

    value: Projection
    output: Float[Tensor, "head d_head d_model"]


def original_heads(model: Model) -> list[HeadMaps]:
    folded, source = folded_values(model), model
    if detection.norms_folded(model) or detection.heads_refactored(model):
        source = twin_of(model)
        _verify_values(model, source, folded)
    heads = []
    for layer in range(model.cfg.n_layers):
        value = projection(source, layer, "v")
        weight, bias = (per_query_head(t, model.cfg.n_heads, 0) for t in (value.weight, value.bias))
        if folded and source is model:
            bias = bias + folded[layer].bias.to(bias)
        output = projection(model, layer, "o").weight
        if folded and (basis := folded[layer].basis) is not None:
            output = basis.to(output) @ output
        heads.append(HeadMaps(Projection(weight, bias), output))
    return heads


def _verify_values(model: Model, twin: Model, folded: list[FoldedValues] | None) -> None:
    inputs = _sample_inputs(model)
    with undisturbed(model), undisturbed(twin):
        live, original = (values_of(one, inputs, model.cfg.n_layers) for one in (model, twin))
    for layer, (mine, theirs) in enumerate(zip(live, original, strict=True)):
        if not _alike(mine, folded[layer].to_live(theirs) if folded else theirs, model, (0, 2)):
            raise unrecoverable(model, f"W_V of block {layer} differs from the checkpoint's")


def _verify_scores(model: Model, twin: Model) -> None:
    """Every processing step keeps block 0's attention scores, and an edit does not."""
    inputs = _sample_inputs(model)
    with undisturbed(twin):
        live, original = (
            einsum(*queries_and_keys(one, inputs), "a head d, b head d -> head a b").cpu()
            for one in (model, twin)
        )
    if not _alike(live, original, model, (1, 2)):
        raise unrecoverable(model, "W_Q, W_K or a bias of block 0 differs from the checkpoint's")


def _sample_inputs(model: Model) -> Float[Tensor, "token d_model"]:
    return _centred(torch.randn(32, model.cfg.d_model, generator=torch.Generator().manual_seed(0)))


def _noise(model: Model) -> float:
    """The relative error that processing the weights in the model's dtype may bring."""
    return max(8 * anatomy.unit_roundoff(anatomy.dtype_of(model)), 1e-4)


def _alike(live: Tensor, original: Tensor, model: Model, axes: tuple[int, int]) -> bool:
    return bool(((live - original).norm(dim=axes) <= _noise(model) * original.norm(dim=axes)).all())


def _centred(values: Tensor) -> Tensor:
    return values - values.mean(-1, keepdim=True)


def _on_cpu(weights: Projection) -> Projection:
    return Projection(weights.weight.cpu().float(), weights.bias.cpu().float())
