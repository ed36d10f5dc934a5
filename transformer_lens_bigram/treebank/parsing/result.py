"""A parsed and split corpus, and the folder that it is saved to."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike
from transformer_lens_bigram.storage.folder import RunFolder, RunKind
from transformer_lens_bigram.storage.header import Format
from transformer_lens_bigram.treebank.conllu import write_treebank
from transformer_lens_bigram.treebank.sentence import Sentence

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SPLITS = ("train", "dev", "test")
PARSED = RunKind(
    Format("a parsed corpus", version=1), "parse.json", tuple(f"{s}.conllu" for s in SPLITS)
)


@dataclass(frozen=True, eq=False, repr=False)
class ParsedCorpus(Result):
    """The `train`, `dev` and `test` sentences that `parse_corpus` made.

    Attributes:
        removed: How many sentences each rule removed. Each counts under the first that it broke.
        groups: The size and share of each group among the sentences that passed the filter.
    """

    train: list[Sentence]
    dev: list[Sentence]
    test: list[Sentence]
    removed: dict[str, int]
    groups: pd.DataFrame
    settings: dict[str, Any]

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(getattr(self, split))} {split}" for split in SPLITS)
        return f"ParsedCorpus({sizes}, {sum(self.removed.values())} removed)"

    def to_dataframe(self) -> pd.DataFrame:
        """What each rule removed, and how many sentences were left after it."""
        removed = pd.Series({"all sentences": 0} | self.removed)
        total = removed.sum() + sum(len(getattr(self, split)) for split in SPLITS)
        table = pd.DataFrame({"removed": removed, "left": total - removed.cumsum()})
        return table.rename_axis("rule").reset_index()

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Draw how many sentences each rule removed, and save that to any `path`."""
        return self._dots(self.to_dataframe()[1:], path, label="rule", value="removed")

    def save(self, folder: PathLike) -> None:
        """Write train.conllu, dev.conllu, test.conllu and parse.json to `folder`."""
        with PARSED.claim(folder) as out:
            self.fill(out)

    def fill(self, out: RunFolder) -> None:
        """Write those files to a folder that is already claimed."""
        parts = {split: getattr(self, split) for split in SPLITS}
        record = {
            "settings": self.settings,
            "sentences": {split: len(part) for split, part in parts.items()},
            "removed": self.removed,
            "groups": self.groups.head(20).to_dict("records"),
        }
        may_differ = ("sources", "read")  # the same text may be given under other names
        same = {name: value for name, value in self.settings.items() if name not in may_differ}
        out.fill(
            same,
            record,
            {f"{s}.conllu": partial(write_treebank, part) for s, part in parts.items()},
        )
