"""`tl-bigram erase`."""

import argparse
from itertools import chain
from typing import Any

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli import options, output, treebank_options
from transformer_lens_bigram.cli.paths import Input, Results


def register(commands: Any) -> None:
    parser = commands.add_parser("erase", help="does the model use what a probe reads?")
    options.add_model(parser)
    parser.add_argument("probes", type=Results, help="the folder that probe wrote")
    parser.add_argument(
        "treebank", type=Input, nargs="+", help="sentences for the states' mean and variance"
    )
    pairs = parser.add_mutually_exclusive_group()
    pairs.add_argument("--pairs", type=Input, nargs="+", metavar="FILE", help="minimal pairs")
    pairs.add_argument(
        "-n", "--n", type=options.count, default=1000, help="generated pairs (default: 1000)"
    )
    treebank_options.add_columns(parser)
    parser.add_argument(
        "--layers",
        type=treebank_options.numbers,
        nargs="+",
        metavar="N",
        help="such as 4,8 (default: that of lowest dev loss)",
    )
    parser.add_argument(
        "--draws", type=options.count, help="random subspaces of each sort (default: 3)"
    )
    parser.add_argument("--seed", type=int, help="for those, and the intervals (default: 0)")
    treebank_options.add_scoring(parser, bos=False)
    output.add_plot(parser)
    output.add_output(parser)
    treebank_options.add_saved_probes(parser)
    treebank_options.add_cache(parser)
    treebank_options.add_reading(parser)
    parser.set_defaults(run=_erase)


def _erase(args: argparse.Namespace) -> None:
    probes = tlb.load_probes(args.probes, kind=args.kind)
    if args.pairs:
        pairs = tlb.read_pairs(args.pairs, columns=args.columns, encoding=args.encoding)
    else:
        pairs = tlb.agreement_pairs(args.n)
    sentences, model = treebank_options.read(args.treebank, args), options.load_model(args)
    probes = probes.for_model(model) if args.other_weights else probes
    settings = options.given(args, ["draws", "seed", "masking"])
    settings |= {"layers": args.layers and chain(*args.layers), "cache": args.cache}
    result = tlb.evaluate_erasure(model, probes, sentences, pairs, progress=True, **settings)
    if args.plot:
        result.plot(args.plot)
    output.emit(result.to_dataframe(), args)
