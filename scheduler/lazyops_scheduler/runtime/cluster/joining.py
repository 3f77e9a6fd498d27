"""What a worker checks of itself if it joined after the others were asked, before it runs any task of a stage."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from dask.utils import format_bytes

from lazyops_scheduler.errors import LazyopsError, MemoryBudgetError
from lazyops_scheduler.operators.fused import Fused
from lazyops_scheduler.plan.stages import Stage
from lazyops_scheduler.runtime.backends import Backend, worker_budget
from lazyops_scheduler.runtime.cluster import probes
from lazyops_scheduler.runtime.store import Store

_MEMORY_FREED = threading.Condition()
_BYTES_IN_USE: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
"""For each late worker of this process, the bytes of the tasks that it is running."""


class WorkerRequirements:
    """The paths, memory and rounding that the plan of a stage counts on in every worker."""

    def __init__(self, backend: Backend, stage: Stage, store: Store) -> None:
        self._checked_by_client, self._budget = backend.identities, backend.memory
        self._label, self._task_bytes, self._peak = stage.label, stage.task_bytes, stage.peak
        self._paths = probes.paths_of([stage], store)
        repeats = any(isinstance(operator, Fused) and operator.must_round_alike for operator in stage.operators)
        self._rounding = min(backend.roundings) if repeats and len(backend.roundings) == 1 else None
        self._accepted: set[str] = set()

    @contextlib.contextmanager
    def enforced(self) -> Iterator[None]:
        """Return the context of one task. A worker that joined late is checked, and runs only as many as fit it."""
        from distributed import get_worker

        worker: Any = get_worker()
        identity = probes.identity_of(worker.contact_address, worker.local_directory)
        if identity in self._checked_by_client:
            yield
            return
        room = self._room(worker.memory_manager.memory_limit)
        if identity not in self._accepted:
            self._check(worker.contact_address, room)
            self._accepted.add(identity)
        with _MEMORY_FREED:
            _MEMORY_FREED.wait_for(lambda: _BYTES_IN_USE.get(worker, 0) + self._task_bytes <= room)
            _BYTES_IN_USE[worker] = _BYTES_IN_USE.get(worker, 0) + self._task_bytes
        try:
            yield
        finally:
            with _MEMORY_FREED:
                _BYTES_IN_USE[worker] -= self._task_bytes
                _MEMORY_FREED.notify_all()

    def _room(self, limit: int | None) -> int:
        """Return a worker's budget. One that is as large as the first ones has what `memory=` gave those."""
        room = worker_budget(limit) if limit else self._budget
        return max(room, self._peak, self._task_bytes) if room >= self._budget else room

    def _check(self, address: str, room: int) -> None:
        for path, remedy in self._paths.items():
            if not os.path.exists(path):
                raise probes.unseen_path_error([address], path, remedy)
        if self._task_bytes > room:
            raise MemoryBudgetError(
                f"the worker {address} joined during the run with room for {format_bytes(room)}, and a task of "
                f"'{self._label}' needs {format_bytes(self._task_bytes)}. Give it as much memory as the others, or "
                "run again, which plans for the smallest worker."
            )
        if self._rounding not in (None, probes.installation()()[1]):
            raise LazyopsError(
                f"the worker {address} joined during the run with other CPU features, another C library or another "
                f"NumPy, so it may round differently a value that '{self._label}' computes again. Run again, which "
                "plans for workers that differ."
            )
