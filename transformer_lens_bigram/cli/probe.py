"""`tl-bigram probe`."""

import argparse
import sys
from contextlib import ExitStack
from itertools import chain
from typing import Any

from transformer_lens_bigram.cli import options, output, treebank_options
from transformer_lens_bigram.cli.paths import Input, OutputFolder
from transformer_lens_bigram.report.runs.kinds import PROBING
from transformer_lens_bigram.storage.naming import folders_for

SPLITS = ("train", "dev", "test")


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
        choices=["cumulative", "single", "depth"],
        default="cumulative",
        help="single and depth are Hewitt and Manning's probes (default: cumulative)",
    )
    parser.add_argument(
        "--no-bos", dest="bos", action="store_false", help="give a causal model no BOS token"
    )
    parser.add_argument(
        "--random-control",
        action="store_true",
        help="also probe random weights: twice the time and space",
    )
    parser.add_argument("--clamp", action="store_true", help="Expected Layer: count no losses")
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
    from transformer_lens_bigram.probing.probes.training import settings_of
    from transformer_lens_bigram.probing.sweep import ProbePlan, probe_runs
    from transformer_lens_bigram.report.runs import probing as probe_run
    from transformer_lens_bigram.report.tables import render_first
    from transformer_lens_bigram.treebank.sentence import treebank_hash

    models, sources = options.model_sources(args), {split: getattr(args, split) for split in SPLITS}
    treebanks = [treebank_options.read(files, args) for files in sources.values()]
    seeds, layers = list(chain(*args.seeds)), args.layers and list(chain(*args.layers))
    extent = {"seeds": seeds, "controls": [probe_run.CONTROL] * args.random_control}
    identity = probe_run.identity_of(
        settings_of(args.recipe, args.kind, args.bos), list(map(treebank_hash, treebanks))
    )
    settings = {name: getattr(args, name) for name in ("recipe", "kind", "bos", "cache")}
    settings["layers"], outs, shown = layers, {}, {}
    with ExitStack() as stack:
        for model, folder in folders_for(args.folder, models).items():
            outs[model] = stack.enter_context(PROBING.claim(folder))
            outs[model].held.require(identity)
            probe_run.require_no_loss(outs[model], extent | ({"layers": layers} if layers else {}))
        held = {model: out.held for model, out in outs.items()}
        plan = ProbePlan(seeds, args.random_control, args.folder, True, settings, held)
        for model, run in probe_runs(models, treebanks, plan, args.cluster):
            # A run is saved before its control too, unless that would displace an earlier one.
            if outs[model].before.get("controls") and not run.control:
                continue
            shown[model] = probe_run.save(
                outs[model], run, sources, clamp=args.clamp, min_share=args.min_share
            )
    tables = [dict(zip(shown, same, strict=True)) for same in zip(*shown.values(), strict=False)]
    sys.stdout.write(render_first(list(map(output.stacked, tables)), args.format))
