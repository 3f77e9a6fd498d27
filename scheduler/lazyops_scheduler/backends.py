"""The schedulers that a run can use, as Dask names them."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import dask.config
from dask.system import CPU_COUNT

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
_DEFAULT_SHARE = 0.6
"""Of the memory that a process may use. It is also where a Dask worker starts spilling by itself."""
_ASSUMED_MEMORY = 8 * 2**30


@dataclass(frozen=True)
class Backend:
    """Where tasks run."""

    kind: Literal["threads", "sync", "processes", "cluster"]
    threads: int
    """In each process."""
    processes: int | None
    """None if tasks run in this process."""
    memory: int
    """The default budget of one process."""
    client: Any = None


def choose_backend(scheduler: Any, workers: int | None) -> Backend:
    """Return the backend that `scheduler=` means: by default Dask's own setting, the active Client, or threads."""
    scheduler = dask.config.get("scheduler", None) if scheduler is None else scheduler
    if scheduler is None:
        scheduler = _active_client() or "threads"
    if hasattr(scheduler, "scheduler_info"):
        return _cluster(scheduler)
    kind = _NAMES.get(scheduler.lower()) if isinstance(scheduler, str) else None
    if kind is None:
        raise ValueError(
            f"scheduler must be 'threads', 'sync', 'processes' or a distributed Client, not {scheduler!r}."
        )
    if kind == "cluster":
        if (client := _active_client()) is None:
            raise ValueError(f"scheduler={scheduler!r} needs an active distributed Client, and there is none.")
        return _cluster(client)
    count = 1 if kind == "sync" else workers or dask.config.get("num_workers", None) or CPU_COUNT
    budget = int(usable_memory() * _DEFAULT_SHARE)
    return Backend(kind, 1, count, budget // count) if kind == "processes" else Backend(kind, count, None, budget)


def _active_client() -> Any:
    # Nobody has a Client who has not imported distributed, and importing it is slow.
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def _cluster(client: Any) -> Backend:
    workers = list(client.scheduler_info(n_workers=-1)["workers"].values())
    limit = min((worker["memory_limit"] for worker in workers if worker["memory_limit"]), default=usable_memory())
    threads = max((worker["nthreads"] for worker in workers), default=1)
    return Backend("cluster", threads, max(len(workers), 1), int(limit * _DEFAULT_SHARE), client)


def usable_memory() -> int:
    """Return the bytes that this process may use: the machine's, or less under a control group."""
    try:
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        physical = _ASSUMED_MEMORY
    return min([physical, *cgroup_limits(Path("/"))])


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
