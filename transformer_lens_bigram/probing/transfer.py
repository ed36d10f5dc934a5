"""Probes that were trained on one treebank, scored on others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.hooking import hook_names
from transformer_lens_bigram.probing.analysis.evaluation import ProbeEvaluation
from transformer_lens_bigram.probing.analysis.layer_scores import LayerScores
from transformer_lens_bigram.probing.probes.trained import Probes
from transformer_lens_bigram.probing.states.reader import Cache, Readable
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike
from transformer_lens_bigram.treebank.sentence import WHOLE

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Transfer(Result):
    """How well each treebank's probes do on each treebank.

    Attributes:
        table: The scores at the layer that each probe's own dev set chose, as means over its seeds.
        results: Those of every layer, as `results[trained_on, tested_on]`. They are not saved.
    """

    table: pd.DataFrame
    notes: tuple[str, ...]
    provenance: dict[str, Any]
    results: dict[tuple[str, str], LayerScores] = field(default_factory=dict)

    @property
    def measure(self) -> str:
        """The name of the main score."""
        return self.provenance["measure"]

    def to_dataframe(self) -> pd.DataFrame:
        """A copy of `table`."""
        return self.table.copy()

    def matrix(self) -> pd.DataFrame:
        """The main score, with a column for each test set, above the linear chain's UUAS."""
        table = self.to_dataframe()
        scores = table.pivot_table(self.measure, "trained_on", "tested_on", sort=False)
        if "chain_uuas" in table:
            scores.loc["linear chain"] = table.groupby("tested_on")["chain_uuas"].first()
        return scores.reindex(columns=table["tested_on"].unique())

    def _shown(self) -> tuple[pd.DataFrame, tuple[str, ...]]:
        return self.table, self.notes

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Draw the `matrix`, and save that to any `path`."""
        from transformer_lens_bigram.report.figures.heat_maps import transfer_matrix
        from transformer_lens_bigram.report.figures.probing import measure_name

        model = Path(self.provenance["model"]["name"]).name
        return transfer_matrix(self.matrix(), f"{model}: {measure_name(self.measure)}", path)


@borrows_model
def evaluate_transfer(
    model: Model,
    probes: Mapping[str, Probes],
    treebanks: Mapping[str, Readable],
    *,
    cache: Cache = None,
    progress: bool = False,
) -> Transfer:
    """Score every set of probes on every treebank.

    Args:
        model: The model that all the probes were trained on.
        probes: Probes of one kind, by the name of what they were trained on.
        treebanks: Test sentences, by name.
        cache: The folder for word states, None for the usual one, or False to keep none.
        progress: Whether to show progress bars.
    """
    if not all(isinstance(own, Mapping) and own for own in (probes, treebanks)):
        raise InputError('Give probes and treebanks as dictionaries, such as {"English": ...}.')
    if len(kinds := {own.settings["kind"] for own in probes.values()}) > 1:
        raise InputError(f"These probes are {' and '.join(sorted(kinds))}. Give one kind.")
    # Each is read more than once.
    tests = {
        name: own if isinstance(own, Sequence) else list(own) for name, own in treebanks.items()
    }
    results, rows, notes = {}, [], []
    for (trained, own), (tested, sentences) in product(probes.items(), tests.items()):
        results[trained, tested] = scores = own.evaluate(
            model, sentences, cache=cache, progress=progress
        )
        table = scores.by_layer()
        if isinstance(scores, ProbeEvaluation):
            table = scores.curves().set_index("structure").loc[[WHOLE]]
        (best,) = table[table["layer"] == scores.best_layer].to_dict("records")
        rows.append({"trained_on": trained, "tested_on": tested} | best)
        notes += [f"{trained} on {tested}: {note}" for note in scores.notes]
    provenance = {"model": scores.provenance["model"], "measure": scores.measure}
    return Transfer(
        pd.DataFrame(rows), tuple(notes), provenance | {"hooks": hook_names(model)}, results
    )
