"""Options that several subcommands share, and what they turn into."""

import argparse
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli.paths import Definition, Input
from transformer_lens_bigram.errors import InputError

if TYPE_CHECKING:
    from transformer_lens_bigram.model.anatomy import Model

PATTERN_HELP = (
    "calibrated, fl, flqk, mlp, second, first-two, direct, blocks:0,2, "
    "flqk:threshold=0.5,norm,scale, FILE.py:FUNCTION or the file of a fitted pattern"
)
READ_OUT_HELP = f"{PATTERN_HELP}; or the real model: untouched, after-bos, averaged[:CORPUS]"


def whole(text: str, least: int = 0) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(
            f"expected a whole number of {least} or more, not {text!r}"
        )
    return int(text)


def count(text: str) -> int:
    return whole(text, 1)


def share(text: str) -> float:
    try:
        if 0 <= (value := float(text)) <= 1:
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number from 0 to 1, not {text!r}")


def given(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """The options that the user set, so that the function's own defaults hold for the rest."""
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def add_model(
    parser: argparse.ArgumentParser,
    *,
    weights: bool = True,
    help: str = "a Hugging Face name, such as gpt2, or a folder",
) -> None:
    parser.add_argument("model", type=Input, help=help)
    group = parser.add_argument_group("model")
    group.add_argument("--tokenizer", type=Input, help="its name or folder, if the model has none")
    group.add_argument("--revision", help="a branch, tag or commit on the hub")
    group.add_argument(
        "--trust-remote-code", action="store_true", help="run Python code that the model ships"
    )
    if not weights:
        return
    group.add_argument(
        "--device",
        help="cpu, cuda, cuda:1, mps, or auto to spread and offload (default: cuda if any)",
    )
    group.add_argument(
        "--dtype",
        choices=["float32", "float64", "bfloat16", "float16", "int8", "int4"],
        help="fewer bits change the rankings (default: float32)",
    )


def add_more_models(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--also",
        type=Input,
        nargs="+",
        action="extend",
        default=[],
        metavar="MODEL",
        help="more models; then each gets a subfolder",
    )


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace the folder's results even if they are of another model, data or hooks",
    )


def add_cluster(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cluster",
        type=Definition,
        metavar="ADDRESS",
        help="work on Dask: a scheduler's address, or its file",
    )


def _loading(args: argparse.Namespace) -> dict[str, Any]:
    return given(args, ["tokenizer", "revision", "device", "dtype", "trust_remote_code"])


def load_model(args: argparse.Namespace, name: str | None = None) -> "Model":
    return tlb.load_model(name or args.model, **_loading(args))


def model_sources(args: argparse.Namespace) -> dict[str, "tlb.ModelSource"]:
    names = [args.model, *getattr(args, "also", ())]
    return {name: tlb.ModelSource(name, **_loading(args)) for name in names}


def add_words(
    parser: argparse.ArgumentParser, name: str, *, help: str, count: int | str = "+"
) -> None:
    # With nargs="*", argparse would refuse words that come after an option.
    words = parser.add_argument(
        name, nargs="+" if count == "*" else count, metavar="WORD", help=help
    )
    words.required = count != "*"
    reading = parser.add_mutually_exclusive_group()
    reading.add_argument("--exact", action="store_true", help="each WORD is a token's exact text")
    reading.add_argument("--ids", action="store_true", help="each WORD is a token's id")


def whole_numbers(words: list[str]) -> list[int]:
    if stray := [word for word in words if not word.isdecimal() or len(word) > 9]:
        raise InputError(f"With --ids, give whole numbers, not {stray[0]!r}.")
    return list(map(int, words))


def token_ids(model: "Model", words: list[str], args: argparse.Namespace) -> list[int]:
    from transformer_lens_bigram.model.tokens.vocabulary import vocabulary_of

    vocabulary = vocabulary_of(model)
    if args.ids:
        return list(map(vocabulary.id_of, whole_numbers(words)))
    if args.exact:
        return [vocabulary.id_of(word) for word in words]
    try:
        return [vocabulary.id_of_word(word) for word in words]
    except InputError as error:
        more = "; for several tokens, --phrases" if "phrases" in args else ""
        raise InputError(f"{error} For a part of a word, use --exact{more}.") from error


def words(model: "Model", given: list[str], args: argparse.Namespace) -> list[tuple[int, ...]]:
    """The tokens of words that may have several."""
    from transformer_lens_bigram.model.tokens.scripts import as_in_running_text
    from transformer_lens_bigram.model.tokens.vocabulary import vocabulary_of

    if args.ids:
        return [(token_id,) for token_id in token_ids(model, given, args)]
    return vocabulary_of(model).pieces_of(given if args.exact else map(as_in_running_text, given))


def add_ranking(
    parser: argparse.ArgumentParser, *, k: int, depth: bool = True, pattern: str | None = None
) -> None:
    usual = f"{READ_OUT_HELP} (default: calibrated)"
    parser.add_argument("--pattern", type=Definition, help=pattern or usual)
    parser.add_argument("-k", "--k", type=count, default=k, help=f"words to list (default: {k})")
    if depth:
        parser.add_argument("--depth", type=count, help="read out after so many blocks")
    add_batch_size(parser)


def add_batch_size(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--batch-size", type=count, help="tokens in each forward pass")


def add_value_bias(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--value-bias", action="store_true", help="context words: equation 13 as it is written"
    )


def ranking(args: argparse.Namespace) -> dict[str, Any]:
    names = ("pattern", "k", "depth", "batch_size")
    return given(args, (name for name in names if name in args))
