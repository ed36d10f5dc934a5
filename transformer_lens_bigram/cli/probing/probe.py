"""`tl-bigram probe`."""

import argparse
import sys
from itertools import chain
from typing import Any

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli import options, output, treebank_options
from transformer_lens_bigram.cli.paths import Definition, Input, OutputFolder

SPLITS = ("train", "dev", "test")
_SETTINGS = (
    "recipe",
    "kind",
    "bos",
    "random_control",
    "clamp",
    "literal",
    "min_share",
    "cache",
    "cluster",
)


def register(commands: Any) -> None:
    parser = commands.add_parser("probe", help="where a model builds syntax, layer by layer")
    options.add_model(parser)
    for split in SPLITS:
        parser.add_argument(
            f"--{split}",
            type=Input,
            nargs="+",
            required=True,
            metavar="FILE",
            help=treebank_options.TREEBANK_HELP.format(split),
        )
    parser.add_argument(
        "--out",
        type=OutputFolder,
        dest="folder",
        required=True,
        metavar="DIR",
        help="for the probes, tables and figures; a stopped run goes on from it",
    )
    several: dict[str, Any] = {"type": treebank_options.numbers, "nargs": "+", "metavar": "N"}
    parser.add_argument("--layers", **several, help="such as 0-8 or 2,8,12 (default: all)")
    parser.add_argument("--seeds", **several, default=[[1]], help="such as 1-5 (default: 1)")
    parser.add_argument("--recipe", choices=["fast", "paper"], default="fast", help="default: fast")
    parser.add_argument(
        "--kind",
        type=Definition,
        default="cumulative",
        help="cumulative (the default), single, depth, labelled, depprobe, tags, tags:FEATURE, "
        "tags:FILE.py:FUNCTION or FILE.py:CLASS",
    )
    parser.add_argument(
        "--no-bos", dest="bos", action="store_false", help="give a causal model no BOS token"
    )
    parser.add_argument(
        "--random-control",
        action="store_true",
        help="also probe random weights: twice the time and space",
    )
    treebank_options.add_estimator(parser)
    parser.add_argument(
        "--min-share",
        type=options.share,
        default=0.1,
        help="of the sentences, for a group to get Expected Layers (default: 0.1)",
    )
    options.add_more_models(parser)
    options.add_cluster(parser)
    output.add_format(parser)
    treebank_options.add_cache(parser)
    treebank_options.add_reading(parser)
    parser.set_defaults(run=_probe)


def _probe(args: argparse.Namespace) -> None:
    from transformer_lens_bigram.report.tables import render_first

    sources = {split: getattr(args, split) for split in SPLITS}
    train, dev, test = (treebank_options.read(files, args) for files in sources.values())
    settings = options.given(args, _SETTINGS)
    settings |= {"seeds": chain(*args.seeds), "sources": sources}
    settings["layers"] = args.layers and chain(*args.layers)
    models = options.model_sources(args)
    runs = tlb.run_probing(models, train, dev, test, args.folder, progress=True, **settings)
    shown = [_tables(run, args) for run in runs.values()]
    tables = [dict(zip(runs, same, strict=True)) for same in zip(*shown, strict=False)]
    sys.stdout.write(render_first(list(map(output.stacked, tables)), args.format))


def _tables(run: "tlb.ProbeRun", args: argparse.Namespace) -> list[Any]:
    from transformer_lens_bigram.report.figures.probing import most_frequent

    tables, result = [run.to_dataframe()], run.scores
    if isinstance(result, tlb.ProbeEvaluation) and result.has_expected_layers:
        settings = options.given(args, ["clamp", "literal", "min_share"])
        tables += [most_frequent(result.expected_layers(**settings)), result.global_lag(**settings)]
    return tables
