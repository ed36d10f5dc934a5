"""What a sweep of probes gives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.identity import ModelIdentity
from transformer_lens_bigram.probing.analysis.evaluation import ProbeEvaluation
from transformer_lens_bigram.probing.analysis.layer_scores import LayerScores
from transformer_lens_bigram.probing.analysis.layouts import Layouts
from transformer_lens_bigram.probing.probes.trained import Probes
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class ProbeRun(Result):
    """One model's probes and their test scores.

    Attributes:
        scores: The `LayerScores` of its `probes`, which is a `ProbeEvaluation` for distance probes.
        control: The scores of random weights, if they were asked for.
        layouts: The `Layouts` of a few test sentences, for distance probes.
        trees: For labelled probes, a few test sentences' words, with their gold and predicted arcs.
        skipped: The test sentences that were not scored, and why.
    """

    scores: LayerScores
    probes: Probes | None = None
    control: LayerScores | None = None
    layouts: Layouts | None = None
    skipped: Sequence[str] = ()
    trees: pd.DataFrame | None = None

    @property
    def per_arc(self) -> pd.DataFrame:
        """That of the `scores`, for distance probes."""
        if not isinstance(self.scores, ProbeEvaluation):
            raise InputError("Only distance probes are scored by arc. Use the default kind.")
        return self.scores.per_arc

    def to_dataframe(self) -> pd.DataFrame:
        """The scores by layer, as a mean over the seeds, beside any of random weights."""
        table = self.scores.by_layer()
        if self.control is None:
            return table
        control = self.control.by_layer().drop(
            columns=["layer", "chain_uuas", "majority_by_word"], errors="ignore"
        )
        return table.join(control.add_prefix("random_"))

    def _shown(self) -> tuple[pd.DataFrame, list[str]]:
        return self.to_dataframe(), self.scores.notes

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Draw the main score by layer, beside any control, and save that to any `path`."""
        return self.scores.plot(path, control=self.control)


class ProbeSweep(Result, dict[str, ProbeRun]):
    """A dictionary of each model's `ProbeRun`, by the model's name."""

    def to_dataframe(self) -> pd.DataFrame:
        """Every model's scores by layer."""
        tables = {name: run.to_dataframe() for name, run in self.items()}
        return pd.concat(tables, names=["model"]).reset_index("model").reset_index(drop=True)

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Draw each model's main score by layer (Figure 3), and save that to any `path`."""
        from transformer_lens_bigram.report.figures import probing as probe_figures

        tables = {name: run.scores.curves() for name, run in self.items()}
        return probe_figures.score_by_layer(tables, next(iter(self.values())).scores.measure, path)


def joined(runs: list[ProbeRun]) -> ProbeRun:
    """The runs of one model's seeds, as one."""
    parts: list[Any] = [run.scores for run in runs]
    for part in parts:
        ours, theirs = (ModelIdentity(**one.provenance["model"]) for one in (parts[0], part))
        theirs.require_same_streams(ours, "Another worker's probes", exactly=True)
    scores = replace(parts[0], scores=pd.concat([part.scores for part in parts], ignore_index=True))
    if isinstance(scores, ProbeEvaluation):
        scores = replace(scores, found=np.concatenate([part.found for part in parts], axis=1))
    trained: list[Any] = [run.probes for run in runs]
    probes = replace(trained[0], probes=tuple(probe for own in trained for probe in own.probes))
    return replace(runs[0], scores=scores, probes=probes)
