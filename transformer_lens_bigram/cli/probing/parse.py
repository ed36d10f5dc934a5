"""`tl-bigram parse`."""

import argparse
import sys
from typing import Any

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli import corpus_options, options, output
from transformer_lens_bigram.cli.paths import Input, OutputFolder

_SETTINGS = (
    "filter",
    "min_share",
    "max_sentences",
    "seed",
    "processes",
    "cluster",
    *corpus_options.TEXT,
)
_GROUPS_SHOWN = 8


def register(commands: Any) -> None:
    parser = commands.add_parser("parse", help="make train, dev and test treebanks from raw text")
    parser.add_argument(
        "parser", type=Input, help="a spaCy model, such as en_core_web_lg or ja_ginza"
    )
    parser.add_argument("corpus", type=Input, nargs="+", help=corpus_options.TEXT_HELP)
    parser.add_argument(
        "--out",
        type=OutputFolder,
        dest="folder",
        required=True,
        metavar="DIR",
        help="for the treebanks; a stopped run goes on from it",
    )
    parser.add_argument(
        "--filter",
        choices=["authors", "paper", "none"],
        help="single clauses, as the authors' code or their paper has it (default: authors)",
    )
    parser.add_argument(
        "--min-share",
        type=options.share,
        help="of the filtered sentences, for a group to stay (default: 0.1, or 0 with no filter)",
    )
    parser.add_argument("--max-sentences", type=options.count, help="default: 50000")
    parser.add_argument("--seed", type=int, help="for the sample and the split (default: 1)")
    parser.add_argument("--processes", type=options.count, help="default: one for each core")
    options.add_cluster(parser)
    output.add_format(parser)
    corpus_options.add_text(parser)
    parser.set_defaults(run=_parse)


def _parse(args: argparse.Namespace) -> None:
    from transformer_lens_bigram.report.tables import render_first

    settings = options.given(args, _SETTINGS)
    corpus = tlb.parse_corpus(
        args.parser, args.corpus, folder=args.folder, progress=True, **settings
    )
    tables = [corpus.to_dataframe(), corpus.groups.head(_GROUPS_SHOWN)]
    sys.stdout.write(render_first(tables, args.format))
