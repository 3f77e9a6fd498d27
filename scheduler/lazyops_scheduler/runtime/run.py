"""Running schedules on Dask, and cleaning up after them."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from typing import Any, Self

from lazyops_scheduler.operators.buffers import Buffer, Computed
from lazyops_scheduler.operators.read import Read
from lazyops_scheduler.operators.spill import Folder
from lazyops_scheduler.program import Block
from lazyops_scheduler.runtime import heap, local, probes
from lazyops_scheduler.runtime.backends import Backend
from lazyops_scheduler.runtime.background import stop_flag
from lazyops_scheduler.runtime.delivery import Receiver
from lazyops_scheduler.runtime.graph import LOG, RemoteGraph
from lazyops_scheduler.runtime.progress import PATIENCE, Progress, is_watched
from lazyops_scheduler.stages import Schedule, Stage

_SHARE_IT = "Keep the array on a file system that every worker mounts at the same path, or in an object store."
_SHARE_SPILLS = "This run has to spill: set lazyops.spill-directory to a folder that the client and every worker share."


class Run:
    """One call of `compute` or the like, which may take several schedules. Leaving it removes what was spilled.

    `weigh` estimates a stage's work, for the time left that the progress bar gives.
    """

    def __init__(
        self, backend: Backend, spill_directory: str | None, progress: bool | None, weigh: Callable[[Stage], int]
    ) -> None:
        self.backend = backend
        self._spill_directory, self._progress, self._weigh = spill_directory, progress, weigh
        self._folder: Folder | None = None
        self._pool: Executor | None = None
        self._watch: heap.Watch | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_pool()
        if self._watch is not None:
            self._watch.close()
        if self._folder is not None:
            self._folder.remove()

    def _close_pool(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None

    def prepare(self, schedule: Schedule) -> None:
        """Give a schedule's spilled buffers their folder, so that a bad one is found before anything is written."""
        for buffer in _written(schedule.stages):
            if buffer.place == "spill":
                buffer.folder = self._spill_folder()

    def _spill_folder(self) -> str:
        if self._folder is None:
            self._folder = Folder(self._spill_directory)
        return self._folder.path

    def bequeath(self, heirs: Iterable[Buffer]) -> None:
        """Keep what was spilled for as long as any of these buffers lives, since making their chunks may need it."""
        for buffer in heirs:
            buffer.lease = self._folder
        self._folder = None

    def execute(self, schedule: Schedule) -> None:
        """Run a prepared schedule to its end."""
        stop, progress, finished = stop_flag(), None, False
        if self._progress or (self._progress is None and is_watched()):
            progress = Progress(schedule.stages, self._weigh, 0 if self._progress else PATIENCE)
        try:
            if self.backend.processes is None:
                self._watch_heap(schedule.stages)
                for stages in schedule.rounds:
                    local.in_this_process(stages, self.backend.threads, stop, progress)
            elif schedule.rounds:
                self._elsewhere(schedule, stop, progress)
            finished = True
        finally:
            if not finished:
                self._close_pool()
            if progress:
                progress.close(finished)

    def _watch_heap(self, stages: Sequence[Stage]) -> None:
        for stage in stages:
            if stage.headroom is not None and heap.is_tunable():
                self._watch = self._watch or heap.Watch()
                stage.before_block = functools.partial(self._watch.check, stage.headroom, stage.task_bytes)

    def _elsewhere(self, schedule: Schedule, stop: threading.Event, progress: Progress | None) -> None:
        backend, deliveries = self.backend, schedule.deliveries
        if backend.client is not None:
            probes.check_paths(backend.client, _paths(schedule.stages))
        overwrites = len(schedule.rounds) > 1 or any(delivery.last for delivery in deliveries)
        delivered = {delivery.buffer for delivery in deliveries}
        receivers = []
        for stages in schedule.rounds:
            graph = RemoteGraph(backend.threads, sealed=backend.client is not None)
            graph.add(stages)
            started = time.perf_counter()
            held = {buffer for buffer in _written(stages) if buffer.kept and buffer.place == "workers"}
            receivers.append(Receiver([one for one in deliveries if one.buffer in held], stages, self._spill_folder))
            keys = list(dict.fromkeys(key for buffer in held - delivered for key, _ in buffer.holders.values()))
            if backend.client is None:
                self._pool = self._pool or local.process_pool(backend.processes or 1)
                values: dict[Any, Any] = local.on_processes(self._pool, graph, keys, receivers[-1], stop, progress)
            else:
                from lazyops_scheduler.runtime.cluster import Submission

                submission = Submission(backend, graph, receivers[-1])
                values = submission.run(keys, stop, progress)
                if overwrites:
                    submission.halt()
            for stage in stages:  # They overlap, so only the round has a time.
                facts = stage.label, stage.description, stage.tasks, time.perf_counter() - started
                LOG.debug("stage %s over %s: %d tasks, in a round of %.4f s", *facts)
            for buffer in held - delivered:
                buffer.layer = Computed({key: values[key] for key, _ in buffer.holders.values()})
        for receiver in receivers:
            receiver.finish()

    def fetch(self, buffer: Buffer) -> Block:
        """Return the whole of a small buffer that an earlier schedule has kept."""
        if buffer.layer is None:
            return buffer.memory()
        held = buffer.layer([key for key, _ in buffer.holders.values()])
        client = self.backend.client
        values = client.gather(list(held.values())) if client else [node() for node in held.values()]
        made = dict(zip(held, values, strict=True))
        chunks = {(buffer.name, cell): made[key][position] for cell, (key, position) in buffer.holders.items()}
        return buffer.read(tuple(map(range, buffer.shape)), chunks)


def _written(stages: Sequence[Stage]) -> list[Buffer]:
    return [
        slot.target for stage in stages for one in stage.passes for slot in one.slots if isinstance(slot.target, Buffer)
    ]


def _paths(stages: Sequence[Stage]) -> dict[str, str]:
    """Return the paths that workers must see, each with what to do if they cannot."""
    passes = [one for stage in stages for one in stage.passes]
    pending = [job.step for one in passes for job in one.jobs]
    seen, paths = set(pending), {}
    while pending:
        if isinstance(step := pending.pop(), Read):
            paths.update(dict.fromkeys(step.reader.paths(), _SHARE_IT))
        pending += (fresh := set(step.inputs) - seen)
        seen |= fresh
    for target in (slot.target for one in passes for slot in one.slots):
        if not isinstance(target, Buffer):
            paths.update(dict.fromkeys(target.paths(), _SHARE_IT))
        elif target.place == "spill":
            paths[target.folder] = _SHARE_SPILLS
    return paths
