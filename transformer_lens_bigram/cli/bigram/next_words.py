"""`tl-bigram next` and `tl-bigram table`."""

import argparse
import sys
import unicodedata
from collections.abc import Callable, Iterator
from io import BufferedReader
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli import options, output
from transformer_lens_bigram.cli.paths import OutputFile
from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.quoting import visible

if TYPE_CHECKING:
    import pandas as pd

_Answer = Callable[[list[str]], "pd.DataFrame"]


def register(commands: Any) -> None:
    parser = commands.add_parser("next", help="the words that a model expects after each word")
    options.add_model(parser, help="a Hugging Face name, a folder, or a file that table wrote")
    meaning = "a bare New means the token ' New' (default: one on each line of standard input)"
    options.add_words(parser, "words", count="*", help=meaning)
    options.add_ranking(parser, k=10)
    parser.add_argument(
        "--phrases",
        action="store_true",
        help="each WORD may be several tokens, which with no --pattern the untouched model reads",
    )
    parser.add_argument(
        "--whole",
        choices=["tokens", "characters", "words"],
        help="what to complete followers to (default: characters, in non-Latin scripts)",
    )
    output.add_output(parser)
    parser.set_defaults(run=_next)

    parser = commands.add_parser("table", help="the next words of the whole vocabulary, as Parquet")
    options.add_model(parser)
    parser.add_argument(
        "--out", type=OutputFile, metavar="FILE", required=True, help="the Parquet file to write"
    )
    options.add_ranking(parser, k=100)
    options.add_cluster(parser)
    parser.set_defaults(run=_table)


def _next(args: argparse.Namespace) -> None:
    if args.phrases and (args.ids or args.depth):
        raise InputError("--phrases reads text through every block. Leave out --ids and --depth.")
    answer = (
        _from_the_table(args) if Path(args.model).expanduser().is_file() else _from_the_model(args)
    )
    if args.words:
        output.emit(answer(args.words), args)
    elif args.out or output.form_of(args) != "table":  # one header, so all at once
        if not (words := [word for some in _arriving(args) for word in some]):
            raise InputError("Standard input has no word. Give one on each line.")
        output.emit(answer(words), args)
    else:
        _as_they_come(answer, args)


def _spelt(words: list[str], args: argparse.Namespace) -> list[str]:
    from transformer_lens_bigram.model.tokens.scripts import as_in_running_text

    return words if args.exact else list(map(as_in_running_text, words))


def _from_the_table(args: argparse.Namespace) -> _Answer:
    from transformer_lens_bigram.bigram.table_file import look_up

    if args.pattern or args.depth or args.phrases or args.whole not in (None, "tokens"):
        raise InputError(
            "A saved table has one pattern, and single tokens. For others, give the model."
        )
    return lambda words: look_up(
        args.model, options.whole_numbers(words) if args.ids else _spelt(words, args), args.k
    )


def _from_the_model(args: argparse.Namespace) -> _Answer:
    model, settings = options.load_model(args), options.ranking(args) | {"whole": args.whole}

    def answer(words: list[str]) -> "pd.DataFrame":
        if args.phrases:
            return tlb.phrase_words(model, _spelt(words, args), **settings).to_dataframe()
        return tlb.next_words(
            model, options.token_ids(model, words, args), **settings
        ).to_dataframe()

    return answer


def _arriving(args: argparse.Namespace) -> Iterator[list[str]]:
    """The lines of standard input, as many at a time as have come."""
    stream, rest = cast(BufferedReader, sys.stdin.buffer), b""
    while (chunk := stream.read1(2**16)) or rest:
        *lines, rest = (rest + (chunk or b"\n")).replace(b"\r", b"\n").split(b"\n")
        try:
            texts = [unicodedata.normalize("NFC", line.decode("utf-8-sig")) for line in lines]
        except UnicodeDecodeError:
            raise InputError("Standard input is not UTF-8. Convert it first.") from None
        if words := list(filter(None, texts if args.exact else map(str.strip, texts))):
            yield words


def _as_they_come(answer: _Answer, args: argparse.Namespace) -> None:
    """A word that cannot be answered is named, and the others still are."""

    def failures(words: list[str]) -> int:
        try:
            output.emit(answer(words), args)
        except InputError as error:
            if len(words) > 1:
                return failures(words[: len(words) // 2]) + failures(words[len(words) // 2 :])
            print(visible(f"tl-bigram: {error}"), file=sys.stderr)
            return 1
        sys.stdout.flush()
        return 0

    if count := sum(map(failures, _arriving(args))):
        raise InputError(f"{count} of the words had no answer.")


def _table(args: argparse.Namespace) -> None:
    (model,) = options.model_sources(args).values()
    tlb.save_table(model, args.out, cluster=args.cluster, progress=True, **options.ranking(args))
