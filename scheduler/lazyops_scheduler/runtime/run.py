"""Running plans on Dask, and cleaning up after them."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, Self

from lazyops_scheduler.measuring import Measures
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.plan.stages import PhysicalPlan, Stage
from lazyops_scheduler.program import Block
from lazyops_scheduler.runtime import heap, local
from lazyops_scheduler.runtime.backends import Backend
from lazyops_scheduler.runtime.background import stop_flag
from lazyops_scheduler.runtime.cluster import probes
from lazyops_scheduler.runtime.cluster.cancelling import release_on_cancel
from lazyops_scheduler.runtime.cluster.records import record_reads
from lazyops_scheduler.runtime.cluster.restarts import explaining_restarts
from lazyops_scheduler.runtime.delivery import Receiver
from lazyops_scheduler.runtime.execute import Environment
from lazyops_scheduler.runtime.executors import BorrowedExecutor
from lazyops_scheduler.runtime.graph import LOG
from lazyops_scheduler.runtime.progress import PATIENCE, Progress, is_watched
from lazyops_scheduler.runtime.remote_graph import ClusterGraph, RemoteGraph
from lazyops_scheduler.runtime.scratch import Bucket, Folder, Lease, Scratch
from lazyops_scheduler.runtime.store import BufferReader, Computed, Contents, Key, Store
from lazyops_scheduler.storage.base import Reader
from lazyops_scheduler.storage.chunks.pages import return_free_memory
from lazyops_scheduler.storage.chunks.versions import ReadLog, Reads
from lazyops_scheduler.storage.chunks.watch import SourceWatch
from lazyops_scheduler.storage.paths import is_url


class Run:
    """One call of `compute` or the like, which may take several plans. Leaving it removes what was spilled."""

    def __init__(self, backend: Backend, progress: bool | None) -> None:
        self.backend, self._progress = backend, progress
        self._shared: Lease | None = None
        self._keeper: Any = None
        """On a cluster, the future that keeps those files."""
        self._pool: Executor | None = None
        self._watch: heap.Watch | None = None
        self.arguments: dict[Reader, Reader] = {}
        """The source that each parameter of its plans stands for. Only a plan for this process has any."""
        self.persists = False
        """Whether its tasks may run again after it has ended, to make good the loss of a worker."""
        self.measures: Measures | None = None
        """Where its tasks leave their measures, if it is profiled."""
        self._programs: dict[Key, list[str]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_pool()
        if self._watch is not None:
            self._watch.close()
        if self._shared is not None:
            self._shared.end()
        self._keeper = None

    def _close_pool(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None

    def prepare(self, plan: PhysicalPlan, dry: bool = False) -> Store:
        """Return empty contents for a plan's buffers. A bad place to spill is found now, before anything is written."""
        store: Store = {}
        # What is to overwrite its own source cannot be made again, so it must outlive any worker.
        overwrites = len(plan.rounds) > 1
        scratch = _worker_disks if self.backend.spills.own_disks and not overwrites else self._shared_scratch
        for buffer, placement in plan.placements.items():
            if isinstance(reader := plan.borrowed.get(buffer), BufferReader):
                store[buffer] = reader.contents
                continue
            store[buffer] = Contents(buffer, placement, scratch() if placement.place == "spill" and not dry else None)
            store[buffer].overwrites = overwrites and self.backend.processes is not None
            if buffer in plan.supplied:
                store[buffer].supply = functools.partial(Context().pull, plan.supplied[buffer])
        return store

    def _shared_scratch(self) -> Scratch:
        """Return a place that this process reaches, and that the workers are meant to."""
        directory, options, _ = self.backend.spills
        if self._shared is None and is_url(directory):
            self._shared = Bucket.new(directory, options, elsewhere=self.backend.processes is not None)
        self._shared = self._shared or Folder.new(directory)
        return self._shared.scratch

    def hand_over_spills(self, owners: Iterable[Contents]) -> None:
        """Keep what was spilled for as long as any of these contents lives, since making their chunks may need it."""
        if self._shared is not None and self._keeper is not None:
            from lazyops_scheduler.runtime.cluster.scratch_keeper import leave_to_cluster

            leave_to_cluster(self.backend.client, self._shared)  # The key is among their anchors.
        elif self._shared is not None:
            for contents in owners:
                contents.leases = contents.leases or (self._shared,)
        self._shared = None

    def hand_over_reads(self, reads: Mapping[str, Reads]) -> None:
        """Have a task that runs again from now on raise, unless it reads the same versions."""
        self.backend.client.sync(record_reads, self.backend.client.scheduler, self._programs, reads)

    def launch(self, plan: PhysicalPlan, store: Store, sources: SourceWatch) -> None:
        """Hand a plan that only fills buffers to the cluster, with a task that checks its sources, and return."""
        from lazyops_scheduler.runtime.cluster.submission import Submission

        self._check_cluster(plan, store)
        graph = ClusterGraph(store, self.backend, self._keeper, persists=True, profiled=False)
        with (log := ReadLog()).recording():  # The client reads what workers cannot.
            graph.add(plan.stages)
        sources.check(log)
        graph.programs = self._programs | graph.programs
        kept = _KeptBuffers(graph, plan, plan.stages, self._keeper, graph.add_check(sources))
        kept.note(Submission(self.backend, graph, Receiver((), (), store, self._shared_scratch)).start(kept.keys))

    def execute(self, plan: PhysicalPlan, store: Store) -> ReadLog:
        """Run a plan to its end, filling the store that was prepared for it. Return what it read."""
        log = ReadLog()
        stop, progress, finished = stop_flag(), None, False
        if self._progress or (self._progress is None and is_watched()):
            progress = Progress(plan.stages, 0 if self._progress else PATIENCE)
        try:
            if self.backend.processes is None:
                if self._watch is None and any(stage.headroom is not None for stage in plan.stages):
                    self._watch = heap.Watch() if heap.is_tunable() else None
                before_block = self._check_heap if self._watch else None
                environment = Environment(store, stop, before_block, retries=False, arguments=self.arguments, log=log)
                environment.measures = self.measures
                if self.measures is not None and heap.is_tunable():
                    return_free_memory()  # Reusing it would hide what the run adds.
                count, own = self.backend.threads, self.backend.executor
                threads = count if own is None else BorrowedExecutor(own, count)
                for stages in plan.rounds:
                    local.in_this_process(stages, threads, plan.serial, environment, progress)
                    environment.spares.clear()
            elif plan.rounds:
                # The client reads what workers cannot.
                with log.recording(), explaining_restarts(self.backend.client):
                    self._run_in_other_processes(plan, store, stop, progress, log)
            finished = True
        finally:
            if not finished:
                self._close_pool()
            if progress:
                progress.close(finished)
        return log

    def _check_heap(self, stage: Stage) -> None:
        if self._watch is not None and stage.headroom is not None:
            self._watch.check(stage.headroom, stage.task_bytes)

    def _check_cluster(self, plan: PhysicalPlan, store: Store) -> None:
        """Raise unless the workers see a plan's paths, and have them look after what is spilled to a shared place."""
        from lazyops_scheduler.runtime.cluster.scratch_keeper import keep

        probes.check_paths(self.backend.client, probes.paths_of(plan.stages, store))
        used = [store[buffer].scratch for stage in plan.stages for buffer in stage.writes]
        if self._keeper is None and self._shared is not None and self._shared.scratch in used:
            self._keeper = keep(self.backend.client, self._shared.scratch)

    def _run_in_other_processes(
        self, plan: PhysicalPlan, store: Store, stop: threading.Event, progress: Progress | None, log: ReadLog
    ) -> None:
        if self.backend.client is not None:
            self._check_cluster(plan, store)
        receivers = [self._run_round(plan, stages, store, stop, progress) for stages in plan.rounds]
        for receiver in receivers:
            log.merge(receiver.log)
            if self.measures is not None:
                self.measures |= receiver.measures
            receiver.finish()

    def _run_round(
        self,
        plan: PhysicalPlan,
        stages: Sequence[Stage],
        store: Store,
        stop: threading.Event,
        progress: Progress | None,
    ) -> Receiver:
        """Run one round in other processes, and return what has taken its deliveries."""
        backend, deliveries = self.backend, plan.deliveries
        profiled = self.measures is not None
        graph = RemoteGraph(store, reports=True, profiled=profiled)
        if backend.client is not None:
            graph = ClusterGraph(store, backend, self._keeper, self.persists, profiled)
        graph.add(stages)
        started = time.perf_counter()
        written = {buffer for stage in stages for buffer in stage.writes}
        arriving = [
            one for one in deliveries if one.buffer in written and store[one.buffer].placement.place == "workers"
        ]
        receiver = Receiver(arriving, stages, store, self._shared_scratch)
        receiver.reports = graph.add_reports(receiver.places)
        kept = _KeptBuffers(graph, plan, stages, self._keeper)
        keys = kept.keys
        values: dict[Any, Any]
        if isinstance(graph, ClusterGraph):
            from lazyops_scheduler.runtime.cluster.submission import Submission

            self._programs |= graph.programs
            submission = Submission(backend, graph, receiver)
            values = submission.run(keys, stop, progress)
            if len(plan.rounds) > 1 or any(delivery.staging for delivery in deliveries):
                submission.halt()
        elif backend.get is not None:
            values = local.by_function(backend.get, graph, keys, receiver)
        else:
            count, own = backend.processes or 1, backend.executor
            self._pool = self._pool or (local.process_pool(count) if own is None else BorrowedExecutor(own, count))
            values = local.on_processes(self._pool, graph, keys, receiver, stop, progress)
        for stage in stages:  # They overlap, so only the round has a time.
            facts = stage.label, stage.description, stage.tasks, time.perf_counter() - started
            LOG.debug("stage %s over %s: %d tasks, in a round of %.4f s", *facts)
        kept.note(values)
        return receiver

    def fetch(self, contents: Contents) -> Block:
        """Return the whole of a small buffer that an earlier plan has kept."""
        if contents.layer is None:
            return contents.memory()
        held = {key: contents.layer.held[key] for key, _ in contents.holders.values()}
        client, name = self.backend.client, contents.buffer.name
        with explaining_restarts(client):
            values = client.gather(list(held.values())) if client else [node() for node in held.values()]
        made = dict(zip(held, values, strict=True))
        chunks = {(name, cell): made[key][name, cell] for cell, (key, _) in contents.holders.items()}
        return contents.read(tuple(map(range, contents.buffer.shape)), chunks)


