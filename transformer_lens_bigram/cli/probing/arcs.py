"""`tl-bigram arcs`."""

import argparse
from dataclasses import replace
from typing import Any

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli import options, output, treebank_options
from transformer_lens_bigram.cli.paths import Input, OutputFolder, Results
from transformer_lens_bigram.errors import InputError


def register(commands: Any) -> None:
    parser = commands.add_parser("arcs", help="parse sentences with trained probes")
    options.add_model(parser)
    parser.add_argument(
        "probes", type=Results, help="the folder that probe wrote, or a file of probes"
    )
    parser.add_argument(
        "inputs",
        type=Input,
        nargs="+",
        metavar="SENTENCE",
        help="in quotes, with spaces between its words",
    )
    parser.add_argument(
        "--treebank",
        action="store_true",
        help="each SENTENCE is a treebank instead, whose gold arcs are shown too",
    )
    parser.add_argument("--sentence", type=options.count, metavar="N", help="only the Nth, from 1")
    parser.add_argument("--layer", type=int, help="default: that of lowest dev loss")
    parser.add_argument("--seed", type=int, help="default: the first")
    output.add_plot(parser)
    parser.add_argument(
        "--save", type=OutputFolder, metavar="DIR", help="keep every layer's trees here, for report"
    )
    treebank_options.add_saved_probes(parser)
    options.add_overwrite(parser)
    treebank_options.add_segment(parser)
    output.add_output(parser, "conllu")
    treebank_options.add_cache(parser)
    treebank_options.add_reading(parser)
    parser.set_defaults(run=_arcs)


def _arcs(args: argparse.Namespace) -> None:
    from transformer_lens_bigram.probing.kinds.labelled import LabelledTrees

    probes, first = tlb.load_probes(args.probes, kind=args.kind), args.sentence or 1
    sentences = treebank_options.read(args.inputs, args) if args.treebank else args.inputs
    if args.segment and args.treebank:
        raise InputError("A treebank's words are cut already. Leave out --segment.")
    if args.segment:
        sentences = tlb.segment(args.inputs, args.segment)
    is_labelled = isinstance(probes.require_kind(), LabelledTrees)
    if output.form_of(args) == "conllu" and not is_labelled:
        raise InputError("CoNLL-U needs heads and labels. Train probes with --kind labelled.")
    if is_labelled and args.save:
        raise InputError("--save keeps the trees of distance probes. Leave it out, or use --plot.")
    if first > len(sentences):
        raise InputError(f"--sentence must be from 1 to {len(sentences)}.")
    sentences = [sentences[first - 1]] if args.sentence else sentences
    if args.plot and len(sentences) > 1:
        raise InputError("--plot draws one sentence. Choose it with --sentence.")
    # A whole treebank's states are worth keeping, and `probe` may have left them there.
    cache = args.cache or (None if args.treebank and not args.sentence else False)
    model = options.load_model(args)
    probes = probes.for_model(model) if args.other_weights else probes
    if is_labelled:
        trees = probes.predict(model, sentences, layer=args.layer, seed=args.seed, cache=cache)
        _emit_labelled(trees, sentences, first, args)
        return
    parses = probes.parse(model, sentences, layer=args.layer, seed=args.seed, cache=cache)
    if args.save:
        titles = [f"sentence {first + place}" for place in range(len(sentences))]
        layouts = probes.layouts(model, sentences, seed=args.seed, titles=titles)
        tlb.save_results(layouts, args.save, overwrite=args.overwrite)
    if args.plot:
        parses.plot(args.plot)
    table = parses.to_dataframe()
    table["sentence"] += first
    output.emit(
        table if args.treebank else table.drop(columns=["predicted", "gold", "label"]), args
    )


def _emit_labelled(trees: list[Any], given: Any, first: int, args: argparse.Namespace) -> None:
    from transformer_lens_bigram.probing.analysis.parses import labelled_table
    from transformer_lens_bigram.report.figures import arc_diagram

    table = labelled_table(dict(enumerate(given, first)), trees)
    if args.plot:
        arc_diagram.labelled(table, "", args.plot)
    if output.form_of(args) == "conllu":
        numbered = ((str(number), tree) for number, tree in enumerate(trees, first) if tree)
        tlb.write_treebank([replace(t, sent_id=t.sent_id or n) for n, t in numbered], args.out)
    else:
        output.emit(table, args)
