"""The next words of the whole vocabulary, as a Parquet file."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from transformer_lens_bigram.bigram.next_words import NextWords, next_words
from transformer_lens_bigram.bigram.table_file import FORMAT, SCHEMA, read_rows
from transformer_lens_bigram.errors import require_count
from transformer_lens_bigram.heads.patterns import DEFAULT, Pattern, for_some_tokens, pattern_name
from transformer_lens_bigram.jobs.cluster import Cluster
from transformer_lens_bigram.jobs.running import each
from transformer_lens_bigram.jobs.sweep import models_and_client
from transformer_lens_bigram.model.anatomy import Model, dtype_of, require_decoder
from transformer_lens_bigram.model.borrowing import borrowed
from transformer_lens_bigram.model.fast.slicing import slices_of
from transformer_lens_bigram.model.hooking import hook_names
from transformer_lens_bigram.model.identity import ModelIdentity, identify
from transformer_lens_bigram.model.processed.twin import Checkpoint
from transformer_lens_bigram.model.sources import Handle, Loadable, folders_of
from transformer_lens_bigram.model.tokens.vocabulary import vocabulary_of
from transformer_lens_bigram.progress import progress_bar
from transformer_lens_bigram.storage.atomic import PathLike, atomic_path
from transformer_lens_bigram.storage.outputs import require_apart

_ROWS_A_UNIT = 2**21
_TOKENS_A_UNIT = 8192


def save_table(
    model: Loadable,
    path: PathLike,
    pattern: Pattern = DEFAULT,
    *,
    k: int = 100,
    depth: int | None = None,
    batch_size: int | None = None,
    checkpoint: Checkpoint | None = None,
    cluster: Cluster = None,
    progress: bool = False,
) -> None:
    """Write the likeliest followers of every token to a Parquet file, a part at a time.

    Its columns are `query`, `query_id`, `rank` (from 1), `token`, `token_id` and `log_prob`.

    Args:
        model: A causal model, a name or a `ModelSource`. On a cluster, only workers load a name.
        path: The file to write.
        pattern: Which attention heads are on, or a reference such as "averaged".
        k: How many followers to keep for each token.
        depth: Read out after so many blocks, and skip the rest.
        batch_size: How many inputs run at once. Lower it if memory is short.
        checkpoint: The source of processed weights, if the model does not name it.
        cluster: A Dask cluster, its client or its address.
        progress: Whether to show progress bars.
    """
    require_count("k", k)
    FORMAT.require_replaceable(path, lambda file: pq.read_schema(file).metadata)
    with ExitStack() as stack:
        named, client = stack.enter_context(models_and_client([model], cluster))
        require_apart([path], folders_of(named.values()))
        (handle,), scratch = named.values(), stack.enter_context(atomic_path(path))
        if client is None:  # so that the parts share what was made from the weights
            stack.enter_context(borrowed(handle.open()))
        with each(_described, [handle], client) as answers:
            handle, texts, state, identity = next(answers)
        k, name = min(int(k), len(texts)), pattern_name(pattern)
        settings = {"pattern": name, "k": k, "depth": depth} | state
        schema = SCHEMA.with_metadata(FORMAT.header(settings=settings, model=identity))
        writer = stack.enter_context(pq.ParquetWriter(scratch, schema, compression="zstd"))
        bar = stack.enter_context(progress_bar(progress, total=len(texts), unit="token"))

        most = min(_TOKENS_A_UNIT, -(-_ROWS_A_UNIT // k))
        parts = slices_of(len(texts), most)
        options = {"depth": depth, "batch_size": batch_size, "checkpoint": checkpoint}
        work = partial(_part, handle, pattern, k, options)
        for rows, found in zip(parts, stack.enter_context(each(work, parts, client)), strict=True):
            ids = torch.arange(rows.start, rows.stop)
            token_ids, log_probs = map(torch.from_numpy, found)
            words = NextWords(token_ids, ids, log_probs, name, texts=texts).to_dataframe()
            writer.write_table(pa.table(dict(words[schema.names]), schema=schema))
            bar.update(len(ids))


def _described(handle: Handle) -> tuple[Handle, list[str], dict[str, Any], dict[str, Any]]:
    require_decoder(model := handle.open())
    state = {"dtype": str(dtype_of(model)), "hooks": hook_names(model)}
    return handle.pinned(), vocabulary_of(model).texts, state, identify(model).record()


def _part(
    handle: Handle,
    pattern: Pattern,
    k: int,
    options: dict[str, Any],
    rows: slice,
) -> tuple[np.ndarray, np.ndarray]:
    model, ids = handle.open(), torch.arange(rows.start, rows.stop)
    own = for_some_tokens(pattern, model, vocabulary_of(model).size, rows)
    found = next_words(model, ids, pattern=own, k=k, whole="tokens", **options)
    return found.token_ids.int().numpy(), found.log_probs.float().numpy()


def load_table(path: PathLike, model: Model | None = None) -> pd.DataFrame:
    """The table that `save_table` wrote to `path`, as a data frame with its header in `.attrs`.

    Given a `model`, it refuses another model's table.
    """
    frame = read_rows(path)
    if model is not None:
        made_with = ModelIdentity(**frame.attrs["model"])
        made_with.require_same_outputs(identify(model, hashed=False), path)
    return frame
