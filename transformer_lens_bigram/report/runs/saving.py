"""A result of Python's as the folder that its command would leave."""

from transformer_lens_bigram.bigram.evaluation.sweep import EvaluationSweep
from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.probing.analysis.evaluation import MIN_SHARE
from transformer_lens_bigram.probing.analysis.layer_scores import LayerScores
from transformer_lens_bigram.probing.analysis.layouts import Layouts
from transformer_lens_bigram.probing.behaviour.agreement_result import Agreement
from transformer_lens_bigram.probing.runs import ProbeRun, ProbeSweep
from transformer_lens_bigram.report.runs import kinds
from transformer_lens_bigram.report.runs.agreement import save_agreement
from transformer_lens_bigram.report.runs.probing import save_layouts, save_probing
from transformer_lens_bigram.report.runs.tabled import KIND_OF, save_tabled
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike
from transformer_lens_bigram.storage.naming import folders_for


def save_results(
    result: Result,
    folder: PathLike,
    *,
    clamp: bool = False,
    literal: bool = False,
    overwrite: bool = False,
) -> None:
    """Write a result's tables, figures and record, from which `write_report` can work.

    Args:
        result: Any result that a report has a section for, or a sweep.
        folder: Where to save it. A sweep's several models and corpora get a subfolder each.
        clamp: Whether Expected Layers count no losses.
        literal: Whether Expected Layers count losses, as the paper's formula does.
        overwrite: Whether to replace results of another model, data or hooks.
    """
    if isinstance(result, ProbeSweep):
        for name, own in folders_for(folder, result).items():
            save_results(result[name], own, clamp=clamp, literal=literal, overwrite=overwrite)
    elif isinstance(result, EvaluationSweep):
        models, corpora = zip(*result, strict=True)
        for (model, corpus), found in result.items():
            for evaluation in found.values():
                own = folders_for(folders_for(folder, models)[model], corpora)[corpus]
                save_results(evaluation, own, overwrite=overwrite)
    elif type(result) in KIND_OF:
        with kinds.BY_NAME[KIND_OF[type(result)]].claim(folder, overwrite) as out:
            save_tabled(out, result)
    elif isinstance(result, ProbeRun | LayerScores):
        run = result if isinstance(result, ProbeRun) else ProbeRun(result)
        with kinds.PROBING.claim(folder, overwrite) as out:
            save_probing(out, run, {}, clamp=clamp, literal=literal, min_share=MIN_SHARE)
    elif isinstance(result, Layouts) and result.provenance:
        with kinds.SENTENCES.claim(folder, overwrite) as out:
            save_layouts(out, result)
    elif isinstance(result, Agreement):
        with kinds.AGREEMENT.claim(folder, overwrite) as out:
            save_agreement(out, result, None, by="condition", clamp=clamp, literal=literal)
    else:
        raise InputError(
            f"A report has no place for {type(result).__name__}. Save its to_dataframe() with "
            "save_csv."
        )
