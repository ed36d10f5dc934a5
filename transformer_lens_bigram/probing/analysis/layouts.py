"""A sentence's predicted distances as points on a plane, layer by layer."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.linalg import orthogonal_procrustes

from transformer_lens_bigram.probing.analysis.trees import spanning_trees
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike
from transformer_lens_bigram.treebank.sentence import Sentence

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUBJECT, ROOT = "subject", "root"


@dataclass(frozen=True, eq=False, repr=False)
class Layouts(Result):
    """Sentences' predicted distances as points on a plane, layer by layer.

    Attributes:
        points: The `x` and `y` of each word that is not punctuation, by sentence and layer.
            `joined_to` is a neighbour's `id` in the predicted tree, or 0 for the first word.
            `shown` is the share of the squared distances that the plane keeps. `head` and `label`
            are the gold arc's.
    """

    points: pd.DataFrame
    provenance: dict[str, Any] = field(default_factory=dict)

    def to_dataframe(self) -> pd.DataFrame:
        """A copy of `points`."""
        return self.points.copy()

    def plot(
        self, path: PathLike | None = None, *, layers: Iterable[int] | None = None
    ) -> "Figure":
        """Draw the planes, with the subject in orange (Figures 6 and 7).

        Args:
            path: A .pdf, .svg or .png file to save the figure to.
            layers: The layers to draw. By default, up to seven.
        """
        from transformer_lens_bigram.report.figures import planes

        return planes.draw(self.points, layers, path)


def classical_scaling(
    squared: Float[np.ndarray, "word word"],
) -> tuple[Float[np.ndarray, "word 2"], float]:
    """The plane that best keeps the distances, and the share of their squares that it keeps."""
    centred = squared - squared.mean(0) - squared.mean(1, keepdims=True) + squared.mean()
    values, vectors = np.linalg.eigh(-centred / 2)
    values, vectors = values[::-1].clip(min=0), vectors[:, ::-1]
    points = np.zeros((len(squared), 2))
    points[:, : len(values[:2])] = vectors[:, :2] * np.sqrt(values[:2])
    return points, values[:2].sum() / values.sum() if values.sum() else 1.0


def laid_out(
    title: str, sentence: Sentence, layers: list[int], squared: Float[np.ndarray, "layer word word"]
) -> pd.DataFrame:
    kept = np.flatnonzero(np.logical_not(sentence.punctuation))
    squared = squared[:, kept[:, None], kept].astype(np.float64)
    planes: list[np.ndarray] = []
    shares = []
    for points, shown in map(classical_scaling, squared):
        if planes:  # each plane is defined only up to a turn or a mirroring
            points = points @ orthogonal_procrustes(points, planes[-1])[0]
        planes.append(points)
        shares.append(shown)
    places, parents = kept.tolist() * len(layers), spanning_trees(squared)
    x, y = np.concatenate(planes).T
    columns = {
        "sentence": title,
        "layer": np.repeat(layers, len(kept)),
        "id": np.add(places, 1),
        "token": [sentence.words[place] for place in places],
        "role": [_role(sentence, place) for place in places],
        "head": np.array(sentence.heads, float)[places] if sentence.heads else np.nan,
        "label": [sentence.labels[place] for place in places],
        "x": x,
        "y": y,
        "joined_to": np.where(parents < 0, 0, kept[parents] + 1).ravel(),
        "shown": np.repeat(shares, len(kept)),
    }
    return pd.DataFrame(columns)


def _role(sentence: Sentence, place: int) -> str:
    head = sentence.heads[place] if sentence.heads else None
    if head and not sentence.heads[head - 1] and "subj" in sentence.labels[place]:
        return SUBJECT
    return ROOT if head == 0 else "other"
