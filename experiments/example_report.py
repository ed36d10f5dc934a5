"""The manual's example report: a small study that quotes no sentence of a corpus."""

import argparse
from dataclasses import replace
from pathlib import Path

import transformer_lens_bigram as tlb

SENTENCES = ["The old kiln behind the school cooled slowly.", "The potter sold the vases cracked."]


def bigrams(args: argparse.Namespace) -> list[object]:
    model = tlb.load_model("gpt2")
    counts = tlb.count_bigrams(model, args.corpus)
    words = {"lexicon": tlb.read_lexicon(args.lexicon), "top_n": 10}
    return [
        tlb.evaluate_next_words(
            model, counts, patterns=["calibrated", "fl", "flqk", "mlp"], n_queries=200, **words
        ),
        tlb.map_heads(model, counts, n_queries=50, **words),
        tlb.evaluate_text(model, counts, n_tokens=2000),
        tlb.explain_bigram(model, " New", " York", verify=2),
        tlb.word_surprisals(model, SENTENCES),
    ]


def syntax(args: argparse.Namespace) -> list[object]:
    model, sizes = tlb.load_model(args.encoder), {"train": 1500, "dev": 200, "test": 400}
    splits = [
        tlb.read_treebank(args.treebank / f"{name}.conllu")[:size] for name, size in sizes.items()
    ]
    (run,) = tlb.sweep_probes(model, *splits, seeds=[1, 2, 3]).values()
    agreement = tlb.evaluate_agreement(model, tlb.agreement_pairs(100), probes=run.probes)
    return [replace(run, layouts=None), agreement, run.probes.layouts(model, agreement.trees[:3])]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m experiments.example_report", description=__doc__
    )
    parser.add_argument("--corpus", required=True)
    parser.add_argument("--lexicon", required=True)
    parser.add_argument("--treebank", type=Path, required=True, help="a folder that parse wrote")
    parser.add_argument("--encoder", default="distilbert/distilbert-base-uncased")
    parser.add_argument("--work", type=Path, default=Path("example"), help="for the results")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args(argv)
    for result in [*bigrams(args), *syntax(args)]:
        tlb.save_results(result, args.work)
    tlb.write_report(args.work, args.out)


if __name__ == "__main__":
    main()
