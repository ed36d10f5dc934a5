"""The model's own bigram distribution, estimated by averaging over contexts.

    p(n | c) = sum_x p(c | x) p(n | x, c) / sum_x p(c | x)

The contexts x are all the beginnings of some texts. Since most make c very unlikely, only a few are
drawn for each c, in proportion to p(c | x), and the model reads c after those.
"""

from collections.abc import Iterator
from functools import partial

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from transformer_lens_bigram.corpus.passages import Texts, counted, sampled_passages
from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.heads.references import Averaged
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import kept_while_borrowed
from transformer_lens_bigram.model.devices import rows_that_fit
from transformer_lens_bigram.model.fast.prefixes import empty_prefix
from transformer_lens_bigram.model.fast.ranking import log_probabilities, require_finite
from transformer_lens_bigram.model.fast.readout import padded, read_texts
from transformer_lens_bigram.model.fast.slicing import slices_of
from transformer_lens_bigram.model.fast.writing import write_texts
from transformer_lens_bigram.model.identity import kept_while_unchanged
from transformer_lens_bigram.model.tokens.vocabulary import require_own_outputs, vocabulary_of

_TEXTS, _LENGTH = 128, 24


def context_texts(model: Model, source: Texts | None, seed: int) -> list[list[int]]:
    """About 3,000 tokens of short texts, each after any BOS: a corpus's, or the model's own."""
    require_own_outputs(model)
    opening, length = vocabulary_of(model).special.opening, min(_LENGTH, model.cfg.n_ctx - 1)
    if length - len(opening) < 2:
        raise InputError(
            f"A context of {model.cfg.n_ctx} tokens is too short to vary. Use a pattern."
        )
    if source is None:
        write = partial(write_texts, model, _TEXTS, length, seed)
        return kept_while_unchanged(model, ("contexts", seed), lambda: write().tolist())
    passages = sampled_passages(
        counted(model, source), length - len(opening), _TEXTS * length, seed
    )
    if not passages:
        raise InputError("These contexts have no line of two tokens. Give running text.")
    return [[*opening, *passage.ids] for passage in passages]


def likelihoods(
    model: Model, texts: list[list[int]], ids: Int[Tensor, " query"], batch_size: int | None = None
) -> Float[Tensor, "query text pos"]:
    """log p(query | a text up to and with a position). It is -inf past the text's end."""
    table = torch.full((len(texts), max(map(len, texts)), len(ids)), -torch.inf)
    scored = [[*text, 0] for text in texts]
    for numbers, _, logits in read_texts(model, scored, [1] * len(texts), batch_size):
        found = torch.empty(len(logits), len(ids))
        log_probabilities(logits, found, ids.to(logits.device))
        for number, own in zip(numbers, found.split([len(texts[n]) for n in numbers]), strict=True):
            table[number, : len(own)] = own
    return table.permute(2, 0, 1)


def averaged_logits(
    model: Model, ids: Int[Tensor, " query"], how: Averaged, batch_size: int | None
) -> Iterator[tuple[slice, Float[Tensor, "query vocabulary"]]]:
    make = partial(context_texts, model, how.contexts, how.seed)
    texts = kept_while_borrowed(model, how, make)
    size, cfg = vocabulary_of(model).size, model.cfg
    cached = 2 * _LENGTH * cfg.n_layers * cfg.d_model
    most = batch_size or rows_that_fit(model, max(cached, size), on_cpu=256)
    for rows in slices_of(len(ids), rows_that_fit(model, size, on_cpu=2048)):
        shares = _shares(likelihoods(model, texts, ids[rows], batch_size), how)
        mean = torch.zeros(len(shares), size, device=anatomy.device_of(model))
        for block in slices_of(len(texts), most):
            _add_predictions(model, texts[block], ids[rows], shares[:, block], most, mean)
        require_finite(mean.sum(1))
        yield rows, mean.clamp_(min=torch.finfo(mean.dtype).tiny).log_()


def _shares(
    log_odds: Float[Tensor, "query text pos"], how: Averaged
) -> Float[Tensor, "query text pos"]:
    """Each context's share of the draws. They are evenly spaced, from one start for all queries."""
    start = torch.rand((), generator=torch.Generator().manual_seed(int(how.seed)))
    passed = log_odds.flatten(1).double().softmax(1).cumsum(1)
    draws = (passed / passed[:, -1:] * how.draws + start).floor()
    return (draws.diff(prepend=torch.zeros_like(draws[:, :1])) / how.draws).view(log_odds.shape)


def _add_predictions(
    model: Model,
    texts: list[list[int]],
    ids: Int[Tensor, " query"],
    shares: Float[Tensor, "query text pos"],
    most: int,
    mean: Float[Tensor, "query vocabulary"],
) -> None:
    """The texts are read once, and the queries branch off them."""
    used: Bool[Tensor, " text"] = shares.sum((0, 2)) > 0
    if not used.any():
        return
    tokens, shares = padded(texts)[used].to(mean.device), shares[:, used]
    start = empty_prefix(model, int(shares.count_nonzero()) + tokens.numel())
    so_far = start[torch.zeros(len(tokens), dtype=torch.long)]
    for position in shares.sum((0, 1)).nonzero()[:, 0].tolist():
        so_far = so_far.then(tokens[:, so_far.tokens.shape[1] : position + 1])
        queries, rows = shares[:, :, position].nonzero().T
        for part in slices_of(len(rows), most):
            _, logits = so_far[rows[part]].predict(ids[queries[part]].to(mean.device))
            weights = shares[queries[part], rows[part], position, None].float().to(mean.device)
            weighted = logits.to(mean.device).softmax(-1, dtype=mean.dtype).mul_(weights)
            mean.index_add_(0, queries[part].to(mean.device), weighted)
