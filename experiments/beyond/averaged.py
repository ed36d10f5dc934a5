"""The real model's bigram distribution, averaged over its own samples, for the first run."""

from experiments.study import Study


def run(study: Study) -> None:
    study.save("averaged", study.scores(*study.first_run(), {"averaged": "averaged"}))
