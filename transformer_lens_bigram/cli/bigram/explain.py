"""`tl-bigram explain`."""

import argparse
import sys
from typing import Any

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli import corpus_options, options, output
from transformer_lens_bigram.cli.paths import Input
from transformer_lens_bigram.report.runs.kinds import TABLES

_PARTS = TABLES["explanation"]
_ROWS_SHOWN = 5


def register(commands: Any) -> None:
    parser = commands.add_parser("explain", help="the heads and neurons behind one bigram")
    options.add_model(parser)
    options.add_words(parser, "words", count=2, help="the bigram, such as New York")
    parser.add_argument(
        "--corpus", type=Input, nargs="+", help="for contexts (default: text that the model writes)"
    )
    for name, meaning in {
        "contexts": "to rank on; as many others test the ranking (default: 16)",
        "neurons": "to ablate together (default: 50)",
    }.items():
        parser.add_argument(f"--{name}", dest=f"n_{name}", type=options.count, help=meaning)
    parser.add_argument(
        "--verify", type=options.whole, help="top neurons and heads to ablate singly (default: 5)"
    )
    parser.add_argument("--table", choices=_PARTS, help="to print whole (default: the top of each)")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    options.add_batch_size(parser)
    corpus_options.add_reading(parser)
    output.add_saving(parser)
    parser.set_defaults(run=_explain)


def _explain(args: argparse.Namespace) -> None:
    from transformer_lens_bigram.report.tables import render

    settings = options.given(args, ["n_contexts", "n_neurons", "verify", "seed", "batch_size"])
    with output.showing(args, "explanation") as show:
        model = options.load_model(args)
        (query,) = options.token_ids(model, args.words[:1], args)
        (follower,) = options.words(model, args.words[1:], args)
        if args.corpus:
            settings["contexts"] = corpus_options.counts(model, args, keep_tokens=True)
        why = tlb.explain_bigram(model, query, follower, progress=True, **settings)
        show(why, getattr(why, _PARTS[args.table or "ablations"]))
    if not (args.table or args.out or args.format):
        for table in (why.neurons, why.heads, why.side_effects):
            sys.stdout.write("\n" + render(table.head(_ROWS_SHOWN), "table"))
