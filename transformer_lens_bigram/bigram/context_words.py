"""The context words that would steer a token toward one of its followers, by any method."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from transformer_lens_bigram.bigram.context_gradient import gradient_scores
from transformer_lens_bigram.bigram.in_context import Bigram, in_context_scores
from transformer_lens_bigram.bigram.ranked import Ranked, best_words
from transformer_lens_bigram.bigram.shortlist import guesses_for, shortlisted
from transformer_lens_bigram.errors import InputError, require_count
from transformer_lens_bigram.heads.patterns import DEFAULT, Pattern, pattern_name, resolve
from transformer_lens_bigram.heads.references import UNTOUCHED
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.hooking import undisturbed
from transformer_lens_bigram.model.processed.recovery import original_embeddings
from transformer_lens_bigram.model.processed.twin import Checkpoint, name_checkpoint
from transformer_lens_bigram.model.tokens.vocabulary import (
    Pieces,
    Token,
    Word,
    Words,
    first_tokens,
    spelt,
    vocabulary_of,
)
from transformer_lens_bigram.model.tokens.words import WordForms

Method = Literal["in-context", "gradient", "embedding"]
METHODS: tuple[Method, ...] = get_args(Method)
IN_CONTEXT: Method = "in-context"
Pairs = Iterable[tuple[Token, Word]] | Tensor | np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class ContextWords(Ranked):
    """The k best context words of each bigram, best first.

    Attributes:
        token_ids: Their ids, as `[pair, k]`.
        scores: Their scores by the `method`, as `[pair, k]`.
        pairs: The exact text of each bigram's two words, whose first tokens are `pair_ids`.
        pattern: The pattern's name, or None for a method that uses no pattern.
    """

    pair_ids: Int[Tensor, "pair 2"]
    pairs: list[tuple[str, str]]
    scores: Float[Tensor, "pair k"]
    method: str
    pattern: str | None

    def to_dataframe(self) -> pd.DataFrame:
        """One row for each bigram and rank."""
        return self._long(self.scores, method=self.method).assign(
            pattern=self.pattern or UNTOUCHED.name
        )

    def _asked(self) -> dict[str, list[str]]:
        return {
            name: [pair[at] for pair in self.pairs] for at, name in enumerate(("first", "second"))
        }

    def _footer(self) -> str:
        return f"method: {self.method}" + (f", under {self.pattern}" if self.pattern else "")


@borrows_model
def context_words(
    model: Model,
    pairs: Pairs,
    candidates: Words | None = None,
    *,
    k: int = 10,
    method: Method | None = None,
    shortlist: int | None = None,
    **options: Any,
) -> ContextWords:
    """The k earlier words that most favour n after c, for each bigram (c, n), other than c and n.

    Args:
        model: A causal model.
        pairs: The bigrams, each a token and a word of one token or several: `[(" New", " York")]`.
        candidates: The words to rank, of one token or several. By default, every token of letters
            that starts a word.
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
    candidates: Words | None,
    guess: Callable[[Model, list[Bigram], Tensor, str | None], Tensor],
    k: int,
    method: Method | None,
    shortlist: int | None,
    options: dict[str, Any],
) -> ContextWords:
    anatomy.require_decoder(model)
    require_count("k", k)
    method = method_for(method, options)
    bigrams, words = _bigrams(model, pairs), candidate_words(model, candidates)
    pair_ids, place = _first_two(bigrams), {word: at for at, word in enumerate(words)}
    wanted = torch.ones(len(bigrams), len(words), dtype=torch.bool)
    for row, (first, second) in enumerate(bigrams):
        wanted[row, [place[word] for word in ((first,), second) if word in place]] = False
    if method == IN_CONTEXT:
        guesses = guess(model, bigrams, first_tokens(words), options.get("template"))
        wanted = shortlisted(guesses, wanted, shortlist, least=k)
    elif shortlist is not None:
        raise InputError(f'A shortlist is for the method "in-context", not "{method}".')
    scores = context_scores(model, bigrams, words, method=method, only=wanted, **options).cpu()
    ids, best, pieces = best_words(scores, words, min([k, *wanted.sum(1).tolist()]))
    name = pattern_name(options.get("pattern", DEFAULT)) if method == "gradient" else None
    texts = vocabulary_of(model).texts
    asked = [(texts[first], spelt(texts, second)) for first, second in bigrams]
    return ContextWords(ids, pair_ids, asked, best, method, name, texts=texts, pieces=pieces)


