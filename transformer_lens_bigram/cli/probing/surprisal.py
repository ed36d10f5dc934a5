"""`tl-bigram surprisal`."""

import argparse
import re
import unicodedata
from typing import Any

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli import options, output, treebank_options
from transformer_lens_bigram.cli.paths import Input
from transformer_lens_bigram.errors import InputError


def register(commands: Any) -> None:
    parser = commands.add_parser("surprisal", help="each word's surprisal, in nats")
    options.add_model(parser)
    parser.add_argument(
        "inputs", type=Input, nargs="+", metavar="TEXT", help="in quotes; it is cut at its spaces"
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--lines", action="store_true", help="each TEXT is a file, with a text on each line"
    )
    source.add_argument("--treebank", action="store_true", help="each TEXT is a treebank")
    parser.add_argument(
        "--no-boundary",
        dest="boundary",
        action="store_false",
        help="sum each word's tokens, with no correction for the space after it",
    )
    treebank_options.add_segment(parser)
    treebank_options.add_scoring(parser)
    output.add_saving(parser)
    treebank_options.add_reading(parser)
    parser.set_defaults(run=_surprisal)


def _texts(args: argparse.Namespace) -> Any:
    from transformer_lens_bigram.storage.listing import distinct_files
    from transformer_lens_bigram.storage.records import read_lines

    if args.treebank and args.segment:
        raise InputError("A treebank's words are cut already. Leave out --segment.")
    if args.treebank:
        return treebank_options.read(args.inputs, args)
    texts = list(map(str, args.inputs))
    if args.lines:
        files = distinct_files(
            texts,
            lambda name: name.endswith(".txt"),
            lambda source: InputError(f"There is no text at {source}. Give a .txt file."),
        )
        lines = (line for file in files for line in read_lines(file, args.encoding))
        texts = [" ".join(unicodedata.normalize("NFC", line).split()) for line in lines]
        if not (texts := list(filter(None, texts))):
            raise InputError("These files hold no text. Put a text on each line.")
    elif named := [text for text in texts if re.fullmatch(r"\S+\.(txt|conllu|csv)\S*", text)]:
        raise InputError(f"{named[0]} looks like a file. To read it, give --lines or --treebank.")
    return tlb.segment(texts, args.segment) if args.segment else texts


def _surprisal(args: argparse.Namespace) -> None:
    texts, settings = _texts(args), options.given(args, ["boundary", "masking", "bos"])
    with output.showing(args, "surprisal") as show:
        result = tlb.word_surprisals(options.load_model(args), texts, progress=True, **settings)
        show(result, result.table)
