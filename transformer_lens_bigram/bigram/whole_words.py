"""Completing followers that are only the start of a character or of a word.

A pattern reads one token, so it can choose only a follower's first. The untouched model goes on
from there, after the query, and the follower's probability is the product.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.bigram.ranked import Longer
from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.fast.readout import read_texts
from transformer_lens_bigram.model.tokens.scripts import UNSPACED
from transformer_lens_bigram.model.tokens.vocabulary import Pieces, spelt, vocabulary_of
from transformer_lens_bigram.model.tokens.words import WordForms, is_letters

Unit = Literal["tokens", "characters", "words"]

_MOST_RANKS, _ROUNDS, _SPARE = 100, 12, 64
_BYTE = re.compile("<0x[89A-F][0-9A-F]>")
_NOT_LATIN = re.compile(rf"[^\W\d\x00-\u036f\u1e00-\u1eff]|{UNSPACED.pattern}")
_LATER_BYTE = "<0x[89AB][0-9A-F]>"
_UNFINISHED = re.compile(f"(<0x[CD].>|<0xE.>({_LATER_BYTE})?|<0xF[0-4]>({_LATER_BYTE}){{,2}})$")


class _Follower(NamedTuple):
    log_prob: float
    pieces: Pieces
    is_open: bool


class WholeWords:
    """Completes the followers of some texts, each of which is a list of ids."""

    def __init__(
        self,
        model: Model,
        texts: Sequence[Sequence[int]] | np.ndarray,
        unit: Unit | None,
        opening: list[int],
    ) -> None:
        if unit not in (None, *get_args(Unit)):
            raise InputError(f"whole must be one of {', '.join(get_args(Unit))}, not {unit!r}.")
        self._model, self._queries, self._vocabulary = model, texts, vocabulary_of(model)
        self._opening = opening
        self._to_words, self._texts = unit == "words", self._vocabulary.texts
        wanted = self._to_words or (unit != "tokens" and self._vocabulary.splits_characters)
        asked = (spelt(self._texts, ids) for ids in texts) if wanted else ()
        self._rows = [
            row
            for row, text in enumerate(asked)
            if (unit or _NOT_LATIN.search(text)) and not _BYTE.search(text)
        ]

    def width(self, k: int) -> int:
        """How many first tokens to rank, so that k followers are left when some have sunk."""
        return min(k + _SPARE, self._vocabulary.size) if self._rows else k

    def __call__(
        self, token_ids: Int[Tensor, "query width"], log_probs: Float[Tensor, "query width"], k: int
    ) -> tuple[Int[Tensor, "query k"], Float[Tensor, "query k"], Longer]:
        found = self._searched(token_ids, log_probs, k) if self._rows else {}
        longer: Longer = {}
        token_ids, log_probs = token_ids[:, :k].contiguous(), log_probs[:, :k].contiguous()
        for row, followers in found.items():
            token_ids[row] = torch.tensor([one.pieces[0] for one in followers])
            log_probs[row] = torch.tensor([one.log_prob for one in followers], dtype=torch.float64)
            longer |= {(row, at): f.pieces for at, f in enumerate(followers) if len(f.pieces) > 1}
        return token_ids, log_probs, longer

    def _searched(self, token_ids: Tensor, log_probs: Tensor, k: int) -> dict[int, list[_Follower]]:
        """Best first: a follower is continued only while it is among the best."""
        self._forms, most = WordForms(self._texts), min(k, _MOST_RANKS)
        rest = [i for i, text in enumerate(self._texts) if re.match(_LATER_BYTE, text)]
        letters = [i for i in range(len(self._texts) * self._to_words) if self._goes_on(i)]
        self._may_follow = {True: torch.tensor(rest).long(), False: torch.tensor(letters).long()}
        firsts = {
            row: [
                self._follower(score, (token_id,))
                for score, token_id in zip(
                    log_probs[row].tolist(), token_ids[row].tolist(), strict=True
                )
            ]
            for row in self._rows
        }
        beams = {row: self._merged(followers) for row, followers in firsts.items()}
        for _ in range(_ROUNDS):
            opened = [(row, f) for row, beam in beams.items() for f in beam[:most] if f.is_open]
            for (row, follower), continued in self._continued(opened, most):
                beams[row].remove(follower)
                beams[row] += continued
            for row in {row for row, _ in opened}:
                beams[row] = self._merged(beams[row])[: self.width(k)]
        # What is still open is listed only where there is too little else.
        chosen = {
            row: [*sorted(beam, key=lambda f: f.is_open and k <= most), *firsts[row][::-1]][:k]
            for row, beam in beams.items()
        }
        return {row: sorted(own, key=lambda f: -f.log_prob) for row, own in chosen.items()}

    def _goes_on(self, token_id: int) -> bool:
        forms = self._forms
        inside = forms.marks_ends or not forms.at_word_edge(token_id)
        return inside and is_letters(forms.spelling(token_id).rstrip())

    def _follower(self, log_prob: float, pieces: Pieces) -> _Follower:
        forms, is_open = self._forms, bool(_UNFINISHED.search(spelt(self._texts, pieces)))
        if self._to_words and is_letters(forms.spelling(pieces[-1]).strip()):
            is_open = not (forms.marks_ends and forms.at_word_edge(pieces[-1]))
        return _Follower(log_prob, pieces, is_open)

    def _merged(self, followers: list[_Follower]) -> list[_Follower]:
        """The best first. Two spellings of a text add up, and bytes that spell none are dropped."""
        by_text: dict[tuple[str, bool], _Follower] = {}
        for one in sorted(followers, key=lambda f: -f.log_prob):
            text = spelt(self._texts, one.pieces)
            if same := by_text.get(key := (text, one.is_open)):
                by_text[key] = same._replace(log_prob=np.logaddexp(same.log_prob, one.log_prob))
            elif not _BYTE.search(_UNFINISHED.sub("", text)):
                by_text[key] = one
        return sorted(by_text.values(), key=lambda f: -f.log_prob)

    def _continued(
        self, opened: list[tuple[int, _Follower]], count: int
    ) -> Iterator[tuple[tuple[int, _Follower], list[_Follower]]]:
        opening, room = self._opening, self._model.cfg.n_ctx
        texts = [[*opening, *self._queries[row], *f.pieces, 0][-room - 1 :] for row, f in opened]
        for numbers, _, logits in read_texts(self._model, texts, [len(t) - 1 for t in texts]):
            for number, after in zip(numbers, logits.float().log_softmax(-1).cpu(), strict=True):
                log_prob, pieces, _ = opened[number][1]
                in_a_character = bool(_UNFINISHED.search(spelt(self._texts, pieces)))
                allowed = self._may_follow[in_a_character]
                best, places = after[allowed].topk(min(count, len(allowed)))
                continued = [
                    self._follower(log_prob + score, (*pieces, token_id))
                    for score, token_id in zip(best.tolist(), allowed[places].tolist(), strict=True)
                ]
                if not (in_a_character or self._forms.marks_ends):  # the word may end here
                    ending = after.index_fill(0, allowed, -torch.inf).logsumexp(0).item()
                    continued.append(_Follower(log_prob + ending, pieces, False))
                yield opened[number], continued
