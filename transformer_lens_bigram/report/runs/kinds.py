"""The kinds of run that leave a folder of results, and their files. All can share one folder."""

from collections.abc import Iterable
from typing import Any

from transformer_lens_bigram.storage.folder import RunKind
from transformer_lens_bigram.storage.header import Format

FIGURE_FORMS = ("pdf", "png")


def _current_identity(record: dict[str, Any]) -> dict[str, Any]:
    """Version 1 recorded no hooks, a lexicon by its name alone, and a recipe with other fields."""
    from transformer_lens_bigram.probing.probes.recipe import with_current_recipe

    named = {name: value for name, value in record.get("settings", {}).items() if name == "lexicon"}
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


# For each kind of result that is only tables: their names, and where they are in the result.
TABLES = {
    "next": {
        "next": "summary",
        "next-differences": "differences",
        "next-queries": "per_query",
        "next-examples": "examples",
        "next-followers": "followers",
        "model": "model",
    },
    "context": {
        "context": "summary",
        "context-differences": "differences",
        "context-pairs": "per_pair",
        "context-examples": "examples",
    },
    "phrases": {
        "phrases": "summary",
        "phrase-differences": "differences",
        "phrase-queries": "per_query",
        "phrase-examples": "examples",
    },
    "heads": {"heads": "table"},
    "text": {"text": "summary", "text-tokens": "per_token"},
    "explanation": {
        "ablations": "ablations",
        "neuron-effects": "neurons",
        "head-effects": "heads",
        "side-effects": "side_effects",
    },
    "training": {"training": "table"},
    "transfer": {"transfer": "table"},
    "surprisal": {"surprisal": "table"},
}
FIGURES = {name: name for name in TABLES} | {"next": "frequency", "explanation": "ablations"}
TASKS = ("next", "context", "phrases")
_CALLED = {task: f"an evaluation of {task}" for task in (*TASKS, "text")} | {
    "heads": "a head map",
    "explanation": "an explanation",
    "training": "curves over training",
    "transfer": "a table of transfer",
    "surprisal": "surprisals",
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
    [*PROBE_TABLES, *(f"random-{name}" for name in PROBE_TABLES), "sample-layouts", "sample-trees"],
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
SENTENCES = _kind("sentences by layer", "sentences.json", ["sentences"], [])

BY_NAME = {
    **{
        name: _kind(_CALLED[name], f"{name}.json", own, [FIGURES[name]])
        for name, own in TABLES.items()
    },
    "probing": PROBING,
    "agreement": AGREEMENT,
    "sentences": SENTENCES,
}
EVERY_NAME = [name for kind in BY_NAME.values() for name in (kind.record, *kind.outputs)]
