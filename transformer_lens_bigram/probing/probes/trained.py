"""Trained probes: using, saving and loading them."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
from jaxtyping import Float
from torch import Tensor

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.anatomy import Model, device_of
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.hooking import hooks_record
from transformer_lens_bigram.model.identity import ModelIdentity, identify
from transformer_lens_bigram.model.residuals import require_readable
from transformer_lens_bigram.model.tokens.unknown import require_mostly_known
from transformer_lens_bigram.probing.analysis.arcs import gold_arcs
from transformer_lens_bigram.probing.analysis.evaluation import ProbeEvaluation
from transformer_lens_bigram.probing.analysis.layer_scores import LayerScores
from transformer_lens_bigram.probing.analysis.layouts import Layouts, laid_out
from transformer_lens_bigram.probing.analysis.parses import Edge, Parses
from transformer_lens_bigram.probing.analysis.trees import predicted_trees
from transformer_lens_bigram.probing.kinds.kind import ProbeKind, knowing
from transformer_lens_bigram.probing.kinds.labelled import LabelledTrees
from transformer_lens_bigram.probing.kinds.names import KINDS, Kind, kind_record, resolve_kind
from transformer_lens_bigram.probing.kinds.structural import (
    DepthProbe,
    DistanceProbe,
    exact_distances,
    squared_norms,
)
from transformer_lens_bigram.probing.probes.overlap import SEEN, overlap_notes, overlap_of
from transformer_lens_bigram.probing.probes.probe import Probe, in_groups, project
from transformer_lens_bigram.probing.probes.recipe import with_current_recipe
from transformer_lens_bigram.probing.probes.scoring import score
from transformer_lens_bigram.probing.states.reader import Cache, Readable, StateReader
from transformer_lens_bigram.probing.states.word_states import WordStates
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike, absolute
from transformer_lens_bigram.storage.header import Format
from transformer_lens_bigram.storage.tensors import load_tensors, require_replaceable, save_tensors
from transformer_lens_bigram.storage.user_code import names_a_file
from transformer_lens_bigram.treebank.sentence import Sentence, treebank_hash

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

FORMAT = Format("probes", version=1)
FILE_NAME = "probes.safetensors"

_RECORD = ("seed", "layer", "epochs", "dev_loss")
_WEIGHTS = ("projection", "mixing")
_OVERRIDE = "to read this one all the same, give --other-weights (probes.for_model(model))"
_KEY = "seed{seed}.layer{layer}.{}"


@dataclass(frozen=True, eq=False, repr=False)
class Probes(Result):
    """A trained probe for each seed and layer, in that order, tied to the model that it read.

    Where a method takes `layer` and `seed`, the defaults are the first seed and its layer of lowest
    dev loss. A sentence that the model cannot read gives None.

    Attributes:
        settings: The kind, the recipe and the data of the training.
        seen: A key for each training and each dev sentence, to notice them in a test set.
        kind: The `ProbeKind`, or None for one of your own that was not given to `load_probes`.
        learnt: What the kind learnt of the training sentences, such as their labels.
    """

    probes: tuple[Probe, ...]
    settings: dict[str, Any]
    model: ModelIdentity
    seen: dict[str, Tensor]
    kind: ProbeKind | None
    learnt: dict[str, Any] = field(default_factory=dict)

    @property
    def seeds(self) -> list[int]:
        """The seeds that have probes, in order."""
        return sorted({probe.seed for probe in self.probes})

    @property
    def layers(self) -> list[int]:
        """The layers that have probes, in order."""
        return sorted({probe.layer for probe in self.probes})

    def __repr__(self) -> str:
        kind, recipe = self.settings["kind"], self.settings["recipe"]["name"]
        extent = f"layers {self.layers}, seeds {self.seeds}"
        return f"Probes({self.model.name}, {kind}, {recipe} recipe, {extent})"

    def to_dataframe(self) -> pd.DataFrame:
        """How long each probe trained, and its best loss on the dev sentences."""
        return pd.DataFrame(self._records())

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Draw each probe's loss on the dev sentences, and save that to any `path`."""
        table = self.to_dataframe()
        table["seed"] = "seed " + table["seed"].astype(str)
        return self._dots(table, path, label="layer", value="dev_loss", panel="seed")

    def probe(self, *, layer: int | None = None, seed: int | None = None) -> Probe:
        """The probe of one `layer` and `seed`, with its `projection` and its `mixing` of layers."""
        wanted = self.seeds[0] if seed is None else seed
        matches = [p for p in self.probes if p.seed == wanted and layer in (None, p.layer)]
        if not matches:
            raise InputError(f"Choose a layer from {self.layers} and a seed from {self.seeds}.")
        return min(matches, key=lambda probe: probe.dev_loss)

    def for_model(self, model: Model) -> "Probes":
        """The same probes, to read another `model` of the same sizes, such as an ablated one."""
        require_readable(model)
        self.model.require_same_sizes(other := identify(model), "These probes")
        origin = {"trained_on": {"name": self.model.name, "digest": self.model.digest}}
        return replace(self, model=other, settings=origin | self.settings)

    def distances(
        self,
        model: Model,
        sentences: Readable,
        *,
        layer: int | None = None,
        seed: int | None = None,
        cache: Cache = False,
    ) -> list[Float[Tensor, "word word"] | None]:
        """The squared distances between each sentence's words, punctuation included.

        Args:
            model: The model that the probes were trained on.
            sentences: Sentences as `word_states` takes them, or their `WordStates`.
            layer: The layer of the probe to use.
            seed: The seed of the probe to use.
            cache: The folder for word states, None for the usual one, or False to keep none.
        """
        self.require_kind(DistanceProbe)
        probe = self.probe(layer=layer, seed=seed)
        return self._each(model, sentences, probe, cache, lambda p, _: exact_distances(p))[1]

    def depths(
        self,
        model: Model,
        sentences: Readable,
        *,
        layer: int | None = None,
        seed: int | None = None,
        cache: Cache = False,
    ) -> list[Float[Tensor, " word"] | None]:
        """Each word's squared norm, which a depth probe makes its depth in the tree.

        `model`, `sentences`, `layer`, `seed` and `cache` are as in `distances`.
        """
        self.require_kind(DepthProbe)
        probe = self.probe(layer=layer, seed=seed)
        return self._each(model, sentences, probe, cache, lambda p, _: squared_norms(p).cpu())[1]

    def parse(
        self,
        model: Model,
        sentences: Readable,
        *,
        layer: int | None = None,
        seed: int | None = None,
        cache: Cache = False,
    ) -> Parses:
        """Each sentence's minimum spanning tree, over the words that are not punctuation.

        `model`, `sentences`, `layer`, `seed` and `cache` are as in `distances`.
        """
        self.require_kind(DistanceProbe)
        probe = self.probe(layer=layer, seed=seed)
        return Parses(*self._each(model, sentences, probe, cache, _edges), probe.seed, probe.layer)

    def predict(
        self,
        model: Model,
        sentences: Readable,
        *,
        layer: int | None = None,
        seed: int | None = None,
        cache: Cache = False,
    ) -> list[Sentence | None]:
        """The sentences with a labelled probe's head and relation for every word.

        `model`, `sentences`, `layer`, `seed` and `cache` are as in `distances`.
        """
        kind = cast(LabelledTrees, self.require_kind(LabelledTrees))
        probe = self.probe(layer=layer, seed=seed)

        def trees(points: Tensor, some: list[Sentence]) -> list[Sentence]:
            weights = {name: own[None].to(points.device) for name, own in probe.parameters.items()}
            return kind.predictions(points[None], some, weights)

        return self._each(model, sentences, probe, cache, trees)[1]

    @borrows_model
    def layouts(
        self,
        model: Model,
        sentences: Readable | Mapping[str, Any],
        *,
        seed: int | None = None,
        titles: Sequence[str] = (),
    ) -> Layouts:
        """Lay each sentence's words out on a plane, by their predicted distances at each layer.

        Args:
            model: The model that the probes were trained on.
            sentences: The sentences, or a dictionary of them whose keys serve as the `titles`.
            seed: The seed of the probes to use.
            titles: A different title for each sentence. By default, they are numbered.
        """
        self.require_kind(DistanceProbe)
        probes = tuple(self.probe(layer=layer, seed=seed) for layer in self.layers)
        if isinstance(sentences, Mapping):
            titles, sentences = list(sentences), list(sentences.values())
        states, tables = self.states(model, sentences, _read_by(probes), False), {}
        titles = titles or [f"sentence {n + 1}" for n in range(len(states))]
        if not len(set(titles)) == len(titles) == len(states):
            raise InputError(f"Give each of the {len(states)} sentences a title of its own.")
        for members, points in project(probes, states, device_of(model)):
            distances = exact_distances(points).numpy().swapaxes(0, 1)
            for index, squared in zip(members, distances, strict=True):
                if not all((sentence := states.sentences[index]).punctuation):
                    tables[index] = laid_out(titles[index], sentence, self.layers, squared)
        if not tables:
            raise InputError("No sentence can be drawn: each is skipped, or has no word.")
        table = pd.concat([tables[index] for index in sorted(tables)], ignore_index=True)
        table.insert(1, "seed", probes[0].seed)
        made = {"sentences": treebank_hash(states.sentences), "unknown_share": states.unknown_share}
        return Layouts(table, self._provenance(states) | made)

    @borrows_model
    def evaluate(
        self, model: Model, sentences: Readable, *, cache: Cache = None, progress: bool = False
    ) -> LayerScores:
        """Score every probe against gold trees. Distance probes give a `ProbeEvaluation`.

        Args:
            model: The model that the probes were trained on.
            sentences: Test sentences with their trees, or their `WordStates`.
            cache: The folder for word states, None for the usual one, or False to keep none.
            progress: Whether to show progress bars.
        """
        kind, table = self.require_kind(), self.to_dataframe()[["seed", "layer"]]
        states = self.states(
            model, sentences, _read_by(self.probes), cache, progress, kind.needs_trees
        )
        require_mostly_known(states.unknown_share, "these sentences' words")
        overlap = overlap_of(states.sentences, self.seen, self.settings)
        provenance = self._provenance(states) | {"test": states.summary(), "overlap": overlap}
        provenance["best_layer"] = self.probe().layer
        for note in overlap_notes(overlap, len(states)):
            logger.warning(note)
        arcs = gold_arcs(states.sentences, states.kept if isinstance(kind, DistanceProbe) else ())
        if not states.kept or (isinstance(kind, DistanceProbe) and arcs.empty):
            raise InputError(
                "No sentence can be scored: each is skipped, or has no arc between words."
            )
        groups = in_groups(self.probes, *self.probes[0].projection.shape)
        scored = [score(kind, group, states, device_of(model)) for group in groups]
        table = table.join(pd.concat([one.table for one in scored], ignore_index=True))
        if table.iloc[:, 2].isna().all():
            raise InputError(f"These sentences have nothing for {kind.name} to score. Give others.")
        if not isinstance(kind, DistanceProbe):
            return LayerScores(table, states.skipped, provenance)
        table["chain_uuas"] = (arcs["length"] == 1).mean()
        found = np.concatenate([one.by_arc(arcs) for one in scored], axis=1)
        found = found.reshape(len(arcs), len(self.seeds), len(self.layers))
        return ProbeEvaluation(table, states.skipped, provenance, arcs, found, states.sentences)

    def _provenance(self, states: WordStates) -> dict[str, Any]:
        hooks = dict.fromkeys([*self.settings.get("hooks", ()), *states.origin.hooks])
        return {"model": self.model.record(), "settings": self.settings} | hooks_record(list(hooks))

    def save(self, path: PathLike) -> None:
        """Write the probes to the file `path`, or to probes.safetensors if that is a folder."""
        require_replaceable(_file(path), FORMAT)
        tensors = {
            _KEY.format(name, **vars(probe)): getattr(probe, name)
            for probe in self.probes
            for name in _WEIGHTS
        }
        tensors |= {
            _KEY.format(f"own.{name}", **vars(probe)): value
            for probe in self.probes
            for name, value in probe.parameters.items()
        }
        tensors |= {f"seen.{split}": keys for split, keys in self.seen.items()}
        save_tensors(
            _file(path),
            FORMAT,
            tensors,
            probes=self._records(),
            settings=self.settings,
            learnt=self.learnt,
            model=self.model.record(),
        )

    def _records(self) -> list[dict[str, Any]]:
        return [{name: getattr(probe, name) for name in _RECORD} for probe in self.probes]

    def require_kind(self, wanted: type = ProbeKind) -> ProbeKind:
        """The probes' kind, if it is `wanted` or a subclass of it."""
        name = self.settings["kind"]
        if self.kind is None:
            option = re.sub("^(tags:)?", r"\1FILE.py:", name)
            raise InputError(
                f"These probes are of the kind {name}. Give it again with --kind {option} "
                "(kind= of load_probes)."
            )
        if not isinstance(self.kind, wanted):
            needed = " or ".join(own for own, kind in KINDS.items() if issubclass(kind, wanted))
            raise InputError(f"This needs {needed} probes, and these are {name}.")
        return self.kind

    def states(
        self,
        model: Model,
        sentences: Readable,
        layers: list[int],
        cache: Cache,
        progress: bool = False,
        with_trees: bool = False,
    ) -> WordStates:
        """The sentences' states, if the model is the one that the probes read."""
        reader = StateReader(model, bos=self.settings["bos"], cache=cache, progress=progress)
        self.model.require_same_streams(reader.origin.model, "These probes", remedy=_OVERRIDE)
        return reader.read([sentences], layers, with_trees=with_trees)[0]

    @borrows_model
    def _each(
        self,
        model: Model,
        sentences: Readable,
        probe: Probe,
        cache: Cache,
        predict: Callable[[Tensor, list[Sentence]], Any],
    ) -> tuple[list[Sentence], list[Any]]:
        states = self.states(model, sentences, list(probe.reads), cache)
        results: list[Any] = [None] * len(states)
        for members, points in project([probe], states, device_of(model)):
            predictions = predict(points[0], [states.sentences[index] for index in members])
            for index, prediction in zip(members, predictions, strict=True):
                results[index] = prediction
        return states.sentences, results


