"""The logits at chosen places of running text, with the unembedding spent on those alone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from transformer_lens_bigram.errors import require_count
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.devices import text_tokens
from transformer_lens_bigram.model.fast.engine import Batch, Engine, Read, Shortcut
from transformer_lens_bigram.model.fast.ranking import log_probabilities, score_dtype
from transformer_lens_bigram.model.fast.sharing import LONGEST_TEXT, WIDEST_ROW, forest_of
from transformer_lens_bigram.model.fast.shortcuts import FEWEST_TO_GAIN, quicker_arithmetic
from transformer_lens_bigram.model.fast.slicing import runs_of
from transformer_lens_bigram.model.hooking import is_hooked
from transformer_lens_bigram.model.residuals import stream_name
from transformer_lens_bigram.model.soundness import require_causal
from transformer_lens_bigram.model.taps import Stage, Tap
from transformer_lens_bigram.model.tokens.vocabulary import vocabulary_of

_FEWEST_TO_SHARE, _WORTH_SHARING = 2000, 0.9


@dataclass(frozen=True, kw_only=True)
class TextBatch(Batch):
    """Rows that are padded on the right. `places` are the wanted ones of the flattened rows."""

    lengths: Sequence[int]
    places: Int[Tensor, " place"] | slice
    options: dict[str, Any] | None = None  # for the forward pass, if not those of padded rows


@dataclass(frozen=True, kw_only=True)
class ScoredBatch(TextBatch):
    """`targets` are the tokens that are scored at the wanted places, on the CPU."""

    targets: Int[Tensor, " place"]


def padded(rows: Iterable[Iterable[int]]) -> Int[Tensor, "row pos"]:
    return torch.tensor(list(zip_longest(*rows, fillvalue=0))).T.contiguous()


def causal_batches(
    model: Model, texts: Sequence[Sequence[int]], starts: Sequence[int], most: int | None = None
) -> Iterator[ScoredBatch]:
    """Texts of rising length, each scored from its start on. Its last token is not read."""
    most, device = most or text_tokens(model, logits=True), anatomy.device_of(model)
    lengths = [len(text) - 1 for text in texts]
    for run in runs_of(lengths, most, padding=most // 16):
        whole = padded(texts[run])
        scored = torch.arange(1, whole.shape[1])
        first, last = (torch.tensor(ends[run])[:, None] for ends in (starts, lengths))
        places = (first <= scored) & (scored <= last)
        yield ScoredBatch(
            tokens=whole[:, :-1].to(device),
            lengths=lengths[run],
            places=flat_places(places, device),
            targets=whole[:, 1:][places],
        )


def read_texts(
    model: Model,
    texts: Sequence[Sequence[int]],
    starts: Sequence[int],
    batch_size: int | None = None,
    taps_on: Callable[[Tensor], Sequence[Tap]] | None = None,
) -> Iterator[tuple[list[int], Int[Tensor, " place"], Float[Tensor, "place vocabulary"]]]:
    """Yield some texts' numbers, their tokens from their starts on, and the logits before those."""
    if batch_size is not None:
        require_count("batch_size", batch_size)
    order, done = sorted(range(len(texts)), key=lambda number: len(texts[number])), 0
    engine = text_engine(model, sum(map(len, texts)), tapped=taps_on is not None)
    rising = [texts[number] for number in order], [starts[number] for number in order]
    for batch in causal_batches(model, *rising, batch_size):
        taps = taps_on(batch.tokens) if taps_on else ()
        numbers = order[done : (done := done + len(batch.tokens))]
        yield numbers, batch.targets, engine(replace(batch, taps=taps))


def token_log_probs(
    model: Model,
    texts: Sequence[Sequence[int]],
    starts: Sequence[int],
    batch_size: int | None = None,
    taps: Sequence[Tap] = (),
) -> list[Float[Tensor, " token"]]:
    """For each text, on the CPU, the log-probabilities of its tokens from its start on."""
    found: dict[int, Tensor] = {}
    taps_on = (lambda tokens: taps) if taps else None
    for numbers, targets, logits in read_texts(model, texts, starts, batch_size, taps_on):
        log_probs = torch.empty(len(logits), 1, dtype=score_dtype(logits.dtype))
        log_probabilities(logits, log_probs, targets.to(logits.device)[:, None])
        sizes = [len(texts[number]) - starts[number] for number in numbers]
        found.update(zip(numbers, log_probs[:, 0].split(sizes), strict=True))
    return [found[number] for number in range(len(texts))]


