"""Context words by trial: the untouched model reads each candidate before the bigram."""

from functools import cache
from itertools import product
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from transformer_lens_bigram.bigram.read_out import later_pieces
from transformer_lens_bigram.errors import InputError, require_count
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.devices import rows_that_fit
from transformer_lens_bigram.model.fast.prefixes import empty_prefix
from transformer_lens_bigram.model.fast.ranking import log_probabilities
from transformer_lens_bigram.model.fast.slicing import slices_of
from transformer_lens_bigram.model.tokens.scripts import UNSPACED
from transformer_lens_bigram.model.tokens.vocabulary import Pieces, vocabulary_of

Bigram = tuple[int, Pieces]  # a token, and the word after it

_ANOTHER_TEMPLATE = 'Give --template (template=), such as "{}".'


class Frame(NamedTuple):
    """The tokens before a candidate and after it, and those that would lead on to it."""

    before: tuple[int, ...]
    between: tuple[int, ...]
    onward: tuple[int, ...]


def frames_for(
    model: Model,
    firsts: Int[Tensor, " pair"],
    template: str | None,
    remedy: str = _ANOTHER_TEMPLATE,
) -> list[Frame]:
    """Each bigram's own, so that its scores do not depend on the other bigrams."""
    if template is not None and (not isinstance(template, str) or template.count("{}") != 1):
        raise InputError('A template is text with one {} for the candidate, such as "The {},".')
    vocabulary = vocabulary_of(model)

    @cache
    def frame(unspaced: bool) -> Frame:
        parts = ("", "、", "と") if unspaced else ("The", ",", " and the")
        if vocabulary.tokenizer is None:
            parts = "", "", ""
        if template is not None:  # a candidate brings its own space, as does the bigram
            before, between = (part.rstrip(" ") for part in template.split("{}"))
            parts = before, between, between
        try:
            first, *rest = (tuple(vocabulary.inside_text(part)) for part in parts)
        except InputError as error:
            raise InputError(f"{error} {remedy}") from error
        if len(first) + max(map(len, rest)) + 3 > model.cfg.n_ctx:
            raise InputError("The template passes the model's context. Give a shorter one.")
        return Frame((*vocabulary.special.opening, *first), *rest)

    return [frame(bool(UNSPACED.search(vocabulary.texts[first]))) for first in firsts.tolist()]


def in_context_scores(
    model: Model,
    bigrams: list[Bigram],
    candidates: list[Pieces],
    wanted: Bool[Tensor, "pair candidate"],
    template: str | None,
    batch_size: int | None,
) -> Float[Tensor, "pair candidate"]:
    """log p(n | the template with the candidate in it, then c), at least where it is wanted."""
    if batch_size is not None:
        require_count("batch_size", batch_size)
    pairs = torch.tensor([(first, second[0]) for first, second in bigrams])
    scores, frames = torch.zeros(wanted.shape), frames_for(model, pairs[:, 0], template)
    sizes = torch.tensor(list(map(len, candidates)))
    for frame, size in product(dict.fromkeys(frames), sizes.unique().tolist()):
        if len(frame.before) + size + len(frame.between) >= model.cfg.n_ctx:
            raise InputError("A candidate passes the model's context. Give a shorter one.")
        rows = torch.tensor([own == frame for own in frames])
        cells = rows.nonzero(), (sizes == size).nonzero()[:, 0]
        alike = torch.tensor([word for word in candidates if len(word) == size])
        scores[cells] = _scores(model, pairs[rows], alike, wanted[cells], frame, batch_size)
    for row, ((first, second), frame) in enumerate(zip(bigrams, frames, strict=True)):
        if len(second) > 1:
            tried = wanted[row].nonzero()[:, 0].tolist()
            contexts = [[*frame.before, *candidates[at], *frame.between, first] for at in tried]
            scores[row, tried] += later_pieces(model, contexts, [second] * len(tried), batch_size)
    return scores.to(anatomy.device_of(model))


def _scores(
    model: Model,
    pairs: Int[Tensor, "pair 2"],
    candidates: Int[Tensor, "candidate piece"],
    wanted: Bool[Tensor, "pair candidate"],
    frame: Frame,
    batch_size: int | None,
) -> Float[Tensor, "pair candidate"]:
    """A candidate is read once, and each first token once after it, however many bigrams ask."""
    cfg, device = model.cfg, anatomy.device_of(model)
    before, between = (torch.tensor([ids], dtype=torch.long, device=device) for ids in frame[:2])
    cached = 2 * (before.numel() + between.numel() + 2) * cfg.n_layers * cfg.d_model
    most = batch_size or rows_that_fit(model, max(cached, cfg.d_vocab), on_cpu=256)
    firsts, first_of = pairs[:, 0].unique(return_inverse=True)
    # Each first token's followers, side by side.
    slot = torch.zeros_like(first_of)
    for group in range(len(firsts)):
        slot[first_of == group] = torch.arange(int((first_of == group).sum()))
    targets = torch.zeros(len(firsts), int(slot.max()) + 1, dtype=torch.long)
    targets[first_of, slot] = pairs[:, 1]
    needed = torch.zeros(len(firsts), len(candidates)).index_add_(0, first_of, wanted.float()) > 0
    used, scores = needed.any(0).nonzero()[:, 0], torch.zeros(wanted.shape)

    start = empty_prefix(model, int(needed.sum()) + len(used) * (1 + between.numel()))
    stem = start.then(before)
    for block in (used[part] for part in slices_of(len(used), most)):
        placed = torch.column_stack([candidates[block].to(device), between.expand(len(block), -1)])
        contexts = stem[torch.zeros_like(block)].then(placed)
        found = torch.zeros(len(firsts), len(block), targets.shape[1], device=device)
        groups, places = needed[:, block].nonzero().T
        for part in slices_of(len(groups), most):
            _, logits = contexts[places[part]].predict(firsts[groups[part]].to(device))
            log_probs = found.new_empty(len(logits), targets.shape[1])
            log_probabilities(logits, log_probs, targets[groups[part]].to(logits.device))
            found[groups[part], places[part]] = log_probs
        scores[:, block] = found.cpu()[first_of, :, slot]
    return scores
