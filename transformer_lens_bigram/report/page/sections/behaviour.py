"""A model's choices on minimal pairs, and its surprisal at each word."""

from collections.abc import Iterator

import pandas as pd

from transformer_lens_bigram.report.figures import dot_chart
from transformer_lens_bigram.report.figures import probing as figures
from transformer_lens_bigram.report.page.blocks import (
    Block,
    Chart,
    Entry,
    difference,
    estimate,
    number,
    sign_of,
    table,
)
from transformer_lens_bigram.report.page.sections.probes import EXPECTED_LAYER
from transformer_lens_bigram.report.page.terms import defined
from transformer_lens_bigram.report.runs.saved import SavedRun
from transformer_lens_bigram.treebank.sentence import GLOBAL, structure_name

_FEWEST_ITEMS, _SENTENCES_DRAWN = 20, 4


def _agreement_findings(accuracy: pd.DataFrame, gaps: pd.DataFrame | None) -> Iterator[str]:
    whole = accuracy.iloc[0]
    chance = (
        "above"
        if whole["low"] > 0.5
        else "below"
        if whole["high"] < 0.5
        else "not clearly different from"
    )
    yield (
        f"The model prefers the grammatical sentence in {whole['right']:,} of {whole['pairs']:,} "
        f"pairs, an accuracy of {estimate(whole, 'accuracy')}, which is {chance} chance."
    )
    if gaps is None or not (gaps["structure"] == GLOBAL).any():
        return
    gap = gaps.set_index("structure").loc[GLOBAL]
    if gap[fewer := min(("wrong", "right"), key=gap.get)] < _FEWEST_ITEMS:
        yield (
            f"With only {gap[fewer]:.0f} {fewer} items, the data is too thin to tell whether the "
            "wrong ones are built at other layers."
        )
    elif pd.isna(gap["low"]):
        yield "The gains in UUAS are too small to compare the right and the wrong items."
    else:
        when = {1: "later", 0: "no clearly earlier or later", -1: "earlier"}[sign_of(gap)]
        yield (
            f"Global structure comes {when} in the wrong items than in the right ones "
            f"({difference(gap, 'difference', 2)} layers, p = {number(gap['p'])})."
        )


def agreement(run: SavedRun) -> Entry:
    accuracy, gaps = run.table("accuracy"), run.table_if_held("differences")
    by = accuracy.columns[0]
    chart = dot_chart.draw(accuracy, None, label=by, value="accuracy", interval="")
    columns = {"Group": by, "Pairs": "pairs", "Ties": "ties", "Accuracy": ("accuracy",)}
    blocks: list[Block] = [Chart("Accuracy", chart), table("Accuracy", accuracy, columns)]
    if gaps is None:
        return Entry(_agreement_findings(accuracy, gaps), blocks, {})
    outcomes, named = run.table("by-outcome"), {"Structure": "structure_name"}
    for rows in (outcomes, gaps):
        rows["structure_name"] = rows["structure"].map(structure_name)
    tests = {
        "Wrong less right": ("difference", "", 2),
        "p": "p",
        "p within conditions": "p_by_condition",
    }
    blocks.insert(
        1,
        Chart(
            "Expected Layers of right and wrong items",
            figures.by_outcome(outcomes, run.record["model"], None),
        ),
    )
    blocks += [
        table("Expected Layers", outcomes, named | {"Items": "items"} | EXPECTED_LAYER),
        table("Permutation tests, not corrected for their number", gaps, named | tests),
    ]
    return Entry(
        _agreement_findings(accuracy, gaps),
        blocks,
        defined("Expected Layer", "UUAS", "global and local"),
    )


def surprisal(run: SavedRun) -> Entry:
    rows = run.table("surprisal")
    sentences, scored = rows.groupby("sentence"), rows.dropna(subset="surprisal")
    finding = "No word has a surprisal, since each is the first of its text."
    for peak in scored.nlargest(1, "surprisal").to_dict("records"):
        finding = (
            f"The {len(scored):,} words have a mean surprisal of "
            f"{number(scored['surprisal'].mean(), 2)} nats. "
            f"The highest is {number(peak['surprisal'], 2)}, at “{peak['word']}” in sentence "
            f"{peak['sentence']}."
        )
    charts = [
        Chart(
            f"Sentence {sentence}",
            dot_chart.draw(own, None, label="word", value="surprisal", axis="Surprisal in nats"),
        )
        for sentence, own in list(sentences)[:_SENTENCES_DRAWN]
    ]
    columns = {
        "Sentence": "sentence",
        "Place": "word_id",
        "Word": "word",
        "Surprisal": "surprisal",
        "Tokens": "tokens",
    }
    return Entry(
        [finding], [*charts, table("Every word", rows, columns)], defined("surprisal", "nat")
    )
