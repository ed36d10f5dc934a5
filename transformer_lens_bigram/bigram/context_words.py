"""The context words that would steer a token toward one of its followers, by any method."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from transformer_lens_bigram.bigram.context_gradient import gradient_scores
from transformer_lens_bigram.bigram.in_context import in_context_scores
from transformer_lens_bigram.bigram.ranked import Ranked
from transformer_lens_bigram.bigram.shortlist import guesses_for, shortlisted
from transformer_lens_bigram.errors import InputError, require_count
from transformer_lens_bigram.heads.patterns import Pattern, pattern_name, resolve
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.hooking import undisturbed
from transformer_lens_bigram.model.processed.recovery import original_embeddings
from transformer_lens_bigram.model.processed.twin import Checkpoint, name_checkpoint
from transformer_lens_bigram.model.tokens.vocabulary import Token, Tokens, vocabulary_of
from transformer_lens_bigram.model.tokens.words import WordForms

Method = Literal["in-context", "gradient", "embedding"]
METHODS: tuple[Method, ...] = get_args(Method)
IN_CONTEXT: Method = "in-context"
Pairs = Iterable[tuple[Token, Token]] | Tensor | np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class ContextWords(Ranked):
    """The k best context words of each bigram, best first.

    Attributes:
        token_ids: Their ids, as `[pair, k]`.
        scores: Their scores by the `method`, as `[pair, k]`.
        pattern: The pattern's name, or None for a method that uses no pattern.
    """

    pair_ids: Int[Tensor, "pair 2"]
    token_ids: Int[Tensor, "pair k"]
    scores: Float[Tensor, "pair k"]
    method: str
    pattern: str | None
    texts: list[str]

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The exact text of each bigram's two tokens."""
        return [(self.texts[first], self.texts[second]) for first, second in self.pair_ids.tolist()]

    def to_dataframe(self) -> pd.DataFrame:
        """One row for each bigram and rank."""
        return self._long(self.scores, method=self.method)

    def _asked(self) -> dict[str, list[str]]:
        return dict(zip(("first", "second"), map(self._texts_of, self.pair_ids.T), strict=True))

    def _footer(self) -> str:
        return f"method: {self.method}"


@borrows_model
def context_words(
    model: Model,
    pairs: Pairs,
    candidates: Tokens | None = None,
    *,
    k: int = 10,
    method: Method | None = None,
    shortlist: int | None = None,
    **options: Any,
) -> ContextWords:
    """The k earlier words that most favour n after c, for each bigram (c, n), other than c and n.

    Args:
        model: A causal model.
        pairs: The bigrams, as pairs of tokens: `[(" New", " York")]`.
        candidates: The tokens to rank. By default, every token of letters that starts a word.
        k: How many words to give for each bigram.
        method: As in `context_scores`, but "in-context" unless an option asks for "gradient".
        shortlist: How many candidates "in-context" tries: by default a fifth, from 200 to 1,000.
        **options: `pattern`, `value_bias`, `template`, `batch_size` and `checkpoint`, as in
            `context_scores`. The first two ask for "gradient".
    """
    return ranked_words(model, pairs, candidates, guesses_for, k, method, shortlist, options)


def ranked_words(
    model: Model,
    pairs: Pairs,
    candidates: Tokens | None,
    guess: Callable[[Model, Tensor, Tensor, str | None], Tensor],
    k: int,
    method: Method | None,
    shortlist: int | None,
    options: dict[str, Any],
) -> ContextWords:
    anatomy.require_decoder(model)
    require_count("k", k)
    method = method_for(method, options)
    pair_ids, ids = _pair_ids(model, pairs), candidate_ids(model, candidates)
    wanted = (pair_ids[:, :1] != ids) & (pair_ids[:, 1:] != ids)
    if method == IN_CONTEXT:
        guesses = guess(model, pair_ids, ids, options.get("template"))
        wanted = shortlisted(guesses, wanted, shortlist, least=k)
    elif shortlist is not None:
        raise InputError(f'A shortlist is for the method "in-context", not "{method}".')
    scores = context_scores(model, pair_ids, ids, method=method, only=wanted, **options).cpu()
    k = min([k, *wanted.sum(1).tolist()])
    best, places = scores.sort(descending=True, stable=True)
    name = pattern_name(options.get("pattern", "fl")) if method == "gradient" else None
    return ContextWords(
        pair_ids, ids[places[:, :k]], best[:, :k].clone(), method, name, vocabulary_of(model).texts
    )


