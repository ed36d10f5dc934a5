"""Bigram counts with no corpus: what a model predicts in text that it writes itself."""

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy import sparse
from torch import Tensor

from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.errors import require_count, require_seed
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.devices import rows_that_fit
from transformer_lens_bigram.model.fast.memory import in_row_blocks
from transformer_lens_bigram.model.fast.prefixes import empty_prefix
from transformer_lens_bigram.model.fast.ranking import require_finite
from transformer_lens_bigram.model.fast.slicing import slices_of
from transformer_lens_bigram.model.identity import digest
from transformer_lens_bigram.model.tokens.vocabulary import require_own_outputs, vocabulary_of
from transformer_lens_bigram.progress import progress_bar

DRAWS = 256  # followers counted at each place, since the whole prediction is there to be had

_LENGTH = 48


@borrows_model
def sample_counts(
    model: Model, *, tokens: int = 14_000, seed: int = 0, progress: bool = False
) -> BigramCounts:
    """Count bigrams with no corpus: the model writes text, and 256 followers are drawn per token.

    As in a corpus, no pair holds a line break or a special token.

    Args:
        model: A causal model.
        tokens: About how many tokens the model writes.
        seed: For the draws.
        progress: Whether to show progress bars.
    """
    anatomy.require_decoder(model)
    require_count("tokens", tokens)
    require_seed(seed)
    require_own_outputs(model)
    cfg, texts, device = model.cfg, vocabulary_of(model).texts, anatomy.device_of(model)
    ordinary = vocabulary_of(model).countable
    random, length = torch.Generator().manual_seed(int(seed)), min(_LENGTH, cfg.n_ctx - 1)
    fitting = min(256, rows_that_fit(model, length * cfg.n_layers * cfg.d_model, on_cpu=256))
    rows, first, written, checks = (
        -(-tokens // length),
        vocabulary_of(model).special.opening,
        [],
        [],
    )
    bar = progress_bar(progress, total=rows * length, desc="Sampling")
    # A step of a few rows costs as much as one of sixteen, since it must still read the weights.
    start = empty_prefix(model, max(rows, 16) * length, room=length)
    with bar:
        for batch in slices_of(rows, fitting):
            count = batch.stop - batch.start
            so_far = start[torch.zeros(count, dtype=torch.long)]
            latest = torch.tensor(first * count)
            if not first:
                latest = torch.randint(len(texts), [count], generator=random)
            latest = latest.to(device)
            for _ in range(length):
                so_far, logits = so_far.predict(latest)
                followers, totals = _draws(logits, torch.rand(count, DRAWS, generator=random))
                checks.append(totals)
                written.append(torch.column_stack([latest, followers]).int())
                latest = followers[:, 0]
                bar.update(count)

    require_finite(torch.cat(checks))
    table = torch.cat(written).cpu().numpy()
    firsts, seconds = table[:, 0].repeat(DRAWS), table[:, 1:].ravel()
    kept = ordinary[firsts] & ordinary[seconds]
    entries = np.ones(kept.sum(), np.int64), (firsts[kept], seconds[kept])
    return BigramCounts(
        matrix=sparse.csr_matrix(entries, shape=(len(texts), len(texts))),
        unigrams=np.bincount(seconds, minlength=len(texts)) * ordinary,
        lines=rows,
        unknown=0,
        texts=texts,
        tokenizer_name=anatomy.name_of(model),
        preparation={"sampled_tokens": len(table), "seed": int(seed)},
        sources=[_source(model)],
    )


def _source(model: Model) -> dict[str, str]:
    # Models that are built from a configuration all have the same name.
    mark = f" {digest(model)[:8]}" if model.tokenizer is None else ""
    return {"name": f"samples of {anatomy.name_of(model)}{mark}", "markup": "none"}


def is_sampled(counts: BigramCounts, by: Model | None = None) -> bool:
    own = by is None or all(source == _source(by) for source in counts.sources)
    return own and "sampled_tokens" in counts.preparation


def _draws(
    logits: Float[Tensor, "batch vocabulary"], uniform: Float[Tensor, "batch draw"]
) -> tuple[Int[Tensor, "batch draw"], Float[Tensor, " batch"]]:
    """With each row's total probability, which shows whether its logits were finite."""
    uniform, totals = uniform.to(logits.device), logits.new_empty(len(logits), dtype=torch.float32)
    drawn = torch.empty_like(uniform, dtype=torch.long)

    def work(rows: slice) -> None:
        cumulative = logits[rows].softmax(-1, dtype=torch.float32).cumsum_(-1)
        totals[rows] = cumulative[:, -1]
        drawn[rows] = torch.searchsorted(cumulative, uniform[rows] * totals[rows, None], right=True)

    in_row_blocks(work, logits)
    return drawn.clamp_(max=logits.shape[1] - 1), totals
