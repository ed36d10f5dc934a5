"""Training a probe for every layer and seed, in a way that outlasts being killed."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from itertools import product
from typing import Any

import torch
import xxhash

from transformer_lens_bigram.errors import require_whole_numbers
from transformer_lens_bigram.model.anatomy import Model, device_of
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.tokens.unknown import require_mostly_known
from transformer_lens_bigram.probing.kinds.kind import ProbeKind, knowing
from transformer_lens_bigram.probing.kinds.names import Kind, kind_record, resolve_kind
from transformer_lens_bigram.probing.probes.batches import Examples
from transformer_lens_bigram.probing.probes.overlap import SEEN, sentence_keys
from transformer_lens_bigram.probing.probes.probe import in_groups
from transformer_lens_bigram.probing.probes.recipe import Recipe, resolve_recipe
from transformer_lens_bigram.probing.probes.resuming import SavedEpoch, require_same_run
from transformer_lens_bigram.probing.probes.trained import Probes
from transformer_lens_bigram.probing.probes.trainer import Trainer
from transformer_lens_bigram.probing.states.reader import (
    Cache,
    Layers,
    Readable,
    StateReader,
    checked_layers,
)
from transformer_lens_bigram.progress import progress_bar
from transformer_lens_bigram.storage.atomic import PathLike
from transformer_lens_bigram.storage.header import to_json
from transformer_lens_bigram.treebank.schemes import frequent_labels

MOST_SEED = 2**32 - 1
_BAR = "Probes: {percentage:3.0f}%|{bar}| [{elapsed}<{remaining}]"


@torch.inference_mode(False)
@torch.no_grad()
@borrows_model
def train_probes(
    model: Model,
    train: Readable,
    dev: Readable,
    *,
    layers: Layers = None,
    seeds: int | Iterable[int] = (1,),
    recipe: str | Recipe = "fast",
    kind: Kind = "cumulative",
    bos: bool = True,
    cache: Cache = None,
    folder: PathLike | None = None,
    progress: bool = False,
) -> Probes:
    """Train a probe for each layer and seed, and keep each one's best epoch on `dev`.

    Args:
        model: A masked or causal model.
        train: The sentences to train on, with their trees, or their `WordStates`.
        dev: The sentences that choose each probe's best epoch.
        layers: The layers to probe. By default all, which the Expected Layer needs.
        seeds: Each gets a probe for every layer.
        recipe: "fast", "paper" or a `Recipe`.
        kind: "cumulative" mixes the layers up to its own, and the rest read one. "single" and
            "depth" are Hewitt and Manning's. "labelled" and "depprobe" give labelled trees. "tags"
            is for UPOS, "tags:Number" for that feature, and `Tags` for any labels. Your own kind
            is a `ProbeKind`, or "file.py:Name" for one.
        bos: Whether a causal model reads a beginning-of-sequence token first.
        cache: The folder for word states, None for the usual one, or False to keep none.
        folder: Where to keep each epoch, so that the same call goes on from where it was stopped.
        progress: Whether to show progress bars.
    """
    reader = StateReader(model, bos=bos, cache=cache, progress=progress)
    layers = checked_layers(model, layers)
    seeds = require_whole_numbers("seeds", seeds, most=MOST_SEED)
    plan, kind, width = resolve_recipe(recipe), resolve_kind(kind), model.cfg.d_model
    settings = settings_of(plan, kind, bos)
    if folder is not None:
        require_same_run(folder, reader.origin, settings)
    states = reader.read([train, dev], layers_read(kind, layers), with_trees=kind.needs_trees)
    settings |= {"train": states[0].summary(), "dev": states[1].summary()}
    for part in states:
        require_mostly_known(part.unknown_share, "these sentences' words")
    if hooks := [*dict.fromkeys(name for part in states for name in part.origin.hooks)]:
        settings["hooks"] = hooks
    if learnt := json.loads(to_json(kind.learn(states[0].sentences))):
        settings["learnt"] = xxhash.xxh3_128_hexdigest(to_json(learnt).encode())
    kind = knowing(kind, learnt)
    settings["labels"] = frequent_labels(states[0].sentences)
    if folder is not None:
        for part in states:
            require_same_run(folder, part.origin, settings)
    device = device_of(model)
    examples = (
        Examples(states[0], kind, device, "training"),
        Examples(states[1], kind, device, "dev"),
    )

    probes, steps = [], plan.epochs(len(examples[0])) * plan.steps(len(examples[0]))
    total = len(seeds) * len(layers) * steps
    with progress_bar(progress, total=total, bar_format=_BAR) as bar:
        for seed, group in product(seeds, in_groups(layers, width, plan.rank_for(width))):
            trainer = Trainer(*examples, kind, plan, seed=seed, layers=group)
            saved = None if folder is None else SavedEpoch(folder, trainer, reader.origin, settings)
            end = bar.n + len(group) * steps
            while not trainer.finished:
                for stepped in trainer.epoch_steps():
                    bar.update(stepped)
                if saved:
                    saved.update()
            bar.update(end - bar.n)
            probes += trainer.probes()
    seen = {split: sentence_keys(part.sentences) for split, part in zip(SEEN, states, strict=True)}
    return Probes(tuple(probes), settings, reader.origin.model, seen, kind, learnt)


def settings_of(recipe: Recipe, kind: ProbeKind, bos: bool) -> dict[str, Any]:
    return kind_record(kind) | {"recipe": asdict(recipe), "bos": bool(bos)}


def layers_read(kind: ProbeKind, layers: list[int]) -> list[int]:
    return list(range(layers[-1] + 1)) if kind.cumulative else layers
