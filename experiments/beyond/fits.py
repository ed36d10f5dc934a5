"""The corpus-free fit on every model and corpus, and a corpus fit on the first of each."""

import pandas as pd

from experiments.study import Study


def run(study: Study) -> None:
    def table_of(model: str, corpus: str) -> pd.DataFrame:
        patterns = {"corpus-free": study.fitted(model, None)}
        if (model, corpus) == study.first_run():
            patterns["corpus-fit"] = study.fitted(model, corpus)
        return study.scores(model, corpus, patterns)

    study.save("fits", study.stacked(table_of))
