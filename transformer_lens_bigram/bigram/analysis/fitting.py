"""Fitting a pattern to followers, with the model frozen and still reading one token."""

from collections.abc import Iterable

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from scipy import sparse
from torch import Tensor

from transformer_lens_bigram.bigram.sampling import is_sampled, sample_counts
from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.corpus.lexicon import LexiconSource
from transformer_lens_bigram.corpus.selection import require_counts, select_queries
from transformer_lens_bigram.errors import InputError, require_count, require_seed
from transformer_lens_bigram.heads.fitted import (
    CORPUS,
    OWN_SAMPLES,
    FittedPattern,
    Weights,
    saw_a_corpus,
)
from transformer_lens_bigram.heads.intervention import Intervention
from transformer_lens_bigram.heads.lone_tokens import (
    LoneBatch,
    lone_shortcuts,
)
from transformer_lens_bigram.heads.patterns import (
    Pattern,
    PatternFunction,
    fits_behind,
    intervene,
    pattern_name,
    resolve,
)
from transformer_lens_bigram.heads.support import prepare, require_applicable
from transformer_lens_bigram.heads.weighting import taps_for
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.attention import embeddings, per_query_head
from transformer_lens_bigram.model.borrowing import borrows_model, frozen
from transformer_lens_bigram.model.fast.engine import Engine
from transformer_lens_bigram.model.fast.ranking import cross_entropy_gradient
from transformer_lens_bigram.model.hooking import activations, hook_names, undisturbed
from transformer_lens_bigram.model.identity import identify
from transformer_lens_bigram.model.processed.twin import Checkpoint
from transformer_lens_bigram.model.taps import Tap
from transformer_lens_bigram.model.tokens.unknown import require_mostly_known
from transformer_lens_bigram.model.tokens.vocabulary import Tokens, vocabulary_of
from transformer_lens_bigram.progress import progress_bar

_BATCH = 96
_TRIAL = slice(0, 16)
_HELD_OUT = 2000
_FEWEST_OCCURRENCES = 100  # fewer only where a corpus has too few such tokens
_FEWEST_TOKENS = 2000
_OTHER_THAN_WORDS = 0.2
_POWER = 0.75
_RATES = {CORPUS: {"typical": 0.02, "by_token": 0.01, "fill": 0.03, "position": 0.015}}
# Samples show most tokens in one context, which weights of a token's own would learn by heart.
_RATES[OWN_SAMPLES] = _RATES[CORPUS] | {"by_token": 0}


@torch.inference_mode(False)
@borrows_model
def fit_pattern(
    model: Model,
    counts: BigramCounts | None = None,
    exclude: Tokens | None = None,
    *,
    lexicon: LexiconSource | None = None,
    start: Pattern = "fl",
    steps: int = 250,
    seed: int = 0,
    checkpoint: Checkpoint | None = None,
    progress: bool = False,
) -> FittedPattern:
    """Fit the weights of heads and MLPs, fills and a position to a corpus's followers.

    Args:
        model: A causal model.
        counts: The corpus to fit to. With none, the followers come from text that the model writes.
        exclude: Tokens to leave out, with their case and space variants, so that they can test the
            fit. For a corpus, the default is its 2,000 most frequent queries.
        lexicon: The words that those default queries are chosen from.
        start: The pattern to start from, which must not have been fitted to a corpus.
        steps: How many steps of Adam to take, of 96 tokens each.
        seed: For the samples, and for the tokens of each step.
        checkpoint: The source of processed weights, if the model does not name it.
        progress: Whether to show progress bars.
    """
    unfolding = prepare(model, checkpoint)
    require_count("steps", steps)
    require_seed(seed)
    vocabulary, beginning = vocabulary_of(model), resolve(start)
    held: Iterable[int] | None = None if exclude is None else vocabulary.ids_of(exclude).tolist()
    counts = sample_counts(model, seed=seed, progress=progress) if counts is None else counts
    require_counts(counts)
    counts.require_model(model)
    require_mostly_known(counts.unknown_share, "the corpus's tokens")
    kind = OWN_SAMPLES if is_sampled(counts, by=model) else CORPUS
    if held is None:
        held = [] if kind == OWN_SAMPLES else _held_out(counts, lexicon)
    ids = _drawn(counts, counts.forms.variants_of(held), steps, seed)

    earlier = fits_behind(model, beginning, ids[:_BATCH])
    if saw_a_corpus(earlier):
        raise InputError("That start has seen a corpus, which the result would hide. Use another.")
    descent = _Descent(model, counts.matrix, ids, beginning, _RATES[kind], unfolding)
    for step in progress_bar(progress, range(steps), desc="Fitting"):
        descent.step(slice(step * _BATCH, (step + 1) * _BATCH))
    settings = {
        "fitted_to": kind,
        "sources": counts.sources,
        "preparation": counts.preparation,
        "start": pattern_name(start),
        "unknown_share": counts.unknown_share,
        "hooks": hook_names(model),
        "steps": int(steps),
        "seed": int(seed),
    }
    weights = Weights(*(tensor.detach().cpu() for tensor in descent.weights()))
    if not all(tensor.isfinite().all() for tensor in weights):
        raise InputError("The fit's gradients are not finite. Load the model in float32.")
    seen = torch.cat([ids, *(fit.token_ids for fit in earlier if fit.fitted_to == kind)])
    return FittedPattern(weights, seen.unique(), settings, identify(model))


