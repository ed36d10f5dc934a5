"""The scores of any kind of probe, by seed and layer."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from transformer_lens_bigram.model.tokens.unknown import unknown_notes
from transformer_lens_bigram.probing.probes.overlap import overlap_notes
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class LayerScores(Result):
    """The scores of probes on test sentences.

    Attributes:
        scores: A row for each `seed` and `layer`, with a column for each measure.
        skipped: Why a sentence was not scored, by its index.
    """

    scores: pd.DataFrame
    skipped: dict[int, str]
    provenance: dict[str, Any]

    @property
    def model_name(self) -> str:
        """The name of the model that was probed."""
        return self.provenance["model"]["name"]

    @property
    def measure(self) -> str:
        """The name of the main score, which curves and figures show."""
        return self.scores.columns[2]

    @property
    def best_layer(self) -> int:
        """The layer of lowest dev loss under the first seed, which no test sentence chose."""
        return self.provenance["best_layer"]

    @property
    def unknown_share(self) -> float:
        """The share of the test words that the tokenizer does not know."""
        return self.provenance["test"]["unknown_share"]

    @property
    def overlap(self) -> dict[str, int | None]:
        """How many test sentences are also in the "train" and in the "dev" set."""
        return self.provenance["overlap"]

    @property
    def notes(self) -> list[str]:
        """What a reader of the numbers must know."""
        count = self.provenance["test"]["sentences"] + len(self.skipped)
        unknown = unknown_notes(self.unknown_share, "the test words")
        return overlap_notes(self.overlap, count) + unknown

    def to_dataframe(self) -> pd.DataFrame:
        """A copy of `scores`."""
        return self.scores.copy()

    def by_layer(self) -> pd.DataFrame:
        """Each layer's scores, as means over the seeds."""
        return self.scores.drop(columns="seed").groupby("layer", as_index=False).mean()

    def curves(self) -> pd.DataFrame:
        """The main score by layer, its deviation over the probes' seeds, and any other scores."""
        measure = self.measure
        table = self.scores.groupby("layer")[measure].agg(["mean", "std"])
        table = table.set_axis([measure, "seed_std"], axis=1).reset_index()
        return table.merge(self.by_layer().drop(columns=measure))

    def _shown(self) -> tuple[pd.DataFrame, list[str]]:
        return self.by_layer(), self.notes

    def plot(
        self, path: PathLike | None = None, *, control: "LayerScores | None" = None
    ) -> "Figure":
        """Draw the main score by layer (Figure 3).

        Args:
            path: A .pdf, .svg or .png file to save the figure to.
            control: The scores of random weights, to draw beside it.
        """
        from transformer_lens_bigram.report.figures import probing as probe_figures

        curves = {Path(self.model_name).name: self.curves()}
        if control is not None:
            curves[probe_figures.RANDOM] = control.curves()
        return probe_figures.score_by_layer(curves, self.measure, path)
