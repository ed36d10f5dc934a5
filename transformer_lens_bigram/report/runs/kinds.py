"""The kinds of run that leave a folder of results, and their files. All can share one folder."""

from collections.abc import Iterable
from typing import Any

from transformer_lens_bigram.storage.folder import RunKind
from transformer_lens_bigram.storage.header import Format

FIGURE_FORMS = ("pdf", "png")


def _current_identity(record: dict[str, Any]) -> dict[str, Any]:
    """Version 1 recorded no hooks, a lexicon by its name alone, and a recipe with other fields."""
    from transformer_lens_bigram.probing.probes.recipe import with_current_recipe

    named = {"lexicon": record["settings"]["lexicon"]} if "corpus" in record else {}
    return with_current_recipe({"set of hooks": None} | named | record.get("identity", {}))


def _kind(
    what: str, record: str, tables: Iterable[str], figures: Iterable[str], *others: str
) -> RunKind:
    drawn = [f"{name}.{form}" for name in figures for form in FIGURE_FORMS]
    return RunKind(
        Format(what, version=1),
        record,
        (*(f"{t}.csv" for t in tables), *drawn, *others),
        _current_identity,
    )


# For each task, the names of its tables and where they are in its result.
EVALUATION_TABLES = {
    "next": {
        "next": "summary",
        "next-queries": "per_query",
        "next-examples": "examples",
        "next-followers": "followers",
        "model": "model",
    },
    "context": {"context": "summary", "context-pairs": "per_pair", "context-examples": "examples"},
    "phrases": {"phrases": "summary", "phrase-queries": "per_query", "phrase-examples": "examples"},
}
EVALUATION_FIGURES = {"next": "frequency", "context": "context", "phrases": "phrases"}
EVALUATIONS = {
    task: _kind(f"an evaluation of {task}", f"{task}.json", tables, [EVALUATION_FIGURES[task]])
    for task, tables in EVALUATION_TABLES.items()
}

_ARC_FILES = ("per-arc.csv", "trees.json")
PROBE_TABLES = (
    "layers",
    "curves",
    "uuas",
    "relations",
    "expected-layers",
    "expected-layers-by-seed",
    "by-length",
    "global-lag",
    "expected-layers-by-relation",
)
PROBING = _kind(
    "a probing run",
    "probing.json",
    [*PROBE_TABLES, *(f"random-{name}" for name in PROBE_TABLES), "sample-layouts"],
    ["layers", "expected-layers", "by-length"],
    "probes.safetensors",
    *(f"{prefix}{name}" for prefix in ("", "random-") for name in _ARC_FILES),
)
AGREEMENT = _kind(
    "an agreement run",
    "agreement.json",
    ["accuracy", "by-lengths", "items", "by-outcome", "differences", "layouts", "item-layers"],
    ["by-outcome", "layouts"],
    *(f"item-{name}" for name in _ARC_FILES),
)
HEAD_MAP = _kind("a head map", "heads.json", ["heads"], ["heads"])
SENTENCES = _kind("sentences by layer", "sentences.json", ["sentences"], [])

BY_NAME = EVALUATIONS | {
    "heads": HEAD_MAP,
    "probing": PROBING,
    "agreement": AGREEMENT,
    "sentences": SENTENCES,
}
EVERY_NAME = [name for kind in BY_NAME.values() for name in (kind.record, *kind.outputs)]
