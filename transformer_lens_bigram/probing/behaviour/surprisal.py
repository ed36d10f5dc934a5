"""Each word's surprisal, on the user's own word boundaries.

Most tokenizers put a space into the token after it. The sum over a word's tokens then leaves out
the chance that the word goes on, and charges the next word for that. The correction of Oh and
Schuler (2024) and of Pimentel and Meister (2024) moves this term back by one word:

    p(word) = p(its tokens) * p(a space or the end, after it) / p(a space or the end, before it)
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Float

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.anatomy import Model, name_of
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.hooking import hook_names
from transformer_lens_bigram.model.tokens.scripts import UNSPACED
from transformer_lens_bigram.model.tokens.vocabulary import Vocabulary
from transformer_lens_bigram.model.tokens.words import WordForms
from transformer_lens_bigram.probing.behaviour.token_scores import Text, TokenScorer
from transformer_lens_bigram.result import Result
from transformer_lens_bigram.storage.atomic import PathLike
from transformer_lens_bigram.treebank.alignment import Aligned, align
from transformer_lens_bigram.treebank.sentence import (
    Sentence,
    Sentences,
    refuse_single_words,
    unsegmented,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

_COLUMNS = ["sentence", "word_id", "word", "surprisal", "tokens", "shares_token", "unknown"]


@dataclass(frozen=True, eq=False, repr=False)
class Surprisals(Result):
    """The surprisal of each word of some texts.

    Attributes:
        table: Each word's `sentence` and `word_id`, from 1, its `surprisal` in nats, and its number
            of `tokens`. `shares_token` marks words that one token spans, which counts for the first
            of them. `unknown` marks a word with a token that the model does not know.
    """

    table: pd.DataFrame
    provenance: dict[str, Any]

    @property
    def notes(self) -> list[str]:
        """What a reader of the numbers must know."""
        shared, unknown = self.table[["shares_token", "unknown"]].sum()
        notes = {
            f"{shared:,} words share a token, so they have no surprisal of their own.": shared,
            f"{unknown:,} words have an unknown token, which is scored in their place.": unknown,
        }
        return [note for note, count in notes.items() if count]

    def to_dataframe(self) -> pd.DataFrame:
        """A copy of `table`."""
        return self.table.copy()

    def _shown(self) -> tuple[pd.DataFrame, list[str]]:
        return self.table, self.notes

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Draw the first sentences' surprisals, and save that to any `path`."""
        table = self.table.assign(title="Sentence " + self.table["sentence"].astype(str))
        axis = "Surprisal in nats"
        return self._dots(table, path, label="word", value="surprisal", panel="title", axis=axis)


@borrows_model
def word_surprisals(
    model: Model,
    texts: Sentences,
    *,
    boundary: bool = True,
    masking: str = "token",
    bos: bool = True,
    progress: bool = False,
) -> Surprisals:
    """Minus the log-probability of each word, or for a masked model, of its masked tokens.

    Args:
        model: A masked or causal model.
        texts: A list of `Sentence`s, of lists of words, or of texts. A text is cut at its spaces
            alone, so punctuation stays on its word, as a reader sees it. Any run of white space
            is read as one space.
        boundary: Whether a causal model's word includes the chance that it ends there, and not that
            of the word before. Without it, the words sum to minus `score_sentences`.
        masking: What a masked model does not see: the "token", or the rest "within-word" too.
        bos: Whether a causal model reads a beginning-of-sequence token first. Without one, the
            first word has no surprisal.
        progress: Whether to show progress bars.
    """
    scorer = TokenScorer(model, masking=masking, bos=bos)
    if isinstance(texts, str | Sentence) or not isinstance(texts, Iterable):
        raise InputError("Expected a list of texts. Put a single one in a list.")
    sentences, vocabulary = list(map(_as_sentence, texts := list(texts))), scorer.vocabulary
    refuse_single_words(texts)
    starts = _word_starts(vocabulary) if boundary and scorer.causal else None
    read, aligned = [], []
    for sentence, tokens in zip(sentences, align(vocabulary, sentences), strict=True):
        if isinstance(tokens, str):
            raise InputError(f"Cannot score {sentence}: {tokens}. Mend it, or leave it out.")
        # One token more, for the prediction after the last word.
        ids = (*tokens.ids.tolist(), *([] if starts is None else [0]))
        scorer.require_scorable(sentence.text, ids)
        read.append(Text(ids, tuple(_owners(tokens).tolist())))
        aligned.append(tokens)

    rows: list[tuple[Any, ...]] = []
    by_token = scorer(read, progress, None if starts is None else torch.from_numpy(starts))
    for number, (sentence, tokens) in enumerate(zip(sentences, aligned, strict=True)):
        values = np.pad(by_token[number], ((scorer.unscored, 0), (0, 0)), constant_values=np.nan)
        words = _by_word(sentence, tokens, values, starts, vocabulary.special.unknown)
        rows += [(number + 1, place, *word) for place, word in enumerate(words, start=1)]
    settings = {
        "causal": scorer.causal,
        "boundary": starts is not None,
        "masking": masking,
        "bos": bos,
    }
    provenance = {
        "model": {"name": name_of(model)},
        "hooks": hook_names(model),
        "settings": settings,
    }
    result = Surprisals(pd.DataFrame(rows, columns=_COLUMNS), provenance)
    for note in result.notes:
        logger.warning(note)
    return result


