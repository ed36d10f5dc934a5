"""How likely a model finds whole sentences."""

import logging
from collections.abc import Iterable
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.fast.slicing import slices_of
from transformer_lens_bigram.model.tokens.cutting import lowered
from transformer_lens_bigram.model.tokens.vocabulary import Vocabulary, vocabulary_of
from transformer_lens_bigram.model.tokens.words import WordForms
from transformer_lens_bigram.probing.behaviour.token_scores import Text, TokenScorer
from transformer_lens_bigram.quoting import quote
from transformer_lens_bigram.treebank.sentence import Sentence

logger = logging.getLogger(__name__)


@borrows_model
def score_sentences(
    model: Model,
    texts: Iterable[str | Sentence],
    *,
    masking: str = "token",
    bos: bool = True,
    progress: bool = False,
) -> Float[Tensor, " sentence"]:
    """Each text's log-likelihood in nats, or for a masked model its pseudo-log-likelihood.

    That masks each token in turn, and sums the log-probabilities of the hidden tokens.

    Args:
        model: A masked or causal model.
        texts: A list of texts or `Sentence`s.
        masking: What a masked model does not see: the "token", or the rest "within-word" too.
        bos: Whether a causal model reads a beginning-of-sequence token first. Without one, it reads
            the text's first token and does not score it.
        progress: Whether to show progress bars.
    """
    return totals_and_sizes(TokenScorer(model, masking=masking, bos=bos), texts, progress)[0]


def totals_and_sizes(
    scorer: TokenScorer, texts: Iterable[str | Sentence], progress: bool
) -> tuple[Float[Tensor, " sentence"], Int[Tensor, " sentence"]]:
    """Each text's score, and the number of tokens that it sums."""
    by_token = scorer(tokenised(scorer, _as_texts(texts)), progress)
    totals = torch.tensor([own.numpy().sum() for own in by_token], dtype=torch.float64)
    return totals, torch.tensor(list(map(len, by_token)))


def unknown_share(model: Model, texts: list[str]) -> float:
    """The share of these texts' words that have an unknown token."""
    vocabulary, unknown, words = vocabulary_of(model), 0, 0
    for text in _cut(vocabulary, texts):
        pairs = zip(text.ids, text.words, strict=True)
        unknown += len({word for i, word in pairs if i == vocabulary.special.unknown})
        words += len(set(text.words))
    return unknown / max(words, 1)


def _as_texts(texts: Iterable[str | Sentence]) -> list[str]:
    several = isinstance(texts, Iterable) and not isinstance(texts, str)
    items: list[Any] = list(texts) if several else [None]
    if not all(isinstance(item, str | Sentence) for item in items):
        raise InputError("Expected a list of texts. Put a single one in a list.")
    return [item if isinstance(item, str) else item.text for item in items]


def _cut(vocabulary: Vocabulary, texts: list[str]) -> list[Text]:
    forms, read = WordForms(vocabulary.texts), []
    if forms.expects_segmented_text and (bare := [t for t in texts if " " not in t and t[1:]]):
        raise InputError(
            f"This model reads text that is cut into words, and {quote(bare[0][:60])} has no "
            "spaces. Cut it with the segmenter that the model's card names."
        )
    prepared = list(map(lowered, texts)) if vocabulary.lower_cases else texts
    for block in slices_of(len(texts), 1000):
        for ids, _, words in vocabulary.cutter(literal=True).cuts(prepared[block]):
            read.append(Text(tuple(ids), tuple(words or forms.word_numbers(ids))))
    return read


def tokenised(scorer: TokenScorer, texts: list[str]) -> list[Text]:
    read = _cut(vocabulary := scorer.vocabulary, texts)
    for text, (ids, _) in zip(texts, read, strict=True):
        scorer.require_scorable(text, ids)
    unknown = vocabulary.special.unknown
    if lost := [text for text, (ids, _) in zip(texts, read, strict=True) if unknown in ids]:
        logger.warning(
            "%d of %d texts have an unknown token, which is scored in place of what it stands "
            "for. The first is %s.",
            len(lost),
            len(texts),
            quote(lost[0][:60]),
        )
    return read
