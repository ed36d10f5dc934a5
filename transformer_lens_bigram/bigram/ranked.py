"""What the results that rank tokens share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.model.tokens.vocabulary import Pieces, first_tokens, spelt
from transformer_lens_bigram.quoting import quote
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Longer = dict[tuple[int, int], Pieces]

_SHOWN = 10


@dataclass(frozen=True, eq=False, repr=False)
class Ranked(Result):
    """A row of words for each query, best first. The tensors are on the CPU.

    Attributes:
        pieces: All the ids of each word of several tokens, by its (row, place). `token_ids` has its
            first.
    """

    token_ids: Int[Tensor, "query k"]
    texts: list[str] = field(kw_only=True)  # the vocabulary, by id
    pieces: Longer = field(default_factory=dict, kw_only=True)

    ARROW: ClassVar[str] = "<-"
    SCORE: ClassVar[str] = "score"

    @abstractmethod
    def _asked(self) -> dict[str, list[str]]:
        """The columns of text that name each query."""

    @abstractmethod
    def _footer(self) -> str: ...

    def _texts_of(self, token_ids: Int[Tensor, " token"]) -> list[str]:
        return [self.texts[token_id] for token_id in token_ids.tolist()]

    @property
    def tokens(self) -> list[list[str]]:
        """The ranked tokens' texts, as `[query][k]`."""
        return self._grid(self.token_ids.shape).tolist()

    def _grid(self, shape: Sequence[int]) -> np.ndarray:
        """The texts in so many of the first rows and places."""
        grid = np.array(self.texts, object)[self.token_ids[: shape[0], : shape[1]].numpy()]
        for (row, place), pieces in self.pieces.items():
            if row < shape[0] and place < shape[1]:
                grid[row, place] = spelt(self.texts, pieces)
        return grid

    def _long(self, scores: Float[Tensor, "query k"], **extra: object) -> pd.DataFrame:
        """A row for each query and rank. `extra` has one value, or one for each query."""
        (count, k), ids = self.token_ids.shape, self.token_ids.numpy().ravel()
        queries = pd.DataFrame(self._asked(), dtype=str).assign(**extra)
        longer = [spelt(self.texts, pieces) for pieces in self.pieces.values()]
        entries = ids.copy() if longer else ids
        entries[[row * k + place for row, place in self.pieces]] = len(self.texts) + np.arange(
            len(longer)
        )
        return (
            queries.take(np.arange(count).repeat(k))
            .reset_index(drop=True)
            .assign(
                rank=np.tile(np.arange(1, k + 1), count),
                token=pd.Series(self.texts + longer, dtype=str).array.take(entries),
                token_id=ids,
                **{self.SCORE: scores.numpy().ravel()},
            )
        )

    def _titles(self) -> list[str]:
        return [" ".join(map(quote, parts)) for parts in zip(*self._asked().values(), strict=True)]

    def __repr__(self) -> str:
        lines = [
            " ".join([title, self.ARROW, *map(quote, row)])
            for title, row in zip(self._titles(), self._grid((_SHOWN, _SHOWN)), strict=False)
        ]
        whole = lines and max(self.token_ids.shape) <= _SHOWN
        size = "" if whole else "{} queries, {} tokens each".format(*self.token_ids.shape)
        notes = "; ".join(filter(None, [self._footer(), size]))
        return "\n".join([*lines, f"({notes})"] if notes else lines)

    def _shown(self) -> tuple[pd.DataFrame, Sequence[str]]:
        ranks = pd.DataFrame(self._grid((len(self.token_ids), _SHOWN)))
        table = pd.DataFrame(self._asked()).join(ranks.rename(columns=lambda place: place + 1))
        return table, [self._footer()]

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Draw the first queries' best tokens with their scores, and save that to any `path`."""
        titles = np.array(self._titles(), object).repeat(self.token_ids.shape[1])
        table = self.to_dataframe().assign(panel=titles)
        return self._dots(table, path, label="token", value=self.SCORE, panel="panel")


def best_words(
    scores: Float[Tensor, "query word"], words: Sequence[Pieces], k: int
) -> tuple[Int[Tensor, "query k"], Float[Tensor, "query k"], Longer]:
    """Each row's k best words: their first tokens, their scores, and the longer ones' pieces."""
    best, places = (part[:, :k].clone() for part in scores.sort(descending=True, stable=True))
    is_longer = torch.tensor([len(pieces) > 1 for pieces in words], dtype=torch.bool)[places]
    longer = {(row, at): words[int(places[row, at])] for row, at in is_longer.nonzero().tolist()}
    return first_tokens(words)[places], best, longer
