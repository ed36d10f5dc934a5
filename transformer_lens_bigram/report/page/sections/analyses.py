"""Head maps, scores on running text, explanations and curves over training."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from transformer_lens_bigram.bigram.analysis.explanation import UNLIKELY
from transformer_lens_bigram.quoting import quote
from transformer_lens_bigram.report.figures import bigrams as figures
from transformer_lens_bigram.report.page.blocks import (
    MOST_ROWS,
    Block,
    Chart,
    Entry,
    Picker,
    estimate,
    listed,
    number,
    percent,
    table,
)
from transformer_lens_bigram.report.page.facts import short_names, without_folders
from transformer_lens_bigram.report.page.sections.evaluations import FEWEST_ITEMS
from transformer_lens_bigram.report.page.terms import defined
from transformer_lens_bigram.report.runs.saved import SavedRun

_FEWEST_TOKENS, _FEWEST_CONTEXTS, _NAMED_PARTS = 500, 8, 3


def _part_name(row: Any) -> str:
    part = "the MLP" if row["part"] == "mlp" else f"head {row['part']}"
    return f"{part} of block {row['block']}"


def _parts_that_matter(rows: pd.DataFrame, settings: dict[str, Any]) -> Iterator[str]:
    if (count := settings["n_queries"]) < FEWEST_ITEMS:
        yield f"With only {count} queries, the data is too thin to tell which heads matter."
        return
    helping = rows[rows["ap_low"] > 0].sort_values("ap_effect", ascending=False)
    for kind, own in (
        ("heads", helping[helping["part"] != "mlp"]),
        ("MLPs", helping[helping["part"] == "mlp"]),
    ):
        best = own.head(_NAMED_PARTS).to_dict("records")
        names = [f"{_part_name(row)} ({estimate(row, 'ap_effect', 'ap')})" for row in best]
        measure = f"average precision at {settings['top_n']}"
        if names:
            yield f"Among the {kind}, most is added to {measure} by {listed(names)}."
        else:
            yield f"None of the {kind} clearly adds to {measure}."


def heads(run: SavedRun) -> Entry:
    rows, settings = run.table("heads", ["part"]), run.record["settings"]
    titles = {
        "ap_effect": "Average precision",
        "gain_effect": "Gain",
        "fitted_weight": "Fitted weights",
    }
    charts = [
        Chart(title, figures.head_map(rows, run.record, None, name))
        for name, title in titles.items()
        if name in rows
    ]
    values = {
        _part_name(row): f"Effect on average precision: {estimate(row, 'ap_effect', 'ap')}. "
        f"Effect on the gain: {estimate(row, 'gain_effect', 'gain')}."
        for row in rows.to_dict("records")
    }
    columns = {
        "Block": "block",
        "Part": "part",
        "Weight": "weight",
        "Fitted weight": "fitted_weight",
    }
    effects = {
        "Effect on precision": ("ap_effect", "ap"),
        "Effect on gain": ("gain_effect", "gain"),
    }
    blocks: list[Block] = [
        *charts,
        Picker("Part", values),
        table("Every part", rows, columns | effects),
    ]
    terms = defined(
        "head",
        "MLP",
        "average precision",
        "gain",
        "nat",
        "pattern",
        without_folders(settings["pattern"], run.record),
    )
    return Entry(_parts_that_matter(rows, settings), blocks, terms)


def _share_of_the_model(summary: pd.DataFrame) -> Iterator[str]:
    rows = summary.set_index("predictor")
    real, patterns = rows.loc["model"], rows.drop(["unigram", "bigram", "model"], errors="ignore")
    if real["tokens"] < _FEWEST_TOKENS:
        yield f"With only {real['tokens']:.0f} tokens, the data is too thin to compare predictors."
        return
    losses = {"the whole model": real} | {
        f"the corpus's {n}": rows.loc[n] for n in ("bigram", "unigram") if n in rows.index
    }
    found = (f"{estimate(row, 'loss', 'loss', 2)} for {name}" for name, row in losses.items())
    yield f"On {real['tokens']:,.0f} tokens, the loss in nats is {listed(found)}."
    for name, row in patterns.sort_values("loss").iterrows():
        fitted = ", though it was fitted to a corpus" * (row.get("fitted_to") == "corpus")
        yield (
            f"From one token alone, {name} has a loss of {estimate(row, 'loss', 'loss', 2)} and a "
            f"correlation of {estimate(row, 'correlation', 'correlation', 2)} with the model's "
            f"surprisals{fitted}."
        )


def text(run: SavedRun) -> Entry:
    summary = run.table("text", ["predictor"])
    summary["predictor"] = summary["predictor"].replace(short_names(run.record))
    measures = figures.TEXT_MEASURES
    charts = [
        Chart(title, figures.text_scores(summary, None, [name])) for name, title in measures.items()
    ]
    columns = {"Predictor": "predictor"} | {title: (name, name) for name, title in measures.items()}
    fitted_to = dict(zip(summary["predictor"], summary.get("fitted_to", ()), strict=False))
    terms = defined(
        "loss", "KL divergence", "surprisal", "nat", *summary["predictor"], fitted_to=fitted_to
    )
    return Entry(_share_of_the_model(summary), [*charts, table("Scores", summary, columns)], terms)


def _what_ablation_shows(ablations: pd.DataFrame, record: dict[str, Any]) -> Iterator[str]:
    rows, (first, second) = ablations.set_index("ablated"), map(quote, record["bigram"])
    if (count := record["unseen"]) < _FEWEST_CONTEXTS:
        yield (
            f"With only {count} unseen contexts, the data is too thin to explain {first} {second}."
        )
        return
    if rows.loc["nothing", "probability"] < UNLIKELY:
        yield f"The model hardly expects {second} after {first}, so there is little to explain."
        return
    top = rows.loc[name := "top neurons" if "top neurons" in rows.index else "top heads"]
    yield (
        f"In {count} unseen contexts, {second} follows {first} with a probability of "
        f"{number(rows.loc['nothing', 'probability'])}. Ablating the {top['count']:.0f} {name} "
        f"cuts {percent(top, 'cut')} of that."
    )
    if "random neurons" in rows.index:
        random, under_fl = (
            percent(rows.loc[n], "cut") for n in ("random neurons", "neurons chosen under fl")
        )
        yield f"As many random neurons cut {random}, and those chosen under fl cut {under_fl}."
    yield (
        f"Elsewhere, that ablation cuts {percent(top, 'other_bigrams')} from other "
        f"bigrams, and changes the loss by {number(top['loss_change'], 2)} nats."
    )


def explanation(run: SavedRun) -> Entry:
    ablations = run.table("ablations")
    sets = {
        "Ablated": "ablated",
        "Count": "count",
        "Probability": "probability",
        "Cut": ("cut", "cut"),
    }
    parts = {
        "Block": "block",
        "Neuron": "neuron",
        "Head": "head",
        "Effect": "effect",
        "Cut alone": "cut",
    }
    pairs = {"First": "first", "Second": "second", "Before": "before", "After": "after"}
    blocks: list[Block] = [
        Chart("What each ablation cuts", figures.ablations(ablations, run.record["bigram"], None)),
        table(
            "Ablations",
            ablations,
            sets | {"Cut in other bigrams": "other_bigrams", "Change in loss": "loss_change"},
        ),
        table("The top neurons", run.table("neuron-effects").head(MOST_ROWS // 4), parts),
        table("The top heads", run.table("head-effects").head(MOST_ROWS // 10), parts),
        table(
            "The other bigrams that change most",
            run.table("side-effects").head(MOST_ROWS // 10),
            pairs,
        ),
    ]
    terms = defined("ablation", "effect", "head", "MLP", "fl", "loss")
    return Entry(_what_ablation_shows(ablations, run.record), blocks, terms)


def _course(rows: pd.DataFrame, name: str, best: str) -> str:
    first, last, peak = rows.iloc[0], rows.iloc[-1], rows.loc[rows["value"].agg(best)]
    if len(rows) == 1:
        return f"{name} is {estimate(first, 'value')} at step {first['step']:,}, the only one."
    course = (
        f"{name} goes from {estimate(first, 'value')} at step {first['step']:,} to "
        f"{estimate(last, 'value')} at step {last['step']:,}"
    )
    if peak["step"] in (first["step"], last["step"]):
        return f"{course}."
    extreme = "highest" if best == "idxmax" else "lowest"
    return f"{course}, and is {extreme} at step {peak['step']:,} ({estimate(peak, 'value')})."


def training(run: SavedRun) -> Entry:
    rows, pattern = (
        run.table("training", ["of"]),
        without_folders(run.record["settings"]["pattern"], run.record),
    )
    rows["of"] = rows["of"].replace(short_names(run.record))
    curves = dict(list(rows.groupby(["measure", "of"])))
    told = {
        ("average_precision", pattern): (f"Average precision under {pattern}", "idxmax"),
        ("kl", "unigram"): ("The unigram's KL divergence from the model", "idxmin"),
        ("kl", "bigram"): ("The bigram's KL divergence from the model", "idxmin"),
        ("uuas", "probe"): ("UUAS", "idxmax"),
    }
    findings = [_course(curves[key], *how) for key, how in told.items() if key in curves]
    charts = [
        Chart(
            figures.OVER_TRAINING[measure],
            figures.over_training(own, run.record["model"]["name"], None),
        )
        for measure, own in rows.groupby("measure", sort=False)
    ]
    columns = {"Step": "step", "Measure": "measure", "Of": "of", "Value": ("value",)}
    used = {
        "average_precision": "average precision",
        "kl": "KL divergence",
        "loss": "loss",
        "uuas": "UUAS",
    }
    terms = defined(*rows["measure"].map(used), *rows["of"])
    return Entry(findings, [*charts, table("Every step", rows, columns)], terms)
