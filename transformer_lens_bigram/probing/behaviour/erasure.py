"""Does the model use what a probe reads? Remove that subspace, and see what the model loses.

1. The subspace is the span of the probe's projection, with an orthonormal basis U.
2. At the probe's layer, each state h becomes `h - (h - mean) U U.T`. All words then have the same
   point in the probe's space.
3. Any subspace does some harm, so random ones are removed too: of the same rank, and of the same
   rank and variance.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.linalg import orth

from transformer_lens_bigram.bootstrap import Resamples, interval
from transformer_lens_bigram.errors import InputError, require_count, require_seed
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.residuals import stream_name
from transformer_lens_bigram.model.taps import Hooks, Stage, Tap, tapped
from transformer_lens_bigram.model.tokens.unknown import require_mostly_known
from transformer_lens_bigram.probing.behaviour.agreement_items import agreement_pairs
from transformer_lens_bigram.probing.behaviour.sentence_scores import (
    totals_and_sizes,
    unknown_share,
)
from transformer_lens_bigram.probing.behaviour.subspaces import Basis, Removal, Spread
from transformer_lens_bigram.probing.behaviour.token_scores import TokenScorer
from transformer_lens_bigram.probing.probes.trained import Probes
from transformer_lens_bigram.probing.states.reader import Cache, Layers, Readable, checked_layers
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike
from transformer_lens_bigram.treebank.pairs.reading import MinimalPair, as_pairs

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _basis_of(probes: Probes, layer: int | None, seed: int | None) -> Basis:
    if (kind := probes.require_kind()).cumulative:
        raise InputError(
            "These probes read a mixture of layers, so their subspace lies in no one layer. Train "
            "probes with --kind single."
        )
    basis = orth(
        kind.subspace(probes.probe(layer=layer, seed=seed).projection).double().numpy(), 1e-6
    )
    if basis.shape[1] == len(basis):
        raise InputError(
            "This probe has full rank, so removing it would remove everything. Train one with a "
            "Recipe of lower rank."
        )
    return basis


@borrows_model
def erase_probe(
    model: Model,
    probes: Probes,
    sentences: Readable,
    *,
    layer: int | None = None,
    seed: int | None = None,
) -> Hooks:
    """Hooks that remove a probe's subspace from the stream, in passes from the start of a text.

    Args:
        model: The model that the probes were trained on.
        probes: Probes that read one layer, and have less than full rank.
        sentences: Some sentences, whose mean state takes the place of what is removed.
        layer: The layer of the probe, and of the stream. By default, that of lowest dev loss.
        seed: The seed of the probe. By default, the first.
    """
    probe = probes.probe(layer=layer, seed=seed)
    basis = _basis_of(probes, probe.layer, probe.seed)
    spread = Spread.of(probes.states(model, sentences, [probe.layer], cache=False), probe.layer)
    return [(stream_name(model, probe.layer), Removal(basis, spread))]


@dataclass(frozen=True, eq=False, repr=False)
class Erasure(Result):
    """What a model loses on minimal pairs when a subspace is removed.

    Attributes:
        table: For each `layer` and what was `removed`, its `rank` and share of the `variance`, the
            `accuracy`, and the `loss` in nats for each token of the good sentences. Their changes
            have 95% intervals over the pairs. A random row is the mean of its draws.
    """

    table: pd.DataFrame

    def to_dataframe(self) -> pd.DataFrame:
        """A copy of `table`, whose first row is the untouched model's."""
        return self.table.copy()

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Draw the changes in accuracy, and save that to any `path`."""
        table = self.table[1:].assign(title=lambda rows: "Layer " + rows["layer"].astype(str))
        columns = {"label": "removed", "value": "accuracy_change", "interval": "accuracy"}
        return self._dots(table, path, panel="title", **columns)


@borrows_model
def evaluate_erasure(
    model: Model,
    probes: Probes,
    sentences: Readable,
    pairs: Iterable[MinimalPair | tuple[str, str]] | None = None,
    *,
    layers: Layers = None,
    draws: int = 3,
    masking: str = "token",
    seed: int = 0,
    cache: Cache = False,
    progress: bool = False,
) -> Erasure:
    """Score minimal pairs with the subspace of the first seed's probe removed, beside random ones.

    Args:
        model: The model that the probes were trained on.
        probes: Probes that read one layer, and have less than full rank.
        sentences: Some sentences, such as the dev set, which give the states' mean and variance.
        pairs: `MinimalPair`s, or (good, bad) texts. By default, those of `agreement_pairs`.
        layers: The layers to try, one at a time. By default, that of lowest dev loss.
        draws: How many random subspaces of each sort to try.
        masking: What a masked model does not see: the "token", or the rest "within-word" too.
        seed: For the random subspaces and the intervals.
        cache: The folder for word states, None for the usual one, or False to keep none.
        progress: Whether to show progress bars.
    """
    require_count("draws", draws)
    require_seed(seed)
    scorer = TokenScorer(model, masking=masking, bos=probes.settings["bos"])
    given = agreement_pairs() if pairs is None else as_pairs(pairs)
    texts = [text for pair in given for text in (pair.good, pair.bad)]
    require_mostly_known(unknown_share(model, texts), "these pairs' words")
    chosen = checked_layers(model, probes.probe().layer if layers is None else layers)
    bases = {layer: _basis_of(probes, layer, None) for layer in chosen}
    states = probes.states(model, sentences, chosen, cache=cache, progress=progress)

    def outcomes(taps: list[Tap]) -> Float[np.ndarray, "pair 3"]:
        """Whether each pair is right, and its good sentence's loss and tokens."""
        with tapped(model, taps):
            totals, sizes = totals_and_sizes(scorer, texts, progress)
        return np.stack([totals[::2] > totals[1::2], -totals[::2], sizes[::2]], 1).astype(float)

    resamples, before = Resamples(len(given), 1000, seed), outcomes([])
    rows: list[dict[str, Any]] = [{"removed": "nothing"} | _changes(before, before, resamples)]
    for layer, basis in bases.items():
        spread, name = Spread.of(states, layer), stream_name(model, layer)
        random = np.random.default_rng([seed, layer])
        for removed, tried in _subspaces(basis, spread, draws, random):
            after = [outcomes([Tap(name, Stage.EDIT, Removal(one, spread))]) for one in tried]
            about = {"layer": layer, "removed": removed, "rank": basis.shape[1]}
            variance = {"variance": np.mean([spread.share(one) for one in tried])}
            rows.append(about | variance | _changes(before, np.mean(after, 0), resamples))
    table = pd.DataFrame(rows, columns=list(rows[1]))
    return Erasure(table.astype({"layer": "Int64", "rank": "Int64"}))


def _subspaces(
    basis: Basis, spread: Spread, draws: int, random: np.random.Generator
) -> Iterator[tuple[str, list[Basis]]]:
    yield "the probe's", [basis]
    drawn = [spread.random_like(basis, random) for _ in range(draws)]
    yield from ((name, [one[name] for one in drawn]) for name in drawn[0])


def _changes(before: np.ndarray, after: np.ndarray, resamples: Resamples) -> dict[str, float]:
    columns: dict[str, float] = {}
    gaps, tokens = resamples.sums(after - before), resamples.sums(before[:, 2])
    for place, (name, whole, drawn) in enumerate(
        [("accuracy", len(before), len(before)), ("loss", before[:, 2].sum(), tokens)]
    ):
        low, high = interval(gaps[:, place] / drawn)
        change = (after - before)[:, place].sum() / whole
        columns |= {name: after[:, place].sum() / whole, f"{name}_change": change}
        columns |= {f"{name}_low": low, f"{name}_high": high}
    return columns
