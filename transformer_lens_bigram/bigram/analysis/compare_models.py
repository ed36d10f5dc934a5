"""Where models' followers differ, whatever their vocabularies."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.bigram.averaging import on_shared_contexts
from transformer_lens_bigram.bigram.evaluation.metrics import BITS, jensen_shannon
from transformer_lens_bigram.bigram.read_out import next_logits
from transformer_lens_bigram.corpus.lexicon import LexiconSource, read_lexicon
from transformer_lens_bigram.errors import InputError, require_count
from transformer_lens_bigram.heads.patterns import DEFAULT, Pattern, pattern_name, resolve
from transformer_lens_bigram.heads.references import Averaged
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.fast.ranking import require_finite
from transformer_lens_bigram.model.processed.twin import Checkpoint, name_checkpoint
from transformer_lens_bigram.model.tokens.scripts import UNSPACED
from transformer_lens_bigram.model.tokens.vocabulary import (
    Tokens,
    require_own_outputs,
    text_of,
    vocabulary_of,
)
from transformer_lens_bigram.model.tokens.words import WordForms, is_letter
from transformer_lens_bigram.quoting import quote
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OTHER = "<unshared>"


@dataclass(frozen=True, eq=False, repr=False)
class ModelComparison(Result):
    """Where models' followers differ.

    Attributes:
        per_query: A row for each `model`, `other` model and `query`, the largest `divergence`
            first. `token` is the follower that the first most prefers, by a probability of `lead`;
            `other_token` and `other_lead` are the second's. `unshared` is the probability that had
            no match in all the vocabularies.
    """

    per_query: pd.DataFrame

    def to_dataframe(self) -> pd.DataFrame:
        """A copy of `per_query`."""
        return self.per_query.copy()

    @property
    def summary(self) -> pd.DataFrame:
        """Each two models' mean divergence in bits, and the probability that had no match."""
        pairs = self.per_query.groupby(["model", "other", "pattern", "other_pattern"], sort=False)
        means = pairs[["divergence", "unshared"]].mean()
        return means.assign(queries=pairs.size()).reset_index()

    def _shown(self) -> tuple[pd.DataFrame, list[str]]:
        return self.summary, ["to_dataframe() has each word."]

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Draw the words on which each two models differ most, and save that to any `path`."""
        names = self.per_query[["model", "pattern", "other", "other_pattern"]].to_numpy()
        titles = [f"{Path(a).name} ({p})\nand {Path(b).name} ({q})" for a, p, b, q in names]
        table = self.per_query.assign(pair=titles)
        return self._dots(table, path, label="query", value="divergence", panel="pair", axis=BITS)


def compare_models(
    models: Iterable[Model] | Mapping[str, Model],
    queries: Tokens | None = None,
    *,
    pattern: Pattern | list[Pattern] = "averaged",
    lexicon: LexiconSource | None = None,
    n_queries: int = 1000,
    batch_size: int | None = None,
    checkpoint: Checkpoint | list[Checkpoint | None] | None = None,
) -> ModelComparison:
    """The Jensen-Shannon divergence of the followers of each query, for every two models.

    A follower counts as the longest start of it that every vocabulary has.

    Args:
        models: Two or more causal models, in a list or in a dictionary that names them.
        queries: Texts that are one token in each model. By default, common words that all have.
        pattern: What to read, or a list with that for each model. The default is the real models
            in the same contexts. A pattern is quicker, but its errors outweigh small differences.
        lexicon: The words that may be queries.
        n_queries: How many words to choose if no `queries` are given.
        batch_size: How many inputs run at once. Lower it if memory is short.
        checkpoint: The source of processed weights, or a list with one for each model.
    """
    named = _named(models)
    patterns = _one_each("pattern", pattern, len(named))
    checkpoints = _one_each("checkpoint", checkpoint, len(named))
    for model, source in zip(named.values(), checkpoints, strict=True):
        name_checkpoint(model, source)
    require_count("n_queries", n_queries)
    under = dict(zip(named, map(pattern_name, patterns), strict=True))
    patterns = [resolve(own) if isinstance(own, str) else own for own in patterns]
    # In contexts of their own, the models would seem to differ far more than they do.
    if isinstance(how := patterns[0], Averaged) and all(map(how.is_like, patterns)):
        patterns = on_shared_contexts(list(named.values()), how)
    lower = any(vocabulary_of(model).lower_cases for model in named.values())
    forms = [WordForms(vocabulary_of(model).texts) for model in named.values()]
    spelt = [_spellings(model, form) for model, form in zip(named.values(), forms, strict=True)]
    folded = [[text.lower() if lower else text for text in texts] for texts in spelt]
    shared = [*sorted(set.intersection(*map(set, folded)) - {""}), OTHER]

    def followers(words: list[str], ways: Sequence[Pattern]) -> dict[str, Tensor]:
        tables = {}
        for (name, model), way, texts, outcomes in zip(
            named.items(), ways, spelt, folded, strict=True
        ):
            id_of = {text: token_id for token_id, text in enumerate(texts)}
            ids, columns = torch.tensor([id_of[word] for word in words]), _columns(outcomes, shared)
            tables[name] = _followers(model, ids, way, columns, len(shared), batch_size)
        return tables

    if queries is None:
        words = _shared_words(forms, spelt, lexicon, 2 * n_queries)
        quick = [DEFAULT if isinstance(way, Averaged) else way for way in patterns]
        tables = followers(words, quick)
        kept = _likeliest_to_be_whole(tables.values(), shared, n_queries)
        words, tables = [words[i] for i in kept], {name: t[kept] for name, t in tables.items()}
    else:
        words = _checked(queries, named, spelt)
    if queries is not None or any(isinstance(way, Averaged) for way in patterns):
        tables = followers(words, patterns)
    compared = [
        _compared((one, other), tables, words, shared).assign(
            pattern=under[one], other_pattern=under[other]
        )
        for one, other in combinations(tables, 2)
    ]
    return ModelComparison(pd.concat(compared, ignore_index=True))


def _one_each(what: str, given: Any, count: int) -> list[Any]:
    several = given if isinstance(given, list) else [given] * count
    if len(several) != count:
        raise InputError(f"Give one {what}, or one for each of the {count} models.")
    return several


def _named(models: Iterable[Model] | Mapping[str, Model]) -> dict[str, Model]:
    several = (
        list(models.values() if isinstance(models, Mapping) else models)
        if isinstance(models, Iterable)
        else []
    )
    for model in several:
        anatomy.require_decoder(model)
        require_own_outputs(model)
    if any(model.tokenizer is None for model in several) and (
        len({(model.tokenizer is None, model.cfg.d_vocab) for model in several}) > 1
    ):
        raise InputError(
            "With no tokenizer, tokens can be matched only by id. Compare models that all have a "
            "tokenizer, or that have none and the same d_vocab."
        )
    names = list(models) if isinstance(models, Mapping) else list(map(anatomy.name_of, several))
    if len(set(names)) < max(2, len(several)):
        raise InputError("Give two or more models, in a dictionary if their names are the same.")
    return dict(zip(names, several, strict=True))


def _spellings(model: Model, forms: WordForms) -> list[str]:
    """Special tokens spell nothing."""
    special = set(vocabulary_of(model).special.ids.values())
    return ["" if i in special else text_of([forms.spelling(i)]) for i in range(len(forms.texts))]


def _shared_words(
    forms: list[WordForms], spelt: list[list[str]], lexicon: LexiconSource | None, count: int
) -> list[str]:
    """Those earliest in the vocabularies, which tokenizers fill roughly by frequency."""
    lemmas = None if lexicon is None else read_lexicon(lexicon)
    ranks = [
        pd.Series(ids := np.flatnonzero(form.word_mask(lemmas)), np.array(texts, object)[ids])
        .groupby(level=0)
        .min()
        for form, texts in zip(forms, spelt, strict=True)
    ]
    latest = pd.concat(ranks, axis=1, join="inner").max(axis=1).sort_values(kind="stable")
    if latest.empty:
        raise InputError("These models have no word in common. Compare models of one language.")
    return list(latest.index[:count])


def _likeliest_to_be_whole(tables: Iterable[Tensor], shared: list[str], count: int) -> list[int]:
    """Vocabularies start with many stems, such as " dou", on which models differ at random."""
    pieces = torch.tensor([is_letter(text[0]) and not UNSPACED.match(text) for text in shared])
    going_on = torch.stack([table @ pieces.float() for table in tables]).amax(0)
    return sorted(going_on.argsort(stable=True)[:count].tolist())


def _checked(queries: Any, names: Mapping[str, Model], spelt: list[list[str]]) -> list[str]:
    vocabulary = vocabulary_of(next(iter(names.values())))
    if vocabulary.tokenizer is None:
        if not (ids := vocabulary.ids_of(queries).tolist()):
            raise InputError("There is no query to compare. Give some token ids.")
        return [vocabulary.texts[token_id] for token_id in ids]
    several = isinstance(queries, Iterable) and not isinstance(queries, str)
    words = list(getattr(queries, "tokens", queries)) if several else [queries]
    if not words or not all(isinstance(word, str) and word for word in words):
        raise InputError("Give the queries as text, since ids differ between vocabularies.")
    for name, texts in zip(names, map(set, spelt), strict=True):
        if absent := [word for word in words if word not in texts]:
            raise InputError(f"{quote(absent[0][:60])} is not one token of {name}. Leave it out.")
    return words


def _columns(texts: Sequence[str], shared: list[str]) -> Int[Tensor, " vocabulary"]:
    """Where one model has "Zealand" and the other "Ze" + "aland", both count as "Ze"."""
    column = {text: place for place, text in enumerate(shared[:-1])}

    def column_of(text: str) -> int:
        starts = (text[:end] for end in range(len(text), 0, -1))
        return next((column[start] for start in starts if start in column), len(shared) - 1)

    return torch.tensor([column_of(text) for text in texts])


@borrows_model
def _followers(
    model: Model, ids: Tensor, pattern: Pattern, columns: Tensor, width: int, batch_size: int | None
) -> Float[Tensor, "query shared"]:
    columns = columns.to(anatomy.device_of(model))
    table = columns.new_zeros(len(ids), width, dtype=torch.float32)
    for rows, logits in next_logits(model, ids, pattern, batch_size=batch_size):
        table[rows].index_add_(1, columns, logits.softmax(-1, dtype=torch.float32))
    require_finite(table.sum(1))
    return table.cpu()


def _compared(
    pair: tuple[str, str], tables: dict[str, Tensor], words: list[str], shared: list[str]
) -> pd.DataFrame:
    first, second = (tables[name] for name in pair)
    gaps, texts = first - second, np.array(shared, object)
    columns = {
        "query": words,
        "divergence": jensen_shannon(first, second),
        "token": texts[gaps.argmax(1).numpy()],
        "lead": gaps.amax(1),
        "other_token": texts[gaps.argmin(1).numpy()],
        "other_lead": -gaps.amin(1),
        "unshared": torch.maximum(first[:, -1], second[:, -1]),
    }
    table = pd.DataFrame({"model": pair[0], "other": pair[1]} | columns)
    return table.sort_values("divergence", ascending=False, kind="stable")
