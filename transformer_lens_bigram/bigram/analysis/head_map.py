"""Where a model keeps its bigram knowledge: what each head and each MLP is worth."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from transformer_lens_bigram.bigram.evaluation.followers import Followers, Scores
from transformer_lens_bigram.bigram.evaluation.held_out import Fits
from transformer_lens_bigram.bigram.evaluation.metrics import summarise
from transformer_lens_bigram.bigram.evaluation.result import provenance, telling_sizes
from transformer_lens_bigram.bigram.sampling import sample_counts
from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.corpus.lexicon import LexiconSource
from transformer_lens_bigram.corpus.selection import select_queries
from transformer_lens_bigram.errors import require_count, require_seed
from transformer_lens_bigram.heads.intervention import Intervention
from transformer_lens_bigram.heads.lone_tokens import run_lone_tokens
from transformer_lens_bigram.heads.patterns import Pattern, intervene, pattern_name, resolve
from transformer_lens_bigram.heads.support import prepare
from transformer_lens_bigram.model.anatomy import Model, device_of
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.processed.twin import Checkpoint
from transformer_lens_bigram.model.tokens.vocabulary import vocabulary_of
from transformer_lens_bigram.progress import progress_bar
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

MLP = "mlp"
_EFFECTS = {"ap_effect": "ap", "gain_effect": "gain"}

_Weights = Float[Tensor, "query layer part"]


@dataclass(frozen=True, eq=False, repr=False)
class HeadMap(Result):
    """What each attention head and each MLP adds to a model's knowledge of followers.

    An effect is the score with the part on less that with it off, and all else unchanged.

    Attributes:
        table: For each `block` and `part`, its mean `weight` in the pattern, any `fitted_weight`,
            and its effects on average precision (`ap_effect`) and on the cross-entropy gained
            (`gain_effect`), with 95% intervals.
    """

    table: pd.DataFrame
    provenance: dict[str, Any]

    def to_dataframe(self) -> pd.DataFrame:
        """A row for each head, and for each block's MLP."""
        return self.table.copy()

    def _shown(self) -> tuple[pd.DataFrame, list[str]]:
        grid = self.table.pivot_table("ap_effect", "block", "part", sort=False).reset_index()
        note = f"Each part's effect on average precision at {self.provenance['settings']['top_n']}."
        return grid.rename_axis(columns=None), [note]

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Draw heat maps of the effects and of any fitted weights, and save them to any `path`."""
        from transformer_lens_bigram.report.figures.bigrams import head_map

        return head_map(self.table, self.provenance, path)


@borrows_model
def map_heads(
    model: Model,
    counts: BigramCounts | None = None,
    *,
    pattern: Pattern = "fl",
    fitted: Pattern | None = None,
    lexicon: LexiconSource | None = None,
    n_queries: int = 200,
    top_n: int = 10,
    seed: int = 0,
    batch_size: int | None = None,
    checkpoint: Checkpoint | None = None,
    progress: bool = False,
) -> HeadMap:
    """Switch each head and MLP on and off, and score the followers against a corpus.

    Args:
        model: A causal model.
        counts: The corpus to score against. With none, the model's own samples stand in.
        pattern: The pattern in which one part at a time is switched.
        fitted: Another pattern, whose weights are shown in a column of their own.
        lexicon: The words that may be queries.
        n_queries: How many of the corpus's most frequent words to ask about.
        top_n: How many of a query's most frequent followers count as right.
        seed: For the samples and the intervals.
        batch_size: How many inputs run at once. Lower it if memory is short.
        checkpoint: The source of processed weights, if the model does not name it.
        progress: Whether to show progress bars.
    """
    prepare(model, checkpoint)
    require_count("top_n", top_n)
    require_seed(seed)
    named = {pattern_name(pattern): (function := resolve(pattern))}
    beside = None if fitted is None else resolve(fitted)
    counts = sample_counts(model, seed=seed, progress=progress) if counts is None else counts
    queries = select_queries(counts, lexicon=lexicon, n=n_queries)
    queries = Fits(model, counts, named, queries.token_ids).held_out(queries)
    (top_n,), notes = telling_sizes([top_n], counts)
    for note in notes:
        logger.warning(note)
    followers = Followers(counts, queries, vocabulary_of(model).size, [top_n])
    ids = torch.from_numpy(queries.token_ids).to(device_of(model))
    asked = intervene(model, function, ids, None)
    base = _side_by_side(asked, len(ids))
    means = {"weight": base.mean(0)}
    if beside is not None:
        its_own = intervene(model, beside, ids, None)
        means["fitted_weight"] = _side_by_side(its_own, len(ids)).mean(0)

    def scored(variants: list[_Weights]) -> list[Scores]:
        results = [Scores(followers) for _ in variants]
        count = len(ids)
        weights = torch.cat(variants)
        switched = replace(asked, head_weights=weights[..., :-1], mlp_weights=weights[..., -1])
        repeated = ids.repeat(len(variants))
        for rows, logits in run_lone_tokens(model, repeated, switched, batch_size=batch_size):
            for variant in range(rows.start // count, -(-rows.stop // count)):
                first = variant * count
                start, stop = max(rows.start, first), min(rows.stop, first + count)
                part = logits[start - rows.start : stop - rows.start]
                results[variant].add_logits(slice(start - first, stop - first), part)
        return results

    (unchanged,), effects = scored([base]), []
    parts = [*map(str, range(model.cfg.n_heads)), MLP]
    # A block at a time, so that the attention of the other silent blocks is skipped.
    for block in progress_bar(progress, range(len(base[0])), unit="block"):
        variants = dict(_switched(base, block))
        results = dict(zip(variants, scored(list(variants.values())), strict=True))
        for place, part in enumerate(parts):
            on, off = (results.get((place, weight), unchanged) for weight in (1, 0))
            gaps = {
                "ap_effect": (on.precision - off.precision)[:, 0],
                "gain_effect": on.gain - off.gain,
            }
            names = {"block": block, "part": part, "query": range(len(ids))}
            effects.append(pd.DataFrame(names | gaps))

    table = summarise(pd.concat(effects), "query", _EFFECTS, seed, by=["block", "part"])
    for column, (name, mean) in enumerate(means.items(), 2):
        table.insert(column, name, mean.flatten().tolist())
    settings = {"pattern": next(iter(named)), "n_queries": len(ids), "top_n": top_n, "seed": seed}
    return HeadMap(table, provenance(model, counts, queries, **settings))


def _side_by_side(asked: Intervention, count: int) -> _Weights:
    heads = asked.head_weights.float().expand(count, -1, -1)
    mlps = heads.new_ones(()) if asked.mlp_weights is None else asked.mlp_weights.float()
    return torch.cat([heads, mlps.expand(heads.shape[:2])[..., None]], dim=2)


def _switched(base: _Weights, block: int) -> Iterator[tuple[tuple[int, int], _Weights]]:
    """Each way to set one part of the block to 0 or 1 that changes something."""
    for place in range(base.shape[2]):
        for weight in (0, 1):
            if (base[:, block, place] != weight).any():
                variant = base.clone()
                variant[:, block, place] = weight
                yield (place, weight), variant
