"""Many tokens, each alone in its row, through the engine under a pattern."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.errors import require_count
from transformer_lens_bigram.heads.intervention import Intervention
from transformer_lens_bigram.heads.patterns import Pattern, for_some_tokens, intervene, resolve
from transformer_lens_bigram.heads.support import prepare
from transformer_lens_bigram.heads.weighting import taps_for
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.devices import rows_that_fit
from transformer_lens_bigram.model.fast.engine import Batch, Engine, Read, Shortcut
from transformer_lens_bigram.model.fast.shortcuts import needless_modules, quicker_arithmetic
from transformer_lens_bigram.model.fast.slicing import slices_of
from transformer_lens_bigram.model.hooking import activations, undisturbed
from transformer_lens_bigram.model.processed.recovery import uncentred_twin, with_original_means
from transformer_lens_bigram.model.processed.twin import Checkpoint
from transformer_lens_bigram.model.taps import Tap
from transformer_lens_bigram.model.tokens.vocabulary import vocabulary_of

_TOKENS_A_ROUND = 16384  # a pattern is asked about so many at once
_TRIAL_TOKENS = 16
_FEWEST_TO_GAIN = 128  # below this, a trial for one call costs more than it saves
_FEWEST_ROWS = 32  # below this, the time goes on reading the weights, and not on arithmetic


@dataclass(frozen=True, kw_only=True)
class LoneBatch(Batch):
    """`places` are the tokens' among all those of the call, on the CPU."""

    places: Int[Tensor, " token"]
    intervention: Intervention


def run_lone_tokens(
    model: Model,
    token_ids: Int[Tensor, " token"],
    pattern: Pattern,
    *,
    read: Read | None = None,
    depth: int | None = None,
    batch_size: int | None = None,
    checkpoint: Checkpoint | None = None,
) -> Iterator[tuple[slice, Float[Tensor, "token ..."]]]:
    """Run each token alone under the pattern, and yield each batch's rows and what `read` gives.

    By default that is the logits, less any padding rows of the vocabulary.
    """
    if batch_size is not None:
        require_count("batch_size", batch_size)
    unfolding, size = prepare(model, checkpoint), vocabulary_of(model).size
    pattern = pattern if isinstance(pattern, Intervention | Tensor) else resolve(pattern)
    floats_a_token = max(model.cfg.d_vocab, 4 * model.cfg.d_model)
    batch_size = batch_size or rows_that_fit(model, floats_a_token, on_cpu=4096)

    def logits_of(batch: Batch) -> Float[Tensor, "token vocabulary"]:
        return anatomy.run(model, batch.tokens)[:, 0, :size]

    def one_round(start: int, stop: int) -> Iterator[tuple[slice, Tensor]]:
        ids, places = token_ids[start:stop].to(anatomy.device_of(model)), torch.arange(start, stop)
        function = resolve(for_some_tokens(pattern, model, len(token_ids), slice(start, stop)))
        with torch.no_grad():
            asked = intervene(model, function, ids, depth)

        def batch_of(rows: slice | Tensor) -> LoneBatch:
            own = asked.for_tokens(rows)
            taps = unfolding + taps_for(model, own)
            return LoneBatch(
                tokens=ids[rows, None], taps=taps, places=places[rows], intervention=own
            )

        job = None if read else _job_of(asked, unfolding)
        shortcuts = lone_shortcuts(model, asked, len(ids), is_remembered=job is not None)
        engine = Engine(
            model,
            read or logits_of,
            shortcuts,
            lambda run: run(batch_of(_trial_rows(asked, len(ids)))),
            job,
        )
        for rows in slices_of(len(ids), batch_size):
            yield slice(start + rows.start, start + rows.stop), engine(batch_of(rows))

    step = max(1, _TOKENS_A_ROUND // batch_size) * batch_size  # so that batches come out whole
    for start in range(0, len(token_ids), step):
        yield from one_round(start, min(start + step, len(token_ids)))


def lone_shortcuts(
    model: Model, asked: Intervention, tokens: int, *, is_remembered: bool = False
) -> list[Shortcut]:
    """What is worth trying for so many lone tokens under this intervention."""
    if tokens < _FEWEST_TO_GAIN and not is_remembered:
        return []
    silent = (~asked.head_weights.any(dim=2).any(dim=0)).tolist()
    replays = needless_modules(model, silent, asked.depth or model.cfg.n_layers)
    return replays + (quicker_arithmetic(model, tokens) if tokens >= _FEWEST_ROWS else [])


def _job_of(asked: Intervention, unfolding: list[Tap]) -> Hashable:
    """None if a silent attention gives more than its bias, so that its trial must be repeated."""
    is_on = tuple(asked.head_weights.any(dim=2).any(dim=0).tolist())
    gives_its_bias = asked.fill is None and not unfolding
    return ("lone tokens", asked.depth, is_on) if gives_its_bias or all(is_on) else None


def _trial_rows(asked: Intervention, count: int) -> Int[Tensor, " token"]:
    """Spread over the tokens, but with those among them that have the most heads on."""
    half = _TRIAL_TOKENS // 2
    busiest = (
        asked.head_weights.abs().sum((1, 2)).expand(count).topk(min(half, count)).indices.cpu()
    )
    return torch.cat([torch.arange(half) * (count - 1) // (half - 1), busiest])


def original_activations(model: Model, names: Sequence[str]) -> Read:
    """Reads the uncentred residual stream, [token, name, d_model], as far as the last name."""
    twin = uncentred_twin(model)

    def stacked(one: Model, tokens: Tensor, edits: list[Tap]) -> Tensor:
        seen = activations(one, tokens, names, edits=edits, stop_at=names[-1])
        rows = [seen[name].reshape(len(tokens), -1).to(tokens.device) for name in names]
        return torch.stack(rows, dim=1).float()

    def read(batch: LoneBatch) -> Float[Tensor, "token name d_model"]:
        live = stacked(model, batch.tokens, [])
        if twin is None:
            return live
        with undisturbed(twin):
            tokens = batch.tokens.to(anatomy.device_of(twin))
            original = stacked(twin, tokens, taps_for(twin, batch.intervention))
        return with_original_means(model, live, original.to(live))

    return read
