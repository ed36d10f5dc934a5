"""Why a model expects one word after another.

1. Find contexts in which the query occurs, and halve them.
2. On one half, rank the heads and neurons by their effect in the untouched model.
3. On the other, ablate the top ones, beside random neurons and those that FL would choose.
4. On running text, see what else each ablation changes.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float

from transformer_lens_bigram.bigram.analysis.attribution import (
    effects,
    joint_effects,
    shows_neurons,
    zeroing_hooks,
    zeroing_taps,
)
from transformer_lens_bigram.bigram.averaging import context_texts, likelihoods
from transformer_lens_bigram.bootstrap import Resamples, interval
from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.corpus.passages import Texts, before_occurrences, counted
from transformer_lens_bigram.errors import InputError, require_count, require_seed
from transformer_lens_bigram.heads.patterns import NAMED, intervene
from transformer_lens_bigram.heads.support import prepare
from transformer_lens_bigram.heads.weighting import taps_for
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.fast.readout import token_log_probs
from transformer_lens_bigram.model.hooking import hook_names
from transformer_lens_bigram.model.processed.twin import Checkpoint
from transformer_lens_bigram.model.taps import Hooks, Tap
from transformer_lens_bigram.model.tokens.vocabulary import Token, Word, spelt, vocabulary_of
from transformer_lens_bigram.progress import progress_bar
from transformer_lens_bigram.quoting import quote
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

_LENGTH, _FEWEST_CONTEXTS, _OTHER_TEXTS, _HEADS, _RESAMPLES = 12, 8, 24, 3, 2000
UNLIKELY, _FEWEST_TO_RESAMPLE = 0.01, 4


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Result):
    """The parts of a model that make a bigram's second word likely.

    Attributes:
        neurons: Each MLP neuron's `block`, number and `effect` on the follower's log-odds, the
            largest first. That is its effect when the leading neurons are ablated too, and
            `lone_effect` is that without. The top ones have the `cut` in its probability when each
            is ablated alone.
        heads: Each attention head's `effect` alone, and any `cut`.
        ablations: For each set of `ablated` parts, the follower's `probability` in unseen contexts
            and its `cut`, with a 95% interval. Beside it are the same cut for `other_bigrams` in
            running text, and the `loss_change` there in nats.
        side_effects: Those other bigrams' probabilities `before` and `after` the top neurons are
            ablated, the largest change first.
    """

    neurons: pd.DataFrame
    heads: pd.DataFrame
    ablations: pd.DataFrame
    side_effects: pd.DataFrame
    notes: tuple[str, ...]
    provenance: dict[str, Any]

    def erase(self, count: int) -> Hooks:
        """Hooks that set the top `count` neurons to zero, at every position of any pass."""
        if self.neurons.empty:
            raise InputError("This model shows no MLP neurons. Ablate its heads with zero_heads.")
        require_count("count", count, most=len(self.neurons))
        return zeroing_hooks(self.neurons.head(count))

    def to_dataframe(self) -> pd.DataFrame:
        """A copy of `ablations`."""
        return self.ablations.copy()

    def _shown(self) -> tuple[pd.DataFrame, tuple[str, ...]]:
        return self.ablations, self.notes

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Draw each ablation's cut with its interval, and save that to any `path`."""
        from transformer_lens_bigram.report.figures.bigrams import ablations

        return ablations(self.ablations, self.provenance["bigram"], path)


