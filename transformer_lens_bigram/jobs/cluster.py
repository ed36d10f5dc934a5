"""Handing work to a Dask cluster, which places it, and runs it again if a worker dies."""

import logging
import os
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cloudpickle

from transformer_lens_bigram.errors import InputError, first_line, missing_extra
from transformer_lens_bigram.jobs import worker

logger = logging.getLogger(__name__)

# A scheduler's address or file, a distributed.Client, or a cluster object. None is this machine.
Cluster = Any

_RECOUNT = 0.5  # seconds
_MOST_SHOWN = 64  # units


@contextmanager
def connected(cluster: Cluster) -> Iterator[Any]:
    """A client for the block, or None for no cluster. The user's own client is left open."""
    if cluster is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra("Dask", "cluster") from None
    if isinstance(cluster, Client):
        yield cluster
        return
    if isinstance(cluster, str | os.PathLike) and str(cluster).strip():
        file = Path(cluster).expanduser()
        where = {"scheduler_file": str(file)} if file.is_file() else {"address": str(cluster)}
    elif hasattr(cluster, "scheduler_address"):
        where = {"address": cluster}
    else:
        raise InputError(
            f"cluster must be a Dask client or a scheduler's address, not {cluster!r}."
        )
    try:
        client = Client(**where, set_as_default=False)
    except (OSError, ValueError, KeyError, AssertionError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {cluster} ({first_line(error)}). Give its address, "
            "as tcp://HOST:PORT, or its scheduler file."
        ) from error
    with client:
        yield client


class ClusterJob:
    """The function travels once. It goes as bytes, so that the scheduler need not import torch.

    Left to itself, Dask would run every unit on the worker that holds those bytes, which seems
    to have threads to spare. So each unit is sent to the worker that has fewest.
    """

    def __init__(self, client: Any, work: Callable[[Any], Any], count: int | None) -> None:
        if client.status != "running":
            raise InputError("This Dask client is closed. Connect a new one.")
        self._client, self._said = client, set[str]()
        self._counted_at, self._threads = -1.0, dict[str, int]()
        self._unsent, self._demand = count, list[Any]()
        self._running: list[tuple[str, Future[bytes]]] = []
        parcel = _packed(worker.Parcel(uuid.uuid4().hex, worker.release(), Path.cwd(), work))
        with warnings.catch_warnings():
            # Its advice is to scatter, but scattered data dies with the worker that holds it.
            warnings.filterwarnings("ignore", "Sending large graph")
            self._parcel = client.submit(bytes, parcel, pure=False)

    def __enter__(self) -> "ClusterJob":
        return self

    def __exit__(self, *_: object) -> None:
        for future in (self._parcel, *self._demand):
            future.release()

    def workers(self) -> int:
        """How many there are, once there is one."""
        while not self._threads or time.monotonic() - self._counted_at > _RECOUNT:
            self._counted_at, self._threads = time.monotonic(), self._client.nthreads()
            self._show_demand()
            if not self._threads:
                self._say_once(__name__, logging.WARNING, "Waiting for a Dask worker to connect.")
                time.sleep(_RECOUNT)
        return len(self._threads)

    def _show_demand(self) -> None:
        """An adaptive cluster grows by the tasks that wait for a thread, and a unit needs them all.

        So for each unit that is still to be sent, tasks wait that no worker can take.
        """
        waiting = len(self._threads) + 1 if self._unsent is None else min(self._unsent, _MOST_SHOWN)
        units = waiting + len(self._running) if waiting else 0
        wanted = units * max(self._threads.values(), default=1)
        while len(self._demand) > wanted:
            self._demand.pop().release()
        options = {"pure": False, "resources": {"a whole worker": 1}}
        more = range(wanted - len(self._demand))
        self._demand += [self._client.submit(worker.tl_bigram_unit, **options) for _ in more]

    def submit(self, item: Any) -> Future[bytes]:
        self._running = [(address, unit) for address, unit in self._running if not unit.done()]
        loads = Counter(address for address, _ in self._running)
        address = min(self._threads, key=loads.__getitem__)
        executor = self._client.get_executor(pure=False, workers=address, allow_other_workers=True)
        unit = executor.submit(worker.tl_bigram_unit, self._parcel, _packed(item))
        self._running.append((address, unit))
        self._unsent = self._unsent and self._unsent - 1
        return unit

    def unpacked(self, answers: Iterable[bytes]) -> Generator[Any, None, None]:
        """The results, after whatever their workers had to say."""
        with _as_our_errors():
            for answer in answers:
                result, messages = cloudpickle.loads(answer)
                for message in messages:
                    self._say_once(*message)
                yield result

    def _say_once(self, name: str, level: int, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            logging.getLogger(name).log(level, "%s", message)


@contextmanager
def _as_our_errors() -> Iterator[None]:
    from distributed import KilledWorker, client
    from distributed.comm import CommClosedError

    closed = getattr(client, "ClosedClientError", CommClosedError)  # earlier releases have none
    try:
        yield
    except KilledWorker as error:
        raise InputError(
            "One unit of work killed every worker that tried it, most likely for lack of "
            "memory. Read the workers' logs, and start them with --memory-limit 0."
        ) from error
    except (CancelledError, closed, CommClosedError) as error:
        raise InputError(
            "The Dask scheduler has gone, or has cancelled the work. Run this again."
        ) from error


def _packed(value: Any) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:  # an object may refuse in any way
        raise InputError(
            f"A pattern or segmenter of yours cannot be sent to the workers ({first_line(error)}). "
            "Put it in a file that they can read, and name it as FILE.py:FUNCTION."
        ) from error
