"""`tl-bigram transfer`."""

import argparse
from typing import Any

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli import options, output, treebank_options
from transformer_lens_bigram.cli.paths import Input, Results
from transformer_lens_bigram.errors import InputError


def register(commands: Any) -> None:
    parser = commands.add_parser("transfer", help="score saved probes on other treebanks")
    options.add_model(parser)
    named: dict[str, Any] = {"nargs": 2, "action": "append", "required": True}
    parser.add_argument(
        "--probes", type=Results, metavar=("NAME", "DIR"), help="may be repeated", **named
    )
    parser.add_argument(
        "--test", type=Input, metavar=("NAME", "TREEBANK"), help="may be repeated", **named
    )
    output.add_saving(parser)
    treebank_options.add_saved_probes(parser)
    treebank_options.add_cache(parser)
    treebank_options.add_reading(parser)
    parser.set_defaults(run=_transfer)


def _transfer(args: argparse.Namespace) -> None:
    probes = {str(name): tlb.load_probes(path, kind=args.kind) for name, path in args.probes}
    tests = {str(name): treebank_options.read([source], args) for name, source in args.test}
    if (len(probes), len(tests)) != (len(args.probes), len(args.test)):
        raise InputError("Give each --probes, and each --test, a name of its own.")
    with output.showing(args, "transfer") as show:
        model = options.load_model(args)
        if args.other_weights:
            probes = {name: own.for_model(model) for name, own in probes.items()}
        result = tlb.evaluate_transfer(model, probes, tests, cache=args.cache, progress=True)
        for_a_reader = output.form_of(args) in ("table", "latex")
        show(result, result.matrix().reset_index() if for_a_reader else result.table)
