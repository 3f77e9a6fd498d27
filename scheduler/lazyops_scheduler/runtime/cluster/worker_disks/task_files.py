"""How a task writes and reads spill files on the workers' disks."""

from __future__ import annotations

import contextlib
import functools
import uuid
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.program import Block
from lazyops_scheduler.runtime.cluster import on_worker
from lazyops_scheduler.runtime.cluster.worker_disks.catalog import Catalog, File, Origin
from lazyops_scheduler.runtime.cluster.worker_disks.fetching import ADVICE, fetch, wait_for_writers
from lazyops_scheduler.runtime.cluster.worker_disks.folders import keep_folder
from lazyops_scheduler.runtime.cluster.worker_disks.results import Spilled
from lazyops_scheduler.runtime.scratch import ByteRange, Folder, Scratch, batches


class TaskFiles:
    """What one run of a task knows of the files that it may read, and those that it has written."""

    def __init__(self, catalogs: Iterable[Catalog]) -> None:
        self.catalogs = [catalog for catalog in catalogs if catalog.barrier is not None]
        self.origin = Origin(on_worker.current_key(), f"lazyops-{uuid.uuid4().hex}")
        self.sizes: dict[File, int] = {}

    @functools.cached_property
    def folder(self) -> Folder:
        return keep_folder(on_worker.current_worker(), self.origin, self)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Have this thread's reads and writes be the task's."""
        outer = _TASK.set(self)
        try:
            yield
        finally:
            _TASK.reset(outer)

    def catalog(self) -> Catalog:
        """Return the list of what it has written."""
        return Catalog(dict.fromkeys(self.sizes, self.origin))

    def attached_to(self, made: dict[Any, Any]) -> Spilled:
        """Return its result, with the files."""
        keep_folder(on_worker.current_worker(), self.origin, spilled := Spilled(made, self.origin, self.sizes))
        return spilled


_TASK: ContextVar[TaskFiles] = ContextVar("task")


class WorkerDisks(Scratch):
    """Folders in the workers' local directories."""

    in_results = True

    def _task(self) -> TaskFiles:
        if (task := _TASK.get(None)) is None:
            raise StorageError(f"only the cluster's workers can read what they have spilled. {ADVICE}")
        return task

    def exists(self, buffer: str, file: str) -> bool:
        return (buffer, file) in self._task().sizes

    def write(self, buffer: str, file: str, parts: Iterable[Block], size: int) -> None:
        task = self._task()
        task.folder.write(buffer, file, parts, size)
        task.sizes[buffer, file] = size

    def read(self, buffer: str, ranges: Sequence[ByteRange], room: int) -> Generator[Block]:
        catalogs = self._task().catalogs
        for batch in batches(ranges, room):
            catalog = next(catalog for catalog in catalogs if (buffer, batch[0].file) in catalog)
            found = on_worker.wait_for(fetch, on_worker.current_worker(), catalog, buffer, batch)
            if found is None:
                wait_for_writers(catalog, {catalog[buffer, wanted.file].key for wanted in batch})
            found.reverse()
            while found:
                yield found.pop()
