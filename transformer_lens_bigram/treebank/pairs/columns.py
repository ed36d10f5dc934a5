"""Which columns of a table hold the good and the bad sentence."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from transformer_lens_bigram.errors import InputError

Sides = tuple[str, str]

OPTION = "--columns GOOD BAD (columns= in Python)"
PUBLISHED = (
    ("sentence_good", "sentence_bad"),  # BLiMP
    ("good_sentence", "bad_sentence"),  # JBLiMP
    ("source_sentence", "target_sentence"),  # RuBLiMP
    ("sen", "wrong_sen"),  # MultiBLiMP
)
_KNOWN = (
    ("good", "bad"),
    ("grammatical", "ungrammatical"),
    ("acceptable", "unacceptable"),
    ("正文", "非文"),
    *PUBLISHED,
)
_CONDITIONS = ("template", "condition", "uid", "phenomenon")
_HEADING = re.compile(
    r"((sent|sentence|column|example|option)s?_?)?"
    r"(good|bad|right|wrong|(un)?(grammatical|acceptable)|(in)?correct|(well|ill)_?formed|[ab12]"
    r"|(un)?starred|正文|非文|[正誤]用?|[良悪]い例)"
    r"(_?(sent|sentence|one|form|version|example|option|variant)s?)?"
)


@lru_cache(maxsize=1024)
def column_name(text: str) -> str:
    """Case, and the signs between words, make no difference."""
    return "_".join(re.findall(r"[^\s_:#-]+", text.lower()))


def as_sides(columns: Sequence[str | int] | None) -> Sides | None:
    """The user's choice of columns, checked."""
    if columns is None:
        return None
    given = columns if isinstance(columns, tuple | list) else ()
    names = [column_name(str(column)) for column in given]
    numbers = [int(str(column)) for column in given if re.fullmatch(r"-?\d+", str(column))]
    if len(names) != 2 or names[0] == names[1] or len(numbers) == 1 or min(numbers, default=1) < 1:
        raise InputError(f"{OPTION} takes two names, or two numbers from 1, not {columns!r}.")
    return names[0], names[1]


def sides_among(names: Collection[str], chosen: Sides | None) -> list[Sides]:
    """The chosen columns if they are among the names, or with no choice, the known ones."""
    candidates = [chosen] if chosen else _KNOWN
    return [(good, bad) for good, bad in candidates if good in names and bad in names]


def only_sides(names: list[str], chosen: Sides | None) -> Sides:
    found = sides_among(names, chosen)
    if len(found) != 1:
        raise InputError(
            f"cannot tell which of {names!r:.200} are the good and the bad sentence. "
            f"Name two of them with {OPTION}."
        )
    for name in found[0]:
        if names.count(name) > 1:
            raise InputError(f"several columns are named {name}. Rename all but one.")
    return found[0]


def are_headings(good: str, bad: str) -> bool:
    """Whether two cells name columns, whichever way round."""
    return all(_HEADING.fullmatch(column_name(cell)) for cell in (good, bad))


def condition_of(record: Mapping[str, object]) -> str:
    parts = (str(record[name]).strip() for name in _CONDITIONS if record.get(name) is not None)
    return "/".join(filter(None, parts))
