"""Training the probes of several layers, for one seed, in shared passes over the states."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.optim.adam import adam

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.probing.probes.batches import Batch, Examples
from transformer_lens_bigram.probing.probes.distance_gradient import Objective
from transformer_lens_bigram.probing.probes.probe import Probe
from transformer_lens_bigram.probing.probes.recipe import Recipe
from transformer_lens_bigram.probing.probes.scales import (
    dimension_gains,
    layer_scales,
    sample_words,
)

_PATIENCE = 5  # epochs
_LEAST_GAIN = 1e-4
_PLATEAU_FACTOR = 0.1
_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0}
_ADAM |= {"fused": True, "amsgrad": False, "maximize": False}


class Trainer:
    """All that changes is in `state`, so training can stop after any epoch and go on from it.

    Under "live." are the probes that still learn, stacked. A probe's "mix" is its logits over
    the layers, then gamma; ".1" and ".2" are Adam's moments. The rest is each probe's best so far.
    """

    def __init__(
        self,
        train: Examples,
        dev: Examples,
        recipe: Recipe,
        *,
        seed: int,
        layers: Sequence[int],
        cumulative: bool,
    ) -> None:
        self._train, self._dev, self._recipe = train, dev, recipe
        self.seed, self.layers, self._cumulative = seed, layers, cumulative
        self._objective, self.epochs = Objective(train.device), recipe.epochs(len(train))
        stored = train.states.layers
        self._reading = slice(
            0 if cumulative else stored.index(layers[0]), stored.index(layers[-1]) + 1
        )
        read, own = torch.tensor(stored[self._reading]), torch.tensor(layers)[:, None]
        self._reads = (read <= own if cumulative else read == own).to(train.device)
        self._scales = torch.ones(len(read), dtype=torch.float32, device=train.device)
        self._gains = self._scales.new_ones(len(layers), 1, 1)
        if recipe.budget:
            sample = sample_words(train.states, self._reading).to(train.device)
            self._scales = layer_scales(sample)
            self._gains = dimension_gains(sample, self._reads * self._scales)
        self.load(self._first_state())

    def _first_weights(self, layer: int) -> tuple[np.ndarray, np.ndarray]:
        width, random = self._train.states.width, np.random.default_rng([self.seed, 0, layer])
        projection = random.uniform(-0.05, 0.05, (width, self._recipe.rank_for(width)))
        mix = np.append(np.zeros(len(self._scales)), 1)
        if self._recipe.budget:
            projection *= 40 / math.sqrt(projection.size)  # so that distances start near 2.5
        elif self._cumulative:
            mix[[*range(layer + 1), -1]] = random.uniform(-0.05, 0.05, layer + 2)
        return projection.astype(np.float32), mix.astype(np.float32)

    def _first_state(self) -> dict[str, Tensor]:
        weights = zip(*map(self._first_weights, self.layers), strict=True)
        projection, mix = (torch.from_numpy(np.stack(part)) for part in weights)
        ones = mix.new_ones(len(mix))
        live = {
            "probe": torch.arange(len(mix)),
            "rate": ones,
            "stale": 0 * ones,
            "record": math.inf * ones,
        }
        for name, value in (("projection", projection), ("mix", mix)):
            live |= {name: value, f"{name}.1": 0 * value, f"{name}.2": 0 * value}
        return {f"live.{name}": tensor for name, tensor in live.items()} | {
            "projection": projection,
            "mixing": 0 * mix[:, :-1],
            "dev_loss": math.inf * ones,
            "epochs": 0 * live["probe"],
        }

    def load(self, state: dict[str, Tensor]) -> None:
        self.state = {
            name: tensor.to(self._train.device, copy=True) for name, tensor in state.items()
        }

    @property
    def epoch(self) -> int:
        return int(self.state["epochs"].max())

    @property
    def finished(self) -> bool:
        return len(self.state["live.probe"]) == 0

    def run_epoch(self, after_step: Callable[[int], object] = int) -> None:
        recipe, state = self._recipe, self.state
        order = np.random.default_rng([self.seed, 1, self.epoch]).permutation(len(self._train))
        steps = recipe.steps(len(order))
        self._gradient = torch.empty_like(state["live.projection"])
        self._rates = state["live.rate"].tolist()
        batches = self._train.batches(order.tolist(), recipe.batch_size, self._reading)
        for step, batch in enumerate(batches, start=self.epoch * steps):
            self._step(batch, step, recipe.decay(step / (steps * self.epochs)))
            after_step(len(self._rates))
        self._review(self._dev_losses())

    def _mixing(self, mix: Float[Tensor, "probe layer_and_gamma"]) -> Float[Tensor, "probe layer"]:
        reads = self._reads[self.state["live.probe"]]
        return mix[:, -1:] * mix[:, :-1].masked_fill(~reads, -math.inf).softmax(1) * self._scales

    def _projections(self) -> Float[Tensor, "probe d_model rank"]:
        stored = self.state["live.projection"]
        return stored * self._gains if self._recipe.budget else stored

    def _step(self, batch: Batch, step: int, decay: float) -> None:
        recipe, objective = self._recipe, self._objective
        mix = self.state["live.mix"].detach().requires_grad_()
        with torch.enable_grad():
            mixing = self._mixing(mix)
        objective.forward(batch, self._projections(), mixing.detach())
        objective.projection_gradient(out=self._gradient)
        if self._cumulative and step % recipe.mixing_every == 0:
            (gradient,) = torch.autograd.grad(mixing, mix, objective.mixing_gradient())
            self._adam("mix", gradient, step // recipe.mixing_every, decay * recipe.mixing_rate)
        # Adam ignores the scale of each weight's gradient, so the gains need not enter it.
        self._adam("projection", self._gradient, step, decay * recipe.rate)

    def _adam(self, name: str, gradient: Tensor, step: int, rate: float) -> None:
        value, mean, square = (self.state[f"live.{name}{part}"] for part in ("", ".1", ".2"))
        for probe, share in enumerate(self._rates):
            tensors: Any = [[tensor[probe]] for tensor in (value, gradient, mean, square)]
            tensors += [[], [value.new_full((), step)]]  # the steps so far: Adam adds this one
            adam(*tensors, **_ADAM, lr=rate * share)

    def _dev_losses(self) -> Float[Tensor, " probe"]:
        projections, mixing = self._projections(), self._mixing(self.state["live.mix"])
        total = mixing.new_zeros(len(mixing))
        for batch in self._dev.batches(range(len(self._dev)), 32, self._reading):
            self._objective.forward(batch, projections, mixing)
            total += self._objective.losses() * (batch.sentences / len(self._dev))
        if not total.isfinite().all():
            raise InputError(
                f"Training with the {self._recipe.name} recipe diverged. "
                "Check the model's states, or use the other recipe."
            )
        return total

    def _review(self, losses: Float[Tensor, " probe"]) -> None:
        """Keep each probe's best, lower the rates of those that stalled, and retire the done."""
        state, live = self.state, self.state["live.probe"]
        better = losses < state["dev_loss"][live]
        state["dev_loss"][live[better]] = losses[better]
        state["projection"][live[better]] = self._projections()[better]
        state["mixing"][live[better]] = self._mixing(state["live.mix"])[better]
        state["epochs"][live] += 1
        if not self._recipe.budget:
            gained = losses < state["live.record"] - _LEAST_GAIN
            state["live.record"][gained] = losses[gained]
            state["live.stale"] = (state["live.stale"] + 1) * ~gained
            state["live.rate"][~better] *= _PLATEAU_FACTOR
        going = (state["live.stale"] < _PATIENCE) & (self.epoch < self.epochs)
        if not going.all():
            state |= {
                name: tensor[going] for name, tensor in state.items() if name.startswith("live.")
            }

    def probes(self) -> list[Probe]:
        state = {
            name: self.state[name].cpu() for name in ("projection", "mixing", "epochs", "dev_loss")
        }
        return [
            Probe(
                self.seed,
                layer,
                state["projection"][probe].clone(),
                state["mixing"][probe, self._reads[probe].cpu()],
                int(state["epochs"][probe]),
                float(state["dev_loss"][probe]),
            )
            for probe, layer in enumerate(self.layers)
        ]
