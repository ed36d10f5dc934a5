"""Where a subcommand's table goes, and in what form."""

import argparse
import sys
from typing import TYPE_CHECKING

from transformer_lens_bigram.cli.paths import OutputFile
from transformer_lens_bigram.storage.atomic import write_text

if TYPE_CHECKING:
    import pandas as pd


def add_format(parser: argparse.ArgumentParser, default: str = "table") -> None:
    parser.add_argument("--format", choices=["table", "csv", "json"], help=f"default: {default}")


def add_output(parser: argparse.ArgumentParser) -> None:
    add_format(parser, "table, or what the ending of --out says")
    parser.add_argument("--out", type=_text_file, metavar="FILE", help="instead of standard output")


def _text_file(name: str) -> OutputFile:
    if name.lower().endswith((".parquet", ".xlsx", ".tsv", ".pdf", ".png", ".gz", ".safetensors")):
        raise argparse.ArgumentTypeError("this writes text; end the name in .txt, .csv or .json")
    return OutputFile(name)


def emit(frame: "pd.DataFrame", args: argparse.Namespace) -> None:
    from transformer_lens_bigram.report.tables import render, save_csv

    ending = (args.out or "").lower().rpartition(".")[2]
    form = args.format or (ending if ending in ("csv", "json") else "table")
    if args.out is None:
        sys.stdout.write(render(frame, form))
    elif form == "csv":
        save_csv(frame, args.out)
    else:
        write_text(render(frame, form), args.out)


def stacked(tables: "dict[str, pd.DataFrame]") -> "pd.DataFrame":
    """Several models' tables as one, with the model beside each row."""
    import pandas as pd

    if len(tables) == 1 or "model" in next(iter(tables.values())):
        return pd.concat(tables.values(), ignore_index=True)
    return pd.concat(tables, names=["model"]).reset_index("model")
