"""The folders that `tl-bigram evaluate` and `tl-bigram heads` leave."""

from transformer_lens_bigram.bigram.analysis.head_map import HeadMap
from transformer_lens_bigram.bigram.evaluation.result import Evaluation
from transformer_lens_bigram.report.runs.kinds import EVALUATION_FIGURES, EVALUATION_TABLES
from transformer_lens_bigram.report.runs.writers import writers
from transformer_lens_bigram.storage.folder import RunFolder


def save_evaluation(out: RunFolder, result: Evaluation) -> None:
    tables = {name: getattr(result, part) for name, part in EVALUATION_TABLES[result.TASK].items()}
    figures = {EVALUATION_FIGURES[result.TASK]: result.plot()}
    out.fill(
        result.provenance["digests"],
        result.provenance | {"notes": result.notes},
        writers(tables, figures),
    )


def save_head_map(out: RunFolder, result: HeadMap) -> None:
    out.fill(
        result.provenance["digests"],
        result.provenance,
        writers({"heads": result.table}, {"heads": result.plot()}),
    )
