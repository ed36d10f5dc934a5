"""Phrases as queries, against their last token alone, for the first run."""

import transformer_lens_bigram as tlb
from experiments.study import Study, load_model


def run(study: Study) -> None:
    model, corpus = study.first_run()
    counts = study.counts(model, corpus)
    result = tlb.evaluate_phrases(load_model(model), counts, lexicon=study.lexicon, progress=True)
    study.save("phrases", result.to_dataframe())
