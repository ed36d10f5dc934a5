"""From logits to log-probabilities, their top k and their gradient, in few passes."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.fast.memory import in_row_blocks

_GROUP = 16


def score_dtype(dtype: torch.dtype) -> torch.dtype:
    """Half precision is too coarse to sum a vocabulary in."""
    return torch.promote_types(dtype, torch.float32)


def require_finite(normalisers: Tensor) -> None:
    if not normalisers.isfinite().all():
        raise InputError(
            "The model's logits are not finite. If it is in float16, load it in float32 or "
            "bfloat16; otherwise check the pattern and your own hooks."
        )


def log_probabilities(
    logits: Float[Tensor, "token vocabulary"],
    out: Float[Tensor, "token column"],
    columns: Int[Tensor, "*token column"] | None = None,
) -> None:
    """Write the log-softmax, or some columns of all its rows or of each, to `out`."""
    peaks = logits.new_empty(len(logits), dtype=score_dtype(logits.dtype))
    kept = None if columns is None else columns.expand(len(logits), -1)

    def work(rows: slice) -> None:
        log_probs = logits[rows].log_softmax(-1, dtype=score_dtype(logits.dtype))
        peaks[rows] = log_probs.amax(-1)
        out[rows] = log_probs if kept is None else log_probs.gather(1, kept[rows])

    in_row_blocks(work, logits)
    require_finite(peaks)


def log_mass(
    logits: Float[Tensor, "token vocabulary"], among: Bool[Tensor, " vocabulary"]
) -> Float[Tensor, " token"]:
    """The log of the probability that each row gives to all the tokens `among`."""
    mass = logits.new_empty(len(logits), dtype=score_dtype(logits.dtype))
    left_out = torch.where(among, 0.0, -torch.inf).to(mass)

    def work(rows: slice) -> None:
        mass[rows] = (logits[rows] + left_out).logsumexp(-1) - logits[rows].to(mass).logsumexp(-1)

    in_row_blocks(work, logits)
    return mass


def top_log_probabilities(
    logits: Float[Tensor, "token vocabulary"], k: int
) -> tuple[Float[Tensor, "token k"], Int[Tensor, "token k"]]:
    """The k best log-probabilities of each row and their ids, equal ones in order of id."""
    count, size = logits.shape
    groups = max(1, size // _GROUP)
    peaks = logits.new_empty(count, 1, dtype=score_dtype(logits.dtype))
    group_peaks = logits.new_empty(count, groups)
    values, ids = logits.new_empty(count, k), logits.new_empty(count, k, dtype=torch.long)

    def scan(rows: slice) -> None:
        block = logits[rows]
        peaks[rows] = block.log_softmax(-1, dtype=peaks.dtype).amax(-1, keepdim=True)
        group_peaks[rows] = block[:, : size - size % groups].unflatten(1, (-1, groups)).amax(1)

    def select(rows: slice) -> None:
        block = logits[rows]
        best = _best_ids(block, group_peaks[rows], min(k + 1, size)).sort().values
        scores, order = block.gather(1, best).sort(descending=True, stable=True)
        values[rows], ids[rows] = scores[:, :k], best.gather(1, order[:, :k])
        if k < size:  # a tie across the cut may involve tokens that were not picked
            tied = scores[:, k - 1] == scores[:, k]
            ids[rows][tied] = block[tied].sort(descending=True, stable=True).indices[:, :k]

    in_row_blocks(scan, logits)
    require_finite(peaks)
    in_row_blocks(select, group_peaks)
    return values.to(peaks.dtype) - values[:, :1] + peaks, ids


def _best_ids(
    logits: Float[Tensor, "token vocabulary"], group_peaks: Float[Tensor, "token group"], k: int
) -> Int[Tensor, "token k"]:
    """The best k lie in the k groups with the best peaks, or in the tail that no group holds."""
    (count, size), groups = logits.shape, group_peaks.shape[1]
    if groups < 2 * k:
        return logits.topk(k, sorted=False).indices
    every = torch.arange(size, device=logits.device)
    grouped = size - size % groups
    members = group_peaks.topk(k, sorted=False).indices[:, :, None] + every[:grouped:groups]
    candidates = torch.cat([members.flatten(1), every[grouped:].expand(count, -1)], dim=1)
    return candidates.gather(1, logits.gather(1, candidates).topk(k, sorted=False).indices)


def cross_entropy_gradient(
    logits: Float[Tensor, "token 1 d_vocab"],
    where: Int[Tensor, "2 entry"],
    shares: Float[Tensor, " entry"],
    size: int,
) -> Float[Tensor, "token 1 d_vocab"]:
    """With respect to the logits: softmax less the shares at distinct (row, token) places."""
    gradient = torch.empty_like(logits)
    gradient[..., size:] = 0

    def work(rows: slice) -> None:
        gradient[rows, :, :size] = logits[rows, :, :size].softmax(-1)

    in_row_blocks(work, logits[:, 0])
    gradient[where[0], 0, where[1]] -= shares.to(gradient)
    return gradient