def flat_places(wanted: Bool[Tensor, "row pos"], device: torch.device) -> Int[Tensor, " place"]:
    return wanted.flatten().nonzero()[:, 0].to(device)


class _Narrowing(Shortcut):
    """From some hook point on, each position is on its own, so unwanted ones are dropped there."""

    def __init__(self, point: str) -> None:
        self.name, self._point = f"wanted places from {point}", point

    def __call__(self, read: Read, batch: TextBatch) -> Tensor:
        if isinstance(wanted := batch.places, slice):  # an earlier point has seen to it
            return read(batch)
        width = batch.tokens.shape[1]

        def narrow(stream: Tensor) -> Tensor:
            # In whole rows, since some models view the stream by its length once more.
            kept = nn.functional.pad(wanted, (0, -len(wanted) % width))
            return stream.flatten(0, 1)[kept].unflatten(0, (-1, width))

        taps = [*batch.taps, Tap(self._point, Stage.EDIT, narrow)]
        return read(replace(batch, taps=taps, places=slice(len(wanted))))


class _SharedBeginnings(Shortcut):
    """Runs a batch's texts as trees, where that leaves enough out."""

    name = "shared beginnings"

    def __init__(self, model: Model) -> None:
        self._dtype = anatomy.dtype_of(model)

    def __call__(self, read: Read, batch: TextBatch) -> Tensor:
        if batch.tokens.shape[1] > LONGEST_TEXT or isinstance(batch.places, slice):
            return read(batch)
        rows = zip(batch.tokens.tolist(), batch.lengths, strict=True)
        forest = forest_of([ids[:length] for ids, length in rows])
        if forest.tokens.size > _WORTH_SHARING * batch.tokens.numel():
            return read(batch)
        tokens, positions, sees, nodes = (
            torch.from_numpy(a).to(batch.tokens.device) for a in forest
        )
        mask = torch.where(sees[:, None], 0, torch.finfo(self._dtype).min).to(self._dtype)
        options = {"attention_mask": mask, "position_ids": positions, "use_cache": False}
        places, each = nodes.flatten()[batch.places].unique(return_inverse=True)
        return read(replace(batch, tokens=tokens, places=places, options=options))[each]


def text_engine(model: Model, tokens: int, *, tapped: bool = False) -> Engine:
    """Gives a TextBatch's logits, [place, vocabulary], in a job of so many tokens.

    Say so if the batches will be `tapped`, since taps must see every position, as hooks must.
    """
    if anatomy.is_causal(model):
        require_causal(model)
    size, device = vocabulary_of(model).size, anatomy.device_of(model)

    def logits_of(batch: TextBatch) -> Float[Tensor, "place vocabulary"]:
        options = batch.options or anatomy.padding_options(model, batch.tokens, batch.lengths)
        return model(batch.tokens, **options).flatten(0, 1)[batch.places][:, :size]

    def trial(read: Read) -> Tensor:
        width = LONGEST_TEXT if may_share else min(8, model.cfg.n_ctx - 2)
        numbers = torch.arange(3 * width).view(3, width)
        ids, places = (5 + 7 * numbers) % size, flat_places(numbers % 4 == 1, device)
        if may_share:  # the longest texts in the widest row, which shows up any local attention
            common = width - (WIDEST_ROW - width + 1) // 2
            ids[1:, :common] = ids[0, :common]
        return read(
            TextBatch(tokens=ids.to(device), lengths=[width, width, width - 1], places=places)
        )

    is_free = not (tapped or is_hooked(model))
    takes_masks = anatomy.is_causal(model) and anatomy.hf_config(model) is not None
    may_share = (
        is_free and takes_masks and tokens >= _FEWEST_TO_SHARE and model.cfg.n_ctx >= WIDEST_ROW
    )
    shortcuts: list[Shortcut] = [_SharedBeginnings(model)] if may_share else []
    if tokens >= FEWEST_TO_GAIN:
        if is_free:
            shortcuts += map(_Narrowing, _last_points(model))
        shortcuts += quicker_arithmetic(model, tokens)
    return Engine(model, logits_of, shortcuts, trial, "running text")


def _last_points(model: Model) -> list[str]:
    """Before the last MLP, where that follows the attention's sum, and after the last block."""
    last, after = model.cfg.n_layers - 1, stream_name(model, model.cfg.n_layers)
    if not anatomy.is_bridge(model):
        return [f"blocks.{last}.hook_resid_mid", after]
    if anatomy.is_causal(model) or anatomy.is_general(model):
        return [after]
    return [f"blocks.{last}.ln1.hook_out", after]
