"""One function over many items, with the results in the items' order wherever they were made."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, TypeVar

import loky

from transformer_lens_bigram.jobs.cluster import Cluster, ClusterJob, connected

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_MOST_UNCOLLECTED = 64  # finished units that may wait behind a slow one
_TAKEN_ON: list[Callable[[Any], Any]] = []


@contextmanager
def each(
    work: Callable[[Item], Outcome],
    items: Iterable[Item],
    cluster: Cluster,
    *,
    brief: bool = False,
    threads: int = 0,
    processes: int = 0,
) -> Iterator[Iterator[Outcome]]:
    """Each result comes exactly once. A unit may be run twice, if its worker dies.

    With no cluster, the work is done in so many background `threads` or `processes`, or else in
    this thread. A worker of `brief` units is handed its next one before it has finished the last.
    """
    per_worker = 1 + brief
    with ExitStack() as stack:
        results: Generator[Any, None, None]
        if cluster is not None:
            client = stack.enter_context(connected(cluster))
            count = len(items) if isinstance(items, Sized) else None
            job = stack.enter_context(ClusterJob(client, work, count))
            answers = _in_order(job.submit, items, lambda: per_worker * job.workers())
            results = job.unpacked(stack.enter_context(closing(answers)))
        elif threads or processes > 1:
            pool = stack.enter_context(_pool(work, threads, processes))
            call: Any = _work_of_this_process if processes else work
            submit = partial(pool.submit, call)
            results = _in_order(submit, items, lambda: per_worker * (processes or threads))
        else:
            results = (work(item) for item in items)
        yield stack.enter_context(closing(results))


def _pool(work: Callable[[Any], Any], threads: int, processes: int) -> Executor:
    if not processes:
        return ThreadPoolExecutor(threads)
    # Unlike Python's own, these need no guard in the user's script, and end if it is killed.
    one_thread = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS", "RAYON")}
    return loky.ProcessPoolExecutor(
        processes, timeout=30, initializer=_take_on, initargs=(work,), env=one_thread
    )


def _take_on(work: Callable[[Any], Any]) -> None:
    _TAKEN_ON.append(work)


def _work_of_this_process(item: Any) -> Any:
    return _TAKEN_ON[0](item)


def _in_order(
    submit: Callable[[Item], Future[Outcome]], items: Iterable[Item], room: Callable[[], int]
) -> Generator[Outcome, None, None]:
    """Items are read only as fast as they are worked on, so a corpus need not fit in memory."""
    pending: deque[Future[Outcome]] = deque()

    def collected(*, whole: bool) -> Iterator[Outcome]:
        """The finished results, until there is room for another unit, or until the end."""
        while True:
            while pending and pending[0].done():
                yield pending.popleft().result()
            running, most = [future for future in pending if not future.done()], room()
            has_room = len(running) < most and len(pending) < most + _MOST_UNCOLLECTED
            if not pending or (has_room and not whole):
                return
            wait(running, 1, FIRST_COMPLETED)  # and look again, since workers come and go

    try:
        for item in items:
            yield from collected(whole=False)
            pending.append(submit(item))
        yield from collected(whole=True)
    finally:
        for future in pending:
            future.cancel()
