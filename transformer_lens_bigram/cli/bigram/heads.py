"""`tl-bigram heads`."""

import argparse
from typing import Any

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli import corpus_options, options, output
from transformer_lens_bigram.cli.paths import Definition


def register(commands: Any) -> None:
    parser = commands.add_parser("heads", help="what each head and MLP is worth, as a map")
    options.add_model(parser)
    corpus_options.add_corpus_or_samples(parser)
    parser.add_argument("--pattern", type=Definition, help=f"{options.PATTERN_HELP} (default: fl)")
    weights = parser.add_mutually_exclusive_group()
    weights.add_argument(
        "--fitted", type=Definition, metavar="FILE", help="whose weights to show (default: fit now)"
    )
    weights.add_argument("--no-fit", action="store_true", help="show no fitted weights")
    parser.add_argument("--queries", dest="n_queries", type=options.count, help="default: 200")
    parser.add_argument("--top-n", type=options.count, metavar="N", help="default: 10")
    output.add_saving(parser)
    options.add_batch_size(parser)
    parser.set_defaults(run=_heads)


def _heads(args: argparse.Namespace) -> None:
    from transformer_lens_bigram.heads.patterns import resolve

    resolve(args.pattern or "fl")  # a typo fails before the counting
    settings = options.given(args, ["pattern", "n_queries", "top_n", "seed", "batch_size"])
    settings["fitted"] = resolve(args.fitted) if args.fitted else not args.no_fit
    settings |= {"lexicon": corpus_options.lexicon(args), "overwrite": args.overwrite}
    model = options.load_model(args)
    counts = corpus_options.counts_or_samples(model, args)
    result = tlb.run_head_map(model, counts, args.save, progress=True, **settings)
    if args.plot:
        result.plot(args.plot)
    output.emit(result.to_dataframe(), args)
