"""Where a subcommand's table goes, and in what form."""

import argparse
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from transformer_lens_bigram.cli.options import add_overwrite
from transformer_lens_bigram.cli.paths import OutputFile, OutputFolder
from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.storage.atomic import atomic_path, write_text

if TYPE_CHECKING:
    import pandas as pd


_FORMS = ["table", "csv", "json", "latex"]
_ENDINGS = {"csv": "csv", "json": "json", "tex": "latex", "parquet": "parquet", "conllu": "conllu"}


def add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=_FORMS, help="default: table")


def add_output(parser: argparse.ArgumentParser, *more: str) -> None:
    forms = [*_FORMS, "parquet", *more]

    def out_file(name: str) -> OutputFile:
        ending = name.lower().rpartition(".")[2]
        if (
            ending in ("xlsx", "tsv", "pdf", "png", "gz", "safetensors", "conllu")
            and ending not in more
        ):
            raise argparse.ArgumentTypeError("end the name in .txt, .csv, .json, .tex or .parquet")
        return OutputFile(name)

    parser.add_argument("--format", choices=forms, help="default: table, or as --out's ending says")
    parser.add_argument("--out", type=out_file, metavar="FILE", help="instead of standard output")


def add_plot(parser: argparse.ArgumentParser) -> None:
    def picture(name: str) -> OutputFile:
        if not name.lower().endswith((".pdf", ".svg", ".png")):
            raise argparse.ArgumentTypeError("end the name in .pdf, .svg or .png")
        return OutputFile(name)

    parser.add_argument("--plot", type=picture, metavar="FILE", help="draw to a PDF, SVG or PNG")


def add_saving(parser: argparse.ArgumentParser) -> None:
    """For a subcommand that ends with `showing`."""
    add_plot(parser)
    parser.add_argument(
        "--save", type=OutputFolder, metavar="DIR", help="write the tables and the figure here"
    )
    add_overwrite(parser)
    add_output(parser)


@contextmanager
def showing(args: argparse.Namespace, kind: str) -> Iterator[Callable[[Any, "pd.DataFrame"], None]]:
    """Give a function that prints a table, and draws and saves its result, as `args` ask.

    A folder that would be refused is refused before the block's work.
    """
    from transformer_lens_bigram.report.runs.kinds import BY_NAME

    with BY_NAME[kind].claim(args.save, args.overwrite) if args.save else nullcontext() as out:
        if out and out.contents.files:
            raise out.contents.refusal(out.contents.files[0])

        def show(result: Any, table: "pd.DataFrame") -> None:
            if out:
                from transformer_lens_bigram.report.runs.tabled import save_tabled

                save_tabled(out, result)
            if args.plot:
                result.plot(args.plot)
            emit(table, args)

        yield show


def form_of(args: argparse.Namespace) -> str:
    """Also called before any work, so that a form that needs a file is refused at once."""
    out = getattr(args, "out", None)
    form = getattr(args, "format", None) or _ENDINGS.get(
        (out or "").lower().rpartition(".")[2], "table"
    )
    if form in ("parquet", "conllu") and out is None:
        raise InputError(f"--format {form} needs a file. Name one with --out.")
    return form


def emit(frame: "pd.DataFrame", args: argparse.Namespace) -> None:
    from transformer_lens_bigram.report.tables import render, save_csv

    form = form_of(args)
    if args.out is None:
        sys.stdout.write(render(frame, form))
    elif form == "csv":
        save_csv(frame, args.out)
    elif form == "parquet":
        with atomic_path(args.out) as scratch:
            frame.rename(columns=str).to_parquet(scratch, index=False)
    else:
        write_text(render(frame, form), args.out)


def stacked(tables: "dict[str, pd.DataFrame]") -> "pd.DataFrame":
    """Several models' tables as one, with the model beside each row."""
    import pandas as pd

    if len(tables) == 1 or "model" in next(iter(tables.values())):
        return pd.concat(tables.values(), ignore_index=True)
    return pd.concat(tables, names=["model"]).reset_index("model")
