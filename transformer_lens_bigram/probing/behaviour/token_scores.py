"""The log-probability of every token of some texts, under a causal or a masked model."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model import anatomy, residuals
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.devices import text_tokens
from transformer_lens_bigram.model.fast.ranking import log_mass, log_probabilities, score_dtype
from transformer_lens_bigram.model.fast.readout import (
    ScoredBatch,
    causal_batches,
    flat_places,
    padded,
    text_engine,
)
from transformer_lens_bigram.model.fast.slicing import runs_of
from transformer_lens_bigram.model.tokens.vocabulary import vocabulary_of
from transformer_lens_bigram.progress import progress_bar
from transformer_lens_bigram.quoting import quote

MASKINGS = ("token", "within-word")


class Text(NamedTuple):
    ids: tuple[int, ...]
    words: tuple[int, ...]  # the word that each token belongs to


class TokenScorer:
    """A model, and the way in which it reads a text."""

    def __init__(self, model: Model, *, masking: str, bos: bool) -> None:
        residuals.require_readable(model)
        anatomy.require_head(model)
        if masking not in MASKINGS:
            raise InputError(f"masking must be one of {', '.join(MASKINGS)}, not {masking!r}.")
        self._model, self._masking, self.causal = model, masking, anatomy.is_causal(model)
        self._frame, self.vocabulary = (
            residuals.special_tokens(model, bool(bos)),
            vocabulary_of(model),
        )
        self._mask = self.vocabulary.special.id_for("mask")
        if not self.causal and self._mask is None:
            raise InputError(f"The tokenizer of {anatomy.name_of(model)} has no mask token.")
        self.unscored = int(self.causal and not bos)  # the tokens at the start of each text

    def require_scorable(self, text: str, ids: Sequence[int]) -> None:
        context = self._model.cfg.n_ctx
        if len(ids) + sum(map(len, self._frame)) - self.causal > context:
            problem = f"its {len(ids)} tokens pass the model's context of {context}"
        elif len(ids) <= self.unscored:
            problem = "it has no token to score"
        elif max(ids) >= self.vocabulary.size:
            problem = "the model has no embedding for one of its tokens"
        else:
            return
        raise InputError(f"Cannot score {quote(text[:60])}: {problem}. Leave it out.")

    def __call__(
        self,
        texts: Sequence[Text],
        progress: bool,
        among: Bool[Tensor, " vocabulary"] | None = None,
    ) -> list[Float[Tensor, "token value"]]:
        """A row for each scored token: its log-probability, and then that of the tokens `among`."""
        model, causal = self._model, self.causal
        # Once each, so that two texts with the same tokens tie exactly.
        distinct = sorted(set(texts), key=lambda text: (len(text.ids), text))
        whole = [(*self._frame[0], *text.ids) for text in distinct]
        batches = (
            causal_batches(model, whole, [1] * len(whole))
            if causal
            else self._masked_batches(distinct)
        )
        engine = text_engine(model, sum(len(t.ids) ** (1 if causal else 2) for t in distinct))
        sizes, done = [len(text.ids) - self.unscored for text in distinct], 0
        # Widened only on the CPU, since not every device has float64.
        values = torch.empty(sum(sizes), 1 + (among is not None), dtype=torch.float64)
        with progress_bar(progress, total=len(values), desc="Scoring", unit=" tokens") as bar:
            for batch, logits in engine.over(batches):
                rows = slice(done, done := done + len(logits))
                found = torch.empty(len(logits), 1, dtype=score_dtype(logits.dtype))
                log_probabilities(logits, found, batch.targets.to(logits.device)[:, None])
                values[rows, :1] = found
                if among is not None:
                    values[rows, 1] = log_mass(logits, among).cpu()
                bar.update(len(logits))
        by_text = dict(zip(distinct, values.split(sizes), strict=True))
        return [by_text[text] for text in texts]

    def _masked_batches(self, texts: list[Text]) -> Iterator[ScoredBatch]:
        """A row for each token of each text."""
        most, device = text_tokens(self._model, logits=False), anatomy.device_of(self._model)
        before, after = self._frame
        sizes = torch.tensor([len(text.ids) for text in texts], dtype=torch.long)
        owners = torch.repeat_interleave(sizes)
        hidden = torch.arange(len(owners)) - (sizes.cumsum(0) - sizes)[owners] + len(before)
        lengths = (sizes[owners] + len(before) + len(after)).tolist()
        for run in runs_of(lengths, most, anatomy.most_padding(self._model, most // 16)):
            members = texts[owners[run.start] : owners[run.stop - 1] + 1]
            rows, target = owners[run] - owners[run.start], hidden[run, None]
            whole = padded([*before, *text.ids, *after] for text in members)[rows]
            positions = torch.arange(whole.shape[1])
            masked = places = positions == target
            if self._masking == "within-word":
                # From 1, so that no word shares the 0 of special tokens and padding.
                words = padded(
                    [0] * len(before) + [word + 1 for word in text.words] + [0] * len(after)
                    for text in members
                )[rows]
                masked = (positions >= target) & (words == words.gather(1, target))
            yield ScoredBatch(
                tokens=whole.masked_fill(masked, cast(int, self._mask)).to(device),
                lengths=lengths[run],
                places=flat_places(places, device),
                targets=whole[places],
            )
