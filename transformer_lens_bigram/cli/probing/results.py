"""`tl-bigram results`."""

import argparse
from typing import Any

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli import options, output, treebank_options
from transformer_lens_bigram.cli.paths import Definition, Results
from transformer_lens_bigram.errors import InputError


def register(commands: Any) -> None:
    parser = commands.add_parser("results", help="saved probes' scores, for any set of arcs")
    parser.add_argument("folder", type=Results, metavar="DIR", help="what probe wrote")
    parser.add_argument(
        "--by", type=Definition, help="a column such as relation or content, or FILE.py:FUNCTION"
    )
    parser.add_argument(
        "--sentences", type=Definition, metavar="FILE.py:FUNCTION", help="labels each sentence"
    )
    parser.add_argument(
        "--uuas", action="store_true", help="give UUAS by layer, and not the Expected Layer"
    )
    parser.add_argument(
        "--against", type=Results, metavar="DIR", help="test whether this other model differs"
    )
    treebank_options.add_estimator(parser)
    output.add_plot(parser)
    output.add_output(parser)
    parser.set_defaults(run=_results)


def _scores(folder: str) -> "tlb.ProbeEvaluation":
    found = tlb.load_results(folder, "probing")
    if isinstance(found, dict):
        raise InputError(f"{folder} holds several runs. Give one of {', '.join(found)} inside it.")
    scores = found.scores if isinstance(found, tlb.ProbeRun) else found
    if not isinstance(scores, tlb.ProbeEvaluation):
        raise InputError(
            f"{folder} has no results by arc, which only distance probes give. If version 0.1.0 "
            "saved it, run its probe command again, which reuses the probes."
        )
    return scores


def _results(args: argparse.Namespace) -> None:
    from transformer_lens_bigram.storage.user_code import load_definition, names_a_file

    if args.against and (args.by or args.sentences or args.uuas or args.plot):
        raise InputError("--against goes with none of --by, --sentences, --uuas and --plot.")
    if args.sentences and not names_a_file(args.sentences):
        raise InputError(f"--sentences takes FILE.py:FUNCTION, not {args.sentences}.")
    result, estimator = _scores(args.folder), options.given(args, ["clamp", "literal"])
    if args.against:
        output.emit(tlb.compare_probes(result, _scores(args.against), **estimator), args)
        return
    sentences = args.sentences and load_definition(args.sentences)
    by: Any = args.by or (None if sentences else "relation")
    by = load_definition(by) if by and names_a_file(by) else by and str(by)
    if args.uuas or not result.has_expected_layers:
        table = result.uuas_by(by, sentences=sentences)
    else:
        table = result.expected_layers_by(by, sentences=sentences, **estimator)
    if args.plot:
        result.plot_sets(table, args.plot)
    output.emit(table, args)