@torch.inference_mode(False)
@borrows_model
def explain_bigram(
    model: Model,
    query: Token,
    follower: Word,
    *,
    contexts: Texts | None = None,
    n_contexts: int = 16,
    n_neurons: int = 50,
    verify: int = 5,
    seed: int = 0,
    batch_size: int | None = None,
    checkpoint: Checkpoint | None = None,
    progress: bool = False,
) -> Explanation:
    """Rank heads and MLP neurons by their effect on a bigram, and test that by ablation.

    Args:
        model: A causal model.
        query: The bigram's first token, as an id or its exact text.
        follower: The word after it, of one token or several.
        contexts: Texts, a corpus or its counts, in which to find the query. By default, the model
            writes its own.
        n_contexts: How many contexts to rank on. As many others test the ranking.
        n_neurons: How many of the top neurons to ablate together.
        verify: How many of the top neurons, and of the top heads, to ablate one at a time.
        seed: For the contexts, the random neurons and the intervals.
        batch_size: The most tokens in a forward pass. Lower it if memory is short.
        checkpoint: The source of processed weights, if the model does not name it.
        progress: Whether to show progress bars.
    """
    unfolding, vocabulary = prepare(model, checkpoint), vocabulary_of(model)
    require_count("n_contexts", n_contexts)
    require_count("n_neurons", n_neurons)
    require_count("verify", verify or 1)
    require_seed(seed)
    first, (second,) = vocabulary.id_of(query), vocabulary.pieces_of([follower])
    counts = None if contexts is None else counted(model, contexts)
    running = context_texts(model, counts, seed)
    before, notes = _contexts(model, counts, running, first, len(second), 2 * n_contexts, seed)
    texts = [[*context, first, *second] for context in before]
    ranking, unseen = texts[::2], texts[1::2]

    has_neurons = shows_neurons(model)
    parts = ["head", "neuron"] if has_neurons else ["head"]
    ranked = effects(model, ranking, len(second), parts, unfolding, batch_size)
    sets = {"nothing": ranked["head"].head(0)}
    if has_neurons:
        lone, leading = ranked["neuron"], 2 * n_neurons
        ranked["neuron"] = joint_effects(
            model, ranking, len(second), lone, leading, unfolding, batch_size
        )
        sets |= _neuron_sets(
            model, ranked["neuron"], n_neurons, [first, second[0]], unfolding, seed
        )
    else:
        notes.append("This model shows no MLP neurons, so only its heads are ranked.")
    sets["top heads"] = ranked["head"].head(_HEADS)

    others = running[:: -(-len(running) // _OTHER_TEXTS)]
    trial = _Trial(model, unseen, first, len(second), others, unfolding, batch_size, seed)
    rows = [trial.row(name, own) for name, own in progress_bar(progress, sets.items(), unit="set")]
    for table in ranked.values():
        singles = range(min(verify, len(table)))
        table["cut"] = pd.Series([trial.cut(table[at : at + 1]) for at in singles], dtype=float)
    if rows[0]["probability"] < UNLIKELY:
        notes.append("The model hardly expects this follower, so there is little to explain.")
    bigram = [vocabulary.texts[first], spelt(vocabulary.texts, second)]
    origin = "its own samples" if counts is None else "the corpus"
    notes.append(
        f"{' '.join(map(quote, bigram))} is ranked on {len(ranking)} contexts from {origin}, and "
        f"tested on {len(unseen)} others."
    )
    for note in notes:
        logger.warning(note)
    provenance: dict[str, Any] = {
        "model": {"name": anatomy.name_of(model)},
        "hooks": hook_names(model),
    }
    provenance |= {"bigram": bigram, "unseen": len(unseen), "contexts": counts and counts.sources}
    provenance["settings"] = {"n_contexts": n_contexts, "n_neurons": n_neurons, "seed": seed}
    return Explanation(
        ranked.get(
            "neuron", pd.DataFrame(columns=["block", "neuron", "effect", "lone_effect", "cut"])
        ),
        ranked["head"],
        pd.DataFrame(rows),
        trial.side_effects(sets.get("top neurons", sets["top heads"])),
        tuple(notes),
        provenance,
    )


def _contexts(
    model: Model,
    counts: BigramCounts | None,
    running: list[list[int]],
    query: int,
    pieces: int,
    count: int,
    seed: int,
) -> tuple[list[list[int]], list[str]]:
    """The query's real contexts, or else beginnings of different texts, by how well it follows."""
    opening, notes = vocabulary_of(model).special.opening, list[str]()
    if (room := model.cfg.n_ctx - len(opening) - pieces) < 1:
        raise InputError("This bigram fills the model's context. Give a shorter follower.")
    if counts is not None:
        real = before_occurrences(counts, query, min(_LENGTH, room), count, seed)
        if len(real) >= min(count, _FEWEST_CONTEXTS):
            return [[*opening, *context] for context in real], notes
        notes.append(
            f"The corpus has the query in only {len(real)} contexts, so it is put where it fits."
        )
    odds = likelihoods(model, running, torch.tensor([query]))[0, :, : len(opening) + room].numpy()
    raced = odds + np.random.default_rng(seed).gumbel(size=odds.shape)
    drawn = (running[text][: raced[text].argmax() + 1] for text in np.argsort(-raced.max(1)))
    found = list(map(list, dict.fromkeys(map(tuple, drawn))))[:count]
    if len(found) < 2:
        raise InputError("One context cannot both rank and test. Give more lines of text.")
    return found, notes


def _neuron_sets(
    model: Model,
    neurons: pd.DataFrame,
    count: int,
    pair: list[int],
    unfolding: list[Tap],
    seed: int,
) -> dict[str, pd.DataFrame]:
    top, random = neurons.head(count), np.random.default_rng(seed)
    with torch.no_grad():
        fl = intervene(model, NAMED["fl"], torch.tensor(pair[:1]), None)
    taps = unfolding + taps_for(model, fl)
    lone = effects(model, [pair], 1, ["neuron"], taps, None)["neuron"]
    under_fl = joint_effects(model, [pair], 1, lone, 2 * count, taps, None)
    in_the_same_blocks = [
        neurons[neurons["block"] == block].sample(size, random_state=random)
        for block, size in top["block"].value_counts(sort=False).items()
    ]
    return {
        "top neurons": top,
        "a fifth of those": top.head(-(-len(top) // 5)),
        "random neurons": pd.concat(in_the_same_blocks),
        "neurons chosen under fl": under_fl.head(count),
    }


@dataclass(frozen=True)
class _Trial:
    """Ablations, on `texts` that end in the bigram and on `others`."""

    model: Model
    texts: list[list[int]]
    query: int
    pieces: int
    others: list[list[int]]
    unfolding: list[Tap]
    batch_size: int | None
    seed: int

    def _log_probs(self, texts: list[list[int]], starts: Sequence[int], parts: pd.DataFrame) -> Any:
        taps = self.unfolding + zeroing_taps(parts) if len(parts) else []
        return token_log_probs(self.model, texts, starts, self.batch_size, taps)

    def _probabilities(self, parts: pd.DataFrame) -> Float[np.ndarray, " text"]:
        found = self._log_probs(self.texts, [len(t) - self.pieces for t in self.texts], parts)
        return torch.stack(found).double().sum(1).exp().numpy()

    @cached_property
    def _untouched(self) -> Float[np.ndarray, " text"]:
        return self._probabilities(pd.DataFrame())

    @cached_property
    def _pairs(self) -> pd.DataFrame:
        pairs = [pair for text in self.others for pair in pairwise(text)]
        table = pd.DataFrame(pairs, columns=["first", "second"])
        return table.assign(before=self._elsewhere(pd.DataFrame()))

    def _elsewhere(self, parts: pd.DataFrame) -> Float[np.ndarray, " pair"]:
        found = self._log_probs(self.others, [1] * len(self.others), parts)
        return torch.cat(found).double().numpy()

    def _other_pairs(self, parts: pd.DataFrame) -> pd.DataFrame:
        """The log-probabilities of all that follows another token than the query."""
        table = self._pairs
        after = self._elsewhere(parts) if len(parts) else table["before"]
        return table.assign(after=after)[table["first"] != self.query]

    def cut(self, parts: pd.DataFrame) -> float:
        return 1 - self._probabilities(parts).mean() / self._untouched.mean()

    def row(self, name: str, parts: pd.DataFrame) -> dict[str, Any]:
        before, pairs = self._untouched, self._other_pairs(parts)
        after = self._probabilities(parts) if len(parts) else before
        drawn = Resamples(len(before), _RESAMPLES, self.seed).sums(np.stack([before, after], 1))
        low, high = (
            interval(1 - drawn[:, 1] / drawn[:, 0])
            if len(before) >= _FEWEST_TO_RESAMPLE
            else (np.nan, np.nan)
        )
        return {
            "ablated": name,
            "count": len(parts),
            "probability": after.mean(),
            "cut": 1 - after.mean() / before.mean(),
            "cut_low": low,
            "cut_high": high,
            "other_bigrams": 1 - np.exp(pairs["after"]).sum() / np.exp(pairs["before"]).sum(),
            "loss_change": (pairs["before"] - pairs["after"]).mean(),
        }

    def side_effects(self, parts: pd.DataFrame) -> pd.DataFrame:
        pairs, texts = self._other_pairs(parts), np.array(vocabulary_of(self.model).texts, object)
        table = pd.DataFrame({name: texts[pairs[name]] for name in ("first", "second")})
        table[["before", "after"]] = np.exp(pairs[["before", "after"]].to_numpy())
        table = table.groupby(["first", "second"], as_index=False, sort=False).mean()
        table["change"] = table["after"] - table["before"]
        return table.sort_values("change", key=abs, ascending=False, ignore_index=True)
