"""Keeping memory that has been freed from counting against the budget.

Left to itself, glibc serves blocks of up to 32 MiB from a heap for each thread, and keeps up to 64 MiB of each when
they are freed, where `malloc_trim` cannot reach. That can double a run's peak. Mapping each block afresh costs page
faults instead, so glibc is told to do that only once a run is large enough for it to matter, and only until that run
ends.
"""

from __future__ import annotations

import functools
import os
import threading

from lazyops_scheduler.runtime import thresholds
from lazyops_scheduler.runtime.thresholds import Thresholds
from lazyops_scheduler.storage.chunks.pages import CAN_MAP, PAGE, libc, return_free_memory

_STRICTEST, _LEAST_STRICT = 2**17, 2**22
"""From the second size, NumPy asks for huge pages, which are cheap to fault in."""
_SHARE_OF_TASK = 12
_SET_BY_USER = (b"MALLOC_MMAP_THRESHOLD_", b"MALLOC_TRIM_THRESHOLD_", b"GLIBC_TUNABLES")

_lock = threading.Lock()
_strict: dict[Watch, int] = {}


class _Override:
    """Holds glibc's thresholds as low as the runs need them, and remembers the program's own."""

    def __init__(self) -> None:
        self._own = self._applied = Thresholds(-1, -1)

    def update(self) -> None:
        if (found := thresholds.current()) is None:
            return
        # Whatever differs from what was applied here last, the program has set since.
        history = zip(found, self._applied, self._own, strict=True)
        self._applied = self._own = Thresholds(*(own if now == applied else now for now, applied, own in history))
        if _strict:
            size = min(_strict.values())
            self._applied = Thresholds(min(self._own.mmap, size), min(self._own.trim, 2 * size))
        thresholds.apply(self._applied)


_override = _Override()


@functools.cache
def is_tunable() -> bool:
    """Return whether the allocator is glibc's, and the environment leaves its thresholds to us."""
    try:
        # Not os.environ: glibc reads these once, and a LocalCluster sets one later for its workers' sake.
        with open("/proc/self/environ", "rb") as file:
            names = {entry.partition(b"=")[0] for entry in file.read().split(b"\0")}
    except OSError:
        return False
    return CAN_MAP and hasattr(libc(), "malloc_trim") and names.isdisjoint(_SET_BY_USER)


class Watch:
    """Follows what one run adds to this process."""

    def __init__(self) -> None:
        self._status = open("/proc/self/statm", "rb", buffering=0)  # noqa: SIM115
        self._baseline = self._allocated_bytes()

    def _allocated_bytes(self) -> int:
        """Return the resident memory, less the mapped pages of files."""
        resident, mapped = map(int, os.pread(self._status.fileno(), 128, 0).split()[1:3])
        return (resident - mapped) * PAGE

    def check(self, headroom: int, task_bytes: int) -> None:
        """Once the run has added `headroom`, have glibc keep only blocks that are small beside a task's memory."""
        size = min(max(task_bytes // _SHARE_OF_TASK, _STRICTEST), _LEAST_STRICT)
        if _strict.get(self) == size:
            return
        if self in _strict or max(self._allocated_bytes() - self._baseline, 0) >= headroom:
            with _lock:
                _strict[self] = size
                _override.update()
            return_free_memory()

    def close(self) -> None:
        """Put the program's own thresholds back, unless another run needs lower ones."""
        self._status.close()
        with _lock:
            if _strict.pop(self, None):
                _override.update()
