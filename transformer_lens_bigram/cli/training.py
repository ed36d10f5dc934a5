"""`tl-bigram training`."""

import argparse
from typing import Any

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli import corpus_options, options, output, treebank_options
from transformer_lens_bigram.cli.paths import Definition, Input
from transformer_lens_bigram.errors import InputError


def register(commands: Any) -> None:
    parser = commands.add_parser("training", help="bigrams and syntax at each of some checkpoints")
    options.add_model(parser, help="a folder of checkpoints, or a hub model that has --revisions")
    parser.add_argument("--revisions", nargs="+", metavar="NAME", help="such as step0 step1000")
    parser.add_argument("--corpus", type=Input, nargs="+", help=corpus_options.CORPUS_HELP)
    parser.add_argument(
        "--treebank", type=Input, nargs=3, metavar=("TRAIN", "DEV", "TEST"), help="for UUAS"
    )
    parser.add_argument(
        "--pattern", type=Definition, help=f"{options.READ_OUT_HELP} (default: calibrated)"
    )
    parser.add_argument("--queries", dest="n_queries", type=options.count, help="default: 1000")
    parser.add_argument(
        "--tokens", dest="n_tokens", type=options.count, help="to score (default: 10000)"
    )
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    corpus_options.add_lexicon(parser)
    corpus_options.add_reading(parser)
    treebank_options.add_reading(parser, encoding=False)
    output.add_saving(parser)
    parser.set_defaults(run=_training)


def _training(args: argparse.Namespace) -> None:
    from transformer_lens_bigram.model.loading import tokenizer_for
    from transformer_lens_bigram.report.runs.training import checkpoints_by_step

    if args.revision:
        raise InputError("Name each checkpoint's revision with --revisions.")
    settings = options.given(args, ["revisions", "pattern", "n_queries", "n_tokens", "seed"])
    settings["lexicon"] = corpus_options.lexicon(args)
    with output.showing(args, "training") as show:
        (source,), counts = options.model_sources(args).values(), None
        first: Any = next(iter(checkpoints_by_step(source, args.revisions)[1].values()))
        treebank = args.treebank and [treebank_options.read([f], args) for f in args.treebank]
        if args.corpus:
            tokenizer = tokenizer_for(first.name, first.tokenizer, first.whence())
            counts = corpus_options.counts(tokenizer, args, keep_tokens=True)
        result = tlb.track_training(source, counts, treebank, progress=True, **settings)
        show(result, result.table)
