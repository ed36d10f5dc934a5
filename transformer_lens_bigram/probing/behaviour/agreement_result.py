"""A model's choices on minimal pairs, and the layers of the right and the wrong items."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.tokens.unknown import unknown_notes
from transformer_lens_bigram.probing.analysis.evaluation import ProbeEvaluation, structures_of
from transformer_lens_bigram.probing.behaviour.pair_scores import RIGHT, SCORES, is_right
from transformer_lens_bigram.probing.behaviour.permutation import p_value
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike
from transformer_lens_bigram.treebank.pairs.columns import column_name
from transformer_lens_bigram.treebank.sentence import POOLED, Sentence, named_structure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WRONG = "wrong"


@dataclass(frozen=True, eq=False, repr=False)
class Agreement(Result):
    """A model's choices on minimal pairs.

    Attributes:
        items: Each pair's `condition`, texts, `good_score`, `bad_score` and whether it is `right`.
            Then come both sentences' `tokens`, `mean` and any `slor`, which of their `lengths` is
            the greater, and the other columns of the pairs' files.
        trees: With probes, the trees of the good sentences.
        probed: With probes, their `ProbeEvaluation` on those trees.
    """

    items: pd.DataFrame
    trees: list[Sentence]
    probed: ProbeEvaluation | None
    provenance: dict[str, Any]

    @property
    def notes(self) -> list[str]:
        """What a reader of the numbers must know."""
        return unknown_notes(self.provenance["unknown_share"], "the pairs' words")

    def _shown(self) -> tuple[pd.DataFrame, list[str]]:
        return self.to_dataframe(), self.notes

    def to_dataframe(self, by: str = "condition") -> pd.DataFrame:
        """Accuracy over all pairs and `by` any column of `items`, with Wilson's 95% interval.

        A tie is wrong. Beside it are the mean numbers of tokens, and the accuracy by each score.
        """
        names = {column_name(name): name for name in self.items}
        plain = column_name(by).removeprefix("file_")
        spellings = (column_name(by), f"file_{plain}", plain)
        if (column := next((names[one] for one in spellings if one in names), None)) is None:
            raise InputError(f"by must be one of {', '.join(self.items)}, not {by!r}.")
        groups = list(self.items.groupby(column, dropna=False))
        chosen = SCORES[self.provenance["scoring"].get("score", "sum")]
        rows = []
        for value, items in [(POOLED, self.items), *(groups if len(groups) > 1 else ())]:
            right, count = int(items[RIGHT].sum()), len(items)
            low, high = binomtest(right, count).proportion_ci(method="wilson")
            ties = (items[f"good_{chosen}"] == items[f"bad_{chosen}"]).sum()
            row = {column: "none" if pd.isna(value) or value == "" else str(value), "pairs": count}
            row |= {RIGHT: right, "ties": ties, "accuracy": right / count, "low": low, "high": high}
            row |= items.filter(["good_tokens", "bad_tokens"]).mean().to_dict()
            scores = (score for score, ending in SCORES.items() if f"good_{ending}" in items)
            rows.append(row | {f"by_{score}": is_right(items, score).mean() for score in scores})
        return pd.DataFrame(rows)

    def expected_layers(
        self, *, clamp: bool = False, literal: bool = False, seed: int = 0
    ) -> pd.DataFrame:
        """Each structure's Expected Layer in the right items, and in the wrong ones if any.

        `clamp`, `literal` and `seed` are as in `ProbeEvaluation.expected_layers`.
        """
        estimates = self._probed().estimates(clamp, literal, seed)
        return pd.DataFrame(
            named_structure(structure) | {"items": outcome} | estimates.summary(arcs)
            for structure, _, sides in self._cells()
            for outcome, arcs in sides.items()
            if len(arcs)
        )

    def differences(
        self, *, clamp: bool = False, literal: bool = False, seed: int = 0
    ) -> pd.DataFrame:
        """The wrong items' Expected Layer less the right items', and its permutation tests.

        `p` shuffles outcomes among all items, and `p_by_condition` within each condition. `clamp`,
        `literal` and `seed` are as in `expected_layers`.
        """
        probed, rows = self._probed(), []
        estimates = probed.estimates(clamp, literal, seed)
        for structure, arcs, sides in self._cells():
            sentences, found = estimates.by_sentence(arcs)
            items = self.items.iloc[sentences - 1]
            wrong, conditions = ~items[RIGHT].to_numpy(), pd.factorize(items["condition"])[0]
            gap = estimates.expected_layer(sides[WRONG]) - estimates.expected_layer(sides[RIGHT])
            strata = {"p": np.zeros_like(conditions), "p_by_condition": conditions}
            tests = dict.fromkeys(strata, np.nan)
            if not np.isnan(gap.by_seed).any():
                tests = {
                    name: p_value(found, wrong, own, estimates.estimator, seed)
                    for name, own in strata.items()
                }
            rows.append(
                named_structure(structure)
                | {RIGHT: (~wrong).sum(), WRONG: wrong.sum()}
                | gap.columns("difference")
                | tests
            )
        return pd.DataFrame(rows)

    def examples(self) -> dict[str, Sentence]:
        """The first wrong item, and the first right one of its condition, by a title for each."""
        items = self.items.drop(index=list(self._probed().skipped))
        wrong, right = items[~items[RIGHT]].head(1), items[items[RIGHT]]
        alike = right[right["condition"].isin(wrong["condition"])]
        chosen = {WRONG: wrong, RIGHT: (alike if len(alike) else right).head(1)}
        return {
            f"item {index + 1}, {outcome}": self.trees[index]
            for outcome, rows in chosen.items()
            for index in rows.index
        }

    def plot(self, path: PathLike | None = None, **options: Any) -> "Figure":
        """Draw `expected_layers` with these `options` (Figure 5), and save that to any `path`.

        Where there are no Expected Layers, it draws the accuracy.
        """
        from transformer_lens_bigram.report.figures import probing as probe_figures

        if not (self.probed and self.probed.has_expected_layers):
            return self._dots(
                self.to_dataframe(), path, label="condition", value="accuracy", interval=""
            )
        table = self.expected_layers(**options)
        return probe_figures.by_outcome(table, self.provenance["model"], path)

    def _probed(self) -> ProbeEvaluation:
        if self.probed is None:
            raise InputError("This needs probes. Give probes= to evaluate_agreement.")
        return self.probed

    def _cells(self) -> Iterator[tuple[str, pd.DataFrame, dict[str, pd.DataFrame]]]:
        for structure, arcs in structures_of(self._probed().arcs):
            right = self.items[RIGHT].to_numpy()[arcs["sentence"] - 1]
            yield structure, arcs, {RIGHT: arcs[right], WRONG: arcs[~right]}
