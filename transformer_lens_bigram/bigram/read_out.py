"""The logits after each of some tokens, under a pattern or from the real model."""

from collections.abc import Iterator, Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.bigram.averaging import averaged_logits
from transformer_lens_bigram.errors import InputError, require_count
from transformer_lens_bigram.heads.intervention import Intervention
from transformer_lens_bigram.heads.lone_tokens import run_lone_tokens
from transformer_lens_bigram.heads.patterns import Pattern, resolve
from transformer_lens_bigram.heads.references import AFTER_BOS, UNTOUCHED, Averaged, Reference
from transformer_lens_bigram.model.anatomy import Model, name_of
from transformer_lens_bigram.model.fast.readout import read_texts, token_log_probs
from transformer_lens_bigram.model.processed.twin import Checkpoint
from transformer_lens_bigram.model.tokens.vocabulary import Pieces, vocabulary_of


def next_logits(
    model: Model,
    ids: Int[Tensor, " token"],
    pattern: Pattern,
    *,
    depth: int | None = None,
    batch_size: int | None = None,
    checkpoint: Checkpoint | None = None,
) -> Iterator[tuple[slice, Float[Tensor, "token vocabulary"]]]:
    """Yield each batch's rows and its logits."""
    pattern = pattern if isinstance(pattern, Intervention | Tensor) else resolve(pattern)
    if not isinstance(pattern, Reference):
        return run_lone_tokens(
            model, ids, pattern, depth=depth, batch_size=batch_size, checkpoint=checkpoint
        )
    if depth is not None:
        raise InputError(f"{pattern} reads the whole model. Leave out --depth (depth=).")
    if batch_size is not None:
        require_count("batch_size", batch_size)
    if isinstance(pattern, Averaged):
        return averaged_logits(model, ids, pattern, batch_size)
    opening = vocabulary_of(model).special.opening if pattern is AFTER_BOS else []
    if pattern is AFTER_BOS and not opening:
        raise InputError(f"{name_of(model)} has no beginning-of-sequence token. Use untouched.")
    texts = [[*opening, token_id, 0] for token_id in ids.tolist()]
    batches = read_texts(model, texts, [len(opening) + 1] * len(texts), batch_size)
    return ((slice(numbers[0], numbers[-1] + 1), logits) for numbers, _, logits in batches)


def opening_for(model: Model, pattern: Pattern) -> list[int]:
    """What the model reads before the query, when it goes on from a follower's first token."""
    is_bare = pattern is UNTOUCHED or (
        isinstance(pattern, str) and pattern.lower() == UNTOUCHED.name
    )
    return [] if is_bare else vocabulary_of(model).special.opening


def later_pieces(
    model: Model, contexts: Sequence[Sequence[int]], words: Sequence[Pieces], batch_size: int | None
) -> Float[Tensor, " word"]:
    """The untouched model's log-probability of all but each word's first token, in its context."""
    texts = [[*context, *word] for context, word in zip(contexts, words, strict=True)]
    if max(map(len, texts), default=0) > model.cfg.n_ctx + 1:
        raise InputError("One of these words passes the model's context. Give a shorter one.")
    found = token_log_probs(model, texts, [len(context) + 1 for context in contexts], batch_size)
    return torch.tensor([pieces.sum().item() for pieces in found], dtype=torch.float64)
