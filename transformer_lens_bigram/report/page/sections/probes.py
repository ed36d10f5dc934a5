"""Probes' scores by layer and by relation, their other kinds, and their transfer."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from transformer_lens_bigram.report.figures import dot_chart
from transformer_lens_bigram.report.figures import probing as figures
from transformer_lens_bigram.report.page.blocks import (
    Block,
    Chart,
    Entry,
    difference,
    estimate,
    listed,
    number,
    sign_of,
    table,
)
from transformer_lens_bigram.report.page.facts import model_of
from transformer_lens_bigram.report.page.sections.sentences import labelled_trees
from transformer_lens_bigram.report.page.terms import defined
from transformer_lens_bigram.report.runs.saved import SavedRun
from transformer_lens_bigram.report.runs.tabled import load_tabled
from transformer_lens_bigram.treebank.sentence import POOLED, WHOLE, structure_name

_FEWEST_SENTENCES, _FEWEST_ARCS, _MOST_RELATIONS = 30, 50, 20
EXPECTED_LAYER = {"Expected Layer": ("expected_layer", "", 2), "Arcs": "arcs"}
_LAGS = {1: "later than", 0: "no clearly earlier or later than", -1: "earlier than"}


def _whole(curves: pd.DataFrame) -> pd.DataFrame:
    return (curves[curves["structure"] == WHOLE] if "structure" in curves else curves).set_index(
        "layer"
    )


def _measure(curves: pd.DataFrame) -> str:
    return "uuas" if "uuas" in curves else curves.columns[1]


def _too_thin(run: SavedRun) -> str | None:
    count = run.record["test"]["sentences"]
    thin = f"With only {count} test sentences, the data is too thin to tell where syntax appears."
    return thin if count < _FEWEST_SENTENCES else None


def _best_layer(run: SavedRun, curves: pd.DataFrame) -> str:
    """At the layer that the dev set chose. Version 1 did not record that."""
    rows, measure = _whole(curves), _measure(curves)
    layer = run.record.get("best_layer", rows[measure].idxmax())
    best, name = rows.loc[layer], figures.measure_name(measure)
    others = {"UAS": "uas"} | {
        f"the {own}".replace("the each", "each"): c for c, own in figures.CONTROLS.items()
    }
    beside = [
        f"{number(best[column])} for {own}" for own, column in others.items() if column in best
    ]
    if (random := run.table_if_held("random-curves")) is not None:
        beside.append(f"{estimate(_whole(random).loc[layer], measure)} for random weights")
    spread = (
        ""
        if "low" in best or pd.isna(best["seed_std"])
        else f" ± {number(best['seed_std'])} over seeds"
    )
    chosen = "which the development sentences chose" if "best_layer" in run.record else "the best"
    rest = f", beside {listed(beside)}" if beside else ""
    return f"{name} is {estimate(best, measure)}{spread} at layer {layer}, {chosen}{rest}."


def _curve_blocks(run: SavedRun, curves: pd.DataFrame) -> list[Block]:
    lines, measure = {model_of(run.record): curves}, _measure(curves)
    if (random := run.table_if_held("random-curves")) is not None:
        lines[figures.RANDOM] = random
    name = figures.measure_name(measure)
    every = pd.concat(lines, names=["weights"]).reset_index("weights")
    others = {
        figures.CONTROLS.get(c) or figures.measure_name(c): c
        for c in curves.columns[2:]
        if c not in (measure, "low", "high")
    }
    columns = {
        "Weights": "weights",
        "Arcs": "structure",
        "Layer": "layer",
        name: (measure,),
    } | others
    return [
        Chart(f"{name} by layer", figures.score_by_layer(lines, measure, None)),
        table("Scores by layer", every, columns),
    ]


def _curve_terms(run: SavedRun, curves: pd.DataFrame) -> list[str]:
    controls = [name for column, name in figures.CONTROLS.items() if column in curves]
    return ["probe", "layer", *controls, *[figures.RANDOM] * run.holds("random-curves.csv")]


def _syntax_findings(run: SavedRun, curves: pd.DataFrame) -> Iterator[str]:
    yield _best_layer(run, curves)
    if thin := _too_thin(run):
        yield thin
    if thin or not run.holds("expected-layers.csv"):
        return
    layer = run.record.get("best_layer", _whole(curves)["uuas"].idxmax())
    best, random = _whole(curves).loc[layer], run.table_if_held("random-curves")
    if best["low"] <= max(
        best["chain_uuas"], 0 if random is None else _whole(random).loc[layer, "high"]
    ):
        yield (
            "That does not clearly beat the controls, so these probes do not show where syntax "
            "appears."
        )
        return
    whole = run.table("expected-layers").set_index(["group", "structure"]).loc[POOLED].loc[WHOLE]
    if pd.isna(whole["expected_layer"]) or pd.isna(whole["low"]):
        yield (
            "UUAS does not clearly rise over the layers, so there is no telling where syntax "
            "appears."
        )
        return
    blocks = run.record["model"]["sizes"][0]
    yield (
        f"Syntax appears at an Expected Layer of {estimate(whole, 'expected_layer', '', 2)}, of "
        f"{blocks} layers."
    )
    lags = run.table("global-lag").set_index(["group", "lengths"]).loc[POOLED]
    found, matched = lags.loc["as found"], lags.loc["matched"]
    if pd.isna(found["low"]) or pd.isna(matched["low"]):
        yield "The gains in UUAS are too small to tell whether global structure differs from local."
        return
    yield (
        f"Global structure comes {_LAGS[sign_of(found)]} local structure "
        f"({difference(found, 'lag', 2)} "
        f"layers), and among arcs of the same lengths, {_LAGS[sign_of(matched)]} it "
        f"({difference(matched, 'lag', 2)})."
    )
    if len(run.record["seeds"]) == 1:
        yield "These probes have one seed, so the intervals leave out the chance in their training."


def syntax(run: SavedRun) -> Entry | None:
    if "uuas" not in (curves := run.table("curves")):
        return None
    chart, *tables = _curve_blocks(run, curves)
    charts, model = [chart], run.record["model"]
    if (expected := run.table_if_held("expected-layers")) is not None:
        lengths, lags = run.table("by-length", ["length"]), run.table("global-lag")
        pooled = lengths[lengths["group"] == POOLED]
        for group, rows in list(expected.groupby("group", sort=False))[: figures.MOST_GROUPS]:
            title = f"Expected Layers in {figures.group_name(group)}"
            charts.append(Chart(title, figures.expected_layers(rows, model, None)))
        charts.insert(
            2,
            Chart(
                "Expected Layers by the length of the arc", figures.by_length(pooled, model, None)
            ),
        )
        named = {"Sentences": "group", "Structure": "structure_name"}
        for rows in (expected, lengths):
            rows["structure_name"] = rows["structure"].map(structure_name)
        lag = {"Sentences": "group", "Lengths": "lengths", "Global less local": ("lag", "", 2)}
        tables += [
            table("Expected Layers", expected, named | EXPECTED_LAYER),
            table(
                "Expected Layers by length", lengths, named | {"Length": "length"} | EXPECTED_LAYER
            ),
            table(
                "Global against local structure", lags, lag | {"Deviation over seeds": "seed_std"}
            ),
        ]
    terms = defined("arc", "UUAS", "Expected Layer", "global and local", *_curve_terms(run, curves))
    return Entry(_syntax_findings(run, curves), [*charts, *tables], terms)


def together(runs: Mapping[str, SavedRun]) -> list[Block]:
    """Several runs' curves in one chart."""
    curves = {title: run.table("curves").drop(columns="chain_uuas") for title, run in runs.items()}
    title = "UUAS of every run, each on its own test sentences"
    return [Chart(title, figures.score_by_layer(curves, "uuas", None))] if len(runs) > 1 else []


