"""Which corpus each model resembles. Random weights show what its tokenizer gives away."""

from pathlib import Path

import pandas as pd

import transformer_lens_bigram as tlb
from experiments.study import Study, load_model


def run(study: Study) -> None:
    tables = {}
    for name in study.models:
        model, corpora = load_model(name), {c: study.counts(name, c) for c in study.corpora}
        tables[Path(name).name, "trained"] = tlb.compare_corpora(
            model, corpora, pattern="fl"
        ).to_dataframe()
        with tlb.random_weights(model):
            tables[Path(name).name, "random"] = tlb.compare_corpora(
                model, corpora, pattern="fl"
            ).to_dataframe()
    names = ["model", "weights"]
    study.save("model_comparison", pd.concat(tables, names=names).reset_index(names))
