"""`tl-bigram evaluate`."""

import argparse
from typing import Any

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli import corpus_options, options, output
from transformer_lens_bigram.cli.paths import Definition, Input, OutputFolder
from transformer_lens_bigram.report.runs.kinds import TABLES, TASKS

_TASK_OF = {table: task for task in TASKS for table in TABLES[task]}
_SETTINGS = ("top_n", "seed", "batch_size", "longest", "min_sentences", "min_candidates")


def register(commands: Any) -> None:
    parser = commands.add_parser("evaluate", help="score patterns against a corpus, with controls")
    options.add_model(parser)
    parser.add_argument("corpus", type=Input, nargs="+", help=corpus_options.CORPUS_HELP)
    corpus_options.add_lexicon(parser)
    parser.add_argument(
        "--pattern",
        type=Definition,
        action="append",
        help=f"{options.READ_OUT_HELP}; may be repeated (default: the paper's and calibrated)",
    )
    parser.add_argument(
        "--table", choices=_TASK_OF, default="next", help="what to print (default: next)"
    )
    parser.add_argument(
        "--save", type=OutputFolder, metavar="DIR", help="write every table and figure here"
    )
    parser.add_argument(
        "--only", action="store_true", help="save only the task that --table belongs to"
    )
    options.add_overwrite(parser)
    options.add_more_models(parser)
    options.add_cluster(parser)
    for name, default, meaning in (
        ("queries", 1000, "frequent words to use"),
        ("pairs", 1000, "bigrams to consider for context words"),
        ("longest", 3, "words in the longest phrases"),
        ("min-sentences", 30, "sentences that a candidate must share with a bigram's first token"),
        ("min-candidates", 100, "candidates that a bigram must meet to be scored"),
    ):
        parser.add_argument(
            f"--{name}", type=options.count, default=default, help=f"{meaning} (default: {default})"
        )
    parser.add_argument(
        "--top-n", type=options.count, nargs="+", default=[10, 50, 100], metavar="N"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the bootstrap (default: 0)")
    parser.add_argument(
        "--no-in-context",
        dest="in_context",
        action="store_false",
        help="leave out that slow method",
    )
    options.add_batch_size(parser)
    options.add_value_bias(parser)
    corpus_options.add_reading(parser)
    output.add_output(parser)
    parser.set_defaults(run=_evaluate)


def _evaluate(args: argparse.Namespace) -> None:
    task = _TASK_OF[args.table]
    settings = options.given(
        args, [*_SETTINGS, "value_bias", "in_context", "overwrite", "cluster", "only"]
    )
    settings |= {"n_queries": args.queries, "n_pairs": args.pairs}
    settings |= {"lexicon": corpus_options.lexicon(args)} | corpus_options.reading(args)
    settings |= {"patterns": args.pattern} if args.pattern else {}
    models, part = options.model_sources(args), TABLES[task][args.table]
    found = tlb.run_evaluation(models, args.corpus, args.save, task=task, progress=True, **settings)
    tables = {model: getattr(results[task], part) for (model, _), results in found.items()}
    output.emit(output.stacked(tables), args)
