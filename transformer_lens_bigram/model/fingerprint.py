"""Telling models apart.

A fingerprint is what a model computes, so it outlasts a change of class or device. A digest is
exact, so that nothing cached outlasts the smallest edit.
"""

from typing import Any

import torch
import xxhash
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.attention import embeddings
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.hooking import activations, undisturbed
from transformer_lens_bigram.model.loading import arguments_of
from transformer_lens_bigram.model.residuals import residual_streams
from transformer_lens_bigram.model.vocabulary import vocabulary_of
from transformer_lens_bigram.storage.atomic import PathLike

_MOST_NATS = 1


def _fixed_input(model: Model) -> Int[Tensor, " pos"]:
    return (torch.arange(1, 9) * vocabulary_of(model).size // 9).to(anatomy.device_of(model))


def _outline(model: Model) -> dict[str, Any]:
    sizes = [model.cfg.n_layers, model.cfg.d_model, vocabulary_of(model).size]
    revision = (arguments_of(model) or {}).get("revision")
    return {"name": anatomy.name_of(model), "revision": revision, "sizes": sizes}


@borrows_model
def fingerprint(model: Model) -> dict[str, Any]:
    """The model's name and sizes, and some embeddings and log-probabilities of a fixed input."""
    size, tokens = vocabulary_of(model).size, _fixed_input(model)
    with undisturbed(model):
        embedded = embeddings(model, tokens).float()
        logits = activations(model, tokens[None, : model.cfg.n_ctx], [])["logits"][0, :, :size]
    return _outline(model) | {
        # Centred, so that weight processing leaves them as they are.
        "embeddings": (embedded - embedded.mean(1, keepdim=True))[:, :32].tolist(),
        "roundoff": anatomy.unit_roundoff(anatomy.dtype_of(model)),
        "log_probs": logits.float().log_softmax(-1)[:, tokens].flatten().tolist(),
        "tolerance": 2 * anatomy.rounding_tolerance(logits, anatomy.dtype_of(model)),
    }


def require_same_model(saved: dict[str, Any], model: Model, path: PathLike) -> None:
    live = fingerprint(model)
    tolerance = max(saved["tolerance"], live["tolerance"])
    if "embeddings" not in saved:  # version 1; in half precision, large logits tell little
        tolerance = min(tolerance, _MOST_NATS)
    gaps = (abs(a - b) for a, b in zip(saved["log_probs"], live["log_probs"], strict=False))
    alike = saved["sizes"] == live["sizes"] and all(gap <= tolerance for gap in gaps)
    if alike and "embeddings" in saved:
        before, now = torch.tensor(saved["embeddings"]), torch.tensor(live["embeddings"])
        allowed = max(2 * saved["roundoff"], 2 * live["roundoff"], 1e-4)
        alike = bool((before - now).norm() <= allowed * before.norm())
    if not alike:
        halved = anatomy.dtype_of(model).itemsize < 4
        raise InputError(
            f"{path} was made with {saved['name']}, whose weights differ from those of "
            f"{live['name']}. Make it again with this model"
            + (", or if they are the same, load it in float32." if halved else ".")
        )


def weight_sample(model: Model) -> Float[Tensor, " value"]:
    """A few values of every weight: quick to take, and changed by loading or training any."""
    parameters = (weights.detach() for _, _, weights in anatomy.all_parameters(model))
    firsts = [w[(0,) * (w.ndim - 1)].flatten()[:8].float() for w in parameters if w.numel()]
    return torch.cat(firsts).cpu()


def stream_tolerance(model: Model) -> float:
    """How far apart, as a share of their length, rounding can put two vectors of the stream."""
    return max(1e-3, 16 * anatomy.unit_roundoff(anatomy.dtype_of(model)))


@borrows_model
def stream_fingerprint(model: Model) -> dict[str, Any]:
    """The same for the residual stream, which centred weights change, and with the digest."""
    tokens, layers = _fixed_input(model)[None, : model.cfg.n_ctx], range(model.cfg.n_layers + 1)
    with undisturbed(model):
        streams = residual_streams(model, tokens, [tokens.shape[1]], layers)
    lens = ".".join(map(str, anatomy.lens_version()))
    return _outline(model) | {
        "streams": [stream[0, -1, :32].float().tolist() for stream in streams],
        "tolerance": stream_tolerance(model),
        "digest": digest(model),
        "form": f"{type(model).__name__} {lens}, {anatomy.dtype_of(model)}",
    }


def require_same_streams(
    saved: dict[str, Any], live: dict[str, Any], what: str, *, exactly: bool = False
) -> None:
    """Digests can be compared only between models of one form, unless `exactly` demands it."""
    alike, edited = saved["sizes"] == live["sizes"], saved["digest"] != live["digest"]
    if alike:
        before, now = torch.tensor(saved["streams"]), torch.tensor(live["streams"])
        allowed = max(saved["tolerance"], live["tolerance"]) * before.norm(dim=1)
        alike = bool(((before - now).norm(dim=1) <= allowed).all())
    if not alike or (edited and (exactly or saved["form"] == live["form"])):
        raise InputError(
            f"{what} came from {saved['name']} ({saved['form']}). {live['name']} ({live['form']}) "
            "has other weights, or was loaded, processed or edited otherwise. Use the same model, "
            "or start again."
        )


def digest(model: Model) -> str:
    """A hash of every weight, wherever it lies."""
    flat = (
        weights.detach().cpu().contiguous().view(-1)
        for _, _, weights in anatomy.all_parameters(model)
    )
    hashes = [xxhash.xxh3_128_digest(values.view(torch.uint8).numpy().data) for values in flat]
    return xxhash.xxh3_128_hexdigest(b"".join(hashes))
