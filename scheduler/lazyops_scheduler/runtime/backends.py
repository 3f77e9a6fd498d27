"""The schedulers that a run can use, as Dask names them."""

from __future__ import annotations

import contextlib
import functools
import sys
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import dask.config
import psutil
from dask.system import CPU_COUNT

from lazyops_scheduler.runtime.background import stop_flag
from lazyops_scheduler.runtime.cluster.on_worker import current_key
from lazyops_scheduler.runtime.cluster.probes import check_workers, identities_of, shares_temporary_folder
from lazyops_scheduler.storage.paths import is_url

_NAMES: dict[str, Literal["threads", "sync", "processes", "cluster"]] = {
    "threads": "threads",
    "threading": "threads",
    "sync": "sync",
    "synchronous": "sync",
    "single-threaded": "sync",
    "processes": "processes",
    "multiprocessing": "processes",
    "distributed": "cluster",
    "dask.distributed": "cluster",
}
_GETS = {"dask.threaded": "threads", "dask.local": "sync", "dask.multiprocessing": "processes"}
"""Dask also names a scheduler by its function `get`."""
_DEFAULT_SHARE = 0.6
"""Of the memory that a process may use. It is also where a Dask worker starts spilling by itself."""
_WORKER_CEILING = 0.78
"""Of a worker's limit. At 0.8 Dask pauses it, and at 0.95 restarts it."""
_IDLE_WORKER = 190_000_000
"""The resident bytes of a worker that has loaded Dask, NumPy, Zarr and LLVM, and has room to receive a few chunks."""
_LEAST_WORKER_SHARE = 0.1
_POLL = 0.05
_MOST_WORKERS = 4096
"""Several times the cores of the largest machine. Many more threads or processes than this exhaust the system's."""


class Spills(NamedTuple):
    """Where spill files go: under a folder or a URL, by default the temporary folder."""

    directory: Any = None
    storage_options: Mapping[str, Any] | None = None
    own_disks: bool = False
    """Whether workers keep their own, because no place was named and they do not share the client's."""

    @property
    def remote(self) -> bool:
        return self.own_disks or is_url(self.directory)


@dataclass(frozen=True)
class Backend:
    """Where tasks run."""

    threads: int
    """In each process."""
    processes: int | None
    """None if tasks run in this process."""
    memory: int
    """The default budget of one process."""
    spills: Spills
    client: Any = None
    roundings: frozenset[str] = frozenset()
    """The ways in which a cluster's workers round transcendentals."""
    expected: int | None = None
    """How many workers a cluster is known to be growing to."""
    executor: Executor | None = None
    """The user's own threads or processes."""
    get: Callable[..., Any] | None = None
    """The user's own scheduler, which may run tasks anywhere."""
    identities: frozenset[str] = frozenset()
    """The workers that a cluster had, as `probes.identity_of` names them."""


