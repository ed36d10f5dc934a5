"""Telling models apart, so that nothing that was saved for one serves another."""

from collections.abc import Callable, Hashable
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
import xxhash
from jaxtyping import Float
from torch import Tensor, nn

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.attention import embeddings
from transformer_lens_bigram.model.borrowing import Kept, borrows_model, kept_while_borrowed
from transformer_lens_bigram.model.hooking import activations, undisturbed
from transformer_lens_bigram.model.loading import arguments_of
from transformer_lens_bigram.model.residuals import stream_name
from transformer_lens_bigram.model.soundness import trial_tokens
from transformer_lens_bigram.model.tokens.vocabulary import vocabulary_of
from transformer_lens_bigram.storage.atomic import PathLike

_MADE_FROM: WeakKeyDictionary[Model, dict[bool, tuple[Tensor, Any, dict[Hashable, Any]]]] = (
    WeakKeyDictionary()
)
_MOST_NATS = 1
_SAMPLED = 32  # values of each vector


@dataclass(frozen=True, kw_only=True)
class ModelIdentity:
    """What a model computes on a fixed input, and a hash of its weights.

    The first outlasts a change of class, device or precision. The `digest` is exact, and can be
    compared only between models of one `form`. Files of format version 1 lack some of the fields.
    """

    name: str
    revision: str | None
    sizes: list[int]  # the blocks, the width and the vocabulary
    form: str | None = None  # the class, its version and the precision
    digest: str | None = None
    roundoff: float = 0
    embeddings: list[list[float]] | None = None  # centred, so that no processing alters them
    streams: list[list[float]] | None = None
    log_probs: list[float] | None = None
    tolerance: float  # of the log-probabilities, or where there are none, of the streams

    def record(self) -> dict[str, Any]:
        """As JSON holds it. `ModelIdentity(**record)` is the way back."""
        return asdict(self)

    def require_same_outputs(self, live: "ModelIdentity", what: PathLike) -> None:
        """Refuse a model that predicts otherwise. Weight processing makes no difference."""
        # Without the embeddings, large logits in half precision would let any model pass.
        allowed = max(self.tolerance, live.tolerance)
        allowed = allowed if self.embeddings else min(allowed, _MOST_NATS)
        pairs = zip(self.log_probs or (), live.log_probs or (), strict=False)
        alike = self.sizes == live.sizes and all(abs(a - b) <= allowed for a, b in pairs)
        if alike and self.embeddings:
            before, now = torch.tensor(self.embeddings), torch.tensor(live.embeddings)
            share = max(2 * self.roundoff, 2 * live.roundoff, 1e-4)
            alike = bool((before - now).norm() <= share * before.norm())
        if not alike:
            in_float32 = ", or if they are the same, load it in float32" if live.is_half else ""
            raise InputError(
                f"{what} was made with {self.name}, whose weights differ from those of "
                f"{live.name}. Make it again with this model{in_float32}."
            )

    def has_streams_of(self, live: "ModelIdentity", *, exactly: bool = False) -> bool:
        """Whether the residual streams are the same, which centred weights change."""
        comparable = exactly or self.form == live.form
        if self.sizes != live.sizes or (comparable and self.digest != live.digest):
            return False
        before, now = torch.tensor(self.streams), torch.tensor(live.streams)
        share = max(self._stream_share, live._stream_share)
        return bool(((before - now).norm(dim=1) <= share * before.norm(dim=1)).all())

    def require_same_streams(
        self,
        live: "ModelIdentity",
        what: str,
        *,
        exactly: bool = False,
        remedy: str = "start again",
    ) -> None:
        if not self.has_streams_of(live, exactly=exactly):
            raise InputError(
                f"{what} came from {self.name} ({self.form}), and {live.name} ({live.form}) has "
                "other weights, or was loaded, processed or edited otherwise. Use the same model, "
                f"or {remedy}."
            )

    def require_same_sizes(self, live: "ModelIdentity", what: str) -> None:
        if self.sizes != live.sizes:
            raise InputError(
                f"{what} came from {self.name}, whose blocks, width and vocabulary are "
                f"{self.sizes}. Those of {live.name} are {live.sizes}."
            )

    @property
    def is_half(self) -> bool:
        return str(self.form).endswith("16")

    @property
    def _stream_share(self) -> float:
        return _stream_share(self.roundoff) if self.log_probs else self.tolerance


