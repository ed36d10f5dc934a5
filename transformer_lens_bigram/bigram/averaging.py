"""The model's own bigram distribution, estimated by averaging over contexts.

    p(n | c) = sum_x p(c | x) p(n | x, c) / sum_x p(c | x)

The contexts x are all the beginnings of some texts. Since most make c very unlikely, only a few are
drawn for each c, in proportion to p(c | x), and the model reads c after those.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from transformer_lens_bigram.corpus.passages import Texts, counted, sampled_passages
from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.heads.references import Averaged
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrows_model, kept_while_borrowed
from transformer_lens_bigram.model.devices import rows_that_fit
from transformer_lens_bigram.model.fast.prefixes import empty_prefix
from transformer_lens_bigram.model.fast.ranking import log_probabilities, require_finite
from transformer_lens_bigram.model.fast.readout import padded, read_texts
from transformer_lens_bigram.model.fast.slicing import slices_of
from transformer_lens_bigram.model.fast.writing import write_texts
from transformer_lens_bigram.model.identity import kept_while_unchanged
from transformer_lens_bigram.model.tokens.vocabulary import (
    require_own_outputs,
    text_of,
    vocabulary_of,
)
from transformer_lens_bigram.model.tokens.words import WordForms

_TEXTS, _LENGTH = 128, 24


class Contexts:
    """Texts, and the models whose mean p(c | x) weighs their beginnings."""

    def __init__(self, texts: list[list[int]], models: Sequence[Model]) -> None:
        self.texts, self._models = texts, models
        self._known: dict[tuple[int, ...], Tensor] = {}

    def log_odds(self, ids: Tensor, batch_size: int | None) -> Float[Tensor, "query text pos"]:
        if (key := tuple(ids.tolist())) not in self._known:
            tables = [likelihoods(model, self.texts, ids, batch_size) for model in self._models]
            if len(tables) == 1:
                return tables[0]
            self._known[key] = torch.stack(tables).logsumexp(0)
        return self._known[key]


def _length(model: Model) -> int:
    require_own_outputs(model)
    length = min(_LENGTH, model.cfg.n_ctx - 1)
    if length - len(vocabulary_of(model).special.opening) < 2:
        raise InputError(
            f"A context of {model.cfg.n_ctx} tokens is too short to vary. Use a pattern, such as "
            "calibrated."
        )
    return length


@borrows_model
def _own_texts(model: Model, count: int, seed: int) -> list[list[int]]:
    write = partial(write_texts, model, count, _length(model), seed)
    return kept_while_unchanged(model, ("contexts", count, seed), lambda: write().tolist())


def context_texts(model: Model, source: Texts | None, seed: int) -> list[list[int]]:
    """About 3,000 tokens of short texts, each after any BOS: a corpus's, or the model's own."""
    if source is None:
        return _own_texts(model, _TEXTS, seed)
    opening, length = vocabulary_of(model).special.opening, _length(model)
    passages = sampled_passages(
        counted(model, source), length - len(opening), _TEXTS * length, seed
    )
    if not passages:
        raise InputError("These contexts have no line of two tokens. Give running text.")
    return [[*opening, *passage.ids] for passage in passages]


def on_shared_contexts(models: Sequence[Model], how: Averaged) -> list[Averaged]:
    """For each model, a way to read the same texts. Those of one vocabulary weigh them alike too.

    With no corpus, each model writes a share of the texts.
    """
    share, found = -(-_TEXTS // len(models)), dict[Model, Contexts]()
    for reader in (model for model in models if model not in found):
        if how.contexts is None:
            written = [(writer, _own_texts(writer, share, how.seed)) for writer in models]
            texts = [ids for own in written for ids in _as_read_by(reader, *own)]
        else:
            texts = context_texts(reader, how.contexts, how.seed)
        alike = [one for one in models if _read_alike(one, reader)]
        found |= dict.fromkeys(alike, Contexts(texts, alike))
    return [replace(how, contexts=found[model]) for model in models]


def _read_alike(*models: Model) -> bool:
    first, second = (
        (vocabulary_of(one).texts, vocabulary_of(one).special.opening, _length(one))
        for one in models
    )
    return first == second


def _as_read_by(reader: Model, writer: Model, texts: list[list[int]]) -> list[list[int]]:
    ours, theirs = vocabulary_of(reader), vocabulary_of(writer)
    if reader.tokenizer is not None and not _read_alike(reader, writer):
        spelling, start = WordForms(theirs.texts).spelling, len(theirs.special.opening)
        spelt = [ours.cased(text_of(map(spelling, ids[start:]))) for ids in texts]
        cut = ours.cutter(literal=True).ids(spelt)
        texts = [[*ours.special.opening, *(i for i in ids if i < ours.size)] for ids in cut]
    return [ids[: _length(reader)] for ids in texts if ids]


@borrows_model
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
    if not isinstance(contexts := how.contexts, Contexts):
        make = partial(context_texts, model, how.contexts, how.seed)
        contexts = Contexts(kept_while_borrowed(model, how, make), [model])
    texts = contexts.texts
    size, cfg = vocabulary_of(model).size, model.cfg
    cached = 2 * _LENGTH * cfg.n_layers * cfg.d_model
    most = batch_size or rows_that_fit(model, max(cached, size), on_cpu=256)
    for rows in slices_of(len(ids), rows_that_fit(model, size, on_cpu=2048)):
        shares = _shares(contexts.log_odds(ids[rows], batch_size), how)
        mean = torch.zeros(len(shares), size, device=anatomy.device_of(model))
        for block in slices_of(len(texts), most):
            _add_predictions(model, texts[block], ids[rows], shares[:, block], most, mean)
        require_finite(mean.sum(1))
        yield rows, mean.clamp_(min=torch.finfo(mean.dtype).tiny).log_()


def _shares(
    log_odds: Float[Tensor, "query text pos"], how: Averaged
) -> Float[Tensor, "query text pos"]:
    """Each context's weight, by priority sampling (Duffield, Lund and Thorup, 2007).

    A context has the same luck for every query, so that no query's draws depend on the others.
    """
    odds = log_odds.flatten(1).double().softmax(1)
    random = torch.Generator().manual_seed(int(how.seed))
    priorities = odds / (1 - torch.rand(odds.shape[1], generator=random, dtype=odds.dtype))
    cut = nn.functional.pad(priorities, (0, how.draws)).topk(how.draws + 1).values[:, -1:]
    weights = torch.maximum(odds, cut) * (priorities > cut)
    return (weights / weights.sum(1, keepdim=True)).view(log_odds.shape)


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
