"""From this package's scoring to the authors', one difference at a time.

Each model's curves are kept in --out, and the tables and the figure are made from those alone.
So with no --treebank it only draws, and models can be added one by one.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import transformers

import transformer_lens_bigram as tlb
from experiments.probing import differences_summary
from experiments.probing.__main__ import MODELS
from experiments.probing.padded_trees import Extras, PaddedTrees, as_batched

GROUP = "dobj+nsubj"  # the one whose values were read off the authors' plots


class Run(NamedTuple):
    """Some probes, by whose `inputs` they read and how they were trained."""

    inputs: str
    recipe: str


def with_their_inputs(name: str) -> tuple[Any, range]:
    """The model as their code runs it, and the layers that it keeps."""
    blocks = (config := transformers.AutoConfig.from_pretrained(name)).num_hidden_layers
    model = tlb.load_model(name)
    if config.model_type != "bert":
        return model, range(blocks)
    # Their code gives every token the segment id 1.
    weights = getattr(model, "original_model", model).named_parameters()
    segments = next(weight.data for path, weight in weights if "token_type" in path)
    segments[0] = segments[1]
    return model, range(1, blocks + 1)


def curves_of(result: Any) -> Iterator[dict[str, Any]]:
    """UUAS by seed and layer, both pooled over arcs and averaged over sentences."""
    arcs, probes = result.arcs, result.scores[["seed", "layer"]].to_dict("records")
    found = pd.DataFrame(result.found.reshape(len(arcs), -1).astype(float))
    is_global, in_group = arcs["structure"] == "global", arcs["group"] == GROUP
    cells = {("all", "sentence"): arcs, ("all", "global"): arcs[is_global]}
    cells["all", "local"] = arcs[~is_global]
    cells |= {(GROUP, name): own for name, own in arcs[in_group].groupby("structure")}
    for (group, structure), own in cells.items():
        # Their code gives each of a sentence's local structures a score of its own.
        units = [own["sentence"], *([own["structure"]] if structure == "local" else [])]
        hits = found.loc[own.index]
        means = zip(probes, hits.mean(), hits.groupby(units).mean().mean(), strict=True)
        for probe, pooled, by_sentence in means:
            names = {"group": group, "structure": structure}
            yield names | probe | {"pooled": pooled, "by_sentence": by_sentence}


def scored(model: Any, probes: Any, test: Any, extras: list[Extras]) -> Any:
    return replace(probes, kind=PaddedTrees(test.sentences, extras)).evaluate(model, test)


def measure(name: str, args: argparse.Namespace) -> None:
    work, out = args.work / Path(name).name, args.out / Path(name).name
    curves, origins = [], []
    for run in (Run("ours", "fast"), Run("theirs", "fast"), Run("theirs", "paper")):
        ours = run.inputs == "ours"
        model, layers = (tlb.load_model(name), None) if ours else with_their_inputs(name)
        files = (args.treebank / f"{split}.conllu" for split in ("train", "dev", "test"))
        train, dev, test = (
            tlb.word_states(
                model, tlb.read_treebank(file, spaced=not ours), bos=ours, progress=True
            )
            for file in files
        )
        seeds = args.paper_seeds if run.recipe == "paper" else args.seeds
        options = {"layers": layers, "seeds": seeds, "recipe": run.recipe, "bos": ours}
        folder = work / "-".join(run)
        probes = tlb.train_probes(model, train, dev, **options, folder=folder, progress=True)
        trees = {
            "words": [Extras(False, False)] * len(test),
            "full stop": [Extras(True, False)] * len(test),
            "padding": as_batched(test.sentences),
        }
        for over, extras in trees.items():
            result = scored(model, probes, test, extras)
            curves += [run._asdict() | {"trees": over} | row for row in curves_of(result)]
        around = result.by_layer()[["layer", "root_to_origin", "displaced"]]
        origins.append(around.assign(**run._asdict()))
        if ours and args.pairs:
            agreement = agreement_effect(model, probes, args.pairs)
    out.mkdir(parents=True, exist_ok=True)
    tlb.save_csv(pd.DataFrame(curves).round(4), out / "curves.csv")
    tlb.save_csv(pd.concat(origins).round(3), out / "origin.csv")
    if args.pairs:
        tlb.save_csv(agreement.round(3), out / "agreement.csv")


def agreement_effect(model: Any, probes: Any, count: int) -> pd.DataFrame:
    """Our items have one length, which is that of their shortest. So all of them get padding."""
    result = tlb.evaluate_agreement(model, tlb.agreement_pairs(count), probes=probes, progress=True)
    states, tables = tlb.word_states(model, result.trees, cache=False), {}
    for over, extras in {"words": Extras(False, False), "padding": Extras(True, True)}.items():
        probed = scored(model, probes, states, [extras] * count)
        tables[over] = replace(result, probed=probed).differences(clamp=True)
    table = pd.concat(tables, names=["trees"]).reset_index("trees")
    return table[table["structure"].isin(["global", "local"])]


def main(argv: list[str] | None = None) -> None:
    prog = "python -m experiments.probing.differences"
    parser = argparse.ArgumentParser(prog=prog, description=__doc__)
    parser.add_argument("--treebank", type=Path, help="a folder that parse wrote")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--paper-seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--pairs", type=int, default=1000, help="agreement items, or 0 for none")
    parser.add_argument("--work", type=Path, default=Path("study"), help="for the probes")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args(argv)
    for name in args.models if args.treebank else ():
        measure(name, args)
    differences_summary.write(args.out, [Path(name).name for name in args.models], GROUP)


if __name__ == "__main__":
    main()
