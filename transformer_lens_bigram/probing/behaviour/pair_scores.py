"""The table of minimal pairs: their scores, their lengths, and their files' other columns."""

import json
from typing import Any

import numpy as np
import pandas as pd

from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.probing.behaviour.sentence_scores import tokenised
from transformer_lens_bigram.probing.behaviour.token_scores import TokenScorer
from transformer_lens_bigram.treebank.cells import typed
from transformer_lens_bigram.treebank.pairs.reading import MinimalPair

RIGHT = "right"
# For each way to score, the ending of its two columns.
SCORES = {"sum": "score", "mean": "mean", "slor": "slor"}
_LENGTHS = np.array(["equal", "good is longer", "good is shorter"])  # by the difference's sign


def scored_items(
    scorer: TokenScorer,
    pairs: list[MinimalPair],
    score: str,
    unigrams: BigramCounts | None,
    progress: bool,
) -> pd.DataFrame:
    texts = tokenised(scorer, [text for pair in pairs for text in (pair.good, pair.bad)])
    by_token = scorer(texts, progress)
    totals, sizes = (
        np.array([own.numpy().sum() for own in by_token]),
        np.array([*map(len, by_token)]),
    )
    measures = {"score": totals, "tokens": sizes, "mean": totals / sizes}
    if unigrams is not None:
        counts = unigrams.unigrams + 1.0  # so that a token that the corpus lacks is not impossible
        log_shares = np.log(counts / counts.sum())
        expected = [log_shares[list(text.ids[scorer.unscored :])].sum() for text in texts]
        measures["slor"] = (totals - expected) / sizes

    items = pd.DataFrame(
        [(p.condition, p.good, p.bad) for p in pairs], columns=["condition", "good", "bad"]
    )
    for name, values in measures.items():
        items[f"good_{name}"], items[f"bad_{name}"] = values[::2], values[1::2]
    items.insert(5, RIGHT, is_right(items, score))
    items["lengths"] = _LENGTHS[np.sign(sizes[::2] - sizes[1::2])]
    return items.join(_other_columns(pairs, {"item", *items}))


def is_right(items: pd.DataFrame, score: str) -> pd.Series:
    return items[f"good_{SCORES[score]}"] > items[f"bad_{SCORES[score]}"]


def _other_columns(pairs: list[MinimalPair], taken: set[str]) -> pd.DataFrame:
    def as_text(value: Any) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        return json.dumps(value, ensure_ascii=False, default=str)

    columns = {}
    for name in dict.fromkeys(name for pair in pairs for name in pair.columns):
        values = [pair.columns.get(name) for pair in pairs]
        if name == "condition" and values == [pair.condition for pair in pairs]:
            continue
        columns[f"file_{name}" if name in taken else name] = typed(
            pd.Series([*map(as_text, values)])
        )
    return pd.DataFrame(columns, index=range(len(pairs)))
