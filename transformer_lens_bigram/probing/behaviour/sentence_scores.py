"""How likely a model finds whole sentences."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model import anatomy, residuals
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.devices import text_tokens
from transformer_lens_bigram.model.fast.ranking import log_probabilities, score_dtype
from transformer_lens_bigram.model.fast.readout import TextBatch, flat_places, text_engine
from transformer_lens_bigram.model.fast.slicing import runs_of, slices_of
from transformer_lens_bigram.model.tokens.cutting import lowered
from transformer_lens_bigram.model.tokens.vocabulary import Vocabulary, vocabulary_of
from transformer_lens_bigram.model.tokens.words import WordForms
from transformer_lens_bigram.progress import progress_bar
from transformer_lens_bigram.quoting import quote
from transformer_lens_bigram.treebank.sentence import Sentence

logger = logging.getLogger(__name__)

MASKINGS = ("token", "within-word")


class _Text(NamedTuple):
    ids: tuple[int, ...]
    words: tuple[int, ...]  # the word that each token belongs to


@dataclass(frozen=True, kw_only=True)
class _ScoredBatch(TextBatch):
    """For each wanted place, the token that is scored there and the text that it belongs to."""

    targets: Int[Tensor, " place"]
    owners: Int[Tensor, " place"]


@borrows_model
def score_sentences(
    model: Model,
    texts: Iterable[str | Sentence],
    *,
    masking: str = "token",
    bos: bool = True,
    progress: bool = False,
) -> Float[Tensor, " sentence"]:
    """Each text's log-likelihood in nats, or for a masked model its pseudo-log-likelihood.

    That masks each token in turn, and sums the log-probabilities of the hidden tokens.

    Args:
        model: A masked or causal model.
        texts: A list of texts or `Sentence`s.
        masking: What a masked model does not see: the "token", or the rest "within-word" too.
        bos: Whether a causal model reads a beginning-of-sequence token first. Without one, it reads
            the text's first token and does not score it.
        progress: Whether to show progress bars.
    """
    residuals.require_readable(model)
    anatomy.require_head(model)
    causal, frame = anatomy.is_causal(model), residuals.special_tokens(model, bool(bos))
    if masking not in MASKINGS:
        raise InputError(f"masking must be one of {', '.join(MASKINGS)}, not {masking!r}.")
    mask = vocabulary_of(model).special.id_for("mask")
    if not causal and mask is None:
        raise InputError(f"The tokenizer of {anatomy.name_of(model)} has no mask token.")
    read = _tokenised(model, _as_texts(texts), sum(map(len, frame)), causal)
    # Once each, so that two texts with the same tokens tie exactly.
    distinct = sorted(set(read), key=lambda text: (len(text.ids), text))
    most, device = text_tokens(model, logits=causal), anatomy.device_of(model)
    padding = anatomy.most_padding(model, most // 16)
    batches = (
        _causal_batches(distinct, frame[0], most, device)
        if causal
        else _masked_batches(distinct, frame, cast(int, mask), masking, most, padding, device)
    )
    work = sum(len(text.ids) ** (1 if causal else 2) for text in distinct)
    scored = sum(len(text.ids) - (causal and not bos) for text in distinct)
    totals = _summed(model, batches, len(distinct), work, scored, progress)
    place = {text: place for place, text in enumerate(distinct)}
    return totals[[place[text] for text in read]]


def unknown_share(model: Model, texts: list[str]) -> float:
    """The share of these texts' words that have an unknown token."""
    vocabulary, unknown, words = vocabulary_of(model), 0, 0
    for text in _cut(vocabulary, texts):
        pairs = zip(text.ids, text.words, strict=True)
        unknown += len({word for i, word in pairs if i == vocabulary.special.unknown})
        words += len(set(text.words))
    return unknown / max(words, 1)


def _summed(
    model: Model,
    batches: Iterable[_ScoredBatch],
    count: int,
    work: int,
    scored: int,
    progress: bool,
) -> Float[Tensor, " text"]:
    totals, engine = torch.zeros(count, dtype=torch.float64), text_engine(model, work)
    with progress_bar(progress, total=scored, desc="Scoring", unit=" tokens") as bar:
        for batch, logits in engine.over(batches):
            # Widened only on the CPU, since not every device has float64.
            found = torch.empty(len(logits), 1, dtype=score_dtype(logits.dtype))
            log_probabilities(logits, found, batch.targets.to(logits.device)[:, None])
            totals.index_add_(0, batch.owners, found[:, 0].double())
            bar.update(len(found))
    return totals


