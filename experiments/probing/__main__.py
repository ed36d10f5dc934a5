"""Run the probing paper's study, and draw its figures. With no corpus, only draw them."""

import argparse
from pathlib import Path

from experiments.probing import figures, steps

MODELS = [
    "google-bert/bert-base-cased",
    "openai-community/gpt2",
    "google-bert/bert-large-cased",
    "openai-community/gpt2-medium",
]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.probing", description=__doc__)
    parser.add_argument("--corpus", nargs="+")
    parser.add_argument("--parser", default="en_core_web_lg")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--pairs", type=int, default=1000)
    parser.add_argument("--work", type=Path, default=Path("study"), help="for treebanks and probes")
    parser.add_argument("--out", type=Path, required=True, help="for small tables and figures")
    args = parser.parse_args(argv)

    if args.corpus:
        treebank = steps.parse(args.parser, args.corpus, args.work, args.out)
        for model in args.models:
            steps.study(model, treebank, args.seeds, args.pairs, args.work, args.out)
    figures.draw(args.out, [Path(model).name for model in args.models])


if __name__ == "__main__":
    main()
