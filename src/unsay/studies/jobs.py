"""A study's jobs: each stored as it ends, so none is done twice, and shared among workers."""

import ctypes
import gc
import hashlib
import json
import multiprocessing
import os
import platform
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from unsay.core import progress
from unsay.core.errors import UnsayError
from unsay.core.files import read_json, write_json

FORMAT = 1
Job = Callable[[], Any]
"""Returns a JSON value. With several workers it must be picklable."""


def job_name(*inputs: Any) -> str:
    """A file name that stands for a job's inputs. Stored studies resume by these names."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:16] + ".json"


class WorkerPool:
    def __init__(self, executor: Executor | None) -> None:
        self._executor = executor

    def run(self, title: str, jobs: Mapping[Path, Job]) -> list[Any]:
        """Each job's result, in order, from its file where that is there."""
        pending = {path: job for path, job in jobs.items() if not path.exists()}
        if pending:
            with progress.task(title, len(pending)) as advance:
                for _ in self._execute(pending):
                    advance(1)
        return [read_json(path)["result"] for path in jobs]

    def _execute(self, jobs: Mapping[Path, Job]) -> Iterator[Path]:
        if self._executor is None:
            yield from (_run_and_store(path, job) for path, job in jobs.items())
            return
        try:
            futures = [
                self._executor.submit(_run_and_store, path, job) for path, job in jobs.items()
            ]
            yield from (future.result() for future in as_completed(futures))
        except BrokenProcessPool:
            raise UnsayError("a worker died; the same command continues from here") from None


@contextmanager
def worker_pool(count: int) -> Iterator[WorkerPool]:
    """One GPU each where there are GPUs, else an equal share of the cores."""
    if count == 1:
        yield WorkerPool(None)
        return
    context = multiprocessing.get_context("spawn")
    ranks = context.SimpleQueue()
    for rank in range(count):
        ranks.put(rank)
    executor = ProcessPoolExecutor(count, context, _init_worker, (ranks, count))
    try:
        yield WorkerPool(executor)
    finally:
        executor.shutdown(cancel_futures=True)


def _init_worker(ranks: Any, count: int) -> None:
    import torch

    rank = ranks.get()
    if torch.cuda.is_available():
        torch.cuda.set_device(rank % torch.cuda.device_count())
    torch.set_num_threads(max(1, (os.cpu_count() or 1) // count))


def _run_and_store(path: Path, job: Job) -> Path:
    token = progress.display.set(None)  # One bar for the study, not one for each job's parts.
    try:
        write_json(path, {"format": FORMAT, "result": job()})
    finally:
        progress.display.reset(token)
        gc.collect()  # A trial's copies of the weights must not wait for the next collection.
        if platform.libc_ver()[0] == "glibc":  # Its heap fragments, and would grow with each trial.
            ctypes.CDLL(None).malloc_trim(0)
    return path