@borrows_model
def identify(model: Model, *, hashed: bool = True) -> ModelIdentity:
    """The identity of the model without its hooks. Only a `hashed` one has a digest."""
    cfg, size, dtype = model.cfg, vocabulary_of(model).size, anatomy.dtype_of(model)
    tokens = trial_tokens(size, anatomy.device_of(model))[:, : cfg.n_ctx]
    names = [stream_name(model, layer) for layer in range(cfg.n_layers + 1)]
    with undisturbed(model):
        seen = activations(model, tokens, names)
        embedded = embeddings(model, tokens[0]).float() if anatomy.is_causal(model) else None
    roundoff, log_probs = anatomy.unit_roundoff(dtype), None
    tolerance = _stream_share(roundoff)
    if anatomy.has_head(model):
        logits = seen["logits"][0, :, :size]
        log_probs = logits.float().log_softmax(-1)[:, tokens[0]].flatten().tolist()
        tolerance = 2 * anatomy.rounding_tolerance(logits, dtype)
    if embedded is not None:
        embedded = embedded - embedded.mean(1, keepdim=True)
    return ModelIdentity(
        name=anatomy.name_of(model),
        revision=(arguments_of(model) or {}).get("revision"),
        sizes=[cfg.n_layers, cfg.d_model, size],
        form=f"{type(model).__name__} {'.'.join(map(str, anatomy.lens_version()))}, {dtype}",
        digest=digest(model) if hashed else None,
        roundoff=roundoff,
        embeddings=None if embedded is None else embedded[:, :_SAMPLED].tolist(),
        streams=[seen[name][0, tokens.shape[1] - 1, :_SAMPLED].float().tolist() for name in names],
        log_probs=log_probs,
        tolerance=tolerance,
    )


def digest(model: Model) -> str:
    """A hash of every weight, wherever it lies."""

    def hashed() -> str:
        parts = (_digest_of(owner, name) for owner, name, _ in anatomy.all_parameters(model))
        return xxhash.xxh3_128_hexdigest(b"".join(parts))

    return kept_while_borrowed(model, "digest", hashed)


def _digest_of(owner: nn.Module, name: str) -> bytes:
    weight: Any = owner._parameters[name]
    if weight.is_meta:
        from accelerate.utils import align_module_device

        with align_module_device(owner, "cpu"):
            weight = getattr(owner, name).detach()
    if hasattr(weight, "__tensor_flatten__"):  # a quantiser's own class of tensor
        weight = weight.dequantize()
    values = weight.detach().cpu().contiguous()
    return xxhash.xxh3_128_digest(values.view(-1).view(torch.uint8).numpy().data)


def weight_sample(model: Model) -> Float[Tensor, " value"]:
    """A few values of every weight: quick to take, and changed by loading or training any."""
    parameters = (weights.detach() for _, _, weights in anatomy.all_parameters(model))
    at_hand = (w for w in parameters if w.numel() and not w.is_meta and type(w) is Tensor)
    device = anatomy.device_of(model)
    firsts = [w[(0,) * (w.ndim - 1)].flatten()[:8].float().to(device) for w in at_hand]
    return torch.cat([torch.empty(0, device=device), *firsts]).cpu()


def weight_sketch(model: Model, whole: bool) -> Float[Tensor, " value"]:
    """On the device: every vector, and each matrix times a fixed one, which any edit changes.

    That reads as much as a forward pass. If it need not be `whole`, only first rows are read.
    """
    parameters = (weights.detach() for _, _, weights in anatomy.all_parameters(model))
    at_hand = (w for w in parameters if not w.is_meta and type(w) is Tensor)

    @cache
    def vector(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
        return torch.arange(1, size + 1, device=device).float().sin().to(dtype)

    def of(w: Tensor) -> Tensor:
        if w.ndim < 2:
            return w
        return w @ vector(w.shape[-1], w.dtype, w.device) if whole else w[(0,) * (w.ndim - 1)]

    def sketched() -> Tensor:
        parts = [of(w) for w in at_hand if w.is_floating_point() and w.element_size() > 1]
        device = anatomy.device_of(model)
        return torch.cat([torch.empty(0, device=device), *(p.flatten().to(device) for p in parts)])

    return kept_while_borrowed(model, ("sketch", whole), sketched)


def kept_while_unchanged(
    model: Model, key: Hashable, make: Callable[[], Kept], *, whole: bool = True
) -> Kept:
    """Something that is costly to make. It lasts until the `weight_sketch` changes."""
    sketch, vocabulary = weight_sketch(model, whole), vocabulary_of(model)
    known = _MADE_FROM.setdefault(model, {})
    before, its_vocabulary, kept = known.get(whole, (sketch[:0], None, {}))
    comparable = its_vocabulary is vocabulary and before.device == sketch.device
    if not (comparable and before.dtype == sketch.dtype and torch.equal(before, sketch)):
        known[whole] = sketch, vocabulary, (kept := {})
    if key not in kept:
        with undisturbed(model), torch.inference_mode(False), torch.no_grad():
            kept[key] = make()
    return kept[key]


def stream_tolerance(model: Model) -> float:
    """How far apart, as a share of their length, rounding can put two vectors of the stream."""
    # bitsandbytes's 8 bits round activations too, in a way that depends on the batch.
    in_8_bits = any(type(m).__name__ == "Linear8bitLt" for m in anatomy.all_modules(model))
    return _stream_share(2**-7 if in_8_bits else anatomy.unit_roundoff(anatomy.dtype_of(model)))


def _stream_share(roundoff: float) -> float:
    return max(1e-3, 16 * roundoff)