def _held_out(counts: BigramCounts, lexicon: LexiconSource | None) -> Iterable[int]:
    if not counts.forms.numbered:
        return select_queries(counts, lexicon=lexicon, n=_HELD_OUT)
    # A toy vocabulary would all be held out. Alternate tokens give two halves of like frequency.
    return list(select_queries(counts, lexicon=lexicon, n=2 * _HELD_OUT))[::2]


def _drawn(
    counts: BigramCounts, held: Bool[np.ndarray, " vocabulary"], steps: int, seed: int
) -> Int[Tensor, " token"]:
    """Each step's tokens: frequent ones more often, and words more than other tokens."""
    seen = np.asarray(counts.matrix.sum(1)).ravel() * ~held
    if not seen.any():
        raise InputError(
            "No token of this corpus is left to fit on once its frequent words are held out. Use "
            "a larger corpus, or hold out fewer with --hold-out (exclude=)."
        )
    fewest = min(_FEWEST_OCCURRENCES, np.sort(seen)[-_FEWEST_TOKENS:][0])
    odds = (seen >= fewest) * seen**_POWER
    odds *= np.where(counts.forms.word_mask(None), 1, _OTHER_THAN_WORDS)
    random, repeats = np.random.default_rng(seed), int(np.count_nonzero(odds)) < _BATCH
    batches = [random.choice(len(odds), _BATCH, repeats, odds / odds.sum()) for _ in range(steps)]
    return torch.from_numpy(np.concatenate(batches))


