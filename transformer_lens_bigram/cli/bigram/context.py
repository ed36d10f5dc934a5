"""`tl-bigram context`, `related` and `previous`: the commands that rank candidate words."""

import argparse
from typing import Any

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli import corpus_options, options, output
from transformer_lens_bigram.cli.paths import Input
from transformer_lens_bigram.errors import InputError

_GRADIENT = f"for the method gradient: {options.PATTERN_HELP} (default: calibrated)"


def register(commands: Any) -> None:
    parser = commands.add_parser("context", help="the context words that choose a bigram")
    _add_candidates(parser, "bigrams, two words each: New York United States", _GRADIENT)
    _add_method(parser)
    parser.set_defaults(run=_context, read_candidates=options.words)

    parser = commands.add_parser("related", help="the words that go with each word")
    _add_candidates(parser, "a bare violin means the word", _GRADIENT)
    _add_method(parser)
    parser.add_argument("--link", help="the word that joins the two (default: and, or と)")
    parser.set_defaults(run=_related, read_candidates=options.words)

    parser = commands.add_parser("previous", help="the words that lead to each word")
    _add_candidates(parser, "a bare York means the word", None)
    parser.set_defaults(run=_previous, read_candidates=options.token_ids)


def _add_candidates(parser: argparse.ArgumentParser, words: str, pattern: str | None) -> None:
    options.add_model(parser)
    options.add_words(parser, "words", help=words)
    options.add_ranking(parser, k=10, depth=False, pattern=pattern)
    parser.add_argument(
        "--corpus",
        type=Input,
        nargs="+",
        help="take its frequent words as the candidates, not all words",
    )
    parser.add_argument("--candidates", nargs="+", metavar="WORD", help="rank these alone")
    parser.add_argument("--queries", type=options.count, default=1000, help="how many of them")
    corpus_options.add_lexicon(parser)
    corpus_options.add_reading(parser)
    output.add_output(parser)


def _add_method(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--method",
        choices=["in-context", "gradient", "embedding"],
        help="default: in-context, or the paper's gradient if there is a --pattern",
    )
    parser.add_argument(
        "--template", help="in-context: the text around a candidate, as in 'The {},'"
    )
    parser.add_argument(
        "--shortlist",
        type=options.count,
        metavar="N",
        help="in-context: candidates to try (default: a fifth of them, from 200 to 1000)",
    )
    options.add_value_bias(parser)


def _inputs(args: argparse.Namespace) -> tuple[Any, Any, "tlb.BigramCounts | None"]:
    """The model, the candidates, and the counts that they came from."""
    from transformer_lens_bigram.model.tokens.vocabulary import vocabulary_of
    from transformer_lens_bigram.model.tokens.words import WordForms

    if args.candidates and (args.corpus or args.lexicon):
        raise InputError("--candidates goes with neither --corpus nor --lexicon. Leave one out.")
    lexicon, model = corpus_options.lexicon(args), options.load_model(args)
    options.words(model, args.words, args)  # a typo fails before the counting
    if args.candidates:
        return model, args.read_candidates(model, args.candidates, args), None
    if args.corpus:
        counts = corpus_options.counts(model.tokenizer, args, keep_tokens=False)
        return model, tlb.select_queries(counts, lexicon=lexicon, n=args.queries), counts
    if not lexicon:
        return model, None, None
    candidates = WordForms(vocabulary_of(model).texts).word_mask(lexicon).nonzero()[0]
    if len(candidates) == 0:
        raise InputError(f"No token is a lemma of {lexicon.name}. Check its language.")
    return model, candidates, None


def _settings(args: argparse.Namespace) -> dict[str, Any]:
    names = ["method", "template", "shortlist", "value_bias"]
    return options.ranking(args) | options.given(args, names)


def _context(args: argparse.Namespace) -> None:
    if len(args.words) % 2:
        raise InputError(f"A bigram is two words, but {args.words[-1]!r} has no second.")
    model, candidates, _ = _inputs(args)
    firsts = options.token_ids(model, args.words[::2], args)
    pairs = list(zip(firsts, options.words(model, args.words[1::2], args), strict=True))
    output.emit(tlb.context_words(model, pairs, candidates, **_settings(args)).to_dataframe(), args)


def _related(args: argparse.Namespace) -> None:
    model, candidates, _ = _inputs(args)
    ids = options.words(model, args.words, args)
    link = options.token_ids(model, [args.link], args)[0] if args.link else None
    found = tlb.related_words(model, ids, candidates, link=link, **_settings(args))
    output.emit(found.to_dataframe(), args)


def _previous(args: argparse.Namespace) -> None:
    model, candidates, counts = _inputs(args)
    ids = options.words(model, args.words, args)
    found = tlb.previous_words(model, ids, candidates, counts=counts, **options.ranking(args))
    output.emit(found.to_dataframe(), args)
