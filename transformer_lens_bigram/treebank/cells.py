"""The user's own columns, which a file holds as text."""

import pandas as pd

_WHOLE = r"0|-?[1-9]\d{0,17}"
_DECIMAL = r"-?(0|[1-9]\d{0,14})?(\.\d+)?([eE][-+]?\d+)?"


def typed(cells: pd.Series) -> pd.Series:
    """Numbers or booleans, where no two values become one. Ids such as 007 stay text."""
    cells = cells.mask(cells == "")
    if (present := cells.dropna().astype(str)).empty:
        return cells
    if present.str.lower().isin(["true", "false"]).all():
        values, kind = present.str.lower() == "true", "boolean"
    elif present.str.fullmatch(_WHOLE).all():
        values, kind = pd.to_numeric(present), "Int64"
    elif present.str.fullmatch(_DECIMAL).all():
        values, kind = pd.to_numeric(present, errors="coerce"), "float64"
        if values.isna().any() or values.nunique() < present.nunique():  # as 1.1 and 1.10 are
            return cells
    else:
        return cells
    return values if len(values) == len(cells) else values.astype(kind).reindex(cells.index)