def method_for(method: Method | None, options: dict[str, Any]) -> Method:
    """The method that the options ask for. One that would ignore an option is refused."""
    asks_for_gradient = "pattern" in options or options.get("value_bias")
    if method in (IN_CONTEXT, "embedding") and asks_for_gradient:
        raise InputError(
            f'"{method}" reads the untouched model. A pattern or a value bias is for "gradient".'
        )
    return method or ("gradient" if asks_for_gradient else IN_CONTEXT)


def candidate_ids(model: Model, candidates: Tokens | None) -> Int[Tensor, " candidate"]:
    """By default, every token of letters that starts a word."""
    vocabulary = vocabulary_of(model)
    if candidates is None:
        words = np.flatnonzero(WordForms(vocabulary.texts).word_mask(None))
        candidates = words if len(words) else range(vocabulary.size)
    return vocabulary.ids_of(candidates).unique()


@torch.inference_mode(False)
@borrows_model
def context_scores(
    model: Model,
    pairs: Pairs,
    candidates: Tokens,
    *,
    pattern: Pattern = "fl",
    method: Method = "gradient",
    value_bias: bool = False,
    template: str | None = None,
    only: Bool[Tensor, "pair candidate"] | None = None,
    batch_size: int | None = None,
    checkpoint: Checkpoint | None = None,
) -> Float[Tensor, "pair candidate"]:
    """How much each candidate, as context, would raise log p(n | c) for each bigram (c, n).

    Args:
        model: A causal model.
        pairs: The bigrams, as pairs of tokens: `[(" New", " York")]`.
        candidates: The tokens to score.
        pattern: Which attention heads are on, for "gradient".
        method: "gradient" is the paper's: it asks what the switched-off heads would have to bring
            in. "embedding", its baseline, is the dot product of the candidate's embedding and n's.
            "in-context" is log p(n) after the candidate in a `template`, and then c.
        value_bias: Whether the gradient is taken where the switched-off heads output `b_V`, as
            equation 13 has it.
        template: For "in-context", the text around the candidate, such as "The {},".
        only: A mask of the scores wanted. The rest are -inf, and "in-context" skips them.
        batch_size: How many inputs run at once. Lower it if memory is short.
        checkpoint: The source of processed weights, if the model does not name it.

    Returns:
        A tensor `[pair, candidate]`.
    """
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, not {method!r}.")
    usual = isinstance(pattern, str) and pattern == "fl"
    method_for(method, {"value_bias": value_bias} | ({} if usual else {"pattern": pattern}))
    if template is not None and method != IN_CONTEXT:
        raise InputError(f'A template is for the method "in-context", not "{method}".')
    anatomy.require_decoder(model)
    name_checkpoint(model, checkpoint)
    pair_ids, ids = _pair_ids(model, pairs), vocabulary_of(model).ids_of(candidates)
    scores = torch.empty(len(pair_ids), len(ids), device=anatomy.device_of(model))
    wanted = _mask(only, scores.shape)
    if scores.numel() == 0:
        return scores
    if method == IN_CONTEXT:
        scores = in_context_scores(model, pair_ids, ids, wanted, template, batch_size)
    elif method == "embedding":
        with undisturbed(model):
            embed = original_embeddings(model)
            seconds = embed(pair_ids[:, 1]).float()
            scores = torch.cat([seconds @ embed(part).float().T for part in ids.split(4096)], dim=1)
    else:
        scores = gradient_scores(model, pair_ids, ids, resolve(pattern), value_bias, batch_size)
    if not scores.isfinite().all():
        raise InputError("The context scores are not finite. Load the model in float32.")
    return scores.masked_fill_(~wanted.to(scores.device), -torch.inf)


def _mask(only: Any, shape: torch.Size) -> Bool[Tensor, "pair candidate"]:
    mask = torch.ones(shape, dtype=torch.bool) if only is None else torch.as_tensor(only).cpu()
    if mask.shape != shape or mask.dtype != torch.bool:
        raise InputError(f"only must be a tensor of booleans of shape {list(shape)}.")
    return mask


def _pair_ids(model: Model, pairs: Pairs) -> Int[Tensor, "pair 2"]:
    items: list[Any] = pairs.tolist() if hasattr(pairs, "tolist") else list(pairs)
    for pair in items:
        if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
            raise InputError(f'Give bigrams as a list of pairs, [(" New", " York")], not {pair!r}.')
    return vocabulary_of(model).ids_of([token for pair in items for token in pair]).view(-1, 2)
