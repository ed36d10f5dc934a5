"""`tl-bigram heads`."""

import argparse
from contextlib import nullcontext
from typing import Any

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli import corpus_options, options, output
from transformer_lens_bigram.cli.paths import Definition, OutputFile, OutputFolder
from transformer_lens_bigram.report.runs.kinds import HEAD_MAP
from transformer_lens_bigram.storage.folder import RunFolder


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
    parser.add_argument(
        "--plot", type=OutputFile, metavar="FILE", help="draw the heat maps to a PDF, SVG or PNG"
    )
    parser.add_argument(
        "--save", type=OutputFolder, metavar="DIR", help="write the table and the heat maps here"
    )
    options.add_overwrite(parser)
    options.add_batch_size(parser)
    output.add_output(parser)
    parser.set_defaults(run=_heads)


def _heads(args: argparse.Namespace) -> None:
    from transformer_lens_bigram.report.figures.drawing import figure_format
    from transformer_lens_bigram.report.runs.bigram import save_head_map

    if args.plot:
        figure_format(args.plot)
    with HEAD_MAP.claim(args.save, args.overwrite) if args.save else nullcontext() as out:
        result = _head_map(args, out)
        if out:
            save_head_map(out, result)
    if args.plot:
        result.plot(args.plot)
    output.emit(result.to_dataframe(), args)


def _head_map(args: argparse.Namespace, out: RunFolder | None) -> "tlb.HeadMap":
    from transformer_lens_bigram.bigram.evaluation.result import run_identity
    from transformer_lens_bigram.heads.patterns import resolve

    resolve(args.pattern or "fl")
    fitted = args.fitted and resolve(args.fitted)
    lexicon, model = corpus_options.lexicon(args), options.load_model(args)
    counts = corpus_options.counts_or_samples(model, args)
    if out and out.before:
        out.held.require(run_identity(model, counts, lexicon))
    if not (fitted or args.no_fit):  # only its weights are shown, so nothing need be held out
        fitted = tlb.fit_pattern(model, counts, [], seed=args.seed, progress=True)
    settings = options.given(args, ["pattern", "n_queries", "top_n", "seed", "batch_size"])
    return tlb.map_heads(model, counts, fitted=fitted, lexicon=lexicon, progress=True, **settings)
