"""Whether the neurons that explain a bigram do cause it, for the first run's frequent bigrams."""

import pandas as pd

import transformer_lens_bigram as tlb
from experiments.study import Study, load_model

BIGRAMS, LEAST_SHARE = 30, 0.4


def run(study: Study) -> None:
    model, corpus = study.first_run()
    counts = study.counts(model, corpus)
    pairs, is_word = counts.to_dataframe(20_000), counts.forms.word_mask(None)
    usual = pairs["count"] >= LEAST_SHARE * counts.unigrams[pairs["first_id"]]
    pairs = pairs[usual & is_word[pairs["first_id"]] & is_word[pairs["second_id"]]]
    tables = {
        (first, second): tlb.explain_bigram(
            load_model(model), first, second, contexts=counts, verify=0
        ).ablations
        for first, second in pairs[["first", "second"]].head(BIGRAMS).to_numpy()
    }
    names = ["first", "second"]
    study.save("explanations", pd.concat(tables, names=names).reset_index(names))
