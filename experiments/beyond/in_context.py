"""Context words found in context, beside the paper's method, for the first run."""

import transformer_lens_bigram as tlb
from experiments.study import Study, load_model


def run(study: Study) -> None:
    model, corpus = study.first_run()
    result = tlb.evaluate_context_words(
        load_model(model),
        study.counts(model, corpus),
        lexicon=study.lexicon,
        patterns=["fl", "calibrated"],
        min_candidates=study.min_candidates,
        progress=True,
    )
    study.save("in_context", result.to_dataframe())