class _Descent:
    """Adam, on weights in units of the model's own scales, so that one set of rates suits all."""

    def __init__(
        self,
        model: Model,
        matrix: sparse.csr_matrix,
        ids: Tensor,
        start: PatternFunction,
        rates: dict[str, float],
        unfolding: list[Tap],
    ) -> None:
        self._model, self._followers, self._unfolding = model, matrix, unfolding
        self._ids, (distinct, self._place) = ids, ids.unique(return_inverse=True)
        with undisturbed(model):
            self._embedded = torch.cat([embeddings(model, p).float() for p in distinct.split(2048)])
        sample = ids[:_BATCH].to(self._embedded.device)
        initial, self._units = _beginning(model, start, sample, self._embedded[self._place[:4096]])
        self._free = [
            (value / unit).requires_grad_()
            for value, unit in zip(initial, self._units, strict=True)
        ]
        named, steps = zip(Weights._fields, self._free, strict=True), len(ids) // _BATCH
        groups = [{"params": [free], "lr": rates.get(name, 0)} for name, free in named]
        self._adam = torch.optim.Adam(groups, betas=(0.9, 0.99))
        self._schedule = torch.optim.lr_scheduler.LambdaLR(
            self._adam, lambda step: max(0, min((step + 1) / 5, 1 - step / steps))
        )
        # A head whose weight is 0 still has a gradient, so no attention counts as silent.
        all_on = Intervention(torch.ones(1, 1, 1), None, torch.zeros(1), torch.ones(1, 1))
        require_applicable(model, all_on := all_on.checked(model, 1))
        shortcuts = lone_shortcuts(model, all_on, len(ids))
        self._engine = Engine(
            model, self._gradient, shortcuts, lambda run: run(self._batch(_TRIAL))
        )

    def weights(self) -> Weights:
        return Weights(*(free * unit for free, unit in zip(self._free, self._units, strict=True)))

    @torch.enable_grad()
    def _batch(self, rows: slice) -> LoneBatch:
        asked = self.weights().for_embeddings(self._embedded[self._place[rows]])
        return LoneBatch(
            tokens=self._ids[rows, None].to(self._embedded.device),
            taps=self._unfolding + taps_for(self._model, asked),
            places=torch.arange(rows.start, rows.stop),
            intervention=asked,
        )

    def _gradient(self, batch: LoneBatch) -> Float[Tensor, " weight"]:
        """Of the mean cross-entropy. It changes nothing, so that shortcuts can be tried on it."""
        model, places = self._model, batch.places
        with torch.enable_grad(), frozen(model):
            logits = anatomy.run(model, batch.tokens)
        rows = self._followers[self._ids[places].numpy()]
        shares = rows.multiply(1 / rows.sum(1)).tocoo()
        where = torch.from_numpy(np.stack([shares.row, shares.col])).long()
        upstream = cross_entropy_gradient(
            logits.detach(), where, torch.from_numpy(shares.data), vocabulary_of(model).size
        )
        gradients = torch.autograd.grad(logits, self._free, upstream, materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in gradients]) / len(places)

    def step(self, rows: slice) -> None:
        gradient = self._engine(self._batch(rows))
        parts = gradient.split([free.numel() for free in self._free])
        for free, part in zip(self._free, parts, strict=True):
            free.grad = part.view_as(free)
        self._adam.step()
        self._schedule.step()


def _beginning(
    model: Model, start: PatternFunction, sample: Tensor, embedded: Float[Tensor, "token d_model"]
) -> tuple[Weights, Weights]:
    """The first weights, and the unit that each moves in."""
    cfg, asked = model.cfg, intervene(model, start, sample, None)
    if asked.depth is not None:
        raise InputError("A fit reads out after the last block. Start it from another pattern.")
    typical = embedded.new_ones(cfg.n_layers, cfg.n_heads + 1)
    typical[:, :-1] = asked.head_weights.mean(0)
    if asked.mlp_weights is not None:
        typical[:, -1] = asked.mlp_weights.mean(0)

    names = [anatomy.VALUE.format(layer) for layer in range(cfg.n_layers)]
    with undisturbed(model):
        seen = activations(model, sample[None, : min(64, cfg.n_ctx)], [anatomy.POSITION, *names])
    # The first few positions are unlike the rest.
    later = slice(min(8, cfg.n_ctx // 2), None)
    values = [per_query_head(seen[name][0, later], cfg.n_heads, 1).float() for name in names]
    spreads = torch.stack(
        [value.var(0).mean(-1, keepdim=True).sqrt().to(typical) for value in values]
    )
    position = embedded.new_zeros(cfg.d_model)
    if anatomy.has_position_embedding(model):
        position = seen[anatomy.POSITION].view(-1, cfg.d_model)[later].float().mean(0)
    fill = embedded.new_zeros(cfg.n_layers, cfg.n_heads, cfg.d_head)
    initial = Weights(
        typical,
        embedded.new_zeros(cfg.d_model, *typical.shape),
        embedded.mean(0),
        fill if asked.fill is None else asked.fill.float(),
        position if asked.position is None else asked.position.float(),
    )
    one = embedded.new_ones(())
    scale = embedded.std(1).mean()
    return initial, Weights(one, one / cfg.d_model**0.5, one, spreads.clamp(min=1e-6), scale)
