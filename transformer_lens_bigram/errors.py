"""What the package raises for a mistake that the user can mend."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

_LONGEST_QUOTE = 300


class InputError(ValueError):
    """A `ValueError` for an unusable model, pattern, token, option or file. It names the remedy."""


class TooLittleError(InputError):
    """A corpus or a pattern lacks what one task needs, though it may serve for others."""


def first_line(error: BaseException) -> str:
    """Another library's complaint, short enough to quote in a message of ours."""
    line = next(iter(str(error).strip().splitlines()), type(error).__name__)
    return line if len(line) <= _LONGEST_QUOTE else line[:_LONGEST_QUOTE] + "..."


def require_count(name: str, value: object, *, most: int | None = None) -> None:
    """Refuse an option that is not a whole number from 1 to `most`."""
    index = getattr(value, "__index__", None)
    if index is None or isinstance(value, bool) or not 1 <= index() <= (most or index()):
        span = f"from 1 to {most}" if most else "of 1 or more"
        raise InputError(f"{name} must be a whole number {span}, not {value!r}.")


def require_seed(seed: int) -> None:
    if not hasattr(seed, "__index__") or seed < 0:
        raise InputError(f"seed must be a whole number of 0 or more, not {seed!r}.")


def require_share(name: str, value: float) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise InputError(f"{name} must be from 0 to 1, not {value!r}.")


def require_whole_numbers(name: str, values: Any, *, most: int) -> list[int]:
    """One number from 0 to `most`, or several, in order and each once."""
    several = list(values) if isinstance(values, Iterable) else [values]
    for value in several or [several]:
        index = getattr(value, "__index__", None)
        if index is None or isinstance(value, bool) or not 0 <= index() <= most:
            raise InputError(f"{name} must be whole numbers from 0 to {most}, not {value!r}.")
    return sorted(set(map(int, several)))


def missing_extra(package: str, extra: str) -> InputError:
    return InputError(
        f"This needs {package}. In the project's folder, run: pip install '.[{extra}]'"
    )
