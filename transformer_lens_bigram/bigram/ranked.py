"""What the results that rank tokens share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.quoting import quote
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN = 10


class Ranked(Result):
    """A row of tokens for each query, best first. The tensors are on the CPU."""

    token_ids: Int[Tensor, "query k"]
    texts: list[str]  # the vocabulary, by id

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
        return [self._texts_of(row) for row in self.token_ids]

    def _long(self, scores: Float[Tensor, "query k"], **extra: object) -> pd.DataFrame:
        """A row for each query and rank. `extra` has one value, or one for each query."""
        (count, k), ids = self.token_ids.shape, self.token_ids.numpy().ravel()
        queries = pd.DataFrame(self._asked(), dtype=str).assign(**extra)
        return (
            queries.take(np.arange(count).repeat(k))
            .reset_index(drop=True)
            .assign(
                rank=np.tile(np.arange(1, k + 1), count),
                token=pd.Series(self.texts, dtype=str).array.take(ids),
                token_id=ids,
                **{self.SCORE: scores.numpy().ravel()},
            )
        )

    def _titles(self) -> list[str]:
        return [" ".join(map(quote, parts)) for parts in zip(*self._asked().values(), strict=True)]

    def __repr__(self) -> str:
        lines = [
            " ".join([title, self.ARROW, *map(quote, self._texts_of(row[:_SHOWN]))])
            for title, row in zip(self._titles(), self.token_ids[:_SHOWN], strict=False)
        ]
        whole = lines and max(self.token_ids.shape) <= _SHOWN
        size = "" if whole else "{} queries, {} tokens each".format(*self.token_ids.shape)
        notes = "; ".join(filter(None, [self._footer(), size]))
        return "\n".join([*lines, f"({notes})"] if notes else lines)

    def _shown(self) -> tuple[pd.DataFrame, Sequence[str]]:
        ranks = pd.DataFrame(np.array(self.texts, object)[self.token_ids[:, :_SHOWN].numpy()])
        table = pd.DataFrame(self._asked()).join(ranks.rename(columns=lambda place: place + 1))
        return table, [self._footer()]

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Draw the first queries' best tokens with their scores, and save that to any `path`."""
        titles = np.array(self._titles(), object).repeat(self.token_ids.shape[1])
        table = self.to_dataframe().assign(panel=titles)
        return self._dots(table, path, label="token", value=self.SCORE, panel="panel")
