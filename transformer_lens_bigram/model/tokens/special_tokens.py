"""Which of a tokenizer's tokens are special, as its checkpoint has them.

TransformerLens gives a tokenizer with no BOS, EOS or padding the token "<|endoftext|>" for them,
whose id is then the unknown token's, or that of a row that was never trained.
"""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

_STAND_IN = "<|endoftext|>"


def own_length(tokenizer: Any) -> int:
    """The number of tokens, less a last one that TransformerLens has added."""
    last = len(tokenizer) - 1
    if last < tokenizer.vocab_size or tokenizer.convert_ids_to_tokens(last) != _STAND_IN:
        return last + 1
    return last + 1 if _STAND_IN in repr(tokenizer.init_kwargs) else last


class SpecialTokens:
    """The tokens that stand for no text, among a model's first `size`."""

    def __init__(self, tokenizer: Any, size: int) -> None:
        self.tokenizer, self._size = tokenizer, size

    def _own_id(self, text: str | None) -> int | None:
        token_id = None if text is None else self.tokenizer.convert_tokens_to_ids(str(text))
        if token_id is None or token_id >= self._size:
            return None
        return token_id if self.tokenizer.convert_ids_to_tokens(token_id) == str(text) else None

    def id_for(self, role: str) -> int | None:
        """The id of the "bos", "eos", "cls", "sep" or "mask" token, if there is one."""
        return self._own_id(getattr(self.tokenizer, f"{role}_token", None))

    @cached_property
    def ids(self) -> dict[str, int]:
        """Each one's id by its text. `all_special_ids` omits those that have no named role."""
        if self.tokenizer is None:
            return {}
        added = self.tokenizer.added_tokens_decoder.values()
        texts = [*self.tokenizer.all_special_tokens, *(str(t) for t in added if t.special)]
        return {text: found for text in texts if (found := self._own_id(text)) is not None}

    @cached_property
    def unknown(self) -> int | None:
        """GPT-2 names its end-of-text mark as its unknown token, but has no unknown text."""
        token_id = self.id_for("unk")
        return None if token_id == self.id_for("eos") else token_id

    @cached_property
    def opening(self) -> list[int]:
        """What a causal model reads before a text: its BOS or CLS, else its EOS, else nothing."""
        bos, cls, eos = map(self.id_for, ("bos", "cls", "eos"))
        if cls is not None and bos in (None, eos) and self.tokenizer.encode("")[:1] == [cls]:
            return [cls]
        return [token_id for token_id in (bos, eos) if token_id is not None][:1]

    @cached_property
    def frame(self) -> tuple[list[int], list[int]]:
        """What the tokenizer itself puts before and after a text."""
        bare, whole = (self.tokenizer.encode("a", add_special_tokens=on) for on in (False, True))
        start = whole.index(bare[0])
        return whole[:start], whole[start + len(bare) :]

    @cached_property
    def _finder(self) -> re.Pattern[str]:
        longest_first = sorted(self.ids, key=len, reverse=True)
        return re.compile("({})".format("|".join(map(re.escape, longest_first)) or "(?!)"))

    def split(self, text: str) -> list[str]:
        """Ordinary text and special tokens in turn, from ordinary text on."""
        return self._finder.split(text)

    def broken_up(self, text: str) -> str:
        """The text with a space inside each special token, which makes it ordinary text."""
        return self._finder.sub(lambda found: f"{found[0][0]} {found[0][1:]}", text)

    def sparing(self, change: Callable[[str], str], text: str) -> str:
        """The text with `change` applied to all but its special tokens."""
        parts = self.split(text)
        parts[::2] = [change(part) if part else part for part in parts[::2]]
        return "".join(parts)
