"""A fitted pattern, and its file."""

from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.heads.intervention import Intervention
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.attention import embeddings
from transformer_lens_bigram.model.identity import ModelIdentity, identify, weight_sample
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike
from transformer_lens_bigram.storage.header import Format
from transformer_lens_bigram.storage.tensors import load_tensors, require_replaceable, save_tensors

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT = Format("a fitted pattern", version=1)
CORPUS, OWN_SAMPLES = "corpus", "own samples"
# While this is set, each fitted pattern that is called adds itself.
CALLED: ContextVar[list["FittedPattern"]] = ContextVar("fitted patterns called")
_IN_MEMORY: WeakSet["FittedPattern"] = WeakSet()


class Weights(NamedTuple):
    """In `typical` and `by_token`, a block's heads come first and its MLP last."""

    typical: Float[Tensor, "layer part"]
    by_token: Float[Tensor, "d_model layer part"]
    centre: Float[Tensor, " d_model"]
    fill: Float[Tensor, "layer head d_head"]
    position: Float[Tensor, " d_model"]

    def for_embeddings(self, embedded: Float[Tensor, "token d_model"]) -> Intervention:
        # Normalising hides whether TransformerLens has centred the embeddings.
        typical, by_token, centre = (tensor.to(embedded.device) for tensor in self[:3])
        own = torch.layer_norm(embedded.to(centre) - centre, centre.shape, eps=1e-12)
        weights = typical + torch.tensordot(own, by_token, 1)
        return Intervention(weights[..., :-1], self.fill, self.position, weights[..., -1])


@dataclass(frozen=True, eq=False, repr=False)
class FittedPattern(Result):
    """What `fit_pattern` gives: a pattern like any other, except that it refuses other models.

    Attributes:
        weights: The `typical` weights of each block's heads and then its MLP, their change with the
            embedding (`by_token` and `centre`), and an `Intervention`'s `fill` and `position`.
        token_ids: The tokens that it was fitted on, which evaluations on such counts leave out.
    """

    weights: Weights
    token_ids: Int[Tensor, " token"]
    settings: dict[str, Any]
    model: ModelIdentity
    _accepted: WeakKeyDictionary[Model, Tensor] = field(
        default_factory=WeakKeyDictionary, init=False
    )

    def __post_init__(self) -> None:
        _IN_MEMORY.add(self)

    @property
    def fitted_to(self) -> str:
        """Either "corpus" or "own samples"."""
        return self.settings["fitted_to"]

    def __repr__(self) -> str:
        return f"fitted to {self.fitted_to}"

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker checks its own model."""
        return FittedPattern, (self.weights, self.token_ids, self.settings, self.model)

    def __call__(self, model: Model, token_ids: Int[Tensor, " token"]) -> Intervention:
        self.require_model(model, "This pattern")
        CALLED.get([]).append(self)
        varies = self.weights.by_token.any()
        embedded = embeddings(model, token_ids) if varies else self.weights.centre[None]
        return replace(self.weights.for_embeddings(embedded), fits=(self,))

    def require_model(self, model: Model, what: PathLike) -> None:
        """Again whenever the weights change, but not at every pass that `attach` asks about."""
        sample, accepted = weight_sample(model), self._accepted.get(model)
        if accepted is None or not torch.equal(sample, accepted):
            self.model.require_same_outputs(identify(model, hashed=False), what)
            self._accepted[model] = sample

    def for_model(self, model: Model) -> "FittedPattern":
        """The same pattern for another `model` of the same sizes, such as an ablated one."""
        self.model.require_same_sizes(other := identify(model), "This pattern")
        return replace(self, model=other, settings={"trained_on": self.model.name} | self.settings)

    def to_dataframe(self) -> pd.DataFrame:
        """A row for each block: a typical token's weights, and their mean over the heads."""
        *heads, mlp = self.weights.typical.T.numpy()
        table = pd.DataFrame({f"head_{head}": column for head, column in enumerate(heads)})
        summary = {"mean": table.mean(axis=1), "mean_size": table.abs().mean(axis=1), "mlp": mlp}
        return pd.DataFrame({"block": table.index} | summary).join(table)

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Draw a heat map of a typical token's weights, and save it to any `path`."""
        from transformer_lens_bigram.report.figures.heat_maps import draw

        grids = {"Weight for a typical token": self.weights.typical.numpy()}
        return draw(grids, f"{Path(self.model.name).name}, {self}", path)

    def save(self, path: PathLike) -> None:
        """Write the pattern to the safetensors file `path`."""
        require_replaceable(path, FORMAT)
        tensors = self.weights._asdict() | {"token_ids": self.token_ids}
        save_tensors(path, FORMAT, tensors, settings=self.settings, model=self.model.record())


def fits_copied_into(
    answer: Intervention | Tensor, model: Model, token_ids: Int[Tensor, " token"]
) -> list[FittedPattern]:
    """The fitted patterns in memory whose very numbers make up much of some part of an answer."""
    given = answer if isinstance(answer, Intervention) else Intervention(answer)
    parts = [given.head_weights, given.fill, given.position, given.mlp_weights]
    numbers = [torch.as_tensor(part).float().cpu().unique() for part in parts if part is not None]
    numbers = [values[values != values.round(decimals=2)] for values in numbers]  # not set by hand
    found = []
    for fit in list(_IN_MEMORY) if any(map(len, numbers)) else ():
        weights = fit.weights
        if len(weights.centre) == model.cfg.d_model:
            by_token = weights.for_embeddings(embeddings(model, token_ids)).head_weights
            own = (weights.typical, weights.fill, weights.position, by_token.cpu())
            known = torch.cat([tensor.flatten() for tensor in own])
            if any(torch.isin(v, known).sum() > max(1, len(v) / 2) for v in numbers):
                found.append(fit)
    return found


def saw_a_corpus(fits: Iterable[FittedPattern]) -> bool:
    return any(fit.fitted_to == CORPUS for fit in fits)


def load_pattern(path: PathLike, model: Model | None = None) -> FittedPattern:
    """Open the fitted pattern at `path`. Given a `model`, refuse another model's pattern.

    The file's name can also be given wherever a pattern is.
    """
    tensors, fields = load_tensors(path, FORMAT)
    token_ids = tensors.pop("token_ids")
    pattern = FittedPattern(
        Weights(**tensors), token_ids, fields["settings"], ModelIdentity(**fields["model"])
    )
    if model is not None:
        pattern.require_model(model, path)
    return pattern
