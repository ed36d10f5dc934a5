"""The user's own ways of sorting arcs into sets."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import pandas as pd

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.treebank.sentence import Sentence

ArcLabel = str | Callable[[Any], Hashable]
SentenceLabel = Callable[[Sentence], Hashable]
MOST_SETS = 1000


def sets_of(
    arcs: pd.DataFrame,
    sentences: Sequence[Sentence],
    by: ArcLabel | None,
    by_sentence: SentenceLabel | None,
) -> list[tuple[dict[str, Any], pd.DataFrame]]:
    """Each set's labels by their columns' names, and its arcs. Numbers come in their order."""
    labels = pd.DataFrame(index=arcs.index)
    if by_sentence is not None:
        own = {n: by_sentence(sentences[n - 1]) for n in arcs["sentence"].unique()}
        labels["sentence_set"] = [own[number] for number in arcs["sentence"]]
    if callable(by):
        labels["arc_set"] = [by(arc) for arc in arcs.itertuples(index=False, name="Arc")]
    elif by is not None or by_sentence is None:
        if by not in arcs.columns:
            raise InputError(f"by must be a function or one of {', '.join(arcs)}, not {by!r}.")
        labels[by] = arcs[by]
    for name in labels.select_dtypes("object"):  # a label may be a tuple, or of mixed types
        if pd.api.types.infer_dtype(labels[name]).startswith("mixed"):
            labels[name] = labels[name].map(str, na_action="ignore")
    groups = labels.groupby(list(labels.columns), sort=False)
    if not 1 <= groups.ngroups <= MOST_SETS:
        raise InputError(
            f"The labels make {groups.ngroups:,} sets of arcs, and there must be 1 to "
            f"{MOST_SETS:,}. Check the function, or that the treebank has what the column needs."
        )
    parts = sorted((rows for _, rows in groups), key=len, reverse=True)
    if all(map(pd.api.types.is_numeric_dtype, labels.dtypes)):
        parts.sort(key=lambda rows: rows.iloc[0].tolist())
    return [(rows.head(1).to_dict("records")[0], arcs.loc[rows.index]) for rows in parts]
