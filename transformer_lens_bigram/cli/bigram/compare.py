"""`tl-bigram compare`."""

import argparse
import sys
from typing import Any

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli import corpus_options, options, output
from transformer_lens_bigram.cli.paths import Definition, Input
from transformer_lens_bigram.errors import InputError

_WORDS_SHOWN = 20


def register(commands: Any) -> None:
    parser = commands.add_parser("compare", help="models with each other, or with several corpora")
    options.add_model(parser)
    parser.add_argument("others", type=Input, nargs="*", metavar="MODEL", help="more models")
    parser.add_argument(
        "--corpus",
        type=Input,
        dest="corpora",
        action="append",
        help="give two or more, to ask which each model resembles; files, or saved counts",
    )
    parser.add_argument(
        "--pattern",
        type=Definition,
        action="append",
        help=f"{options.READ_OUT_HELP}; once, or once for each model "
        "(default: averaged, or with --corpus, calibrated)",
    )
    parser.add_argument("--words", nargs="+", help="compare the models on these alone")
    parser.add_argument("--queries", dest="n_queries", type=options.count, help="default: 1000")
    parser.add_argument("--seed", type=int, default=0, help="for thinning corpora (default: 0)")
    options.add_batch_size(parser)
    corpus_options.add_lexicon(parser)
    corpus_options.add_reading(parser)
    output.add_output(parser)
    parser.set_defaults(run=_compare)


def _compare(args: argparse.Namespace) -> None:
    names, patterns = (
        [args.model, *args.others],
        args.pattern or ["calibrated" if args.corpora else "averaged"],
    )
    if len(patterns) not in (1, len(names)):
        raise InputError(f"Give --pattern once, or once for each of the {len(names)} models.")
    if len(set(args.corpora or names)) < max(2, len(args.corpora or names)):
        raise InputError("Give two or more different models, or --corpus for each of two or more.")
    if args.words and (args.corpora or args.lexicon):
        raise InputError("--words goes with neither --corpus nor --lexicon. Leave one out.")
    patterns = patterns * (len(names) // len(patterns))
    settings = options.given(args, ["n_queries", "batch_size"])
    settings["lexicon"] = corpus_options.lexicon(args)
    (_with_corpora if args.corpora else _with_each_other)(args, names, patterns, settings)


def _with_each_other(
    args: argparse.Namespace, names: list[str], patterns: list[Any], settings: Any
) -> None:
    from transformer_lens_bigram.model.tokens.scripts import as_in_running_text
    from transformer_lens_bigram.report.tables import render_first

    models = {name: options.load_model(args, name) for name in names}
    words = args.words and list(map(as_in_running_text, args.words))
    result = tlb.compare_models(models, words, pattern=patterns, **settings)
    if args.out or args.format:
        output.emit(result.to_dataframe(), args)
    else:
        most = result.per_query.groupby(["model", "other"]).head(
            max(_WORDS_SHOWN, len(words or ()))
        )
        most = most.drop(columns=["pattern", "other_pattern"])  # the summary names them
        sys.stdout.write(render_first([result.summary, most], "table"))


def _with_corpora(
    args: argparse.Namespace, names: list[str], patterns: list[Any], settings: Any
) -> None:
    import pandas as pd

    tables = {}
    for name, pattern in zip(names, patterns, strict=True):
        model, corpora = options.load_model(args, name), {}
        for corpus in args.corpora:
            args.corpus = [corpus]
            corpora[corpus] = corpus_options.counts(model.tokenizer, args, keep_tokens=False)
        result = tlb.compare_corpora(model, corpora, pattern=pattern, seed=args.seed, **settings)
        tables[name] = result.to_dataframe()
    output.emit(pd.concat(tables, names=["model"]).reset_index("model"), args)
