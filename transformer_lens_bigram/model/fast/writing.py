"""Text that a model writes itself."""

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.devices import rows_that_fit
from transformer_lens_bigram.model.fast.memory import in_row_blocks
from transformer_lens_bigram.model.fast.prefixes import empty_prefix
from transformer_lens_bigram.model.fast.ranking import require_finite
from transformer_lens_bigram.model.fast.slicing import slices_of
from transformer_lens_bigram.model.taps import Tap, tapped
from transformer_lens_bigram.model.tokens.vocabulary import has_own_outputs, vocabulary_of

Draw = Callable[[Float[Tensor, "row vocabulary"]], Int[Tensor, " row"]]

_NOISE = 2**20


def write(
    model: Model,
    rows: int,
    length: int,
    random: torch.Generator,
    draw: Draw,
    taps: Sequence[Tap] = (),
) -> Int[Tensor, "row pos"]:
    """The tokens that the model read: its BOS or a random one, and then each one that was drawn.

    The `taps` see every pass, in which the last position is the new one.
    """
    cfg, vocabulary, texts = model.cfg, vocabulary_of(model), []
    fitting = min(256, rows_that_fit(model, length * cfg.n_layers * cfg.d_model, on_cpu=256))
    # A step of a few rows costs as much as one of sixteen, since it must still read the weights.
    start = empty_prefix(model, max(rows, 16) * length, room=length)
    for batch in slices_of(rows, fitting):
        count = batch.stop - batch.start
        so_far = start[torch.zeros(count, dtype=torch.long)]
        latest = torch.tensor(vocabulary.special.opening * count)
        if not len(latest):
            latest = torch.randint(vocabulary.size, [count], generator=random)
        with tapped(model, taps):
            for _ in range(length):
                so_far, logits = so_far.predict(latest.to(anatomy.device_of(model)))
                latest = draw(logits)
        texts.append(so_far.tokens)
    return torch.cat(texts)


def write_texts(
    model: Model, rows: int, length: int, seed: int, taps: Sequence[Tap] = ()
) -> Int[Tensor, "row pos"]:
    """Samples with no special token. A model whose outputs are classes gets noise.

    Each token wins a race with Gumbel noise, which rounding seldom decides. So another device, or
    another class of model, mostly writes the same text.
    """
    vocabulary, device = vocabulary_of(model), anatomy.device_of(model)
    random, size = torch.Generator().manual_seed(int(seed)), vocabulary.size
    noise = torch.empty(_NOISE + size).exponential_(generator=random).log_().neg_().to(device)
    barred = torch.zeros(size)
    barred[list(vocabulary.special.ids.values())] = -torch.inf
    barred, predicts = barred.to(device), has_own_outputs(model)
    peaks = []

    def draw(logits: Tensor) -> Tensor:
        starts = torch.randint(_NOISE, [len(logits)], generator=random).to(device)
        scores = logits.to(device) if predicts else barred.new_zeros(len(logits), 1)
        best, drawn = barred.new_empty(len(logits)), torch.empty_like(starts)

        def work(part: slice) -> None:
            raced = noise.unfold(0, size, 1)[starts[part]].add_(barred).add_(scores[part])
            best[part], drawn[part] = raced.max(1)

        in_row_blocks(work, scores)
        peaks.append(best)
        return drawn

    texts = write(model, rows, length, random, draw, taps)
    require_finite(torch.cat(peaks))
    return texts