def relations(run: SavedRun) -> Entry | None:
    if (scores := run.table_if_held("relations")) is None:
        return None
    layer = run.record["best_layer"]
    at_best = scores[scores["layer"] == layer]
    frequent = at_best[at_best["arcs"] >= _FEWEST_ARCS].nlargest(_MOST_RELATIONS, "arcs")
    columns = {
        "Relation": "relation",
        "Arcs": "arcs",
        "UUAS": ("uuas",),
        "Linear chain": "chain_uuas",
    }
    tables, terms = (
        [table(f"UUAS at layer {layer}", at_best, columns)],
        defined("arc", "UUAS", "Expected Layer", "linear chain"),
    )
    if len(frequent) < 2:
        thin = (
            f"Fewer than two relations have {_FEWEST_ARCS} arcs, which is too thin to compare them."
        )
        return Entry([thin], tables, terms)
    ranked = frequent.sort_values("uuas", ascending=False)
    options: dict[str, Any] = {"label": "relation", "value": "uuas", "interval": ""}
    charts = [
        Chart(
            "UUAS by relation",
            dot_chart.draw(ranked, None, axis=f"UUAS at layer {layer}", **options),
        )
    ]
    best, worst = (
        f"{row['relation']} ({estimate(row, 'uuas')})" for row in (ranked.iloc[0], ranked.iloc[-1])
    )
    findings = [
        f"Of the {len(ranked)} commonest relations, UUAS is highest for {best} and lowest for "
        f"{worst}."
    ]
    if (expected := run.table_if_held("expected-layers-by-relation")) is not None:
        tables.append(table("Expected Layers", expected, {"Relation": "relation"} | EXPECTED_LAYER))
        rows = expected[expected["relation"].isin(ranked["relation"])].sort_values("expected_layer")
        charts.append(
            Chart("Expected Layers by relation", figures.by_set(rows, run.record["model"], None))
        )
        if len(sure := rows.dropna(subset="low")) > 1:
            first, last = (
                f"{r['relation']} ({estimate(r, 'expected_layer', '', 2)})"
                for r in (sure.iloc[0], sure.iloc[-1])
            )
            apart = (
                ""
                if sure["high"].iloc[0] < sure["low"].iloc[-1]
                else ", but those intervals overlap"
            )
            findings.append(
                f"The Expected Layer is lowest for {first} and highest for {last}{apart}."
            )
    return Entry(findings, [*charts, *tables], terms)


