"""The next words of the whole vocabulary, as a Parquet file."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from transformer_lens_bigram.bigram.next_words import NextWords, best_followers
from transformer_lens_bigram.corpus.outputs import require_apart
from transformer_lens_bigram.errors import InputError, first_line, require_count
from transformer_lens_bigram.heads.patterns import Pattern, for_some_tokens, pattern_name
from transformer_lens_bigram.jobs.cluster import Cluster, connected
from transformer_lens_bigram.jobs.running import each
from transformer_lens_bigram.model.anatomy import Model, dtype_of, require_decoder
from transformer_lens_bigram.model.checkpoint import Checkpoint
from transformer_lens_bigram.model.fingerprint import fingerprint, require_same_model
from transformer_lens_bigram.model.hooking import hook_names
from transformer_lens_bigram.model.kernel_choice import weights_unchanged
from transformer_lens_bigram.model.slicing import slices_of
from transformer_lens_bigram.model.sources import Handle, Loadable, folders_of, handles
from transformer_lens_bigram.model.vocabulary import vocabulary_of
from transformer_lens_bigram.progress import progress_bar
from transformer_lens_bigram.storage.atomic import PathLike, absolute, atomic_path
from transformer_lens_bigram.storage.header import Format

FORMAT = Format("a next-word table", version=1)
_ROWS_A_UNIT = 2**21
_TOKENS_HERE, _TOKENS_A_WORKER = 16384, 4096
_SCHEMA = pa.schema(
    {
        "query": pa.string(),
        "query_id": pa.int32(),
        "rank": pa.int32(),
        "token": pa.string(),
        "token_id": pa.int32(),
        "log_prob": pa.float32(),
    }
)


@weights_unchanged()
def save_table(
    model: Loadable,
    path: PathLike,
    *,
    pattern: Pattern = "fl",
    k: int = 100,
    depth: int | None = None,
    batch_size: int | None = None,
    checkpoint: Checkpoint | None = None,
    cluster: Cluster = None,
    progress: bool = False,
) -> None:
    """Write the top k for every token, a part at a time, with `NextWords`'s columns.

    `model` may be a name, which with a `cluster` only the workers load.
    """
    require_count("k", k)
    FORMAT.require_replaceable(path, lambda file: pq.read_schema(file).metadata)
    require_apart([path], folders_of([model]))
    with ExitStack() as stack:
        scratch = stack.enter_context(atomic_path(path))
        client = stack.enter_context(connected(cluster))
        (handle,) = stack.enter_context(handles([model], remote=client is not None)).values()
        with each(_described, [handle], client) as answers:
            handle, texts, state, identity = next(answers)
        k, name = min(int(k), len(texts)), pattern_name(pattern)
        settings = {"pattern": name, "k": k, "depth": depth} | state
        schema = _SCHEMA.with_metadata(FORMAT.header(settings=settings, model=identity))
        writer = stack.enter_context(pq.ParquetWriter(scratch, schema, compression="zstd"))
        bar = stack.enter_context(progress_bar(progress, total=len(texts), unit="token"))

        most = min(_TOKENS_HERE if client is None else _TOKENS_A_WORKER, -(-_ROWS_A_UNIT // k))
        parts = slices_of(len(texts), most)
        options = {"depth": depth, "batch_size": batch_size, "checkpoint": checkpoint}
        work = partial(_part, handle, pattern, k, bar.update if client is None else int, options)
        for rows, found in zip(parts, stack.enter_context(each(work, parts, client)), strict=True):
            ids = torch.arange(rows.start, rows.stop)
            token_ids, log_probs = map(torch.from_numpy, found)
            words = NextWords(ids, token_ids, log_probs, name, texts).to_dataframe()
            writer.write_table(pa.table(dict(words), schema=schema))
            bar.update(rows.stop - bar.n)


def _described(handle: Handle) -> tuple[Handle, list[str], dict[str, Any], dict[str, Any]]:
    require_decoder(model := handle.open())
    state = {"dtype": str(dtype_of(model)), "hooks": hook_names(model)}
    return handle.pinned(), vocabulary_of(model).texts, state, fingerprint(model)


def _part(
    handle: Handle,
    pattern: Pattern,
    k: int,
    after_batch: Callable[[int], object],
    options: dict[str, Any],
    rows: slice,
) -> tuple[np.ndarray, np.ndarray]:
    model, ids = handle.open(), torch.arange(rows.start, rows.stop)
    own = for_some_tokens(pattern, model, vocabulary_of(model).size, rows)
    token_ids, log_probs = best_followers(model, ids, own, k, after_batch, **options)
    return token_ids.int().numpy(), log_probs.float().numpy()


def load_table(path: PathLike, model: Model | None = None) -> pd.DataFrame:
    """A saved table, with its header in `.attrs`. Given a model, refuse another model's table."""
    try:
        header = FORMAT.parse_header(pq.read_schema(absolute(path)).metadata, path)
        frame = pq.read_table(absolute(path)).to_pandas()
    except (pa.ArrowInvalid, OSError) as error:
        raise InputError(
            f"{path} is not a whole Parquet file. Make it again. ({first_line(error)})"
        ) from error
    if model is not None:
        require_same_model(header["model"], model, path)
    frame.attrs = header
    return frame
