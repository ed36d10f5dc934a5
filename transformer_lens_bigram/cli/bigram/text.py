"""`tl-bigram text`."""

import argparse
from typing import Any

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli import corpus_options, options, output
from transformer_lens_bigram.cli.paths import Definition, Input


def register(commands: Any) -> None:
    parser = commands.add_parser("text", help="how much of a model is bigrams, on running text")
    options.add_model(parser)
    parser.add_argument("corpus", type=Input, nargs="+", help=corpus_options.CORPUS_HELP)
    parser.add_argument(
        "--counts",
        type=Input,
        nargs="+",
        metavar="CORPUS",
        help="for the unigram and the bigram (default: the rest of the text)",
    )
    parser.add_argument(
        "--pattern",
        dest="patterns",
        type=Definition,
        action="append",
        help=f"{options.READ_OUT_HELP}; may be repeated (default: fl and calibrated)",
    )
    parser.add_argument(
        "--tokens", dest="n_tokens", type=options.count, help="to score (default: 20000)"
    )
    parser.add_argument("--by-token", action="store_true", help="print every token's scores")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    options.add_batch_size(parser)
    corpus_options.add_reading(parser)
    output.add_saving(parser)
    parser.set_defaults(run=_text)


def _text(args: argparse.Namespace) -> None:
    settings = options.given(args, ["patterns", "n_tokens", "seed", "batch_size"])
    with output.showing(args, "text") as show:
        model = options.load_model(args)
        texts = corpus_options.counts(model, args, keep_tokens=True)
        if args.counts:
            args.corpus = args.counts
            settings["counts"] = corpus_options.counts(model, args, keep_tokens=True)
        result = tlb.evaluate_text(model, texts, progress=True, **settings)
        show(result, result.per_token if args.by_token else result.summary)
