"""Two more look-ups for one word: the words that lead to it, and those that go with it."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.bigram.context_words import (
    IN_CONTEXT,
    Method,
    candidate_words,
    method_for,
    ranked_words,
)
from transformer_lens_bigram.bigram.in_context import Bigram
from transformer_lens_bigram.bigram.next_words import next_log_probs
from transformer_lens_bigram.bigram.ranked import Ranked, best_words
from transformer_lens_bigram.bigram.shortlist import Guesses, raised_by
from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.corpus.selection import require_counts
from transformer_lens_bigram.errors import InputError, require_count
from transformer_lens_bigram.heads.patterns import DEFAULT, Pattern, pattern_name
from transformer_lens_bigram.heads.references import UNTOUCHED
from transformer_lens_bigram.model.anatomy import Model, require_decoder
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.tokens.scripts import UNSPACED
from transformer_lens_bigram.model.tokens.vocabulary import (
    Token,
    Tokens,
    Words,
    first_tokens,
    spelt,
    vocabulary_of,
)


@dataclass(frozen=True, eq=False, repr=False)
class Neighbours(Ranked):
    """The k best words for each query, best first.

    Attributes:
        token_ids: Their ids, as `[query, k]`.
        scores: Their scores by the `method`, as `[query, k]`.
        queries: The exact text of each query, whose first token is in `query_ids`.
    """

    query_ids: Int[Tensor, " query"]
    queries: list[str]
    scores: Float[Tensor, "query k"]
    method: str
    pattern: str

    def to_dataframe(self) -> pd.DataFrame:
        """One row for each query and rank."""
        return self._long(self.scores, method=self.method).assign(pattern=self.pattern)

    def _asked(self) -> dict[str, list[str]]:
        return {"query": self.queries}

    def _footer(self) -> str:
        return f"method: {self.method}"


@borrows_model
def previous_words(
    model: Model,
    queries: Words,
    candidates: Tokens | None = None,
    *,
    counts: BigramCounts | None = None,
    pattern: Pattern = DEFAULT,
    k: int = 10,
    **options: Any,
) -> Neighbours:
    """The words that lead to each query: the candidates c with the highest log p(query | c).

    Args:
        model: A causal model.
        queries: The words to ask about, of one token or several, as exact texts or ids.
        candidates: The tokens to rank. By default, every token of letters that starts a word.
        counts: A corpus, whose frequencies make the score log p(c | query) among the candidates.
        pattern: Which attention heads are on, or a reference such as "averaged".
        k: How many words to give for each query.
        **options: `depth`, `batch_size` and `checkpoint`, as in `next_log_probs`.
    """
    require_decoder(model)
    require_count("k", k)
    vocabulary = vocabulary_of(model)
    tokens = None if candidates is None else vocabulary.ids_of(candidates)
    words, ids = vocabulary.pieces_of(queries), first_tokens(candidate_words(model, tokens))
    if counts is not None:
        require_counts(counts)
        counts.require_model(model)
        ids = ids[ids < len(counts.unigrams)]
        frequencies = torch.from_numpy(counts.unigrams[ids.numpy()])
        ids, frequencies = ids[frequencies > 0], frequencies[frequencies > 0]
    if len(ids) == 0:
        raise InputError("There is no candidate to rank. Give some that the corpus has.")
    scores = next_log_probs(model, ids, pattern=pattern, targets=words, **options).T.cpu()
    method = f"log p(query | token) under {pattern_name(pattern)}"
    if counts is not None:
        scores = (scores + frequencies.log()).log_softmax(1)
        method = f"log p(token | query) under {pattern_name(pattern)}"
    ids, best, _ = best_words(scores, [(token_id,) for token_id in ids.tolist()], k)
    asked, name = [spelt(vocabulary.texts, word) for word in words], pattern_name(pattern)
    return Neighbours(ids, first_tokens(words), asked, best, method, name, texts=vocabulary.texts)


@borrows_model
def related_words(
    model: Model,
    queries: Words,
    candidates: Words | None = None,
    *,
    link: Token | None = None,
    k: int = 10,
    method: Method | None = None,
    shortlist: int | None = None,
    **options: Any,
) -> Neighbours:
    """The words that go with each query: the context words of the bigram (`link`, query).

    So in context, a candidate d scores log p(query | "The d and").

    Args:
        model: A causal model.
        queries: The words to ask about, of one token or several, as exact texts or ids.
        candidates: The words to rank. By default, every token of letters that starts a word.
        link: The token that joins the two words: by default " and", or と in Japanese.
        k: How many words to give for each query.
        method: How candidates are scored, as in `context_words`.
        shortlist: How many candidates "in-context" tries, as in `context_words`.
        **options: The other options of `context_words`.
    """
    require_decoder(model)
    vocabulary = vocabulary_of(model)
    words = vocabulary.pieces_of(queries)
    asked = [spelt(vocabulary.texts, word) for word in words]
    scripts = {bool(UNSPACED.search(text)) for text in asked}
    if len(scripts) > 1 and link is None:
        raise InputError("Ask about words of one language at a time, or give --link (link=).")
    usual_link, template = ("と", "{}") if any(scripts) else (" and", "The {}")
    if vocabulary.tokenizer is None:
        template = "{}"
        if link is None:
            raise InputError(
                'A model with no tokenizer has no "and". Give the id of the token that stands '
                "between a candidate and the query as link=."
            )
    try:
        first = vocabulary.id_of(usual_link if link is None else link)
    except InputError as error:
        raise InputError(f"{error} Name the joining word with --link (link=).") from error
    if method_for(method, options) == IN_CONTEXT:
        options = {"template": template} | options
    pairs = [(first, query) for query in words]
    found = ranked_words(model, pairs, candidates, _after_the_query, k, method, shortlist, options)
    name = found.pattern or UNTOUCHED.name
    ranked = found.token_ids, first_tokens(words), asked, found.scores, found.method, name
    return Neighbours(*ranked, texts=found.texts, pieces=found.pieces)


def _after_the_query(
    model: Model, bigrams: list[Bigram], candidates: Tensor, template: object
) -> Guesses:
    """Joined words can change places."""
    texts = [[*query, link] for link, query in bigrams]
    return raised_by(model, texts, [[link] for link, _ in bigrams], candidates)
