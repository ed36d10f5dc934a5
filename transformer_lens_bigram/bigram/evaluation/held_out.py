"""Keeping a fitted pattern from passing as unfitted, or being scored on what it has seen."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Int

from transformer_lens_bigram.bigram.sampling import is_sampled
from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.corpus.selection import Queries
from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.heads.fitted import CORPUS, OWN_SAMPLES, saw_a_corpus
from transformer_lens_bigram.heads.patterns import Pattern, fits_behind
from transformer_lens_bigram.model.anatomy import Model

logger = logging.getLogger(__name__)


class Fits:
    """The fitted patterns behind those that are to be scored against `counts`, on these tokens."""

    def __init__(
        self,
        model: Model,
        counts: BigramCounts,
        named: Mapping[str, Pattern],
        token_ids: Int[np.ndarray, " token"],
    ) -> None:
        counts.require_model(model)
        behind = {n: fits_behind(model, p, torch.from_numpy(token_ids)) for n, p in named.items()}
        self._fitted_to = {
            name: CORPUS if saw_a_corpus(fits) else OWN_SAMPLES
            for name, fits in behind.items()
            if fits
        }
        self.notes = [
            f"{name} was fitted to corpus counts, so it shows the corpus as well as the model."
            for name, kind in self._fitted_to.items()
            if kind == CORPUS
        ]
        seen = [
            token_id
            for fits in behind.values()
            for fit in fits
            if fit.fitted_to == CORPUS or is_sampled(counts)
            for token_id in fit.token_ids.tolist()
        ]
        # The tokens on which no pattern was fitted, in any spelling, to counts of this kind.
        self.unseen: Bool[np.ndarray, " vocabulary"] = (
            ~counts.forms.variants_of(seen) if seen else np.ones(len(counts.texts), bool)
        )

    def labelled(self, summary: pd.DataFrame, column: str = "pattern") -> pd.DataFrame:
        """If any pattern was fitted, say to what beside each pattern's name."""
        if self._fitted_to:
            labels = summary[column].map(self._fitted_to).fillna("nothing")
            summary.insert(summary.columns.get_loc(column) + 1, "fitted_to", labels)
        return summary

    def held_out(self, queries: Queries) -> Queries:
        """The queries that every pattern can be scored on, so that their rows still compare."""
        kept, notes = self.unseen[queries.token_ids], [*self.notes]
        if not kept.any():
            raise InputError(
                "A pattern was fitted on every one of these queries, so none can score it. "
                "Fit it again with them held out."
            )
        if not kept.all():
            notes.append(
                f"{np.sum(~kept)} of the {len(kept)} queries are left out of every row, since a "
                "pattern was fitted on them."
            )
        for note in notes:
            logger.warning(note)
        return replace(
            queries,
            token_ids=queries.token_ids[kept],
            tokens=list(compress(queries.tokens, kept)),
            frequencies=queries.frequencies[kept],
            notes=(*queries.notes, *notes),
        )
