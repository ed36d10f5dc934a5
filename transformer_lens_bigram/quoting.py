"""Users' text in a form that shows all of it, and can steer nothing."""

import json
import re

JSON_STRING = re.compile(r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"')
# What pandas, R or a spreadsheet would read as a missing value.
_MISSING = re.compile(r"-?NaN|-?nan|NA|N/A|n/a|<NA>|None|NULL|null|#[A-Z/0]+[!?]?( N/A)?|-?1\.#\w+")


def quote(text: str) -> str:
    """Text as a JSON string, with all that is invisible or could steer a terminal escaped."""
    quoted = json.dumps(text, ensure_ascii=False)
    if quoted.isprintable():
        return quoted
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in quoted)


def quote_if_needed(text: str) -> str:
    """The text as it is, unless it could be read as a formula, a missing value or other text."""
    is_formula = len(text) > 1 and text[0] in "=+-@"
    is_unclear = not text.isprintable() or text != text.strip() or JSON_STRING.fullmatch(text)
    return quote(text) if text and (is_formula or is_unclear or _MISSING.fullmatch(text)) else text


def unquoted(text: str) -> str:
    """The reverse of `quote`, for text that may not have been quoted."""
    return json.loads(text) if JSON_STRING.fullmatch(text) else text


def visible(text: str) -> str:
    """The same with no quotes, for text that is not to be read back."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
