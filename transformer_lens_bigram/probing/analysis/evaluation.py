"""Which arcs distance probes found, and what follows from that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Bool

from transformer_lens_bigram.errors import InputError, require_seed, require_share
from transformer_lens_bigram.probing.analysis.arc_sets import ArcLabel, SentenceLabel, sets_of
from transformer_lens_bigram.probing.analysis.estimates import ArcEstimates
from transformer_lens_bigram.probing.analysis.expected_layer import estimator_for
from transformer_lens_bigram.probing.analysis.layer_scores import LayerScores
from transformer_lens_bigram.storage.atomic import PathLike
from transformer_lens_bigram.treebank.sentence import (
    GLOBAL,
    LOCAL,
    POOLED,
    WHOLE,
    Sentence,
    named_structure,
    structure_name,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MIN_SHARE = 0.1
_LENGTHS = {"1": (1, 1), "2": (2, 2), "3 to 4": (3, 4), "5 to 8": (5, 8), "9 or more": (9, np.inf)}


@dataclass(frozen=True, eq=False, repr=False)
class ProbeEvaluation(LayerScores):
    """The scores of distance probes, with every gold arc and whether each probe's tree has it.

    Attributes:
        arcs: A row for each arc, with the columns of `per_arc` that no probe affects.
        found: Whether each was found, as `[arc, seed, layer]`.
        sentences: The test sentences.
    """

    arcs: pd.DataFrame
    found: Bool[np.ndarray, "arc seed layer"]
    sentences: Sequence[Sentence] = ()

    @property
    def per_arc(self) -> pd.DataFrame:
        """A row for each arc, `seed` and `layer`, which says whether that probe `found` the arc.

        `sentence`, `dependent` and `head` count from 1, as in CoNLL-U. `length` is in words other
        than punctuation, `depth` is the dependent's below the root, and `content` says whether
        both ends are content words.
        """
        probes = self.scores[["seed", "layer"]]
        return self.arcs.merge(probes, how="cross").assign(found=self.found.ravel())

    def to_dataframe(self) -> pd.DataFrame:
        """UUAS by seed, layer, group and structure, beside that of a chain of adjacent words."""
        arcs = self.arcs[["sentence", "length", "group", "structure"]]
        is_local = arcs["structure"] != GLOBAL
        counted = pd.concat(
            [arcs.assign(structure=WHOLE), arcs[is_local].assign(structure=LOCAL), arcs]
        )
        counted = pd.concat([counted.assign(group=POOLED), counted])
        cells = counted.assign(adjacent=counted["length"] == 1).groupby(
            ["group", "structure"], sort=False
        )
        sizes = cells.agg(
            chain_uuas=("adjacent", "mean"),
            arcs=("sentence", "size"),
            sentences=("sentence", "nunique"),
        )
        places = counted.index.to_numpy()
        uuas = np.stack(
            [self.found[places[cells.indices[cell]]].mean(0) for cell in sizes.index], -1
        )
        table = self.scores[["seed", "layer"]].merge(sizes.reset_index(), how="cross")
        table.insert(4, "structure_name", table["structure"].map(structure_name))
        table.insert(5, "uuas", uuas.ravel())
        return table

    def curves(self, *, seed: int = 0) -> pd.DataFrame:
        """UUAS by layer for all, global and local arcs. `seed` is for its 95% interval."""
        require_seed(seed)
        estimates = ArcEstimates(self.arcs, self.found, seed)
        return pd.DataFrame(
            {"structure": structure, "layer": layer}
            | estimate.columns("uuas")
            | {"chain_uuas": (arcs["length"] == 1).mean()}
            for structure, arcs in kinds_of(self.arcs)
            for layer, estimate in zip(
                self.scores["layer"].unique(), estimates.uuas(arcs), strict=True
            )
        )

    def uuas_by(
        self, by: ArcLabel | None = None, *, sentences: SentenceLabel | None = None, seed: int = 0
    ) -> pd.DataFrame:
        """UUAS by layer for each set of arcs, with its 95% interval and the linear chain's.

        Args:
            by: A column of `arcs`, such as "relation" or "content", or a function from one of its
                rows to a label. Arcs whose label is None are left out.
            sentences: A function from a `Sentence` to a label for all its arcs.
            seed: For the intervals.
        """
        require_seed(seed)
        estimates, layers = ArcEstimates(self.arcs, self.found, seed), self.scores["layer"].unique()
        return pd.DataFrame(
            names
            | {"layer": layer}
            | estimate.columns("uuas")
            | {"chain_uuas": (arcs["length"] == 1).mean(), "arcs": len(arcs)}
            for names, arcs in sets_of(self.arcs, self.sentences, by, sentences)
            for layer, estimate in zip(layers, estimates.uuas(arcs), strict=True)
        )

    def expected_layers_by(
        self,
        by: ArcLabel | None = None,
        *,
        sentences: SentenceLabel | None = None,
        clamp: bool = False,
        literal: bool = False,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The Expected Layer of each set of arcs.

        `by` and `sentences` are as in `uuas_by`. `clamp`, `literal` and `seed` are as in
        `expected_layers`.
        """
        estimates = self.estimates(clamp, literal, seed)
        sets = sets_of(self.arcs, self.sentences, by, sentences)
        return pd.DataFrame(names | estimates.summary(arcs) for names, arcs in sets)

    @property
    def has_expected_layers(self) -> bool:
        """Whether every layer has a cumulative probe, as the Expected Layer needs."""
        every_layer = self.found.shape[2] == self.provenance["model"]["sizes"][0] + 1
        settings = self.provenance["settings"]
        return every_layer and settings.get("cumulative", settings["kind"] == "cumulative")

    def expected_layers(
        self,
        *,
        min_share: float = MIN_SHARE,
        clamp: bool = False,
        literal: bool = False,
        seed: int = 0,
        per_seed: bool = False,
    ) -> pd.DataFrame:
        """The mean layer at which each structure's UUAS rises, overall and in each frequent group.

        It is a mean over the probes' seeds, with their standard deviation and a 95% interval over
        sentences and seeds. By default a curve that never falls is fitted to UUAS first, and there
        is no estimate unless the interval of the `gain` in UUAS lies above 0.

        Args:
            min_share: The share of the test sentences that a group needs to be listed.
            clamp: Whether to count each fall in UUAS as 0 instead, as the authors' code does.
            literal: Whether to use the paper's formula instead, in which falls count.
            seed: For the intervals.
            per_seed: Whether to give a row for each of the probes' seeds instead.
        """
        estimates, rows = self.estimates(clamp, literal, seed), []
        for group, arcs in self._groups(min_share):
            for structure, cell in structures_of(arcs):
                names = {"group": group} | named_structure(structure)
                if per_seed:
                    seeds = zip(
                        self.scores["seed"].unique(),
                        estimates.expected_layer(cell).by_seed,
                        strict=True,
                    )
                    rows += [{"seed": s} | names | {"expected_layer": value} for s, value in seeds]
                else:
                    rows.append(names | estimates.summary(cell))
        return pd.DataFrame(rows)

    def expected_layers_by_length(
        self,
        *,
        min_share: float = MIN_SHARE,
        clamp: bool = False,
        literal: bool = False,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The Expected Layer of all, global and local arcs, by how many words apart their ends are.

        `min_share`, `clamp`, `literal` and `seed` are as in `expected_layers`.
        """
        estimates = self.estimates(clamp, literal, seed)
        return pd.DataFrame(
            {"group": group, "structure": structure, "length": length} | estimates.summary(cell)
            for group, arcs in self._groups(min_share)
            for structure, kind in kinds_of(arcs)
            for length, ends in _LENGTHS.items()
            if len(cell := kind[kind["length"].between(*ends)])
        )

    def global_lag(
        self,
        *,
        min_share: float = MIN_SHARE,
        clamp: bool = False,
        literal: bool = False,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The global arcs' Expected Layer less the local arcs', with a paired interval.

        In the rows marked `matched`, arcs are weighted so that both kinds have the same lengths.
        `min_share`, `clamp`, `literal` and `seed` are as in `expected_layers`.
        """
        estimates, rows = self.estimates(clamp, literal, seed), []
        for group, arcs in self._groups(min_share):
            kinds = [arcs[(arcs["structure"] == GLOBAL) == wanted] for wanted in (True, False)]
            counts = [kind["length"].value_counts() for kind in kinds]
            # A length counts for little unless both kinds have many arcs of it.
            shared = counts[0] * counts[1] / (counts[0] + counts[1])
            matching = [
                kind["length"].map(shared / count).fillna(0)
                for kind, count in zip(kinds, counts, strict=True)
            ]
            for lengths, weights in (("as found", [None, None]), ("matched", matching)):
                later, earlier = map(estimates.expected_layer, kinds, weights)
                means = {GLOBAL: later.by_seed.mean(), LOCAL: earlier.by_seed.mean()}
                rows.append(
                    {"group": group, "lengths": lengths} | means | (later - earlier).columns("lag")
                )
        return pd.DataFrame(rows)

    def plot_expected_layers(self, path: PathLike | None = None, **options: Any) -> "Figure":
        """Draw `expected_layers` with these `options` (Figure 4), and save that to any `path`."""
        from transformer_lens_bigram.report.figures import probing as probe_figures

        return probe_figures.expected_layers(
            self.expected_layers(**options), self.provenance["model"], path
        )

    def plot_by_length(self, path: PathLike | None = None, **options: Any) -> "Figure":
        """Draw `expected_layers_by_length` with these `options`, and save that to any `path`."""
        from transformer_lens_bigram.report.figures import probing as probe_figures

        return probe_figures.by_length(
            self.expected_layers_by_length(**options), self.provenance["model"], path
        )

    def plot_sets(self, table: pd.DataFrame, path: PathLike | None = None) -> "Figure":
        """Draw a `table` from `uuas_by` or `expected_layers_by`, and save that to any `path`."""
        from transformer_lens_bigram.report.figures import probing as probe_figures

        return probe_figures.by_set(table, self.provenance["model"], path)

    def estimates(self, clamp: bool, literal: bool, seed: int) -> ArcEstimates:
        """What computes the Expected Layer of any set of arcs, on shared resamples."""
        if not self.has_expected_layers:
            raise InputError(
                "The Expected Layer needs a cumulative probe for every layer. Train them with "
                "the default kind and layers."
            )
        require_seed(seed)
        return ArcEstimates(
            self.arcs, self.found, seed, estimator_for(clamp=clamp, literal=literal)
        )

    def _groups(self, min_share: float) -> Iterator[tuple[str, pd.DataFrame]]:
        require_share("min_share", min_share)
        yield POOLED, self.arcs
        groups = self.arcs.groupby("group")
        sizes = groups["sentence"].nunique().sort_values(ascending=False, kind="stable")
        for group in sizes.index[sizes / self.provenance["test"]["sentences"] >= min_share]:
            yield group, groups.get_group(group)


def kinds_of(arcs: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    is_global = arcs["structure"] == GLOBAL
    kinds = [(WHOLE, arcs), (GLOBAL, arcs[is_global]), (LOCAL, arcs[~is_global])]
    return [(name, kind) for name, kind in kinds if len(kind)]


def structures_of(arcs: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """All, global and local arcs, and then each local structure's, largest first."""
    local = arcs[arcs["structure"] != GLOBAL]
    return [*kinds_of(arcs), *sorted(local.groupby("structure"), key=lambda cell: -len(cell[1]))]
