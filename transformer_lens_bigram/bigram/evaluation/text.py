"""How much of a model's behaviour on running text each bigram predictor accounts for."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from transformer_lens_bigram.bigram.evaluation.count_models import CountModels
from transformer_lens_bigram.bigram.evaluation.held_out import Fits
from transformer_lens_bigram.bigram.evaluation.result import Patterns, named_patterns
from transformer_lens_bigram.bigram.next_words import next_log_probs
from transformer_lens_bigram.bootstrap import Resamples, interval
from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.corpus.passages import (
    Passage,
    Texts,
    also_in,
    counted,
    sampled_passages,
)
from transformer_lens_bigram.corpus.selection import require_counts
from transformer_lens_bigram.errors import InputError, require_count, require_seed
from transformer_lens_bigram.heads.patterns import DEFAULT
from transformer_lens_bigram.model.anatomy import Model, name_of, require_decoder
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.fast.memory import in_row_blocks
from transformer_lens_bigram.model.fast.ranking import require_finite
from transformer_lens_bigram.model.fast.readout import read_texts
from transformer_lens_bigram.model.hooking import hook_names
from transformer_lens_bigram.model.processed.twin import Checkpoint, name_checkpoint
from transformer_lens_bigram.model.tokens.unknown import unknown_notes
from transformer_lens_bigram.model.tokens.vocabulary import vocabulary_of
from transformer_lens_bigram.progress import progress_bar
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

MODEL, COUNTED = "model", ("unigram", "bigram")
_LONGEST, _RESAMPLES, _FEWEST_PASSAGES = 256, 2000, 5
_MEASURES = ("loss", "kl", "agreement", "correlation")
Predictor = Callable[[Int[Tensor, " token"]], Float[Tensor, "token vocabulary"]]


@dataclass(frozen=True, eq=False, repr=False)
class TextEvaluation(Result):
    """How well each predictor does on running text, and how closely it follows the whole model.

    Attributes:
        summary: Each `predictor`'s mean `loss` and `kl` divergence from the model in nats, how
            often its best token is the model's (`agreement`), and the `correlation` of its
            surprisals with the model's. Each has a 95% interval over the passages.
        per_token: Each predictor's `surprisal`, `kl` and whether it `agrees`, for each `token`
            after its `first`, by `line` and `position` from 1. Empty lines are not counted.
    """

    summary: pd.DataFrame
    per_token: pd.DataFrame
    notes: tuple[str, ...]
    provenance: dict[str, Any]

    def to_dataframe(self) -> pd.DataFrame:
        """A copy of `summary`."""
        return self.summary.copy()

    def _shown(self) -> tuple[pd.DataFrame, tuple[str, ...]]:
        return self.summary[["predictor", *_MEASURES, "tokens"]], self.notes

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Draw the four measures with their intervals, and save that to any `path`."""
        from transformer_lens_bigram.report.figures.bigrams import text_scores

        return text_scores(self.summary, path)