def _as_sentence(item: Sentence | str | Sequence[str]) -> Sentence:
    if isinstance(item, Sentence):
        return item
    if isinstance(item, str):
        if len(words := item.split()) == 1 and len(words[0]) > 1 and UNSPACED.search(item):
            raise unsegmented(item)
        if not words:
            raise InputError("One of the texts is empty. Leave it out.")
        return Sentence(words)
    text, spans = "", []
    for word in Sentence(item).words:
        if text and not (UNSPACED.match(text[-1]) or UNSPACED.match(word)):
            text += " "
        spans.append((len(text), len(text := text + word)))
    return Sentence(item, text=text, spans=spans)


def _word_starts(vocabulary: Vocabulary) -> Bool[np.ndarray, " vocabulary"] | None:
    """The tokens that show the word before them to be over. None if words mark their own ends."""
    forms = WordForms(vocabulary.texts)
    starts = np.array([forms.spelling(i).startswith(" ") for i in range(vocabulary.size)])
    if forms.marks_ends or not starts.any():
        return None
    if (end := vocabulary.special.id_for("eos")) is not None:
        starts[end] = True
    return starts


def _owners(tokens: Aligned) -> np.ndarray:
    """A token belongs to the first word that it reaches, so a lone space goes to the next."""
    stops = tokens.ranges[:, 1]
    return stops.searchsorted(np.arange(len(tokens.ids)), side="right").clip(max=len(stops) - 1)


def _by_word(
    sentence: Sentence,
    tokens: Aligned,
    values: Float[np.ndarray, "token value"],
    starts: Bool[np.ndarray, " vocabulary"] | None,
    unknown: int | None,
) -> Iterator[tuple[str, float, int, bool, bool]]:
    owners, count = _owners(tokens), len(sentence)
    log_probs = values[: len(owners), 0].copy()
    if starts is not None:
        # A script with no spaces has no such boundary, not even at the end.
        spaced_end = not UNSPACED.search(sentence.words[-1])
        ends = np.append(starts[tokens.ids[1:]] & (np.diff(owners) > 0), spaced_end)
        moved = np.where(ends, values[1:, 1], 0)
        log_probs += moved - np.append(0, moved[:-1])
    sizes = np.bincount(owners, minlength=count)
    surprisals = np.where(sizes > 0, -np.bincount(owners, log_probs, count), np.nan)
    joined = tokens.ranges[1:, 0] < tokens.ranges[:-1, 1]
    shares = np.append(joined, False) | np.append(False, joined)
    unread = np.bincount(owners, tokens.ids == unknown, count) > 0
    return zip(sentence.words, surprisals, sizes, shares, unread, strict=True)
