"""The words that a model expects after several tokens."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from transformer_lens_bigram.bigram.next_words import NextWords
from transformer_lens_bigram.bigram.whole_words import Unit, WholeWords
from transformer_lens_bigram.errors import InputError, require_count
from transformer_lens_bigram.heads.patterns import Pattern, intervene, pattern_name, resolve
from transformer_lens_bigram.heads.references import AFTER_BOS, UNTOUCHED
from transformer_lens_bigram.heads.support import prepare
from transformer_lens_bigram.heads.weighting import taps_for
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.fast.ranking import score_dtype, top_log_probabilities
from transformer_lens_bigram.model.fast.readout import (
    read_texts,
)
from transformer_lens_bigram.model.processed.twin import Checkpoint, name_checkpoint
from transformer_lens_bigram.model.taps import Tap
from transformer_lens_bigram.model.tokens.vocabulary import Tokens, spelt, vocabulary_of


@dataclass(frozen=True, eq=False, repr=False)
class PhraseWords(NextWords):
    """The k likeliest followers of each phrase.

    `query_ids` holds each phrase's last token, and `phrase_ids` all of them.
    """

    phrase_ids: list[list[int]]

    @property
    def queries(self) -> list[str]:
        """The text of each phrase."""
        return [spelt(self.texts, ids) for ids in self.phrase_ids]

    def to_dataframe(self) -> pd.DataFrame:
        """One row for each phrase and rank."""
        return super().to_dataframe().drop(columns="query_id")


@borrows_model
def phrase_words(
    model: Model,
    phrases: Iterable[Tokens] | str,
    pattern: Pattern | None = None,
    *,
    k: int = 10,
    whole: Unit | None = None,
    batch_size: int | None = None,
    checkpoint: Checkpoint | None = None,
) -> PhraseWords:
    """The k likeliest next tokens for each phrase, read after a beginning-of-sequence token.

    Args:
        model: A causal model.
        phrases: Each phrase's exact text, or a list of its tokens.
        pattern: A pattern to scale the heads, which attend as usual. By default, none.
        k: How many followers to give.
        whole: What followers are completed to, as in `next_words`.
        batch_size: The most tokens in a forward pass. Lower it if memory is short.
        checkpoint: The source of processed weights, if the model does not name it.
    """
    anatomy.require_decoder(model)
    require_count("k", k)
    name_checkpoint(model, checkpoint)
    vocabulary = vocabulary_of(model)
    rows = [
        vocabulary.inside_text(phrase)
        if isinstance(phrase, str)
        else vocabulary.ids_of(phrase).tolist()
        for phrase in ([phrases] if isinstance(phrases, str) else phrases)
    ]
    k = min(k, vocabulary.size)
    complete = WholeWords(model, rows, whole, vocabulary.special.opening)
    token_ids = torch.empty(len(rows), width := complete.width(k), dtype=torch.long)
    log_probs = torch.empty(len(rows), width, dtype=score_dtype(anatomy.dtype_of(model)))
    for places, logits in run_phrases(model, rows, pattern, batch_size):
        best = top_log_probabilities(logits, width)
        log_probs[places], token_ids[places] = (part.cpu() for part in best)
    token_ids, log_probs, pieces = complete(token_ids, log_probs, k)
    last = torch.tensor([row[-1] for row in rows], dtype=torch.long)
    name = pattern_name(UNTOUCHED if pattern is None else pattern)
    return PhraseWords(
        token_ids, last, log_probs, name, rows, texts=vocabulary.texts, pieces=pieces
    )


def run_phrases(
    model: Model,
    phrases: Sequence[Sequence[int]],
    pattern: Pattern | None,
    batch_size: int | None,
) -> Iterator[tuple[list[int], Float[Tensor, "phrase vocabulary"]]]:
    """Yield some phrases' places and the logits after them, shortest phrases first."""
    first = vocabulary_of(model).special.opening
    most = model.cfg.n_ctx - len(first)
    if stray := [place for place, ids in enumerate(phrases, 1) if not 0 < len(ids) <= most]:
        raise InputError(f"Phrase {stray[0]} must have from 1 to {most} tokens.")
    function = UNTOUCHED if pattern is None else resolve(pattern)
    is_plain = function is UNTOUCHED or function is AFTER_BOS
    unfolding = [] if is_plain else prepare(model, None)

    @torch.no_grad()
    def taps_on(tokens: Tensor) -> list[Tap]:
        asked = intervene(model, function, tokens.flatten(), None)
        return unfolding + taps_for(model, asked, keep_context=True)

    texts = [[*first, *phrase, 0] for phrase in phrases]
    starts = [len(text) - 1 for text in texts]
    batches = read_texts(model, texts, starts, batch_size, None if is_plain else taps_on)
    return ((places, logits) for places, _, logits in batches)
