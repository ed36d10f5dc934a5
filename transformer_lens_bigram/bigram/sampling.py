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
from transformer_lens_bigram.model.fast.memory import in_row_blocks
from transformer_lens_bigram.model.fast.ranking import require_finite
from transformer_lens_bigram.model.fast.writing import write
from transformer_lens_bigram.model.identity import digest
from transformer_lens_bigram.model.tokens.vocabulary import require_own_outputs, vocabulary_of
from transformer_lens_bigram.progress import progress_bar

DRAWS = 256  # followers counted at each place, since the whole prediction is there to be had


@borrows_model
def sample_counts(
    model: Model, *, tokens: int = 14_000, length: int = 48, seed: int = 0, progress: bool = False
) -> BigramCounts:
    """Count bigrams with no corpus: the model writes text, and 256 followers are drawn per token.

    As in a corpus, no pair holds a line break or a special token.

    Args:
        model: A causal model.
        tokens: About how many tokens the model writes.
        length: The tokens in each of its texts.
        seed: For the draws.
        progress: Whether to show progress bars.
    """
    anatomy.require_decoder(model)
    require_count("tokens", tokens)
    require_count("length", length)
    require_seed(seed)
    require_own_outputs(model)
    texts, ordinary = vocabulary_of(model).texts, vocabulary_of(model).countable
    random, length = torch.Generator().manual_seed(int(seed)), min(length, model.cfg.n_ctx - 1)
    rows, drawn, checks = -(-tokens // length), [], []

    def draw(logits: Tensor) -> Tensor:
        followers, totals = _draws(logits, torch.rand(len(logits), DRAWS, generator=random))
        checks.append(totals)
        drawn.append(followers.int())
        bar.update(len(logits))
        return followers[:, 0]

    with progress_bar(progress, total=rows * length, desc="Sampling") as bar:
        read = write(model, rows, length, random, draw).cpu().numpy()
    require_finite(torch.cat(checks))
    batches = [torch.stack(drawn[at : at + length], 1) for at in range(0, len(drawn), length)]
    firsts, seconds = read.ravel().repeat(DRAWS), torch.cat(batches).cpu().numpy().ravel()
    kept = ordinary[firsts] & ordinary[seconds]
    entries = np.ones(kept.sum(), np.int64), (firsts[kept], seconds[kept])
    return BigramCounts(
        matrix=sparse.csr_matrix(entries, shape=(len(texts), len(texts))),
        unigrams=np.bincount(seconds, minlength=len(texts)) * ordinary,
        lines=rows,
        unknown=0,
        texts=texts,
        tokenizer_name=anatomy.name_of(model),
        preparation={"sampled_tokens": read.size, "seed": int(seed)},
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
