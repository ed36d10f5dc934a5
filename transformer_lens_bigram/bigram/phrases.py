"""The words that a model expects after several tokens."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor, nn

from transformer_lens_bigram.bigram.next_words import NextWords
from transformer_lens_bigram.errors import InputError, require_count
from transformer_lens_bigram.heads.patterns import Pattern, intervene, pattern_name, resolve
from transformer_lens_bigram.heads.support import prepare
from transformer_lens_bigram.heads.weighting import taps_for
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.devices import text_tokens
from transformer_lens_bigram.model.fast.ranking import score_dtype, top_log_probabilities
from transformer_lens_bigram.model.fast.readout import TextBatch, flat_places, text_engine
from transformer_lens_bigram.model.fast.slicing import runs_of
from transformer_lens_bigram.model.processed.twin import Checkpoint, name_checkpoint
from transformer_lens_bigram.model.taps import Tap
from transformer_lens_bigram.model.tokens.vocabulary import Tokens, text_of, vocabulary_of

UNTOUCHED = "untouched"


@dataclass(frozen=True, eq=False, repr=False)
class PhraseWords(NextWords):
    """The k likeliest followers of each phrase.

    `query_ids` holds each phrase's last token, and `phrase_ids` all of them.
    """

    phrase_ids: list[list[int]]

    @property
    def queries(self) -> list[str]:
        """The text of each phrase."""
        return [text_of(self.texts[token_id] for token_id in ids) for ids in self.phrase_ids]

    def to_dataframe(self) -> pd.DataFrame:
        """One row for each phrase and rank."""
        return super().to_dataframe().drop(columns="query_id").assign(pattern=self.pattern)


@borrows_model
def phrase_words(
    model: Model,
    phrases: Iterable[Tokens] | str,
    *,
    pattern: Pattern | None = None,
    k: int = 10,
    batch_size: int | None = None,
    checkpoint: Checkpoint | None = None,
) -> PhraseWords:
    """The k likeliest next tokens for each phrase, read after a beginning-of-sequence token.

    Args:
        model: A causal model.
        phrases: Each phrase's exact text, or a list of its tokens.
        pattern: A pattern to scale the heads, which attend as usual. By default, none.
        k: How many followers to give.
        batch_size: The most tokens in a forward pass. Lower it if memory is short.
        checkpoint: The source of processed weights, if the model does not name it.
    """
    anatomy.require_decoder(model)
    require_count("k", k)
    name_checkpoint(model, checkpoint)
    vocabulary = vocabulary_of(model)
    rows = [
        vocabulary.inside_text(phrase)
        if isinstance(phrase, str)
        else vocabulary.ids_of(phrase).tolist()
        for phrase in ([phrases] if isinstance(phrases, str) else phrases)
    ]
    k = min(k, vocabulary.size)
    token_ids = torch.empty(len(rows), k, dtype=torch.long)
    log_probs = torch.empty(len(rows), k, dtype=score_dtype(anatomy.dtype_of(model)))
    for places, logits in run_phrases(model, rows, pattern, batch_size):
        log_probs[places], token_ids[places] = (t.cpu() for t in top_log_probabilities(logits, k))
    last = torch.tensor([row[-1] for row in rows], dtype=torch.long)
    name = UNTOUCHED if pattern is None else pattern_name(pattern)
    return PhraseWords(last, token_ids, log_probs, name, vocabulary.texts, rows)


def run_phrases(
    model: Model,
    phrases: Sequence[Sequence[int]],
    pattern: Pattern | None,
    batch_size: int | None,
) -> Iterator[tuple[list[int], Float[Tensor, "phrase vocabulary"]]]:
    """Yield some phrases' places and the logits after them, shortest phrases first."""
    first, device = vocabulary_of(model).special.opening, anatomy.device_of(model)
    most = model.cfg.n_ctx - len(first)
    if stray := [place for place, ids in enumerate(phrases, 1) if not 0 < len(ids) <= most]:
        raise InputError(f"Phrase {stray[0]} must have from 1 to {most} tokens.")
    order = sorted(range(len(phrases)), key=lambda place: len(phrases[place]))
    lengths = [len(first) + len(phrases[place]) for place in order]
    if batch_size is not None:
        require_count("batch_size", batch_size)
    function = None if pattern is None else resolve(pattern)
    unfolding = [] if pattern is None else prepare(model, None)

    @torch.no_grad()
    def taps_on(tokens: Tensor) -> list[Tap]:
        if function is None:
            return []
        asked = intervene(model, function, tokens.flatten(), None)
        return unfolding + taps_for(model, asked, keep_context=True)

    engine = text_engine(model, sum(lengths), tapped=pattern is not None)
    for run in runs_of(lengths, batch_size or text_tokens(model, logits=True), padding=128):
        rows = [torch.tensor([*first, *phrases[place]]) for place in order[run]]
        tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True).to(device)
        ends = torch.arange(1, tokens.shape[1] + 1) == torch.tensor(lengths[run])[:, None]
        places, taps = flat_places(ends, device), taps_on(tokens)
        batch = TextBatch(tokens=tokens, lengths=lengths[run], places=places, taps=taps)
        yield order[run], engine(batch)
