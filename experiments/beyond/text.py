"""How much of the model is bigrams, for the first run."""

import transformer_lens_bigram as tlb
from experiments.study import Study, load_model


def run(study: Study) -> None:
    model, corpus = study.first_run()
    result = tlb.evaluate_text(load_model(model), study.counts(model, corpus), n_tokens=10_000)
    study.save("text", result.to_dataframe())
