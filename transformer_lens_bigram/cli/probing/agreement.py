"""`tl-bigram agreement`."""

import argparse
import logging
import sys
from typing import TYPE_CHECKING, Any

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli import options, output, treebank_options
from transformer_lens_bigram.cli.paths import Input, OutputFolder, Results
from transformer_lens_bigram.errors import InputError

if TYPE_CHECKING:
    from transformer_lens_bigram.treebank.pairs.reading import MinimalPair

logger = logging.getLogger(__name__)

_GENERATING = ("n", "seed", "scheme")


def register(commands: Any) -> None:
    parser = commands.add_parser("agreement", help="accuracy on minimal pairs, and their layers")
    options.add_model(parser)
    parser.add_argument(
        "pairs",
        type=Input,
        nargs="*",
        help="JSON Lines such as BLiMP's, or tables of good and bad (default: generated items)",
    )
    treebank_options.add_columns(parser)
    parser.add_argument(
        "--probes", type=Results, metavar="DIR", help="what probe wrote; adds Expected Layers"
    )
    parser.add_argument(
        "--parser", type=Input, help="a spaCy model, to make the trees of pairs from files"
    )
    parser.add_argument(
        "--out", type=OutputFolder, dest="folder", metavar="DIR", help="for the tables and figures"
    )
    treebank_options.add_scoring(parser)
    parser.add_argument(
        "--by", default="condition", metavar="COLUMN", help="group by this column of the files"
    )
    parser.add_argument(
        "--score", choices=["sum", "mean", "slor"], help="what decides a pair (default: sum)"
    )
    parser.add_argument("--unigrams", type=Input, metavar="COUNTS", help="saved counts, for slor")
    treebank_options.add_estimator(parser)
    parser.add_argument("--encoding", default="utf-8", help="such as cp932 (default: utf-8)")
    treebank_options.add_saved_probes(parser)
    options.add_overwrite(parser)
    output.add_format(parser)
    group = parser.add_argument_group("generated items")
    group.add_argument("-n", "--n", type=options.count, help="how many (default: 1000)")
    group.add_argument("--seed", type=int, help="default: 1")
    group.add_argument("--scheme", choices=["spacy", "ud"], help="default: that of the probes")
    parser.set_defaults(run=_agreement)


def _pairs(args: argparse.Namespace, probes: "tlb.Probes | None") -> list["MinimalPair"]:
    from transformer_lens_bigram.probing.behaviour.agreement import scheme_for

    generating = options.given(args, _GENERATING)
    if not args.pairs:
        if args.columns:
            raise InputError("--columns is for files of pairs. Give the files before it.")
        generating["scheme"] = args.scheme or scheme_for(probes)
        return tlb.agreement_pairs(**generating)
    if generating:
        raise InputError(f"--{min(generating)} is for generated items. Leave out it or the files.")
    return tlb.read_pairs(args.pairs, columns=args.columns, encoding=args.encoding)


def _agreement(args: argparse.Namespace) -> None:
    from transformer_lens_bigram.report.runs.agreement import tables_of
    from transformer_lens_bigram.report.tables import render_first

    probes = None if args.probes is None else tlb.load_probes(args.probes, kind=args.kind)
    pairs, model = _pairs(args, probes), options.load_model(args)
    settings = options.given(args, ["parser", "masking", "bos", "clamp", "literal", "overwrite"])
    settings |= options.given(args, ["by", "score"])
    settings["unigrams"] = args.unigrams and tlb.load_counts(args.unigrams)
    settings["sources"] = {"sources": args.pairs, "generated": options.given(args, _GENERATING)}
    settings["probes"] = probes.for_model(model) if probes and args.other_weights else probes
    result = tlb.run_agreement(model, pairs, args.folder, progress=True, **settings)
    tables = tables_of(result, args.by, clamp=args.clamp, literal=args.literal)
    if probes and "by-outcome" not in tables:
        logger.warning(
            "The Expected Layer needs cumulative probes of every layer, so none is given."
        )
    sys.stdout.write(render_first(list(tables.values()), args.format))
