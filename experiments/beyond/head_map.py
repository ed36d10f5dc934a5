"""What each head and MLP of the first model is worth under FL, beside its fitted weight."""

import transformer_lens_bigram as tlb
from experiments.study import Study, load_model


def run(study: Study) -> None:
    model, corpus = study.first_run()
    result = tlb.map_heads(
        load_model(model),
        study.counts(model, corpus),
        fitted=study.fitted(model, corpus),
        lexicon=study.lexicon,
        progress=True,
    )
    study.save("head_map", result.to_dataframe())
    result.plot(study.out / "head_map.png")