class _KeptBuffers:
    """The buffers that some stages leave with Dask for later plans, and the keys that must be kept for them."""

    def __init__(
        self, graph: RemoteGraph, plan: PhysicalPlan, stages: Sequence[Stage], keeper: Any, check: Key = None
    ) -> None:
        self._graph, self._keeper, self._check = graph, keeper, check
        kept = plan.kept - {delivery.buffer for delivery in plan.deliveries}
        written = [graph.store[buffer] for stage in stages for buffer in stage.writes]
        spills = [one.buffer for one in written if one.placement.place == "spill" and isinstance(graph, ClusterGraph)]
        self._contents = [one for one in written if one.buffer in kept and (one.holders or one.buffer in spills)]
        self._anchors = [*graph.spilled, *map(graph.barriers.__getitem__, spills)] if self._contents else []
        holders = (key for contents in self._contents for key, _ in contents.holders.values())
        self.keys = list(dict.fromkeys([*holders, *self._anchors, *filter(None, [check])]))

    def note(self, values: Mapping[Key, Any]) -> None:
        """Give the buffers' contents the futures or the values of those keys."""
        anchors = self._graph.inherited() | {key: values[key] for key in self._anchors}
        if self._keeper is not None:
            anchors[self._keeper.key] = self._keeper
        release_on_cancel([*values.values(), self._keeper])
        for contents in self._contents:
            barrier = self._graph.barriers.get(contents.buffer)
            keys = (*(key for key, _ in contents.holders.values()), barrier, self._check)
            contents.layer = Computed({key: values[key] for key in keys if key}, anchors, barrier, self._check)


def _worker_disks() -> Scratch:
    from lazyops_scheduler.runtime.cluster.worker_disks.task_files import WorkerDisks

    return WorkerDisks()
