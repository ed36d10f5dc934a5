"""The fits on random weights, and from a start that favours no block, for the first run."""

import dataclasses

import transformer_lens_bigram as tlb
from experiments.study import Study, load_model


def run(study: Study) -> None:
    model, corpus = study.first_run()
    neutral = study.fitted(model, corpus, start="mlp")
    patterns = {"neutral": neutral}
    for block in range(load_model(model).cfg.n_layers):
        typical, by_token = neutral.weights.typical.clone(), neutral.weights.by_token.clone()
        typical[block, :-1] = by_token[:, block, :-1] = 0
        # The constant part of the heads' output stays as it was fitted.
        fill = neutral.weights.fill.clone()
        fill[block] *= 1 - neutral.weights.typical[block, :-1, None]
        weights = neutral.weights._replace(typical=typical, by_token=by_token, fill=fill)
        patterns[f"without block {block}"] = dataclasses.replace(neutral, weights=weights)
    study.save("neutral_weights", neutral.to_dataframe())
    study.save("neutral_scores", study.scores(model, corpus, patterns))

    with tlb.random_weights(load_model(model)):
        fits = {"corpus-fit": study.fitted(model, corpus), "corpus-free": study.fitted(model, None)}
        study.save("random_fits", study.scores(model, corpus, fits))
