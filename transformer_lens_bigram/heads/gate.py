"""QK self-similarity: how strongly a head of block 0 prefers a token to all other tokens."""

import math
from collections.abc import Callable, Iterator

import torch
from einops import einsum
from jaxtyping import Bool, Float, Int
from torch import Tensor

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.heads.support import require_supported
from transformer_lens_bigram.model import attention
from transformer_lens_bigram.model.anatomy import (
    Model,
    device_of,
    is_general,
    name_of,
    require_decoder,
)
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.hooking import undisturbed
from transformer_lens_bigram.model.processed.recovery import original_first_block
from transformer_lens_bigram.model.processed.twin import Checkpoint, name_checkpoint
from transformer_lens_bigram.model.tokens.vocabulary import Tokens, vocabulary_of

_QUERIES_AT_ONCE = 8192
_SCORES_AT_ONCE = 2**21
_NEGLIGIBLE = 30  # a million rivals this far below a token add under 1e-7 to its sum

# For a head and some of its queries, their scores against one stretch of the vocabulary.
Scorer = Callable[[int, Float[Tensor, "query d_head"]], Float[Tensor, "query rival"]]


def self_similarity(
    model: Model,
    tokens: Tokens,
    *,
    norm: bool = False,
    scale: bool = False,
    checkpoint: Checkpoint | None = None,
) -> Float[Tensor, "token head"]:
    """How strongly each head of block 0 prefers a token to all others, as `[token, head]`.

    For a token c, this is the softmax over the vocabulary of `q(c) . k(j)`, taken at j = c.

    Args:
        model: A causal model.
        tokens: The tokens to ask about, as ids or exact texts.
        norm: Whether queries and keys pass through the block's norms, or come from bare embeddings.
        scale: Whether the scores are divided by sqrt(d_head).
        checkpoint: The source of processed weights, if the model does not name it.
    """
    return _log_odds(model, tokens, -math.inf, norm, scale, checkpoint).sigmoid()


def qk_gate(
    model: Model,
    tokens: Tokens,
    *,
    threshold: float = 0.9,
    norm: bool = False,
    scale: bool = False,
    checkpoint: Checkpoint | None = None,
) -> Bool[Tensor, "token head"]:
    """Whether each head of block 0 has `self_similarity >= threshold`, as `[token, head]`.

    It is quicker, since it stops summing over the vocabulary once the threshold is out of reach.

    Args:
        model: A causal model.
        tokens: The tokens to ask about, as ids or exact texts.
        threshold: The self-similarity, from 0 to 1, at which a head's gate opens.
        norm: Whether queries and keys pass through the block's norms, or come from bare embeddings.
        scale: Whether the scores are divided by sqrt(d_head).
        checkpoint: The source of processed weights, if the model does not name it.
    """
    if not 0 <= threshold <= 1:
        raise InputError(f"The gate's threshold must be from 0 to 1, not {threshold}.")
    floor = torch.tensor(threshold, dtype=torch.float64).logit().item()
    return _log_odds(model, tokens, floor, norm, scale, checkpoint) >= floor


@torch.no_grad()
@borrows_model
def _log_odds(
    model: Model,
    tokens: Tokens,
    floor: float,
    norm: bool,
    scale: bool,
    checkpoint: Checkpoint | None,
) -> Float[Tensor, "token head"]:
    """The logit of the self-similarity; where that is under `floor`, some value under `floor`."""
    require_decoder(model)
    if not hasattr(model.blocks[0], "attn"):
        raise InputError(f"Block 0 of {name_of(model)} has no attention heads, and so no gate.")
    if is_general(model):  # its queries and keys were guessed, as its values were
        require_supported(model)
    name_checkpoint(model, checkpoint)
    size = vocabulary_of(model).size
    distinct, places = (
        vocabulary_of(model).ids_of(tokens).to(device_of(model)).unique(return_inverse=True)
    )
    if len(distinct) == 0:
        return torch.empty(0, model.cfg.n_heads, device=distinct.device)
    with undisturbed(model):
        scores = _NormedScores(model) if norm else _LiteralScores(model)
        parts = []
        for token_ids in distinct.split(_QUERIES_AT_ONCE):
            queries, keys = scores.own(token_ids)
            queries = queries * (model.cfg.d_head**-0.5 if scale else 1)
            own_scores = (queries * keys).sum(-1)
            rivals = _rival_totals(scores.against, token_ids, queries, own_scores, floor, size)
            parts.append(own_scores - rivals)
    log_odds = torch.cat(parts)
    if log_odds.isnan().any():
        raise InputError("Block 0's attention scores are not finite. Load the model in float32.")
    return log_odds[places]


