"""Which candidates are worth trying in context, from a guess that costs two passes in all.

By Bayes's rule, a word that makes n likelier after it is itself likelier after n.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from transformer_lens_bigram.bigram.in_context import Bigram, frames_for
from transformer_lens_bigram.bigram.phrases import run_phrases
from transformer_lens_bigram.errors import require_count
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.fast.ranking import log_probabilities
from transformer_lens_bigram.model.tokens.vocabulary import vocabulary_of

_FEWEST, _MOST, _SHARE = 200, 1000, 0.2

Guesses = Float[Tensor, "pair candidate"]


def raised_by(
    model: Model,
    texts: Sequence[Sequence[int]],
    baselines: Sequence[Sequence[int]],
    candidates: Int[Tensor, " candidate"],
) -> Guesses:
    """How much likelier each candidate is after each text than after its baseline, in nats."""
    table = torch.empty(2 * len(texts), len(candidates))
    for places, logits in run_phrases(model, [*texts, *baselines], None, None):
        found = torch.empty(len(places), len(candidates))
        log_probabilities(logits, found, candidates.to(logits.device))
        table[places] = found
    return table[: len(texts)] - table[len(texts) :]


def guesses_for(
    model: Model, bigrams: Sequence[Bigram], candidates: Tensor, template: str | None
) -> Guesses:
    """log p(d | "The c n and the") less log p(d | "The c and the")."""
    frames = frames_for(model, torch.tensor([first for first, _ in bigrams]), template)
    bos, texts, baselines = len(vocabulary_of(model).special.opening), [], []
    for frame, (first, second) in zip(frames, bigrams, strict=True):
        texts.append([*frame.before[bos:], first, *second, *frame.onward])
        baselines.append([*frame.before[bos:], first, *frame.onward])
    return raised_by(model, texts, baselines, candidates)


def shortlisted(
    guesses: Guesses, wanted: Bool[Tensor, "pair candidate"], size: int | None, least: int = 1
) -> Bool[Tensor, "pair candidate"]:
    """The best `size` of each row's wanted ones: by default a fifth, from 200 to 1,000."""
    if size is not None:
        require_count("shortlist", size)
    usual = (_SHARE * wanted.sum(1, keepdim=True)).clamp(_FEWEST, _MOST).clamp(min=least)
    order = guesses.masked_fill(~wanted, -torch.inf).argsort(dim=1, descending=True, stable=True)
    return wanted & (order.argsort(1) < (usual if size is None else size))
