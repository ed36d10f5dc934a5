"""How much of a text a model may fail to read before a result means nothing."""

from transformer_lens_bigram.errors import InputError

_WORTH_A_NOTE = 0.01
_MOST = 0.25


def require_mostly_known(share: float, what: str) -> None:
    """`what` names the things of which `share` are unknown, such as "the corpus's tokens"."""
    if share > _MOST:
        raise InputError(
            f"The tokenizer does not know {share:.1%} of {what}, so the result would say little "
            f"about them; the limit is {_MOST:.0%}. Use a model that covers this language."
        )


def unknown_notes(share: float, what: str) -> list[str]:
    return [f"The tokenizer does not know {share:.1%} of {what}."] if share > _WORTH_A_NOTE else []
