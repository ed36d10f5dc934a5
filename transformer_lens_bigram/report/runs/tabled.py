"""Saving and opening the results that are only tables, notes and a record of how they were made."""

from dataclasses import fields
from typing import Any

import pandas as pd
import xxhash

from transformer_lens_bigram.bigram.analysis.explanation import Explanation
from transformer_lens_bigram.bigram.analysis.head_map import HeadMap
from transformer_lens_bigram.bigram.evaluation.context_words import ContextEvaluation
from transformer_lens_bigram.bigram.evaluation.next_words import NextWordEvaluation
from transformer_lens_bigram.bigram.evaluation.phrases import PhraseEvaluation
from transformer_lens_bigram.bigram.evaluation.text import TextEvaluation
from transformer_lens_bigram.probing.behaviour.surprisal import Surprisals
from transformer_lens_bigram.probing.transfer import Transfer
from transformer_lens_bigram.report.runs.kinds import FIGURES, TABLES
from transformer_lens_bigram.report.runs.saved import SavedRun
from transformer_lens_bigram.report.runs.training import TrainingCurves
from transformer_lens_bigram.report.runs.writers import writers
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.folder import RunFolder

KIND_OF: dict[Any, str] = {
    NextWordEvaluation: "next",
    ContextEvaluation: "context",
    PhraseEvaluation: "phrases",
    HeadMap: "heads",
    TextEvaluation: "text",
    Explanation: "explanation",
    TrainingCurves: "training",
    Transfer: "transfer",
    Surprisals: "surprisal",
}
_NAMES = ("pattern", "predictor", "of", "trained_on", "tested_on")  # the user's, so never numbers


def save_tabled(out: RunFolder, result: Any) -> None:
    """A result with no hashes of its inputs replaces only the same numbers."""
    kind = KIND_OF[type(result)]
    tables = {name: getattr(result, part) for name, part in TABLES[kind].items()}
    numbers = pd.util.hash_pandas_object(next(iter(tables.values())).round(3)).to_numpy()
    identity = {"model, data or setting": xxhash.xxh3_128_hexdigest(numbers.tobytes())}
    notes = {"notes": result.notes} if hasattr(result, "notes") else {}
    files = writers(tables, {FIGURES[kind]: result.plot()})
    out.fill(result.provenance.get("digests", identity), result.provenance | notes, files)


def load_tabled(run: SavedRun) -> Result:
    result = next(result for result, kind in KIND_OF.items() if kind == run.name)
    held = {field.name for field in fields(result)}
    parts: dict[str, Any] = {
        part: run.table(name, _NAMES) for name, part in TABLES[run.name].items() if part in held
    }
    if "notes" in held:
        parts["notes"] = tuple(run.record["notes"])
    return result(**parts, provenance=run.provenance)
