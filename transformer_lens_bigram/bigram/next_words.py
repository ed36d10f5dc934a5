"""The words that a model expects after one token."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.bigram.ranked import Ranked
from transformer_lens_bigram.bigram.read_out import later_pieces, next_logits, opening_for
from transformer_lens_bigram.bigram.whole_words import Unit, WholeWords
from transformer_lens_bigram.errors import require_count
from transformer_lens_bigram.heads.patterns import DEFAULT, Pattern, pattern_name
from transformer_lens_bigram.model.anatomy import Model, device_of, dtype_of, require_decoder
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.fast.ranking import (
    log_probabilities,
    score_dtype,
    top_log_probabilities,
)
from transformer_lens_bigram.model.processed.twin import Checkpoint
from transformer_lens_bigram.model.tokens.vocabulary import (
    Tokens,
    Words,
    first_tokens,
    vocabulary_of,
)


@dataclass(frozen=True, eq=False, repr=False)
class NextWords(Ranked):
    """The k likeliest followers of each query, best first.

    Attributes:
        token_ids: Their ids, as `[query, k]`. All the tensors are on the CPU.
        log_probs: Their log-probabilities, as `[query, k]`.
    """

    query_ids: Int[Tensor, " query"]
    log_probs: Float[Tensor, "query k"]
    pattern: str

    ARROW, SCORE = "->", "log_prob"

    @property
    def queries(self) -> list[str]:
        """The exact text of each query's token."""
        return self._texts_of(self.query_ids)

    def to_dataframe(self) -> pd.DataFrame:
        """One row for each query and rank."""
        return self._long(self.log_probs, query_id=self.query_ids.numpy()).assign(
            pattern=self.pattern
        )

    def _asked(self) -> dict[str, list[str]]:
        return {"query": self.queries}

    def _footer(self) -> str:
        return f"pattern: {self.pattern}"


@borrows_model
def next_words(
    model: Model,
    queries: Tokens,
    pattern: Pattern = DEFAULT,
    *,
    k: int = 10,
    whole: Unit | None = None,
    depth: int | None = None,
    batch_size: int | None = None,
    checkpoint: Checkpoint | None = None,
) -> NextWords:
    """The k likeliest next tokens for each query, which the model reads with no context.

    Args:
        model: A causal model.
        queries: The tokens to ask about, as ids or exact texts.
        pattern: Which attention heads are on, or a reference such as "averaged".
        k: How many followers to give. A number past the vocabulary's size gives all of it.
        whole: Whether followers are single "tokens", or are completed to "characters" or "words".
            By default they are whole characters after a query in another script than Latin.
        depth: Read out after so many blocks, and skip the rest. 1 is the paper's direct read-out.
        batch_size: How many inputs run at once. Lower it if memory is short.
        checkpoint: The source of processed weights, if the model does not name it.
    """
    require_decoder(model)
    require_count("k", k)
    vocabulary = vocabulary_of(model)
    ids, k = vocabulary.ids_of(queries), min(k, vocabulary.size)
    complete = WholeWords(model, ids[:, None].numpy(), whole, opening_for(model, pattern))
    token_ids = torch.empty(len(ids), width := complete.width(k), dtype=torch.long)
    log_probs = torch.empty(len(ids), width, dtype=score_dtype(dtype_of(model)))
    options: dict[str, Any] = {"depth": depth, "batch_size": batch_size, "checkpoint": checkpoint}
    for rows, logits in next_logits(model, ids, pattern, **options):
        log_probs[rows], token_ids[rows] = top_log_probabilities(logits, width)
    token_ids, log_probs, pieces = complete(token_ids, log_probs, k)
    name = pattern_name(pattern)
    return NextWords(token_ids, ids, log_probs, name, texts=vocabulary.texts, pieces=pieces)


@borrows_model
def next_log_probs(
    model: Model,
    token_ids: Tokens,
    pattern: Pattern = DEFAULT,
    *,
    depth: int | None = None,
    targets: Words | None = None,
    batch_size: int | None = None,
    checkpoint: Checkpoint | None = None,
) -> Float[Tensor, "token d_vocab"]:
    """The log-probability of every next token after each token, read with no context.

    Args:
        model: A causal model.
        token_ids: The tokens to ask about, as ids or exact texts.
        pattern: Which attention heads are on, or a reference such as "averaged".
        depth: Read out after so many blocks, and skip the rest.
        targets: The followers whose columns to keep. By default, all. Of a word in several tokens,
            the pattern predicts the first, and the untouched model the rest.
        batch_size: How many inputs run at once. Lower it if memory is short.
        checkpoint: The source of processed weights, if the model does not name it.

    Returns:
        A tensor `[token, d_vocab]` or `[token, target]`, on the model's device. Padding rows past
        the tokenizer's vocabulary take no probability: they are -inf.
    """
    require_decoder(model)
    vocabulary, device = vocabulary_of(model), device_of(model)
    ids = vocabulary.ids_of(token_ids)
    words = [] if targets is None else vocabulary.pieces_of(targets)
    columns = None if targets is None else first_tokens(words).to(device)
    width = model.cfg.d_vocab if columns is None else len(columns)
    filled = vocabulary.size if columns is None else width
    result = torch.empty(len(ids), width, dtype=score_dtype(dtype_of(model)), device=device)
    result[:, filled:] = -torch.inf
    options: dict[str, Any] = {"depth": depth, "batch_size": batch_size, "checkpoint": checkpoint}
    for rows, logits in next_logits(model, ids, pattern, **options):
        log_probabilities(logits.to(device), result[rows, :filled], columns)
    for column, word in enumerate(words):
        if len(word) > 1:
            contexts = [[*opening_for(model, pattern), token_id] for token_id in ids.tolist()]
            rest = later_pieces(model, contexts, [word] * len(ids), batch_size)
            result[:, column] += rest.to(result.dtype).to(device)
    return result
