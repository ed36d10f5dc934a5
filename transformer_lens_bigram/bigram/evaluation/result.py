"""What the evaluations share: their options, and the shape of their results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from transformer_lens_bigram.bigram.evaluation.metrics import paired_differences
from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.corpus.lexicon import Lexicon
from transformer_lens_bigram.corpus.selection import Queries
from transformer_lens_bigram.errors import InputError, require_count
from transformer_lens_bigram.heads.patterns import Pattern, PatternFunction, pattern_name, resolve
from transformer_lens_bigram.heads.references import Reference
from transformer_lens_bigram.model.anatomy import Model, dtype_of
from transformer_lens_bigram.model.hooking import hook_names, hooks_record
from transformer_lens_bigram.model.identity import digest, identify
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAPER_PATTERNS = ("flqk", "fl", "first-two", "mlp", "second")

Patterns = Pattern | Iterable[Pattern] | Mapping[str, Pattern]


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Result):
    summary: pd.DataFrame
    examples: pd.DataFrame
    notes: tuple[str, ...]  # what a reader of the numbers must know
    provenance: dict[str, Any]

    TASK: ClassVar[str]
    PER_ITEM: ClassVar[str] = "per_query"  # whose items are in one order under every pattern
    ROWS: ClassVar[tuple[str, ...]] = ("pattern",)

    def to_dataframe(self) -> pd.DataFrame:
        """One row for each pattern, or control, and size of the gold set."""
        return self.summary.copy()

    @cached_property
    def differences(self) -> pd.DataFrame:
        """Each `pattern`'s average precision less each `other`'s, with a paired 95% interval."""
        table, within = (
            getattr(self, self.PER_ITEM),
            [name for name in self.ROWS if name == "phrases"],
        )
        labels = table[[name for name in self.ROWS if name not in within]]
        names = (
            labels.iloc[:, 0].str.cat(labels.iloc[:, 1:], sep=", ") if within else table["pattern"]
        )
        seed, rows = self.provenance["settings"]["seed"], []
        for cell, group in table.assign(pattern=names).groupby([*within, "top_n"], sort=False):
            scores = dict(list(group.groupby("pattern", sort=False)["average_precision"]))
            described = dict(zip([*within, "top_n"], cell, strict=True))
            rows += [described | row for row in paired_differences(scores, seed)]
        return pd.DataFrame(rows)

    def __repr__(self) -> str:
        table = self.summary.pivot_table("average_precision", list(self.ROWS), "top_n", sort=False)
        shown = table.to_string(float_format="{:.3f}".format)
        return "\n".join(["Average precision", shown, *self.notes])

    def _shown(self) -> tuple[pd.DataFrame, Sequence[str]]:
        return self.summary, self.notes

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Draw the average precision at the smallest N, and save that to any `path`."""
        from transformer_lens_bigram.report.figures.bigrams import precision

        if "phrases" in self.ROWS:
            return precision(self.summary, self.ROWS[1:], path, panel="phrases")
        return precision(self.summary, self.ROWS, path)


def named_patterns(
    patterns: Patterns, controls: Sequence[str], included: Sequence[Reference] = ()
) -> dict[str, PatternFunction]:
    """The patterns by the names that results will use, less those that are `included` anyway.

    Bad ones fail here, before any work.
    """
    several: Any = patterns
    if (
        isinstance(patterns, str)
        or hasattr(patterns, "shape")
        or not isinstance(patterns, Iterable)
    ):
        several = [patterns]
    named = (
        list(several.items())
        if isinstance(several, Mapping)
        else [(pattern_name(p), p) for p in several]
    )
    functions = [(name, resolve(pattern)) for name, pattern in named]
    usual = [(control.name, control) for control in included]
    functions = [one for one in functions if one not in usual]
    names = [name for name, _ in functions + usual] + list(controls)
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"Two results would be called {repeated[0]!r}. List each pattern once, or name them "
            "with a dictionary."
        )
    return dict(functions)


def checked_sizes(top_n: int | Iterable[int]) -> list[int]:
    sizes = list(top_n) if isinstance(top_n, Iterable) else [top_n]
    for size in sizes or [0]:
        require_count("top_n", size)
    return sorted({int(size) for size in sizes})


def telling_sizes(sizes: list[int], counts: BigramCounts) -> tuple[list[int], list[str]]:
    """The gold sizes that a small vocabulary leaves room for, and a note if any were not."""
    # A toy model often has rows that its data never use, and which any training ranks last.
    tokens = int(np.count_nonzero(counts.unigrams)) if counts.forms.numbered else len(counts.texts)
    kept = [n for n in sizes if n <= max(tokens // 2, 1)] or [max(tokens // 4, 1)]
    note = (
        f"top_n is {kept}, not {sizes}: with over half of the {tokens} tokens in the gold set, "
        "any ranking would score well."
    )
    return kept, [] if kept == sizes else [note]


def run_identity(model: Model, counts: BigramCounts, lexicon: Lexicon | None) -> dict[str, Any]:
    """What results must share to replace each other. Names can stay while these change."""
    return {
        "model": digest(model),
        "corpus": counts.digest,
        "lexicon": lexicon and lexicon.digest,
        "set of hooks": hooks_record(hook_names(model))["hooks_mark"],
    }


def provenance(
    model: Model, counts: BigramCounts, queries: Queries, **settings: Any
) -> dict[str, Any]:
    corpus = {"sources": counts.sources, "tokens": counts.tokens, "unknown": counts.unknown}
    used = {"lexicon": queries.lexicon and queries.lexicon.name, "dtype": str(dtype_of(model))}
    return {
        "model": identify(model).record(),
        "corpus": corpus | counts.preparation | {"tokenizer": counts.fingerprint},
        "settings": used | settings,
        "digests": run_identity(model, counts, queries.lexicon),
        "hooks": hook_names(model),
    }
