"""A real Dask scheduler and worker processes on loopback, one of which can be made to die."""

import asyncio
import multiprocessing
import os
import signal
from pathlib import Path

from distributed import Client, Scheduler, Worker, WorkerPlugin

_LOCAL = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
# Forked from a process that has imported these, a new worker is ready at once.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [
        __name__,
        "spacy",
        "transformer_lens.model_bridge",
        "transformers.modeling_utils",
        "transformer_lens_bigram.bigram.evaluation.sweep",
        "transformer_lens_bigram.probing.sweep",
    ]
)


def _log(path, line):
    with path.open("a") as file:
        print(line, file=file)


class _Watcher(WorkerPlugin):
    """Dies when a unit's work is done but not yet handed over: the time to be counted twice."""

    def __init__(self, folder):
        self.folder = folder

    def transition(self, key, start, finish, **kwargs):
        if str(key).startswith("tl_bigram_unit") and (start, finish) == ("executing", "memory"):
            _log(self.folder / "units", os.getpid())
            fuse, done = self.folder / "fuse", len((self.folder / "units").read_text().split())
            try:
                if done >= int(fuse.read_text()):
                    fuse.unlink()
                    os.kill(os.getpid(), signal.SIGKILL)
            except FileNotFoundError:
                pass


def _serve(make):
    async def run():
        async with make() as server:
            await server.finished()

    asyncio.run(run())


def _scheduler(folder):
    _serve(lambda: Scheduler(port=0, scheduler_file=str(folder / "scheduler.json"), **_LOCAL))


def _worker(folder, cache):
    from transformer_lens_bigram.model import loading

    def load_model(name, _load=loading.load_model, **options):
        _log(folder / "loads", f"{os.getpid()} {name}")
        return _load(name, **options)

    loading.load_model, os.environ["TL_BIGRAM_CACHE"] = load_model, cache
    os.chdir(folder)
    options = {"nthreads": 1, "memory_limit": 0, "plugins": [_Watcher(folder)]} | _LOCAL
    _serve(lambda: Worker(scheduler_file=str(folder / "scheduler.json"), **options))


class Cluster:
    def __init__(self, folder):
        self.folder, self.workers = Path(folder), []
        self.scheduler = self._started(_scheduler)
        self.client = Client(scheduler_file=str(folder / "scheduler.json"), set_as_default=False)
        self.address = self.client.scheduler.address

    def _started(self, target, *arguments):
        process = _PROCESSES.Process(target=target, args=(self.folder, *arguments), daemon=True)
        process.start()
        return process

    def refill(self, *, fresh=False, die_after=None):
        """Two live workers, and empty logs. One is to die once so many units are done."""
        for worker in self.workers * fresh:
            worker.kill()
            worker.join()
        self.workers = [worker for worker in self.workers if worker.is_alive()]
        for name in ("units", "loads", "fuse"):
            (self.folder / name).unlink(missing_ok=True)
        if die_after:
            (self.folder / "fuse").write_text(str(die_after))
        while len(self.workers) < 2:
            self.workers.append(self._started(_worker, os.environ["TL_BIGRAM_CACHE"]))
        wanted = {worker.pid for worker in self.workers}
        while {*self.client.run(os.getpid, on_error="ignore").values()} != wanted:
            assert all(worker.is_alive() for worker in self.workers)
            self.client.wait_for_workers(2, timeout=120)
        return self

    def log(self, name):
        return (self.folder / name).read_text().splitlines()

    @property
    def deaths(self):
        return sum(worker.exitcode == -signal.SIGKILL for worker in self.workers)

    def close(self):
        self.client.close()
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.join()
