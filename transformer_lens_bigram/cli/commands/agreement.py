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
    parser.add_argument(
        "--columns",
        nargs=2,
        metavar=("GOOD", "BAD"),
        help="where the files have the sentences: two names, two numbers from 1 if there is no "
        "header, or odd and even for one sentence a line",
    )
    parser.add_argument(
        "--probes", type=Results, metavar="DIR", help="what probe wrote; adds Expected Layers"
    )
    parser.add_argument(
        "--parser", type=Input, help="a spaCy model, to make the trees of pairs from files"
    )
    parser.add_argument(
        "--out", type=OutputFolder, dest="folder", metavar="DIR", help="for the tables and figures"
    )
    parser.add_argument(
        "--masking",
        choices=["token", "within-word"],
        default="token",
        help="what a masked model does not see (default: token)",
    )
    parser.add_argument(
        "--no-bos", dest="bos", action="store_false", help="score with no BOS for a causal model"
    )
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
    settings["sources"] = {"sources": args.pairs, "generated": options.given(args, _GENERATING)}
    settings["probes"] = probes.for_model(model) if probes and args.other_weights else probes
    result = tlb.run_agreement(model, pairs, args.folder, progress=True, **settings)
    tables = tables_of(result, clamp=args.clamp, literal=args.literal)
    if probes and len(tables) == 1:
        logger.warning(
            "The Expected Layer needs cumulative probes of every layer, so none is given."
        )
    sys.stdout.write(render_first(list(tables.values()), args.format))
