"""What the HTML report shows of some folders' results, as plain data."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.probing.analysis.expected_layer import estimator_for
from transformer_lens_bigram.quoting import quote, visible
from transformer_lens_bigram.report.runs import kinds
from transformer_lens_bigram.report.runs.saved import SavedRun, runs_in
from transformer_lens_bigram.treebank.sentence import structure_name

_LAYOUTS = {"probing": "sample-layouts", "agreement": "layouts", "sentences": "sentences"}
_ESTIMATORS = {
    "monotone": "from a curve that never falls",
    "literal": "losses are counted",
    "clamped": "losses are not counted",
}
_TABLES = {
    "heads": ["heads"],
    "probing": ["curves", "random-curves", "expected-layers", "by-length", "global-lag"],
    "agreement": ["accuracy", "by-outcome", "differences"],
} | {task: [task] for task in kinds.TASKS}


def contents_of(folders: list[Path]) -> dict[str, list[dict[str, Any]]]:
    """By section, an entry for each run in the folders or beneath them."""
    contents: dict[str, list[dict[str, Any]]] = {name: [] for name in [*kinds.BY_NAME, "trees"]}
    seen: set[Path] = set()
    for top in folders:
        if not (runs := list(runs_in(top))):
            raise InputError(
                f"{top} holds no finished results. Give a folder that evaluate, heads, probe or "
                "agreement wrote, or one above it."
            )
        for run in runs:
            if (record := run.folder / (section := run.name)) in seen:
                continue
            seen.add(record)
            # A whole path is not for passing on.
            about = _about(run, run.folder.relative_to(top.parent).as_posix())
            if section in _TABLES:
                tables = {name: _rows(run.table_if_held(name)) for name in _TABLES[section]}
                listing = run.table_if_held("next-followers") if section == "next" else None
                followers = None if listing is None else _followers(listing)
                contents[section].append(about | {"tables": tables, "followers": followers})
            if section in _LAYOUTS and (points := run.table_if_held(_LAYOUTS[section])) is not None:
                facts = {"Model": about["facts"]["Model"], "Seed": str(points["seed"].iloc[0])}
                own = {"title": f"{about['title']}, {section}", "facts": facts}
                contents["trees"].append(about | own | {"sentences": _sentences(points)})
    return contents


def _about(run: SavedRun, place: str) -> dict[str, Any]:
    record, settings = run.record, run.record.get("settings", {})
    model = record["model"]
    facts = {"Model": "@".join(filter(None, [Path(model["name"]).name, model["revision"]]))}
    facts["Hash of its weights"] = record["identity"]["model"][:8]
    facts["Precision"] = (settings.get("dtype") or model["form"]).rpartition("torch.")[2]
    if hooks := record.get("hooks") or settings.get("hooks"):
        facts["Hooks"] = ", ".join(hooks)
    if corpus := record.get("corpus"):
        names = [Path(source["name"]).name for source in corpus["sources"]]
        more = f" and {len(names) - 1} more" if len(names) > 1 else ""
        facts["Corpus"] = f"{names[0]}{more}, {corpus['tokens']:,} tokens"
        if corpus.get("lowercase"):
            facts["Corpus"] += ", lower-cased"
        if corpus.get("segment", "none") != "none":
            facts["Corpus"] += ", segmented"
        lists = (settings["lexicon"] or "none").split(", ")
        facts["Lexicon"] = ", ".join(Path(name).name for name in lists)
    if "pattern" in settings:
        facts["Pattern"] = Path(settings["pattern"]).name
        facts["Queries"] = f"{settings['n_queries']}, at N = {settings['top_n']}"
    if "recipe" in settings:
        facts["Probes"] = f"{settings['kind']}, {settings['recipe']['name']} recipe"
    if origin := (record.get("probes") or settings).get("trained_on"):
        facts["Probes trained on"] = f"{Path(origin['name']).name}, {origin['digest'][:8]}"
    if "test" in record:
        facts["Seeds"] = ", ".join(map(str, record["seeds"]))
        facts["Test sentences"] = "{sentences:,}, and {skipped:,} skipped".format(**record["test"])
    if (share := record.get("test", record).get("unknown_share")) is not None:
        facts["Unknown words"] = f"{share:.1%}"
    if "clamp" in record:
        # Version 1 knew no other formula than the literal one.
        literal = record.get("literal", not record["clamp"])
        facts["Expected Layer"] = _ESTIMATORS[estimator_for(clamp=record["clamp"], literal=literal)]
        facts["Intervals"] = "over sentences" + (" and seeds" if "literal" in record else "")
    return {
        "title": visible(f"{facts['Model']} ({place})"),
        "facts": {name: visible(fact) for name, fact in facts.items()},
        "notes": list(map(visible, record.get("notes", ()))),
    }


def _rows(table: pd.DataFrame | None) -> list[dict[str, Any]] | None:
    if table is None:
        return None
    if "structure" in table:
        table = table.assign(structure=table["structure"].map(structure_name))
    shown = table.assign(**{name: cells.map(_shown_cell) for name, cells in table.items()})
    return json.loads(shown.to_json(orient="records", double_precision=6))


def _shown_cell(cell: object) -> object:
    return visible(cell) if isinstance(cell, str) else cell


def _followers(table: pd.DataFrame) -> dict[str, Any]:
    """`lists[query][pattern]` is flat: a token's place, its probability, its share, and so on."""
    (tokens, texts), (queries, asked), (patterns, names) = (
        pd.factorize(table[name]) for name in ("token", "query", "pattern")
    )
    lists: list[list[list[float]]] = [[[] for _ in names] for _ in asked]
    numbers = (table[name].round(5).tolist() for name in ("probability", "corpus_share"))
    for query, pattern, *entry in zip(queries, patterns, tokens.tolist(), *numbers, strict=True):
        lists[query][pattern] += entry
    return {
        "queries": [{"text": text, "shown": quote(text)} for text in asked],
        "tokens": list(map(quote, texts)),
        "patterns": [visible(str(name)) for name in names],
        "lists": lists,
    }


def _sentences(points: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {
            "title": visible(str(title)),
            "words": _rows(rows.drop_duplicates("id")[["id", "token", "role", "head", "label"]]),
            "layers": [
                {"layer": layer, "shown": own["shown"].iloc[0]}
                | {name: own[name].round(4).tolist() for name in ("x", "y", "joined_to")}
                for layer, own in rows.groupby("layer")
            ],
        }
        for title, rows in points.groupby("sentence", sort=False)
    ]