def method_for(method: Method | None, options: dict[str, Any]) -> Method:
    """The method that the options ask for. One that would ignore an option is refused."""
    asks_for_gradient = "pattern" in options or options.get("value_bias")
    if method in (IN_CONTEXT, "embedding") and asks_for_gradient:
        raise InputError(
            f'"{method}" reads the untouched model. A pattern or a value bias is for "gradient".'
        )
    return method or ("gradient" if asks_for_gradient else IN_CONTEXT)


def candidate_words(model: Model, candidates: Words | None) -> list[Pieces]:
    """Each once, in order. By default, every token of letters that starts a word."""
    vocabulary = vocabulary_of(model)
    if candidates is None:
        words = np.flatnonzero(WordForms(vocabulary.texts).word_mask(None))
        candidates = words if len(words) else range(vocabulary.size)
    return sorted(set(vocabulary.pieces_of(candidates)))


@torch.inference_mode(False)
@borrows_model
def context_scores(
    model: Model,
    pairs: Pairs,
    candidates: Words,
    *,
    pattern: Pattern = DEFAULT,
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
        pairs: The bigrams, each a token and a word of one token or several: `[(" New", " York")]`.
        candidates: The words to score, of one token or several.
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
    usual = isinstance(pattern, str) and pattern == DEFAULT
    method_for(method, {"value_bias": value_bias} | ({} if usual else {"pattern": pattern}))
    if template is not None and method != IN_CONTEXT:
        raise InputError(f'A template is for the method "in-context", not "{method}".')
    anatomy.require_decoder(model)
    name_checkpoint(model, checkpoint)
    bigrams, words = _bigrams(model, pairs), vocabulary_of(model).pieces_of(candidates)
    scores = torch.empty(len(bigrams), len(words), device=anatomy.device_of(model))
    wanted = _mask(only, scores.shape)
    if scores.numel() == 0:
        return scores
    if method == IN_CONTEXT:
        scores = in_context_scores(model, bigrams, words, wanted, template, batch_size)
    elif method == "embedding":
        with undisturbed(model):
            embed = original_embeddings(model)
            seconds = _mean_over_pieces([second for _, second in bigrams], embed)
            scores = _mean_over_pieces(
                words,
                lambda ids: torch.cat([embed(p).float() @ seconds.T for p in ids.split(4096)]),
            ).T
    else:
        chains = [list(pairwise([first, *second])) for first, second in bigrams]
        score = partial(gradient_scores, model, torch.tensor([*chain(*chains)]))
        options = resolve(pattern), value_bias, batch_size
        by_link = _mean_over_pieces(words, lambda ids: score(ids, *options).T).T
        scores = _sums(by_link, list(map(len, chains)))
    if not scores.isfinite().all():
        raise InputError("The context scores are not finite. Load the model in float32.")
    return scores.masked_fill_(~wanted.to(scores.device), -torch.inf)


def _mean_over_pieces(
    words: list[Pieces], of_tokens: Callable[[Tensor], Float[Tensor, "token value"]]
) -> Float[Tensor, "word value"]:
    values = of_tokens(torch.tensor([token_id for word in words for token_id in word])).float()
    sizes = list(map(len, words))
    return _sums(values, sizes) / torch.tensor(sizes)[:, None].to(values)


def _sums(values: Float[Tensor, "row value"], sizes: list[int]) -> Float[Tensor, "group value"]:
    """Of each run of so many rows."""
    if len(values) == len(sizes):
        return values
    owners = torch.repeat_interleave(torch.tensor(sizes)).to(values.device)
    return values.new_zeros(len(sizes), values.shape[1]).index_add_(0, owners, values)


def _mask(only: Any, shape: torch.Size) -> Bool[Tensor, "pair candidate"]:
    mask = torch.ones(shape, dtype=torch.bool) if only is None else torch.as_tensor(only).cpu()
    if mask.shape != shape or mask.dtype != torch.bool:
        raise InputError(f"only must be a tensor of booleans of shape {list(shape)}.")
    return mask


def _bigrams(model: Model, pairs: Pairs) -> list[Bigram]:
    items: list[Any] = pairs.tolist() if hasattr(pairs, "tolist") else list(pairs)
    for pair in items:
        if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
            raise InputError(f'Give bigrams as a list of pairs, [(" New", " York")], not {pair!r}.')
    vocabulary = vocabulary_of(model)
    return [(vocabulary.id_of(first), vocabulary.pieces_of([second])[0]) for first, second in items]


def _first_two(bigrams: list[Bigram]) -> Int[Tensor, "pair 2"]:
    return torch.tensor([(first, second[0]) for first, second in bigrams], dtype=torch.long).view(
        -1, 2
    )
