"""Make the bigram paper's tables and figure for some models and corpora, or go beyond them."""

import argparse
import importlib
from pathlib import Path

import transformer_lens_bigram as tlb
from experiments.study import Study

MODULES = [
    "table1_models",
    "table2_next_words",
    "footnote_variants",
    "figure3_frequency",
    "table4_next_examples",
    "table6_context_words",
    "table8_context_examples",
]
BEYOND = [
    "calibrated",
    "averaged",
    "model_agreement",
    "text",
    "explanations",
    "fits",
    "fit_ideas",
    "fit_controls",
    "head_map",
    "in_context",
    "phrases",
    "model_comparison",
]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments", description=__doc__)
    parser.add_argument("--models", nargs="+", required=True)
    parser.add_argument(
        "--corpus", nargs=2, action="append", metavar=("NAME", "GLOB"), required=True
    )
    parser.add_argument("--lexicon", required=True)
    parser.add_argument("--min-candidates", type=int, default=100)
    parser.add_argument("--only", nargs="+", choices=MODULES + BEYOND, default=MODULES)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args(argv)

    args.out.mkdir(parents=True, exist_ok=True)
    lexicon = tlb.read_lexicon(args.lexicon)
    study = Study(args.models, dict(args.corpus), lexicon, args.out, args.min_candidates)
    for name in args.only:
        package = "experiments.beyond" if name in BEYOND else "experiments"
        importlib.import_module(f"{package}.{name}").run(study)


if __name__ == "__main__":
    main()
