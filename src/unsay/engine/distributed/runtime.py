"""Several processes as one group: the leader runs the program, and the others do what it sends.

Only the leader reads or writes a run directory, so a worker's death loses nothing.
"""

import atexit
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, ClassVar

import torch
import torch.distributed as dist
from torch.distributed import FileStore  # type: ignore[attr-defined]

from unsay.core.errors import InputError, UnsayError, first_line

# Workers idle while the leader translates, trains alone or writes a report.
_PATIENCE = timedelta(days=7)
_LOST = "a worker process was lost ({}); the same command continues from here"


class ProcessGroup:
    present: ClassVar["ProcessGroup | None"] = None

    def __init__(self, rank: int, size: int, store: Any = None) -> None:
        self.rank, self.size, self.launched = rank, size, store is None
        self.open = True
        self.memory: dict[str, Any] = {}
        """What this process keeps from one order to the next."""
        self.children: list[subprocess.Popen[bytes]] = []
        self._threads = torch.get_num_threads()
        if cards := torch.cuda.device_count():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"] if self.launched else rank) % cards)
        if not self.launched:
            torch.set_num_threads(max(1, self._threads // size))
        backend = "cpu:gloo,cuda:nccl" if cards and dist.is_nccl_available() else "gloo"
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_PATIENCE)

    @contextmanager
    def broadcast_task(self, task: Callable[..., Any], *arguments: Any) -> Iterator[None]:
        """Every worker runs `task(group, *arguments)`, and the block is the leader's part in it."""
        if not self.open:
            raise UnsayError(_LOST.format("earlier"))
        try:
            dist.broadcast_object_list([(task, arguments)])
            yield
        except BaseException as error:
            self._disband()  # Nobody knows any more who waits for what.
            if isinstance(error, RuntimeError):
                raise UnsayError(_LOST.format(first_line(error))) from error
            raise

    def gather(self, value: Any) -> list[Any]:
        """Everyone's value for the leader, and nothing for the others."""
        values: list[Any] = [None] * self.size if self.rank == 0 else []
        dist.gather_object(value, values or None)
        return values

    def scatter(self, values: Sequence[Any] = ()) -> Any:
        """Each process's own among the leader's values."""
        received = [None]
        dist.scatter_object_list(received, list(values) or None)
        return received[0]

    def serve(self) -> None:
        while True:
            order: list[Any] = [None]
            dist.broadcast_object_list(order)
            if order[0] is None:
                return self._disband()
            task, arguments = order[0]
            task(self, *arguments)

    def close(self) -> None:
        if self.open:
            with suppress(RuntimeError):
                dist.broadcast_object_list([None])
            self._disband()

    def _disband(self) -> None:
        self.open = False
        for child in self.children:
            with child:
                child.kill()
        torch.set_num_threads(self._threads)
        dist.destroy_process_group()


def join_launcher() -> bool:
    """Under torchrun or `accelerate launch`: True at once in the leader, False once it is done."""
    group = ProcessGroup.present = ProcessGroup(
        int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    )
    if group.rank:
        with suppress(RuntimeError):  # The leader is gone, and the launcher says why.
            group.serve()
    atexit.register(group.close)
    return group.rank == 0


def process_group(count: int, device: torch.device) -> ProcessGroup | None:
    """The launcher's group, or else one of `count` processes that lasts as long as this one."""
    group = ProcessGroup.present
    if group and group.launched:
        return group
    if count == 1:
        return None
    most = {"cuda": torch.cuda.device_count(), "cpu": max(2, os.cpu_count() or 1)}
    if count > most.get(device.type, 1):
        raise InputError(
            f"--devices {count}: this machine has {most.get(device.type, 1)} for {device.type}"
        )
    if not (group and group.open and group.size == count):
        if group:
            group.close()
        group = ProcessGroup.present = _start(count)
        atexit.register(group.close)
    return group


def _start(count: int) -> ProcessGroup:
    # Orders are pickles, so a group on one machine must not listen on the network.
    if sys.platform != "win32":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    folder = tempfile.TemporaryDirectory(prefix="unsay-")
    path = f"{folder.name}/store"
    store = FileStore(path)
    children = [
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, path, str(rank), str(count)],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        for rank in range(1, count)
    ]
    while store.add("ready", 0) < count - 1:
        if any(child.poll() is not None for child in children):
            for child in children:
                with child:
                    child.kill()
            raise UnsayError(_LOST.format("while starting"))
        time.sleep(0.05)
    group = ProcessGroup(0, count, store)
    group.children = children
    atexit.register(folder.cleanup)
    return group


def _work(path: str, rank: int, count: int) -> None:
    def follow_the_leader() -> None:
        os.read(0, 1)  # Returns when the leader's end closes, however it died.
        os._exit(0)

    threading.Thread(target=follow_the_leader, daemon=True).start()
    store = FileStore(path)
    store.add("ready", 1)
    with suppress(RuntimeError):
        ProcessGroup(rank, count, store).serve()


if __name__ == "__main__":
    _work(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
