"""The options by which a subcommand reads a corpus and a lexicon."""

import argparse
from typing import TYPE_CHECKING, Any

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli import options
from transformer_lens_bigram.cli.paths import Definition, Input

if TYPE_CHECKING:
    from transformer_lens_bigram.corpus.counts import BigramCounts
    from transformer_lens_bigram.corpus.lexicon import Lexicon

TEXT = ("encoding", "column", "markup")
TEXT_HELP = "text, JSON Lines or Parquet files, folders, globs or hf:NAME:CONFIG:SPLIT"
CORPUS_HELP = f"{TEXT_HELP}; or saved counts"


def add_text(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("reading the corpus")
    group.add_argument("--encoding", help="such as cp932 (default: utf-8)")
    group.add_argument("--column", help="the column of text (default: text)")
    group.add_argument(
        "--markup",
        choices=["auto", "none", "wikitext", "wikiextractor", "wrapped"],
        help="markup to take out, or wrapped to join hard-wrapped lines (default: auto)",
    )
    return group


def add_reading(parser: argparse.ArgumentParser) -> None:
    group = add_text(parser)
    group.add_argument(
        "--lowercase",
        action=argparse.BooleanOptionalAction,
        help="default: what the tokenizer's configuration says",
    )
    group.add_argument(
        "--segment", type=Definition, help="cut into words first: fugashi, none or FILE.py:FUNCTION"
    )


def add_lexicon(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--lexicon",
        type=Input,
        action="append",
        help="a word list, OMW .tab, Princeton index or wn id such as omw-ja; may be repeated",
    )
    parser.add_argument("--lexicon-encoding", default="utf-8", help="default: utf-8")


def lexicon(args: argparse.Namespace) -> "Lexicon | None":
    return tlb.read_lexicon(args.lexicon, encoding=args.lexicon_encoding) if args.lexicon else None


def reading(args: argparse.Namespace) -> dict[str, Any]:
    """The options of counting."""
    from transformer_lens_bigram.corpus.gathering import READING

    return options.given(args, READING)


def counts(tokenizer: Any, args: argparse.Namespace, *, keep_tokens: bool) -> "BigramCounts":
    """The sum of the saved counts and of all the text that `args.corpus` names."""
    from transformer_lens_bigram.corpus.gathering import gather_counts

    settings = reading(args) | {"cluster": getattr(args, "cluster", None)}
    return gather_counts(tokenizer, args.corpus, keep_tokens=keep_tokens, progress=True, **settings)


def add_corpus_or_samples(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "corpus", type=Input, nargs="*", help=f"{CORPUS_HELP} (default: text that the model writes)"
    )
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    add_lexicon(parser)
    add_reading(parser)


def counts_or_samples(model: Any, args: argparse.Namespace) -> "BigramCounts":
    if args.corpus:
        return counts(model.tokenizer, args, keep_tokens=False)
    return tlb.sample_counts(model, seed=args.seed, progress=True)
