"""The file of a next-word table. Reading it needs no model, and so does not import torch."""

from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from transformer_lens_bigram.errors import InputError, first_line
from transformer_lens_bigram.quoting import quote
from transformer_lens_bigram.storage.atomic import PathLike, absolute
from transformer_lens_bigram.storage.header import Format

FORMAT = Format("a next-word table", version=1)
SCHEMA = pa.schema(
    {
        "query": pa.string(),
        "query_id": pa.int32(),
        "rank": pa.int32(),
        "token": pa.string(),
        "token_id": pa.int32(),
        "log_prob": pa.float32(),
    }
)


def read_rows(path: PathLike, filters: list[tuple[str, str, object]] | None = None) -> pd.DataFrame:
    """With the file's header in `.attrs`."""
    try:
        header = FORMAT.parse_header(pq.read_schema(absolute(path)).metadata, path)
        frame = pq.read_table(absolute(path), filters=filters).to_pandas()
    except (pa.ArrowInvalid, OSError) as error:
        raise InputError(
            f"{path} is not a whole Parquet file ({first_line(error)}). Make it again."
        ) from error
    frame.attrs = header
    return frame


def look_up(path: PathLike, queries: Sequence[str] | Sequence[int], k: int) -> pd.DataFrame:
    """The rows that `next_words` would give for these exact texts, or these ids."""
    column = "query" if isinstance(queries[0], str) else "query_id"
    rows = read_rows(path, [(column, "in", list(set(queries))), ("rank", "<=", k)])
    settings = rows.attrs["settings"]
    # Where two tokens have one text, a model's vocabulary takes the later.
    rows = rows[rows["query_id"] == rows.groupby(column)["query_id"].transform("max")]
    held = set(rows[column])
    if absent := [query for query in queries if query not in held]:
        raise InputError(
            f"{quote(str(absent[0])[:60])} is not one token of {path}. Give a token as the table "
            "spells it, or ask the model."
        )
    if k > settings["k"]:
        raise InputError(
            f"{path} holds {settings['k']} followers of each token. Ask for fewer with -k."
        )
    return (
        pd.DataFrame({column: queries})
        .merge(rows, how="left")[rows.columns]  # in the order asked, on any pandas
        .assign(pattern=settings["pattern"])
    )