@borrows_model
def evaluate_text(
    model: Model,
    texts: Texts,
    *,
    patterns: Patterns = ("fl", DEFAULT),
    counts: BigramCounts | None = None,
    n_tokens: int = 20_000,
    seed: int = 0,
    batch_size: int | None = None,
    checkpoint: Checkpoint | None = None,
    progress: bool = False,
) -> TextEvaluation:
    """Predict each token of some text from the one before it, and compare that with the model.

    Args:
        model: A causal model.
        texts: Strings, token ids, a corpus as in `count_bigrams`, or counts that kept their tokens.
        patterns: The patterns to score, in a list or in a dictionary that names them.
        counts: The corpus of the rows "unigram" and "bigram". By default, the rest of the `texts`.
        n_tokens: About how many tokens to score. From longer texts, lines are drawn at random.
        seed: For those lines, and for the intervals.
        batch_size: The most tokens in a forward pass. Lower it if memory is short.
        checkpoint: The source of processed weights, if the model does not name it.
        progress: Whether to show progress bars.
    """
    require_decoder(model)
    name_checkpoint(model, checkpoint)
    require_count("n_tokens", n_tokens)
    require_seed(seed)
    named, vocabulary = named_patterns(patterns, [MODEL, *COUNTED]), vocabulary_of(model)
    if counts is not None:
        require_counts(counts)
        counts.require_model(model)
    whole, length = counted(model, texts), model.cfg.n_ctx + 1 - len(vocabulary.special.opening)
    passages = sampled_passages(whole, length := min(_LONGEST, length), n_tokens, seed)
    table = _pairs(passages, vocabulary.texts)
    scored = vocabulary.countable[table[["first_id", "token_id"]].to_numpy(np.int64)].all(1)
    if not scored.any():
        raise InputError("These texts have no two ordinary tokens in a row. Give running text.")

    seen, notes = _seen_by(counts or whole, whole, passages, length)
    models, predictors = (
        CountModels(counts or whole, seen, vocabulary.countable),
        dict[str, Predictor](),
    )
    if models.pairs >= (1 if counts else len(table)):
        predictors |= dict(zip(COUNTED, (models.unigram, models.bigram), strict=True))
    else:
        notes = [
            "There is too little other text for a unigram and a bigram. Give a corpus's counts."
        ]
    notes += unknown_notes(whole.unknown_share, "the texts' tokens")
    notes += (fits := Fits(model, whole, named, table["first_id"].unique())).notes
    for name, pattern in named.items():
        predictors[name] = partial(next_log_probs, model, pattern=pattern, batch_size=batch_size)
    for note in notes:
        logger.warning(note)
    found = _scores(model, passages, predictors, batch_size, progress)
    per_token = pd.concat(
        table.assign(predictor=name, surprisal=own[0], kl=own[1], agrees=own[2] > 0)[scored]
        for name, own in found.items()
    ).reset_index(drop=True)
    settings = {"patterns": list(named), "n_tokens": int(n_tokens), "seed": int(seed)}
    provenance: dict[str, Any] = {
        "model": {"name": name_of(model)},
        "hooks": hook_names(model),
        "settings": settings,
    }
    provenance |= {"texts": whole.sources, "corpus": {"sources": (counts or whole).sources}}
    summary = fits.labelled(pd.DataFrame(_summary(per_token, seed)), "predictor")
    return TextEvaluation(summary, per_token.drop(columns="passage"), tuple(notes), provenance)


def _pairs(passages: list[Passage], texts: list[str]) -> pd.DataFrame:
    rows = [
        (number, passage.line, passage.start + place, texts[first], texts[token], first, token)
        for number, passage in enumerate(passages)
        for place, (first, token) in enumerate(pairwise(passage.ids), start=1)
    ]
    names = ["passage", "line", "position", "first", "token", "first_id", "token_id"]
    return pd.DataFrame(rows, columns=names)


def _seen_by(
    counts: BigramCounts, texts: BigramCounts, passages: list[Passage], length: int
) -> tuple[list[Passage], list[str]]:
    """The passages that the counts hold, and so must leave out, with a note."""
    contents = [{source.get("content") for source in own.sources} for own in (texts, counts)]
    if counts is texts or (None not in contents[0] and contents[0] <= contents[1]):
        seen = passages
    elif counts.token_files:
        seen = also_in(counts, passages, length)
    else:
        return [], [
            "The counts did not keep their tokens, so make sure that they hold none of these texts."
        ]
    note = f"The unigram and the bigram leave out {len(seen):,} scored passages of their corpus."
    return seen, [note] if seen else []


def _scores(
    model: Model,
    passages: list[Passage],
    predictors: dict[str, Predictor],
    batch_size: int | None,
    progress: bool,
) -> dict[str, Float[np.ndarray, "measure token"]]:
    """Each token's surprisal, KL divergence and agreement, in the order of the passages."""
    vocabulary = vocabulary_of(model)
    opening, ordinary = vocabulary.special.opening, torch.from_numpy(vocabulary.countable)
    texts = [[*opening, *passage.ids] for passage in passages]
    ends = np.cumsum([0, *(len(passage.ids) - 1 for passage in passages)])
    found = {name: np.zeros((3, ends[-1])) for name in (*predictors, MODEL)}
    batches = read_texts(model, texts, [len(opening) + 1] * len(texts), batch_size)
    with progress_bar(progress, total=int(ends[-1]), unit="token") as bar:
        for numbers, targets, logits in batches:
            places = np.concatenate([np.arange(*ends[number : number + 2]) for number in numbers])
            firsts = torch.tensor([i for number in numbers for i in passages[number].ids[:-1]])
            distinct, row_of = firsts.unique(return_inverse=True)
            real = _Distributions(logits, ordinary)
            found[MODEL][0, places] = real.surprisals(torch.arange(len(targets)), targets)
            found[MODEL][2, places] = 1
            for name, predict in predictors.items():
                own = _Distributions(
                    predict(distinct)[:, : len(ordinary)].to(logits.device), ordinary
                )
                found[name][:, places] = own.surprisals(row_of, targets), *real.against(own, row_of)
            bar.update(len(places))
    return found