def _read_by(probes: Sequence[Probe]) -> list[int]:
    return sorted({layer for probe in probes for layer in probe.reads})


def _edges(
    points: Float[Tensor, "sentence word rank"], sentences: list[Sentence]
) -> Iterator[list[Edge]]:
    trees = predicted_trees(exact_distances(points)[None].numpy(), sentences)[0]
    for sentence, parents in zip(sentences, trees, strict=True):
        ids = [word for word, mark in enumerate(sentence.punctuation, start=1) if not mark]
        ends = ((ids[place], ids[parents[place]]) for place in range(1, len(ids)))
        yield sorted((min(pair), max(pair)) for pair in ends)


def _file(path: PathLike) -> PathLike:
    return absolute(path) / FILE_NAME if absolute(path).is_dir() else path


def load_probes(path: PathLike, model: Model | None = None, *, kind: Kind | None = None) -> Probes:
    """Open saved probes. They refuse any model but the one that they were trained on.

    Args:
        path: Their file, or the folder of a run.
        model: A model to check them against now, and not only at their first use.
        kind: Your own `ProbeKind`, if they are of one, since a file never runs code.
    """
    tensors, fields = load_tensors(_file(path), FORMAT)
    trained_on = ModelIdentity(**fields["model"])
    if model is not None:
        require_readable(model)
        trained_on.require_same_streams(identify(model), f"The probes in {path}", remedy=_OVERRIDE)
    probes = []
    for record in fields["probes"]:
        weights = {name: tensors[_KEY.format(name, **record)] for name in _WEIGHTS}
        own = _KEY.format("own.", **record)
        others = {key.removeprefix(own): t for key, t in tensors.items() if key.startswith(own)}
        probes.append(Probe(**record | weights, parameters=others))
    seen = {split: tensors[key] for split in SEEN if (key := f"seen.{split}") in tensors}
    settings = with_current_recipe(fields["settings"])
    found, learnt = _saved_kind(settings, kind), fields.get("learnt", {})
    return Probes(
        tuple(probes), settings, trained_on, seen, found and knowing(found, learnt), learnt
    )


def _saved_kind(settings: dict[str, Any], given: Kind | None) -> ProbeKind | None:
    """A file names the user's own kind, but never makes us run its code."""
    if given is None:
        is_theirs = "kind_code" in settings or names_a_file(settings["kind"])
        return None if is_theirs else resolve_kind(settings["kind"])
    kind = resolve_kind(given)
    if (name := kind_record(kind)["kind"]) != settings["kind"]:
        raise InputError(f"These probes are of the kind {settings['kind']}, not {name}.")
    return kind
