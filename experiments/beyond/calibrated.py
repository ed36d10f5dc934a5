"""The default pattern beside FL and the controls."""

from experiments.study import Study


def run(study: Study) -> None:
    patterns = {"calibrated": "calibrated", "fl": "fl"}
    study.save("calibrated", study.stacked(lambda *run: study.scores(*run, patterns)))
