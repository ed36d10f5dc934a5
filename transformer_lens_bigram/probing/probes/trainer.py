"""Training the probes of several layers, for one seed, in shared passes over the states."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.optim.adam import adam

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.fast.memory import MemoryPool
from transformer_lens_bigram.probing.kinds.kind import Parameters, ProbeKind
from transformer_lens_bigram.probing.probes.batches import Examples, PackedSentences
from transformer_lens_bigram.probing.probes.graphs import Graphed
from transformer_lens_bigram.probing.probes.objective import Objective, has_the_papers_loss
from transformer_lens_bigram.probing.probes.probe import Probe
from transformer_lens_bigram.probing.probes.recipe import Recipe
from transformer_lens_bigram.probing.probes.resident import resident_copy
from transformer_lens_bigram.probing.probes.scales import (
    dimension_gains,
    layer_scales,
    sample_words,
)

_Batch = PackedSentences | Tensor  # or on an accelerator, its words
_OWN = "own."
_DEV_BATCH = 32
_LEAST_GAIN = 1e-4
_PLATEAU_FACTOR = 0.1
_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0}
_ADAM |= {"fused": True, "amsgrad": False, "maximize": False}


class Trainer:
    """All that changes is in `state`, so training can stop after any epoch and go on from it.

    Under "live." are the probes that still learn, stacked. A probe's "mix" is its logits over
    the layers, then gamma; ".1" and ".2" are Adam's moments. The rest is each probe's best so far.
    A kind's parameters other than the projection have names that start with "own.".
    """

    def __init__(
        self,
        train: Examples,
        dev: Examples,
        kind: ProbeKind,
        recipe: Recipe,
        *,
        seed: int,
        layers: Sequence[int],
    ) -> None:
        self._train, self._dev, self._kind, self._recipe = train, dev, kind, recipe
        self.seed, self.layers, cumulative = seed, layers, kind.cumulative
        self._memory, self.epochs = MemoryPool(train.device), recipe.epochs(len(train))
        stored = train.states.layers
        self._reading = slice(
            0 if cumulative else stored.index(layers[0]), stored.index(layers[-1]) + 1
        )
        read, own = torch.tensor(stored[self._reading]), torch.tensor(layers)[:, None]
        self._reads = (read <= own if cumulative else read == own).to(train.device)
        self._scales = torch.ones(len(read), dtype=torch.float32, device=train.device)
        self._gains = self._scales.new_ones(len(layers), 1, 1)
        if recipe.standardise:
            sample = sample_words(train.states, self._reading).to(train.device)
            self._scales = layer_scales(sample)
            self._gains = dimension_gains(sample, self._reads * self._scales)
        self.load(self._first_state())
        self._takes_pairs = has_the_papers_loss(kind, self._learned)

    def _first_weights(self, layer: int) -> Parameters:
        width, random = self._train.states.width, np.random.default_rng([self.seed, 0, layer])
        projection = random.uniform(-0.05, 0.05, (width, self._recipe.rank_for(width)))
        mix = np.append(np.zeros(len(self._scales)), 1)
        if self._recipe.start == "even":
            projection *= 40 / math.sqrt(projection.size)  # so that distances start near 2.5
        elif self._kind.cumulative:
            mix[[*range(layer + 1), -1]] = random.uniform(-0.05, 0.05, layer + 2)
        with torch.random.fork_rng(devices=[]):  # a kind may draw weights of its own
            torch.default_generator.manual_seed(int(random.integers(2**63)))
            given = dict(self._kind.parameters(torch.from_numpy(projection).float()))
        if (
            (start := given.pop("projection", None)) is None
            or len(start) != width
            or "mixing" in given
        ):
            raise InputError(
                f'The parameters of {self._kind.name} must have a "projection" of {width} rows, '
                'and nothing named "mixing".'
            )
        weights = {"projection": start, "mix": torch.from_numpy(mix)}
        weights |= {_OWN + name: value for name, value in given.items()}
        return {name: value.detach().float() for name, value in weights.items()}

    def _first_state(self) -> dict[str, Tensor]:
        each = [self._first_weights(layer) for layer in self.layers]
        weights = {name: torch.stack([one[name] for one in each]) for name in each[0]}
        self._learned = [name for name in weights if name != "mix"]
        ones, probes = torch.ones(len(each)), torch.arange(len(each))
        live = {"probe": probes, "rate": ones, "stale": 0 * ones, "record": math.inf * ones}
        for name, value in weights.items():
            live |= {name: value, f"{name}.1": 0 * value, f"{name}.2": 0 * value}
        best = {name: weights[name] for name in self._learned}
        best |= {
            "mixing": 0 * weights["mix"][:, :-1],
            "dev_loss": math.inf * ones,
            "epochs": 0 * probes,
        }
        return {f"live.{name}": tensor for name, tensor in live.items()} | best

    def load(self, state: dict[str, Tensor]) -> None:
        self.state = {
            name: tensor.to(self._train.device, copy=True) for name, tensor in state.items()
        }
        self._graphed: Graphed | None = None

    @property
    def epoch(self) -> int:
        return int(self.state["epochs"].max())

    @property
    def finished(self) -> bool:
        return len(self.state["live.probe"]) == 0

    def epoch_steps(self) -> Iterator[int]:
        """Train for one epoch, and after each step yield the number of probes that took it."""
        recipe, state = self._recipe, self.state
        order = np.random.default_rng([self.seed, 1, self.epoch]).permutation(len(self._train))
        steps = recipe.steps(len(order))
        self._rates = state["live.rate"].tolist()
        batches = self._batches(self._train, order.tolist(), recipe.batch_size)
        for step, batch in enumerate(batches, start=self.epoch * steps):
            self._step(batch, step, recipe.decay(step / (steps * self.epochs)))
            yield len(self._rates)
        self._review(self._dev_losses())

    def _batches(self, examples: Examples, order: list[int], size: int) -> Iterator[_Batch]:
        if self._takes_pairs and (resident := resident_copy(examples)):
            return resident.word_lists(order, size)
        return examples.batches(order, size, self._reading)

    def _objective(self, examples: Examples, batch: _Batch, mixing: Tensor) -> Objective:
        own: Any = batch
        if isinstance(batch, Tensor) and (resident := resident_copy(examples)):
            own = resident.batch(batch, self._reading)
        return Objective(self._kind, own, self._parameters(), mixing, self._memory)

    def _mixing(self, mix: Float[Tensor, "probe layer_and_gamma"]) -> Float[Tensor, "probe layer"]:
        reads = self._reads[self.state["live.probe"]]
        return mix[:, -1:] * mix[:, :-1].masked_fill(~reads, -math.inf).softmax(1) * self._scales

    def _parameters(self) -> Parameters:
        """The live probes' weights, as they apply to the states as they are."""
        live = {name.removeprefix(_OWN): self.state[f"live.{name}"] for name in self._learned}
        if self._recipe.standardise:
            live["projection"] = live["projection"] * self._gains[self.state["live.probe"]]
        return live

    def _gradients(self, batch: _Batch, mixes: bool) -> Parameters:
        mix = self.state["live.mix"].detach().requires_grad_()
        with torch.enable_grad():
            mixing = self._mixing(mix)
        found = self._objective(self._train, batch, mixing.detach()).gradients(of_mixing=mixes)
        gradients = {name: found[name.removeprefix(_OWN)].contiguous() for name in self._learned}
        if mixes:
            (gradients["mix"],) = torch.autograd.grad(mixing, mix, found["mixing"])
        return gradients

    def _step(self, batch: _Batch, step: int, decay: float) -> None:
        recipe = self._recipe
        mixes = self._kind.cumulative and step % recipe.mixing_every == 0
        if isinstance(batch, Tensor):
            self._graphed = self._graphed or Graphed(self._gradients)
            gradients = self._graphed(batch, mixes)
        else:
            gradients = self._gradients(batch, mixes)
        if mixes:
            self._adam(
                "mix", gradients["mix"], step // recipe.mixing_every, decay * recipe.mixing_rate
            )
        # Adam ignores the scale of each weight's gradient, so the gains need not enter it.
        for name in self._learned:
            self._adam(name, gradients[name], step, decay * recipe.rate)

    def _adam(self, name: str, gradient: Tensor, step: int, rate: float) -> None:
        """One call serves all neighbouring probes that have the same rate."""
        value, mean, square = (self.state[f"live.{name}{part}"] for part in ("", ".1", ".2"))
        stop = 0
        for share, alike in groupby(self._rates):
            probes = slice(stop, stop := stop + len(list(alike)))
            tensors: Any = [[tensor[probes]] for tensor in (value, gradient, mean, square)]
            tensors += [[], [value.new_full((), step)]]  # the steps so far: Adam adds this one
            adam(*tensors, **_ADAM, lr=rate * share)

    def _dev_losses(self) -> Float[Tensor, " probe"]:
        mixing, count = self._mixing(self.state["live.mix"]), len(self._dev)
        total = mixing.new_zeros(len(mixing))
        for number, batch in enumerate(self._batches(self._dev, list(range(count)), _DEV_BATCH)):
            share = min(_DEV_BATCH, count - number * _DEV_BATCH) / count
            total += self._objective(self._dev, batch, mixing).losses() * share
        if not total.isfinite().all():
            raise InputError(
                f"Training with the {self._recipe.name} recipe diverged. "
                "Check the model's states and the kind's loss, or use another recipe."
            )
        return total

    def _review(self, losses: Float[Tensor, " probe"]) -> None:
        """Keep each probe's best, lower the rates of those that stalled, and retire the done."""
        state, live = self.state, self.state["live.probe"]
        better = losses < state["dev_loss"][live]
        state["dev_loss"][live[better]] = losses[better]
        for name, value in zip(self._learned, self._parameters().values(), strict=True):
            state[name][live[better]] = value[better]
        state["mixing"][live[better]] = self._mixing(state["live.mix"])[better]
        state["epochs"][live] += 1
        gained = losses < state["live.record"] - _LEAST_GAIN
        state["live.record"][gained] = losses[gained]
        state["live.stale"] = (state["live.stale"] + 1) * ~gained
        if self._recipe.schedule == "plateau":
            state["live.rate"][~better] *= _PLATEAU_FACTOR
        patience = self._recipe.patience or math.inf
        going = (state["live.stale"] < patience) & (self.epoch < self.epochs)
        if not going.all():
            self._graphed = None
            state |= {
                name: tensor[going] for name, tensor in state.items() if name.startswith("live.")
            }

    def probes(self) -> list[Probe]:
        state = {n: tensor.cpu() for n, tensor in self.state.items() if not n.startswith("live.")}
        own = [name for name in self._learned if name.startswith(_OWN)]
        return [
            Probe(
                self.seed,
                layer,
                state["projection"][probe].clone(),
                state["mixing"][probe, self._reads[probe].cpu()],
                int(state["epochs"][probe]),
                float(state["dev_loss"][probe]),
                {name.removeprefix(_OWN): state[name][probe].clone() for name in own},
            )
            for probe, layer in enumerate(self.layers)
        ]
