"""The study is three steps. Of what they write, the small tables are kept."""

import shutil
from pathlib import Path

import transformer_lens_bigram as tlb

_KEPT = {
    "probes": ["layers", "expected-layers", "by-length", "global-lag"],
    "agreement": ["accuracy", "by-outcome", "differences", "layouts"],
}


def parse(parser: str, corpus: list[str], work: Path, out: Path) -> Path:
    tlb.parse_corpus(parser, corpus, folder=(treebank := work / "treebank"), progress=True)
    out.mkdir(parents=True, exist_ok=True)
    shutil.copy(treebank / "parse.json", out)
    return treebank


def study(model: str, treebank: Path, seeds: list[int], pairs: int, work: Path, out: Path) -> None:
    work, out = work / Path(model).name, out / Path(model).name
    train, dev, test = (
        tlb.read_treebank(treebank / f"{s}.conllu") for s in ("train", "dev", "test")
    )
    loaded = tlb.load_model(model)
    (run,) = tlb.run_probing(
        loaded, train, dev, test, work / "probes", seeds=seeds, progress=True
    ).values()
    items = tlb.agreement_pairs(pairs)  # in spaCy's labels, as the treebank is
    tlb.run_agreement(loaded, items, work / "agreement", probes=run.probes, progress=True)
    out.mkdir(exist_ok=True)
    for step, names in _KEPT.items():
        for name in names:
            tlb.save_csv(tlb.load_csv(work / step / f"{name}.csv").round(4), out / f"{name}.csv")
