"""`tl-bigram fit`."""

import argparse
import logging
import sys
from typing import Any

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli import corpus_options, options, output
from transformer_lens_bigram.cli.paths import Definition, OutputFile
from transformer_lens_bigram.errors import InputError

logger = logging.getLogger(__name__)


def register(commands: Any) -> None:
    parser = commands.add_parser("fit", help="fit a pattern, with a corpus or with none")
    options.add_model(parser)
    corpus_options.add_corpus_or_samples(parser)
    parser.add_argument(
        "--out", type=OutputFile, metavar="FILE", required=True, help="the pattern's file to write"
    )
    parser.add_argument(
        "--hold-out",
        type=options.whole,
        metavar="N",
        help="frequent words to keep for evaluation (default: 2000 of a corpus, or else 0)",
    )
    parser.add_argument(
        "--start", type=Definition, help="the first pattern; mlp favours no block (default: fl)"
    )
    parser.add_argument("--steps", type=options.count, help="of 96 tokens each (default: 250)")
    output.add_format(parser)
    parser.set_defaults(run=_fit)


def _fit(args: argparse.Namespace) -> None:
    from transformer_lens_bigram.heads.fitted import FORMAT
    from transformer_lens_bigram.heads.patterns import NAMED, resolve
    from transformer_lens_bigram.report.tables import render
    from transformer_lens_bigram.storage.tensors import require_replaceable

    require_replaceable(args.out, FORMAT)
    if args.out.lower() in NAMED:
        raise InputError(f"{args.out} is a built-in pattern's name. Try --out {args.out}.pattern.")
    resolve(args.start or "fl")  # a typo fails before the counting
    lexicon, model = corpus_options.lexicon(args), options.load_model(args)
    counts = corpus_options.counts_or_samples(model, args)
    held: Any = None if args.hold_out is None else []
    if args.hold_out:
        held = tlb.select_queries(counts, lexicon=lexicon, n=args.hold_out)
    settings = options.given(args, ["start", "steps", "seed"])
    pattern = tlb.fit_pattern(model, counts, held, lexicon=lexicon, progress=True, **settings)
    pattern.save(args.out)
    logger.warning("Saved. Use it with --pattern %s.", args.out)
    table = pattern.to_dataframe()
    sys.stdout.write(
        render(table, args.format) if args.format else render(table.iloc[:, :4], "table")
    )
