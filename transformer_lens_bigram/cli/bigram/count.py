"""`tl-bigram count`."""

import argparse
from dataclasses import replace
from typing import Any

from transformer_lens_bigram.cli import corpus_options, options
from transformer_lens_bigram.cli.paths import Input, OutputFile


def register(commands: Any) -> None:
    parser = commands.add_parser("count", help="count a corpus's bigrams; loads no weights")
    options.add_model(parser, weights=False)
    parser.add_argument("corpus", type=Input, nargs="+", help=corpus_options.CORPUS_HELP)
    parser.add_argument(
        "--out", type=OutputFile, metavar="FILE", required=True, help="the counts file to write"
    )
    parser.add_argument(
        "--no-tokens",
        action="store_true",
        help="do not write FILE.tokens.parquet, which only the evaluation of context words needs",
    )
    options.add_cluster(parser)
    corpus_options.add_reading(parser)
    parser.set_defaults(run=_count)


def _count(args: argparse.Namespace) -> None:
    from transformer_lens_bigram.corpus.counts import FORMAT
    from transformer_lens_bigram.model.loading import tokenizer_for
    from transformer_lens_bigram.storage.tensors import require_replaceable

    require_replaceable(args.out, FORMAT)
    source = {"revision": args.revision, "trust_remote_code": args.trust_remote_code}
    tokenizer = tokenizer_for(args.model, args.tokenizer, source)
    counts = corpus_options.counts(tokenizer, args, keep_tokens=not args.no_tokens)
    (replace(counts, token_files=()) if args.no_tokens else counts).save(args.out)
    print(counts)
