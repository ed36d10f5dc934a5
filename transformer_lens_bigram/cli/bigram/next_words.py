"""`tl-bigram next` and `tl-bigram table`."""

import argparse
from typing import Any

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli import options, output
from transformer_lens_bigram.cli.paths import OutputFile
from transformer_lens_bigram.errors import InputError


def register(commands: Any) -> None:
    parser = commands.add_parser("next", help="the words that a model expects after each word")
    options.add_model(parser)
    options.add_words(parser, "words", help="a bare New means the word, that is, the token ' New'")
    options.add_ranking(parser, k=10)
    parser.add_argument(
        "--phrases",
        action="store_true",
        help="each WORD may be several tokens, which with no --pattern the untouched model reads",
    )
    parser.add_argument(
        "--whole",
        choices=["tokens", "characters", "words"],
        help="what to complete followers to (default: characters, after a non-ASCII word)",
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
    from transformer_lens_bigram.model.tokens.vocabulary import as_in_running_text

    if args.phrases and (args.ids or args.depth):
        raise InputError("--phrases reads text through every block. Leave out --ids and --depth.")
    model, settings = options.load_model(args), options.ranking(args) | {"whole": args.whole}
    if args.phrases:
        phrases = args.words if args.exact else list(map(as_in_running_text, args.words))
        words: tlb.NextWords = tlb.phrase_words(model, phrases, **settings)
    else:
        words = tlb.next_words(model, options.token_ids(model, args.words, args), **settings)
    output.emit(words.to_dataframe(), args)


def _table(args: argparse.Namespace) -> None:
    (model,) = options.model_sources(args).values()
    tlb.save_table(model, args.out, cluster=args.cluster, progress=True, **options.ranking(args))