def choose_backend(scheduler: Any, workers: int | None, spills: Spills, waits: bool) -> Backend:
    """Return the backend that `scheduler=` means: by default Dask's own setting, the active Client, or threads.

    If it `waits`, a cluster has at least one worker by then.
    """
    if scheduler is None:
        # A task that waited for tasks of its own could leave the cluster with no thread to run them.
        scheduler = "sync" if current_key() else dask.config.get("scheduler", None) or active_client() or "threads"
    client = getattr(scheduler, "__self__", scheduler)  # A Client, or its method `get`.
    if hasattr(client, "scheduler_info"):
        return _cluster(client, workers, spills, waits)
    scheduler = _GETS.get(getattr(scheduler, "__module__", ""), scheduler) if callable(scheduler) else scheduler
    executor = scheduler if isinstance(scheduler, Executor) else None
    get = scheduler if executor is None and callable(scheduler) else None
    kind = _NAMES.get(scheduler.lower()) if isinstance(scheduler, str) else None
    if executor is not None or get is not None:
        kind = "threads" if isinstance(executor, ThreadPoolExecutor) else "processes"
    if kind is None:
        raise ValueError(
            "scheduler must be 'threads', 'sync', 'processes', a distributed Client, an Executor or a function like "
            f"dask.threaded.get, not {scheduler!r}."
        )
    if kind == "cluster":
        if (client := active_client()) is None:
            raise ValueError(f"scheduler={scheduler!r} needs an active distributed Client, and there is none.")
        return _cluster(client, workers, spills, waits)
    # Executors have no public size. Dask reads the same attribute.
    count = workers or getattr(executor, "_max_workers", None) or dask.config.get("num_workers", None) or CPU_COUNT
    if kind == "sync":
        count = 1
    if count > _MOST_WORKERS:
        raise ValueError(f"num_workers={count:,} is past the limit of {_MOST_WORKERS:,} on one machine.")
    budget = int(usable_memory() * _DEFAULT_SHARE)
    if kind == "processes":
        return Backend(1, count, budget // count, spills, executor=executor, get=get)
    return Backend(count, None, budget, spills, executor=executor)


def active_client() -> Any:
    """Return the current distributed Client, or None."""
    # Nobody has a Client who has not imported distributed, and importing it is slow.
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def _cluster(client: Any, expected: int | None, spills: Spills, waits: bool) -> Backend:
    if client.asynchronous:
        raise ValueError("lazyops needs a Client that blocks, not an asynchronous one. Use submit not to wait.")
    while not (found := _workers_of(client)) and waits:
        _ask_for_a_worker(client)
    workers, processes = found.values(), max(len(found), 1)
    limit = min((worker["memory_limit"] or usable_memory() // processes for worker in workers), default=usable_memory())
    threads = max((worker["nthreads"] for worker in workers), default=1)
    roundings = frozenset(check_workers(client, found))
    spills = spills._replace(own_disks=not (spills.directory or shares_temporary_folder(client, found)))
    expected = max(processes, expected or len(getattr(client.cluster, "plan", ())))
    return Backend(
        threads, processes, worker_budget(limit), spills, client, roundings, expected, identities=identities_of(found)
    )


def _workers_of(client: Any) -> dict[str, Any]:
    if client.status != "running":
        raise ValueError(f"the distributed Client is {client.status}.")
    return dict(client.scheduler_info(n_workers=-1)["workers"])


def _ask_for_a_worker(client: Any) -> None:
    """Wait for a task that does nothing. While it waits, an adaptive cluster starts a worker for it."""
    demand, stop = client.submit(int, key=f"lazyops-awaits-a-worker-{uuid.uuid4().hex}"), stop_flag()
    try:
        while not demand.done() and client.status == "running":
            if stop.wait(_POLL):
                raise CancelledError
    finally:
        demand.release()


def worker_budget(limit: int) -> int:
    """Return what a run may add to a worker with this memory limit, without Dask pausing it."""
    return int(max(min(limit * _DEFAULT_SHARE, limit * _WORKER_CEILING - _IDLE_WORKER), limit * _LEAST_WORKER_SHARE))


def usable_memory() -> int:
    """Return the bytes that this process may use: the machine's, or less under a control group."""
    return min([int(psutil.virtual_memory().total), *cgroup_limits(Path("/"))])


@functools.cache
def cgroup_limits(root: Path) -> tuple[int, ...]:
    """Return the memory limits of this process's control groups and of their parents, in either version's layout."""
    try:
        memberships = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return ()
    limits = []
    for _, controllers, group in memberships:
        if controllers and "memory" not in controllers.split(","):
            continue
        mount = root / "sys/fs/cgroup" / ("memory" if controllers else "")
        relative = Path(group.lstrip("/"))
        for folder in (relative, *relative.parents):
            for name in ("memory.limit_in_bytes",) if controllers else ("memory.max", "memory.high"):
                with contextlib.suppress(OSError, ValueError):  # Absent, or "max".
                    limits.append(int((mount / folder / name).read_text()))
    return tuple(limits)
