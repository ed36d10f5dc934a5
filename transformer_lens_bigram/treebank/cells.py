"""The user's own columns, which a file holds as text."""

import pandas as pd


def typed(cells: pd.Series) -> pd.Series:
    """Numbers if that loses nothing, so that ids join with those of the user's own sheet."""
    cells = cells.mask(cells == "")
    present = cells.dropna()
    if pd.api.types.is_numeric_dtype(cells) or present.empty:
        return cells
    for kind, form in (
        ("Int64", r"0|-?[1-9]\d{0,17}"),
        ("float64", r"-?(0|[1-9]\d{0,8})(\.\d*[1-9])?"),
    ):
        if present.astype(str).str.fullmatch(form).all():
            numbers = pd.to_numeric(present).astype(kind).reindex(cells.index)
            return numbers.astype("int64") if kind == "Int64" and cells.notna().all() else numbers
    return cells
