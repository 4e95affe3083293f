"""Running one job in several processes under Accelerate, each with a model of its own.

All run the same code on the same seeds, and meet only to exchange results and gradients. The first
alone writes, so the death of another loses nothing.
"""

import atexit
import logging
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from typing import Any, ClassVar, TypeVar

import cloudpickle
import torch
import torch.distributed as dist
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object, patch_environment
from torch.distributed import FileStore  # type: ignore[attr-defined]

from unsay.core import processes
from unsay.core.errors import InputError, UnsayError, first_line
from unsay.core.progress import warn

Result = TypeVar("Result")

# The others idle while the first process translates or writes a report.
_PATIENCE = timedelta(days=7)
_LOST = "a worker process was lost ({}); the same command continues from here"


class ProcessGroup:
    """Joins the group that the environment describes, as torchrun does."""

    present: ClassVar["ProcessGroup | None"] = None

    def __init__(self, store: Any = None) -> None:
        self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        cuda = torch.cuda.is_available() and dist.is_nccl_available()
        backend = "cpu:gloo,cuda:nccl" if cuda else "gloo"
        dist.init_process_group(backend, None, _PATIENCE, self.size, self.rank, store)
        # The calling program may have used Accelerate for itself.
        self._callers_state = dict(PartialState._shared_state)
        PartialState._reset_state()
        PartialState(cpu=not cuda)
        ProcessGroup.present = self

    def gather(self, purpose: Any, value: Any = None) -> list[Any]:
        try:
            purposes, values = zip(*gather_object([(purpose, value)]), strict=True)
        except RuntimeError as error:
            raise UnsayError(_LOST.format(first_line(error))) from error
        if any(other != purpose for other in purposes):
            raise UnsayError(
                "the processes no longer do the same work, as when they see different files or "
                "a plug-in draws unseeded random numbers; the same command continues from here"
            )
        return list(values)

    def run(self, job: Callable[[], Result], pickled: bytes | None = None) -> Result:
        """The first process gives the others the job as `pickled`."""
        token = processes.group.set(self)
        try:
            if pickled:
                broadcast_object_list([pickled])
            result = job()
            self.gather("end of the job")
            return result
        except BaseException as error:
            self._leave()  # Nobody knows any more who waits for what.
            if isinstance(error, RuntimeError) and "gloo" in str(error).casefold():
                raise UnsayError(_LOST.format(first_line(error))) from error
            raise
        finally:
            processes.group.reset(token)

    def follow(self) -> None:
        """Take part in the first process's jobs, until it has no more or one fails."""
        logging.getLogger("unsay").disabled = True
        with suppress(UnsayError):  # The first process meets the same error, and reports it.
            while pickled := self._next_job():
                self.run(pickle.loads(pickled))
        self._leave()

    def _next_job(self) -> bytes | None:
        with suppress(RuntimeError):  # The first process is gone, and has said why.
            return bytes(broadcast_object_list([None])[0] or b"")
        return None

    def close(self) -> None:
        if ProcessGroup.present is self:
            with suppress(RuntimeError):
                broadcast_object_list([None])
            self._leave()

    def _leave(self) -> None:
        if ProcessGroup.present is self:
            ProcessGroup.present = None
            dist.destroy_process_group()
            PartialState._reset_state()
            PartialState._shared_state.update(self._callers_state)


def join_launcher() -> bool:
    """Under a launcher: True at once in the first process, and in the others False at the end."""
    group = ProcessGroup()
    if group.rank:
        group.follow()
    atexit.register(group.close)
    return group.rank == 0


def run_on_devices(
    job: Callable[[], Result], count: int, device: torch.device, *, fsdp: bool
) -> Result:
    """Run the job in the launcher's processes, or else in `count` that are started for it.

    Returns:
        This process's result.
    """
    if count == 1 and not ProcessGroup.present:
        if fsdp:
            raise InputError("--fsdp needs --devices 2 or more, or a launcher such as torchrun")
        return job()
    try:
        pickled = cloudpickle.dumps(job)
    except (pickle.PicklingError, TypeError) as error:
        fault = f"a plug-in cannot be sent to other processes ({first_line(error)})"
        if fsdp:
            raise InputError(f"--fsdp: {fault}; give it as file.py:function") from error
        warn(f"This runs on one device, since {fault}.")
        return job()
    with ExitStack() as started:
        group = ProcessGroup.present or started.enter_context(local_group(count, device))
        return group.run(job, pickled)


@contextmanager
def local_group(count: int, device: torch.device) -> Iterator[ProcessGroup]:
    """This process and `count` - 1 new ones.

    Accelerate's own launchers would fork, which CUDA forbids, or import the caller's script again.
    """
    most = {"cuda": torch.cuda.device_count(), "cpu": max(2, os.cpu_count() or 1)}
    if count > most.get(device.type, 1):
        raise InputError(
            f"--devices {count}: this machine has {most.get(device.type, 1)} for {device.type}"
        )
    threads = torch.get_num_threads()
    shared = {"WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count, "MASTER_PORT": 0}
    # With as many threads, all round their sums alike.
    shared["OMP_NUM_THREADS"] = shared["MKL_NUM_THREADS"] = max(1, threads // count)
    # Jobs are pickles, so a group on one machine must not listen on the network.
    if sys.platform != "win32":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    with ExitStack() as undo:
        path = f"{undo.enter_context(tempfile.TemporaryDirectory(prefix='unsay-'))}/store"
        store, workers = FileStore(path), []
        for rank in range(1, count):
            with patch_environment(rank=rank, local_rank=rank, **shared):
                workers.append(undo.enter_context(_start_worker(path)))
            undo.callback(workers[-1].kill)
        while store.add("ready", 0) < count - 1:
            if any(worker.poll() is not None for worker in workers):
                raise UnsayError(_LOST.format("while starting"))
            time.sleep(0.05)
        undo.callback(torch.set_num_threads, threads)
        torch.set_num_threads(shared["OMP_NUM_THREADS"])
        with patch_environment(rank=0, local_rank=0, **shared):
            group = ProcessGroup(store)
        undo.callback(group.close)
        yield group


def _start_worker(path: str) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import _work; _work()", path],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )


def _work() -> None:
    def end_with_the_first_process() -> None:
        os.read(0, 1)  # Returns when its end of the pipe closes, however it died.
        os._exit(0)

    threading.Thread(target=end_with_the_first_process, daemon=True).start()
    store = FileStore(sys.argv[1])
    store.add("ready", 1)
    ProcessGroup(store).follow()
