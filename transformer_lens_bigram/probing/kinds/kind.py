"""What a kind of probe must say of itself. Training, mixing layers and saving are done for it."""

import copy
import inspect
import linecache
import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np
import xxhash
from jaxtyping import Float
from torch import Tensor

from transformer_lens_bigram.treebank.sentence import Sentence

Parameters = dict[str, Tensor]
Scores = dict[str, Float[np.ndarray, "probe item"]]


class ProbeKind(ABC):
    """Subclass this to probe for something of your own.

    A probe multiplies each word's state by its `projection`, which gives the word's point. A kind
    says what those points should show, and how well they do. The probes of several layers are
    handled together, so points and parameters have a first axis over the probes.

    Attributes:
        cumulative: Whether the probe of layer k reads a learned mixture of layers 0 to k, or only
            layer k.
        needs_trees: Whether sentences must have heads.
        learnt: What `learn` gave. It is set before training, and saved with the probes.
    """

    cumulative: ClassVar[bool] = True
    needs_trees: ClassVar[bool] = True
    learnt: Mapping[str, Any] = MappingProxyType({})

    @property
    def name(self) -> str:
        """What results call this kind."""
        return type(self).__name__

    def learn(self, sentences: Sequence[Sentence]) -> dict[str, Any]:
        """What the kind must know of its data, such as the labels, in a form that JSON can hold.

        Args:
            sentences: The training sentences.
        """
        return {}

    def parameters(self, projection: Float[Tensor, "d_model rank"]) -> Parameters:
        """The weights that one probe starts from. By default, the projection alone.

        Args:
            projection: The recipe's random start. Keep it, or as many of its columns as you need,
                under the name "projection", and add any other weights beside it.
        """
        return {"projection": projection}

    @abstractmethod
    def targets(self, sentence: Sentence) -> Tensor:
        """What a probe should say of a sentence, in any shape that `loss` understands.

        Args:
            sentence: A sentence with its gold tree.
        """

    @abstractmethod
    def loss(
        self, points: Float[Tensor, "probe word rank"], targets: Tensor, parameters: Parameters
    ) -> Float[Tensor, " probe"]:
        """Each probe's loss on one sentence. Autograd gives its gradients.

        Args:
            points: The sentence's words in each probe's space.
            targets: What `targets` gave for the sentence, on the same device.
            parameters: The probes' weights, but for the projection.
        """

    @abstractmethod
    def scores(
        self,
        points: Float[Tensor, "probe sentence word rank"],
        sentences: Sequence[Sentence],
        parameters: Parameters,
    ) -> Scores:
        """Each measure's value for every item, such as a word or an arc. The main one comes first.

        Args:
            points: The words of some test sentences, all of one length, in each probe's space.
            sentences: Those sentences.
            parameters: The probes' weights, but for the projection.
        """

    def subspace(
        self, projection: Float[Tensor, "d_model rank"]
    ) -> Float[Tensor, "d_model column"]:
        """The columns of a trained `projection` that erasure removes. By default, all of them."""
        return projection

    def pooled(
        self, measure: str, by_length: Mapping[int, Float[np.ndarray, "probe item"]]
    ) -> Float[np.ndarray, " probe"]:
        """A measure over the whole test set. By default, the mean of its items.

        Args:
            measure: One of the names that `scores` gave.
            by_length: Its items, by the length of their sentences.
        """
        items = np.concatenate(list(by_length.values()), axis=1)
        return items.mean(1) if items.size else np.full(len(items), np.nan)


def knowing(kind: ProbeKind, learnt: Mapping[str, Any]) -> ProbeKind:
    """A copy, since the user's own instance may serve another treebank too."""
    own = copy.copy(kind)
    for name, _ in inspect.getmembers(type(own), lambda one: isinstance(one, cached_property)):
        vars(own).pop(name, None)
    vars(own)["learnt"] = learnt
    return own


def code_hash(kind: ProbeKind) -> str:
    """A hash of the files that define a kind, and of its own settings."""
    settings = {name: inspect.unwrap(v) for name, v in vars(knowing(kind, {})).items()}
    methods = (v for own in type(kind).__mro__[:-1] for v in vars(own).values())
    functions = [*methods, *settings.values()]
    files = {f.__code__.co_filename for f in functions if inspect.isfunction(f)}
    theirs = sorted(file for file in files if not Path(file).is_relative_to(Path(__file__).parent))
    linecache.checkcache()
    # Code that was typed at a prompt has no source, and so counts as new every time.
    sources = ["".join(linecache.getlines(file)) or uuid.uuid4().hex for file in theirs]
    # A function's own representation holds its address, which differs from run to run.
    shown = {name: getattr(value, "__qualname__", value) for name, value in settings.items()}
    return xxhash.xxh3_128_hexdigest(repr([sources, shown]).encode())
