"""Which scripts put spaces between their words."""

import re

# Thai, Lao, Myanmar, Khmer, kana and Chinese characters: no spaces between their words.
UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\uff66-\uff9f\U00020000-\U0003ffff]"
)


def as_in_running_text(word: str) -> str:
    """` New` for `New`, but `世界` as it is."""
    return " " + word if word[:1].isalnum() and not UNSPACED.match(word) else word
