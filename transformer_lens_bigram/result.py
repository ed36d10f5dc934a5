"""What every result can do: give a data frame, show itself in a notebook, and draw itself."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import os

    import pandas as pd
    from matplotlib.figure import Figure


class Result(ABC):
    @abstractmethod
    def to_dataframe(self) -> "pd.DataFrame": ...

    @abstractmethod
    def plot(self, path: "str | os.PathLike[str] | None" = None) -> "Figure":
        """A figure, which is saved too if `path` ends in .pdf, .svg or .png."""

    def _shown(self) -> "tuple[pd.DataFrame, Sequence[str]]":
        """The table that a reader is shown, and the notes beneath it."""
        return self.to_dataframe(), ()

    def __repr__(self) -> str:
        from transformer_lens_bigram.report.tables import as_text

        return as_text(*self._shown())

    def _repr_html_(self) -> str:
        from transformer_lens_bigram.report.tables import as_html

        return as_html(*self._shown())

    @staticmethod
    def _dots(table: "pd.DataFrame", path: Any, **columns: Any) -> "Figure":
        from transformer_lens_bigram.report.figures.dot_chart import draw

        return draw(table, path, **columns)
