"""The options by which a subcommand reads treebanks and keeps word states."""

import argparse
import re
from typing import TYPE_CHECKING

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli.paths import Definition, OutputFolder

if TYPE_CHECKING:
    from transformer_lens_bigram.treebank.sentence import Sentence

TREEBANK_HELP = "CoNLL-U or CoNLL-X files, or a name such as ud:English-EWT:{}"


def numbers(text: str) -> list[int]:
    """`3`, `0-8` or `2,8,12`."""
    parts = [
        re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,4}))?", part) for part in text.strip(",").split(",")
    ]
    ranges = [range(int(part[1]), int(part[2] or part[1]) + 1) if part else () for part in parts]
    if not all(ranges):
        raise argparse.ArgumentTypeError(f"expected numbers such as 8, 0-8 or 2,8,12, not {text!r}")
    return [number for span in ranges for number in span]


def add_reading(parser: argparse.ArgumentParser, *, encoding: bool = True) -> None:
    group = parser.add_argument_group("reading treebanks")
    if encoding:
        group.add_argument("--encoding", default="utf-8", help="such as cp932 (default: utf-8)")
    group.add_argument(
        "--spaced", action="store_true", help="read words apart, and not as they were written"
    )
    group.add_argument(
        "--skip-invalid", action="store_true", help="leave out sentences that are not one tree"
    )


def read(sources: list[str], args: argparse.Namespace) -> list["Sentence"]:
    return tlb.read_treebank(
        sources,
        encoding=args.encoding or "utf-8",
        skip_invalid=args.skip_invalid,
        spaced=args.spaced,
    )


def add_segment(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--segment", type=Definition, help="cut texts into words: fugashi or FILE.py:FUNCTION"
    )


def add_scoring(parser: argparse.ArgumentParser, *, bos: bool = True) -> None:
    parser.add_argument(
        "--masking",
        choices=["token", "within-word"],
        default="token",
        help="what a masked model does not see (default: token)",
    )
    if bos:
        parser.add_argument(
            "--no-bos", dest="bos", action="store_false", help="give a causal model no BOS token"
        )


def add_columns(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--columns",
        nargs=2,
        metavar=("GOOD", "BAD"),
        help="where the files have the sentences: two names, two numbers from 1 if there is no "
        "header, or odd and even for one sentence a line",
    )


def add_estimator(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the Expected Layer, by default of a curve that never falls")
    either = group.add_mutually_exclusive_group()
    either.add_argument("--literal", action="store_true", help="count losses, as the paper does")
    either.add_argument("--clamp", action="store_true", help="count no losses, as its code does")


def add_cache(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cache",
        type=OutputFolder,
        metavar="DIR",
        help="where word states are kept (default: your cache folder)",
    )


def add_saved_probes(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("saved probes")
    group.add_argument("--kind", type=Definition, help="FILE.py:NAME, for a kind of your own")
    group.add_argument(
        "--other-weights",
        action="store_true",
        help="let the probes read a model of the same sizes that they were not trained on",
    )
