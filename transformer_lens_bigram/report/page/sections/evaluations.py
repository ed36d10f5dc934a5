"""Next words, context words and phrases, each scored against a corpus."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from transformer_lens_bigram.quoting import quote, quote_if_needed, visible
from transformer_lens_bigram.report.figures.bigrams import CONTROLS, precision
from transformer_lens_bigram.report.page.blocks import (
    Block,
    Chart,
    Entry,
    Followers,
    Table,
    difference,
    estimate,
    listed,
    sign_of,
    table,
)
from transformer_lens_bigram.report.page.facts import short_names
from transformer_lens_bigram.report.page.terms import defined
from transformer_lens_bigram.report.runs.saved import SavedRun
from transformer_lens_bigram.report.runs.tabled import load_tabled
from transformer_lens_bigram.report.tables import latex_text

FEWEST_ITEMS = 20  # below this, a bootstrap's intervals are too narrow
_VERDICTS = {1: "beats", 0: "cannot be told apart from", -1: "is worse than"}


def _loaded(run: SavedRun) -> Any:
    """With no pattern named by a whole path."""
    result: Any = load_tabled(run)
    names = short_names(run.record)
    parts = {
        name: own for name, own in vars(result).items() if "pattern" in getattr(own, "columns", ())
    }
    return replace(
        result, **{n: own.assign(pattern=own["pattern"].replace(names)) for n, own in parts.items()}
    )


def _at_smallest(frame: pd.DataFrame) -> pd.DataFrame:
    return frame[frame["top_n"] == frame["top_n"].min()]


def _comparison(result: Any, items: str) -> Iterator[str]:
    """Which pattern leads, and how it stands against the next best and each control."""
    rows = _at_smallest(result.summary).sort_values(
        "average_precision", ascending=False, kind="stable"
    )
    count, methods = rows[items].iloc[0], rows[~rows["pattern"].isin(CONTROLS)]
    best = (methods if len(methods) else rows).iloc[0]
    leader, noun = best["pattern"], {"pairs": "bigrams"}.get(items, items)
    fitted = ", though it was fitted to a corpus" * (best.get("fitted_to") == "corpus")
    yield (
        f"On {count:,} {noun}, {leader} {'leads with' if len(methods) > 1 else 'has'} an average "
        f"precision at {best['top_n']} of {estimate(best, 'average_precision', 'ap')}{fitted}."
    )
    if count < FEWEST_ITEMS:
        yield (
            f"With only {count} {noun}, the data is too thin to tell whether it beats the controls."
        )
        return
    gaps = _at_smallest(result.differences).set_index(["pattern", "other"]).sort_index().loc[leader]
    rivals = [name for name in rows["pattern"] if name in CONTROLS and name != leader]
    verdicts: dict[str, list[str]] = {}
    for name in rivals:
        gap = difference(gaps.loc[name])
        verdicts.setdefault(_VERDICTS[sign_of(gaps.loc[name])], []).append(f"{name} ({gap})")
    for verdict, names in verdicts.items():
        yield f"It {verdict} the control{'s' * (len(names) > 1)} {listed(names)}."
    if len(methods) > 1:
        gap = gaps.loc[second := methods["pattern"].iloc[1]]
        yield (f"It {_VERDICTS[sign_of(gap)]} the next best, {second} ({difference(gap)}).")


def _tables(result: Any) -> list[Table]:
    summary = result.summary.assign(
        role=result.summary["pattern"].isin(CONTROLS).map({True: "control", False: ""})
    )
    names = {"Phrases": "phrases", "Pattern": "pattern"}
    scores = names | {"Role": "role", "Reads": "reads", "Fitted to": "fitted_to", "At": "top_n"}
    scores_shown = scores | {
        "Average precision": ("average_precision", "ap"),
        "Gain in nats": ("cross_entropy_gain", "gain", 2),
    }
    gaps = names | {"Less": "other", "At": "top_n", "Difference": ("difference",)}
    return [
        table("Scores", summary.sort_values("top_n", kind="stable"), scores_shown),
        table("Paired differences in average precision", result.differences, gaps),
    ]


def _terms(summary: pd.DataFrame, *more: str) -> dict[str, str]:
    fitted_to = dict(zip(summary["pattern"], summary.get("fitted_to", ()), strict=False))
    return defined("average precision", *more, "pattern", *summary["pattern"], fitted_to=fitted_to)


def _chart(result: Any, rows: pd.DataFrame, title: str = "Average precision") -> Chart:
    ranked = rows.sort_values("average_precision", ascending=False, kind="stable")
    labels = [name for name in result.ROWS if name != "phrases"]
    return Chart(title, precision(ranked, labels, None))


def next_words(run: SavedRun) -> Entry:
    result = _loaded(run)
    blocks: list[Block] = [
        _chart(result, result.summary),
        Chart("Each query's score against its frequency", result.plot()),
        *_tables(result),
        _followers(result),
    ]
    return Entry(_comparison(result, "queries"), blocks, _terms(result.summary, "gain", "nat"))


def context_words(run: SavedRun) -> Entry:
    result = _loaded(run)
    blocks: list[Block] = [_chart(result, result.summary), *_tables(result)]
    return Entry(_comparison(result, "pairs"), blocks, _terms(result.summary))


def phrases(run: SavedRun) -> Entry:
    result = _loaded(run)
    kinds = result.summary.groupby("phrases", sort=False)
    gaps = _at_smallest(result.differences).set_index(["phrases", "pattern", "other"])

    def finding(kind: str, count: int) -> str:
        if count < FEWEST_ITEMS:
            return f"There are only {count} queries of {kind}, which is too thin to tell anything."
        gap = gaps.loc[kind, "untouched, phrase", "untouched, last token"]
        return (
            f"On {count:,} queries of {kind}, the untouched model on the whole phrase "
            f"{_VERDICTS[sign_of(gap)]} itself on the last token ({difference(gap)} in "
            f"average precision at {gap['top_n']:.0f})."
        )

    findings = [finding(kind, rows["queries"].iloc[0]) for kind, rows in kinds]
    charts = [_chart(result, rows, f"Queries of {kind}") for kind, rows in kinds]
    return Entry(findings, [*charts, *_tables(result)], _terms(result.summary, "gain", "nat"))


def _followers(result: Any) -> Followers:
    """`lists[query][pattern]` is flat: a token's place, its probability, and so on."""
    rows = result.followers
    (tokens, texts), (queries, asked), (patterns, names) = (
        pd.factorize(rows[name]) for name in ("token", "query", "pattern")
    )
    lists: list[list[list[float]]] = [[[] for _ in names] for _ in asked]
    shares = rows["probability"].round(5).tolist()
    for query, pattern, *entry in zip(queries, patterns, tokens.tolist(), shares, strict=True):
        lists[query][pattern] += entry
    shown = list(map(quote, texts))
    headings = [visible(name) + " (control)" * (name in CONTROLS) for name in names]
    return Followers(
        {
            "queries": [{"text": text, "shown": quote(text)} for text in asked],
            "tokens": shown,
            "patterns": headings,
            "latex": {
                "tokens": list(map(latex_text, shown)),
                "patterns": list(map(latex_text, headings)),
            },
            "csv": list(map(quote_if_needed, names)),
            "lists": lists,
            "passedOver": result.provenance.get("passed_over"),
            "hasLexicon": bool(result.provenance["settings"]["lexicon"]),
        }
    )
