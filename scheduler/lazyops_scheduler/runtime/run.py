"""Running plans on Dask, and cleaning up after them."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from typing import Any, Self

from lazyops_scheduler.buffers import Buffer
from lazyops_scheduler.operators.base import Context
from lazyops_scheduler.operators.read import Read
from lazyops_scheduler.plan.stages import PhysicalPlan, Stage
from lazyops_scheduler.program import Block
from lazyops_scheduler.runtime import heap, local, probes
from lazyops_scheduler.runtime.backends import Backend
from lazyops_scheduler.runtime.background import stop_flag
from lazyops_scheduler.runtime.delivery import Receiver
from lazyops_scheduler.runtime.execute import Environment
from lazyops_scheduler.runtime.graph import LOG, RemoteGraph
from lazyops_scheduler.runtime.progress import PATIENCE, Progress, is_watched
from lazyops_scheduler.runtime.spill import Folder
from lazyops_scheduler.runtime.store import BufferReader, Computed, Contents, Store

_SHARE_IT = "Keep the array on a file system that every worker mounts at the same path, or in an object store."
_SHARE_SPILLS = "This run has to spill: set lazyops.spill-directory to a folder that the client and every worker share."


class Run:
    """One call of `compute` or the like, which may take several plans. Leaving it removes what was spilled."""

    def __init__(self, backend: Backend, spill_directory: str | None, progress: bool | None) -> None:
        self.backend = backend
        self._spill_directory, self._progress = spill_directory, progress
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

    def prepare(self, plan: PhysicalPlan, dry: bool = False) -> Store:
        """Return empty contents for a plan's buffers. A bad spill folder is found now, before anything is written."""
        store: Store = {}
        for buffer, placement in plan.placements.items():
            if isinstance(reader := plan.borrowed.get(buffer), BufferReader):
                store[buffer] = reader.contents
                continue
            spills = placement.place == "spill" and not dry
            store[buffer] = Contents(buffer, placement, self._spill_folder() if spills else "")
            if buffer in plan.supplied:
                store[buffer].supply = functools.partial(Context().pull, plan.supplied[buffer])
        return store

    def _spill_folder(self) -> str:
        if self._folder is None:
            self._folder = Folder(self._spill_directory)
        return self._folder.path

    def hand_over_spills(self, owners: Iterable[Contents]) -> None:
        """Keep what was spilled for as long as any of these contents lives, since making their chunks may need it."""
        for contents in owners:
            contents.lease = contents.lease or self._folder
        self._folder = None

    def execute(self, plan: PhysicalPlan, store: Store) -> None:
        """Run a plan to its end, filling the store that was prepared for it."""
        stop, progress, finished = stop_flag(), None, False
        if self._progress or (self._progress is None and is_watched()):
            progress = Progress(plan.stages, 0 if self._progress else PATIENCE)
        try:
            if self.backend.processes is None:
                if self._watch is None and any(stage.headroom is not None for stage in plan.stages):
                    self._watch = heap.Watch() if heap.is_tunable() else None
                environment = Environment(store, stop, self._check_heap if self._watch else None, retries=False)
                for stages in plan.rounds:
                    local.in_this_process(stages, self.backend.threads, plan.serial, environment, progress)
            elif plan.rounds:
                self._elsewhere(plan, store, stop, progress)
            finished = True
        finally:
            if not finished:
                self._close_pool()
            if progress:
                progress.close(finished)

    def _check_heap(self, stage: Stage) -> None:
        if self._watch is not None and stage.headroom is not None:
            self._watch.check(stage.headroom, stage.task_bytes)

    def _elsewhere(self, plan: PhysicalPlan, store: Store, stop: threading.Event, progress: Progress | None) -> None:
        backend, deliveries = self.backend, plan.deliveries
        if backend.client is not None:
            probes.check_paths(backend.client, _paths(plan.stages, store))
        overwrites = len(plan.rounds) > 1 or any(delivery.staging for delivery in deliveries)
        delivered = {delivery.buffer for delivery in deliveries}
        receivers = []
        for stages in plan.rounds:
            graph = RemoteGraph(store, backend.threads, sealed=backend.client is not None)
            graph.add(stages)
            started = time.perf_counter()
            written = (buffer for stage in stages for buffer in stage.writes)
            held = {buffer for buffer in written if buffer in plan.kept and plan.placements[buffer].place == "workers"}
            arriving = [delivery for delivery in deliveries if delivery.buffer in held]
            receivers.append(Receiver(arriving, stages, store, self._spill_folder))
            left = [store[buffer] for buffer in held - delivered]
            keys = list(dict.fromkeys(key for contents in left for key, _ in contents.holders.values()))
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
            for contents in left:
                contents.layer = Computed({key: values[key] for key, _ in contents.holders.values()})
        for receiver in receivers:
            receiver.finish()

    def fetch(self, contents: Contents) -> Block:
        """Return the whole of a small buffer that an earlier plan has kept."""
        if contents.layer is None:
            return contents.memory()
        held = contents.layer([key for key, _ in contents.holders.values()])
        client, name = self.backend.client, contents.buffer.name
        values = client.gather(list(held.values())) if client else [node() for node in held.values()]
        made = dict(zip(held, values, strict=True))
        chunks = {(name, cell): made[key][name, cell] for cell, (key, _) in contents.holders.items()}
        return contents.read(tuple(map(range, contents.buffer.shape)), chunks)


def _paths(stages: Sequence[Stage], store: Store) -> dict[str, str]:
    """Return the paths that workers must see, each with what to do if they cannot."""
    paths: dict[str, str] = {}
    for stage in stages:
        for operator in stage.operators:
            if isinstance(operator, Read):
                paths.update(dict.fromkeys(operator.reader.paths(), _SHARE_IT))
        for target in stage.targets:
            if not isinstance(target, Buffer):
                paths.update(dict.fromkeys(target.paths(), _SHARE_IT))
            elif store[target].placement.place == "spill":
                paths[store[target].folder] = _SHARE_SPILLS
    return paths