def _as_texts(texts: Iterable[str | Sentence]) -> list[str]:
    several = isinstance(texts, Iterable) and not isinstance(texts, str)
    items: list[Any] = list(texts) if several else [None]
    if not all(isinstance(item, str | Sentence) for item in items):
        raise InputError("Expected a list of texts. Put a single one in a list.")
    return [item if isinstance(item, str) else item.text for item in items]


def _cut(vocabulary: Vocabulary, texts: list[str]) -> list[_Text]:
    forms, read = WordForms(vocabulary.texts), []
    if forms.expects_segmented_text and (bare := [t for t in texts if " " not in t and t[1:]]):
        raise InputError(
            f"This model reads text that is cut into words, and {quote(bare[0][:60])} has no "
            "spaces. Cut it with the segmenter that the model's card names."
        )
    prepared = list(map(lowered, texts)) if vocabulary.lower_cases else texts
    for block in slices_of(len(texts), 1000):
        for ids, _, words in vocabulary.cutter(literal=True).cuts(prepared[block]):
            read.append(_Text(tuple(ids), tuple(words or forms.word_numbers(ids))))
    return read


def _tokenised(model: Model, texts: list[str], added: int, causal: bool) -> list[_Text]:
    vocabulary = vocabulary_of(model)
    read = _cut(vocabulary, texts)
    for text, (ids, _) in zip(texts, read, strict=True):
        if len(ids) + added - causal > model.cfg.n_ctx:
            problem = f"its {len(ids)} tokens pass the model's context of {model.cfg.n_ctx}"
        elif not ids or len(ids) + added <= causal:
            problem = "it has no token to score"
        elif max(ids) >= vocabulary.size:
            problem = "the model has no embedding for one of its tokens"
        else:
            continue
        raise InputError(f"Cannot score {quote(text[:60])}: {problem}. Leave it out.")
    unknown = vocabulary.special.unknown
    if lost := [text for text, (ids, _) in zip(texts, read, strict=True) if unknown in ids]:
        logger.warning(
            "%d of %d texts have an unknown token, which is scored in place of what it stands "
            "for. The first is %s.",
            len(lost),
            len(texts),
            quote(lost[0][:60]),
        )
    return read


def _padded(rows: Iterable[Iterable[int]]) -> Int[Tensor, "batch pos"]:
    return nn.utils.rnn.pad_sequence([torch.tensor(list(row)) for row in rows], batch_first=True)


def _causal_batches(
    texts: list[_Text], first: list[int], most: int, device: torch.device
) -> Iterator[_ScoredBatch]:
    """The last token predicts nothing, and so is not read."""
    lengths = [len(first) + len(text.ids) - 1 for text in texts]
    for run in runs_of(lengths, most, padding=most // 16):
        whole = _padded([*first, *text.ids] for text in texts[run])
        places = torch.arange(whole.shape[1] - 1) < torch.tensor(lengths[run])[:, None]
        owners = run.start + places.nonzero()[:, 0]
        yield _ScoredBatch(
            tokens=whole[:, :-1].to(device),
            lengths=lengths[run],
            places=flat_places(places, device),
            targets=whole[:, 1:][places],
            owners=owners,
        )


def _masked_batches(
    texts: list[_Text],
    frame: tuple[list[int], list[int]],
    mask: int,
    masking: str,
    most: int,
    padding: int,
    device: torch.device,
) -> Iterator[_ScoredBatch]:
    """A row for each token of each text."""
    before, after = frame
    sizes = torch.tensor([len(text.ids) for text in texts], dtype=torch.long)
    owners = torch.repeat_interleave(sizes)
    hidden = torch.arange(len(owners)) - (sizes.cumsum(0) - sizes)[owners] + len(before)
    lengths = (sizes[owners] + len(before) + len(after)).tolist()
    for run in runs_of(lengths, most, padding):
        members = texts[owners[run.start] : owners[run.stop - 1] + 1]
        rows, target = owners[run] - owners[run.start], hidden[run, None]
        whole = _padded([*before, *text.ids, *after] for text in members)[rows]
        positions = torch.arange(whole.shape[1])
        masked = places = positions == target
        if masking == "within-word":
            # From 1, so that no word shares the 0 of special tokens and padding.
            words = _padded(
                [0] * len(before) + [word + 1 for word in text.words] + [0] * len(after)
                for text in members
            )[rows]
            masked = (positions >= target) & (words == words.gather(1, target))
        yield _ScoredBatch(
            tokens=whole.masked_fill(masked, mask).to(device),
            lengths=lengths[run],
            places=flat_places(places, device),
            targets=whole[places],
            owners=owners[run],
        )
