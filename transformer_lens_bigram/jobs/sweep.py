"""The one sweep: some tasks for each of several models, here or on a cluster."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from transformer_lens_bigram.jobs.cluster import Cluster, connected
from transformer_lens_bigram.jobs.running import each
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.sources import Handle, Loadables, handles
from transformer_lens_bigram.progress import progress_bar

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")


def sweep(
    models: Mapping[str, Handle],
    tasks_for: Callable[[str, Handle], Iterable[Task]],
    work: Callable[[Model, Task], Outcome],
    client: Any,
    progress: bool,
) -> Iterator[tuple[str, Task, Outcome]]:
    """Each model's name, each of its tasks and their outcomes, in order and as they come.

    With no `client`, a model's tasks are asked for only when its turn comes.
    """
    units = ((name, one, task) for name, one in models.items() for task in tasks_for(name, one))
    if client is None:
        yield from ((name, task, work(handle.open(), task)) for name, handle, task in units)
        return
    every = list(units)  # first, since making a task may need the workers too
    with each(partial(_on_a_worker, work), every, client) as outcomes:
        counted = progress_bar(progress, outcomes, total=len(every), unit="task")
        for (name, _, task), outcome in zip(every, counted, strict=True):
            yield name, task, outcome


def _on_a_worker(work: Callable[[Model, Task], Outcome], unit: tuple[str, Handle, Task]) -> Outcome:
    _, handle, task = unit
    return work(handle.open(), task)


@contextmanager
def models_and_client(
    models: Loadables, cluster: Cluster
) -> Iterator[tuple[dict[str, Handle], Any]]:
    """For the block, each model by its name, and the cluster's client or None."""
    with connected(cluster) as client, handles(models, remote=client is not None) as named:
        yield named, client