def _other_kind(run: SavedRun, curves: pd.DataFrame, more: list[Block], *terms: str) -> Entry:
    if "seed_std" in curves.columns[-1:]:  # version 1 kept the other scores in a table of their own
        scores = run.table("layers").drop(columns=["seed", _measure(curves)])
        curves = curves.merge(scores.groupby("layer", as_index=False).mean())
    findings = filter(None, [_best_layer(run, curves), _too_thin(run)])
    return Entry(
        findings, [*_curve_blocks(run, curves), *more], defined(*terms, *_curve_terms(run, curves))
    )


def labelled(run: SavedRun) -> Entry | None:
    if _measure(curves := run.table("curves")) != "las":
        return None
    return _other_kind(run, curves, labelled_trees(run), "LAS and UAS", "arc")


def other_probes(run: SavedRun) -> Entry | None:
    curves = run.table("curves")
    return None if _measure(curves) in ("uuas", "las") else _other_kind(run, curves, [])


def transfer(run: SavedRun) -> Entry:
    result: Any = load_tabled(run)
    rows, measure, name = result.table, result.measure, figures.measure_name(result.measure)

    def finding(tested: str, own: pd.DataFrame) -> str:
        ranked = own.sort_values(measure, ascending=False).to_dict("records")
        scores = [f"{estimate(row, measure)} for probes from {row['trained_on']}" for row in ranked]
        chain = (
            [f"{number(own['chain_uuas'].iloc[0])} for the linear chain"]
            if "chain_uuas" in own
            else []
        )
        return f"On {tested}, {name} is {listed(scores + chain)}."

    columns = {
        "Trained on": "trained_on",
        "Tested on": "tested_on",
        "Layer": "layer",
        name: (measure,),
    }
    blocks: list[Block] = [
        Chart(f"{name} across treebanks", result.plot()),
        table("Scores", rows, columns | {"Linear chain": "chain_uuas"}),
    ]
    terms = {"uuas": ["UUAS", "arc", "linear chain"], "las": ["LAS and UAS"]}.get(measure, [])
    findings = [finding(*group) for group in rows.groupby("tested_on", sort=False)]
    return Entry(findings, blocks, defined("probe", *terms))
