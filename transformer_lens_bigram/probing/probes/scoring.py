"""Scoring some probes of one kind on a test set."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Float

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.probing.kinds.kind import ProbeKind
from transformer_lens_bigram.probing.probes.probe import Probe, project
from transformer_lens_bigram.probing.states.word_states import WordStates


@dataclass(frozen=True)
class Scored:
    """`table` has a row for each probe. `items` are each measure's, by sentence in `order`."""

    table: pd.DataFrame
    items: dict[str, Float[np.ndarray, "probe item"]]
    order: list[int]

    def by_arc(self, arcs: pd.DataFrame) -> Bool[np.ndarray, "arc probe"]:
        """Whether distance probes found each row of the gold arcs."""
        turn = pd.Index(self.order).get_indexer(arcs["sentence"] - 1)
        found = np.empty(self.items["uuas"].T.shape, bool)
        found[np.lexsort((arcs["dependent"], turn))] = self.items["uuas"].T
        return found


@torch.no_grad()
def score(
    kind: ProbeKind, probes: Sequence[Probe], states: WordStates, device: torch.device
) -> Scored:
    parameters = {
        name: torch.stack([probe.parameters[name] for probe in probes]).to(device)
        for name in probes[0].parameters
    }
    parts: dict[str, dict[int, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    order: list[int] = []
    for members, points in project(probes, states, device):
        order += members
        sentences = [states.sentences[index] for index in members]
        for measure, given in kind.scores(points, sentences, parameters).items():
            values = torch.as_tensor(given).cpu().numpy()
            if values.shape[:1] != (len(probes),):
                raise InputError(
                    f"The {measure} of {kind.name} must have the {len(probes)} probes on its first "
                    f"axis, not the shape {list(values.shape)}."
                )
            parts[measure][points.shape[2]].append(values.reshape(len(probes), values[0].size))
    pooled, items = {}, {}
    for measure, own in parts.items():
        by_length = {length: np.concatenate(runs, axis=1) for length, runs in own.items()}
        pooled[measure] = kind.pooled(measure, by_length)
        items[measure] = np.concatenate(list(by_length.values()), axis=1)
    return Scored(pd.DataFrame(pooled), items, order)
