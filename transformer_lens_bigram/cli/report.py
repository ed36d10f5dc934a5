"""`tl-bigram report`."""

import argparse
from typing import Any

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli.paths import OutputFile


def register(commands: Any) -> None:
    parser = commands.add_parser("report", help="one HTML page of saved results, to read offline")
    parser.add_argument(
        "folders",
        nargs="+",
        metavar="DIR",
        help="what evaluate, heads, probe, arcs or agreement saved, or a folder above them",
    )
    parser.add_argument(
        "--out", type=OutputFile, metavar="FILE", help="default: report.html in the first DIR"
    )
    parser.set_defaults(run=_report)


def _report(args: argparse.Namespace) -> None:
    print(tlb.write_report(args.folders, args.out))