class _Distributions:
    """Over the ordinary tokens, since a corpus's counts know nothing of line breaks."""

    def __init__(
        self, logits: Float[Tensor, "row vocabulary"], ordinary: Bool[Tensor, " vocabulary"]
    ) -> None:
        self._log_probs = logits.new_empty(logits.shape, dtype=torch.float32)
        self._log_mass = self._log_probs.new_empty(len(logits))
        self._best = logits.new_empty(len(logits), dtype=torch.long)
        # Finite, so that a probability of 0 times it is 0.
        barred = torch.where(ordinary, 0, -1e30).to(self._log_probs)

        def work(rows: slice) -> None:
            whole = logits[rows].log_softmax(-1, dtype=torch.float32)
            self._log_probs[rows] = own = (whole.clamp(min=-1e30) + barred).log_softmax(-1)
            peaks, self._best[rows] = own.max(-1)
            self._log_mass[rows] = whole.gather(1, self._best[rows, None])[:, 0] - peaks

        in_row_blocks(work, logits)
        require_finite(self._log_mass)

    def surprisals(self, rows: Tensor, targets: Tensor) -> Float[np.ndarray, " token"]:
        """Over the whole vocabulary, as a loss usually is."""
        rows, targets = (ids.to(self._log_probs.device) for ids in (rows, targets))
        return -(self._log_probs[rows, targets] + self._log_mass[rows]).cpu().numpy()

    def against(self, other: "_Distributions", row_of: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Each row's KL divergence to a row of the other's, and whether their best tokens agree."""
        kl, row_of = torch.empty_like(self._log_mass), row_of.to(self._best.device)

        def work(rows: slice) -> None:
            own = self._log_probs[rows]
            kl[rows] = other._log_probs[row_of[rows]].sub_(own).mul_(own.softmax(-1)).sum(1).neg_()

        in_row_blocks(work, self._log_probs)
        return kl.clamp(min=0).cpu().numpy(), (self._best == other._best[row_of]).cpu().numpy()


def _summary(per_token: pd.DataFrame, seed: int) -> Iterator[dict[str, Any]]:
    real = per_token.loc[per_token["predictor"] == MODEL, "surprisal"].to_numpy()
    resamples = Resamples(count := per_token["passage"].nunique(), _RESAMPLES, seed)
    for name, rows in per_token.groupby("predictor", sort=False):
        own = rows["surprisal"].to_numpy()
        terms = [
            np.ones_like(own),
            own,
            rows["kl"],
            rows["agrees"],
            real,
            own * real,
            own**2,
            real**2,
        ]
        sums = pd.DataFrame(np.stack(terms, 1)).groupby(rows["passage"].to_numpy()).sum().to_numpy()
        estimates, drawn = _measures(sums.sum(0)), _measures(resamples.sums(sums).T)
        row = {"predictor": name}
        for measure, estimate, values in zip(_MEASURES, estimates, drawn, strict=True):
            low, high = interval(values) if count >= _FEWEST_PASSAGES else (np.nan, np.nan)
            row |= {measure: float(estimate), f"{measure}_low": low, f"{measure}_high": high}
        yield row | {"tokens": len(rows)}


def _measures(sums: Float[np.ndarray, "term *draw"]) -> list[np.ndarray]:
    own, kl, agreement, real, product, own_squared, real_squared = sums[1:] / sums[0]
    variances = (own_squared - own**2) * (real_squared - real**2)
    spread = np.sqrt(np.where(variances > 1e-12, variances, np.nan))
    return [own, kl, agreement, (product - own * real) / spread]
