"""Keeping memory that has been freed from counting against the budget.

Left to itself, glibc serves blocks of up to 32 MiB from a heap for each thread, and keeps up to 64 MiB of each when
they are freed, where `malloc_trim` cannot reach. That can double a run's peak. Mapping each block afresh costs page
faults instead, so glibc is told to do that only once a run is large enough for it to matter.
"""

from __future__ import annotations

import functools
import threading

from lazyops_scheduler.storage.pages import CAN_MAP, PAGE, libc, return_free_memory

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_RELAXED = 2**25
"""The size from which blocks are mapped when glibc's own rule, which cannot be restored, has run its course."""
_STRICTEST, _LEAST_STRICT = 2**17, 2**22
"""From the second size, NumPy asks for huge pages, which are cheap to fault in."""
_SHARE_OF_TASK = 12
_SET_BY_USER = (b"MALLOC_MMAP_THRESHOLD_", b"MALLOC_TRIM_THRESHOLD_", b"GLIBC_TUNABLES")

_lock = threading.Lock()
_strict: dict[Watch, int] = {}


def _set_thresholds() -> None:
    size = min(_strict.values(), default=_RELAXED)
    libc().mallopt(_M_MMAP_THRESHOLD, size)
    libc().mallopt(_M_TRIM_THRESHOLD, 2 * size)


def _allocated_bytes() -> int:
    """Return the resident memory, less the mapped pages of files."""
    with open("/proc/self/statm", "rb", buffering=0) as file:
        resident, mapped = map(int, file.read(128).split()[1:3])
    return (resident - mapped) * PAGE


@functools.cache
def is_tunable() -> bool:
    """Return whether the allocator is glibc's, with its default settings."""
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
        self._baseline = _allocated_bytes()

    def check(self, headroom: int, task_bytes: int) -> None:
        """Once the run has added `headroom`, have glibc keep only blocks that are small beside a task's memory."""
        size = min(max(task_bytes // _SHARE_OF_TASK, _STRICTEST), _LEAST_STRICT)
        if _strict.get(self) != size and (self in _strict or max(_allocated_bytes() - self._baseline, 0) >= headroom):
            with _lock:
                _strict[self] = size
                _set_thresholds()
            return_free_memory()

    def close(self) -> None:
        """Let the allocator keep freed blocks again, unless another run minds."""
        with _lock:
            if _strict.pop(self, None):
                _set_thresholds()