def _rival_totals(
    against: Callable[[Tensor], Scorer],
    token_ids: Int[Tensor, " token"],
    queries: Float[Tensor, "token head d_head"],
    own_scores: Float[Tensor, "token head"],
    floor: float,
    size: int,
) -> Float[Tensor, "token head"]:
    """The log-sum-exp of the other tokens' scores, abandoned once the odds are under `floor`."""
    totals = torch.full_like(own_scores, -math.inf)
    at_once = _SCORES_AT_ONCE * (1 if totals.is_cpu else 8)
    for start, stop in _stretches(size):
        undecided = (own_scores - totals >= floor).cpu()
        if not undecided.any():
            break
        score = against(torch.arange(start, stop, device=token_ids.device))
        for head, column in enumerate(undecided.T):
            pending = column.nonzero()[:, 0].to(totals.device)
            for rows in pending.split(at_once // (stop - start)) if len(pending) else ():
                scores = score(head, queries[rows, head])
                own = token_ids[rows, None] - start
                place = own.clamp(0, stop - start - 1)
                scores.scatter_(
                    1, place, scores.gather(1, place).masked_fill(own == place, -math.inf)
                )
                totals[rows, head] = totals[rows, head].logaddexp(
                    _total(scores, own_scores[rows, head])
                )
    return totals


def _total(
    scores: Float[Tensor, "query rival"], own_scores: Float[Tensor, " query"]
) -> Float[Tensor, " query"]:
    """Log-sum-exp, leaving out terms that float32 would lose: a CPU's exp is slow on those."""
    if not scores.is_cpu:
        return scores.logsumexp(-1)
    totals = scores.amax(-1)
    close = (totals > own_scores - _NEGLIGIBLE).nonzero()[:, 0]
    below_peak = scores.index_select(0, close).sub_(totals[close, None])
    below_peak.clamp_(min=-2 * _NEGLIGIBLE)
    return totals.index_add_(0, close, below_peak.exp_().sum(-1).log_())


def _stretches(size: int) -> Iterator[tuple[int, int]]:
    """Short stretches of rare tokens first: their long embeddings shut most gates early."""
    stop, length = size, 128
    while stop > 0:
        yield max(stop - length, 0), stop
        stop, length = stop - length, min(2 * length, 2048)


class _LiteralScores:
    """The paper's scores. The key bias adds the same to each of a query's scores, so it cancels."""

    def __init__(self, model: Model) -> None:
        block, device = original_first_block(model), device_of(model)
        self._embed = block.embed
        self._query_weight = block.query.weight.to(device, torch.float32)
        self._query_bias = block.query.bias.to(device, torch.float32)
        key_weight = block.key.weight.to(device, torch.float32)
        self._key_weight = attention.per_query_head(key_weight, model.cfg.n_heads, 0).contiguous()

    def own(self, token_ids: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self._embed(token_ids).float()
        queries, keys = (
            einsum(inputs, weight, "token model, head model d -> token head d")
            for weight in (self._query_weight, self._key_weight)
        )
        return queries + self._query_bias, keys

    def against(self, rival_ids: Tensor) -> Scorer:
        inputs = self._embed(rival_ids).float()
        keys: dict[int, Tensor] = {}

        def score(head: int, queries: Tensor) -> Tensor:
            weight = self._key_weight[head]
            if len(queries) < weight.shape[1]:  # then the keys cost more than they save
                return (queries @ weight.T) @ inputs.T
            if head not in keys:
                keys[head] = inputs @ weight
            return queries @ keys[head].T

        return score


class _NormedScores:
    """The scores as block 0 computes them, which no weight processing changes."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def own(self, token_ids: Tensor) -> tuple[Tensor, Tensor]:
        inputs = attention.embeddings(self._model, token_ids)
        return attention.queries_and_keys(self._model, inputs)

    def against(self, rival_ids: Tensor) -> Scorer:
        _, keys = self.own(rival_ids)
        return lambda head, queries: queries @ keys[:, head].T
