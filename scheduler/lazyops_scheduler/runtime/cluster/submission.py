"""Running a round on a distributed Client."""

from __future__ import annotations

import contextlib
import itertools
import queue
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import CancelledError
from typing import Any

from dask.base import get_annotations
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from distributed import Future, KilledWorker

from lazyops_scheduler.runtime import halting
from lazyops_scheduler.runtime.backends import Backend
from lazyops_scheduler.runtime.cluster import admission, on_worker, probes
from lazyops_scheduler.runtime.cluster.cancelling import release_on_cancel
from lazyops_scheduler.runtime.delivery import Receiver
from lazyops_scheduler.runtime.progress import Progress
from lazyops_scheduler.runtime.remote_graph import RemoteGraph
from lazyops_scheduler.runtime.store import Key

_POLL = 0.2
_HALT_PATIENCE = 10.0
_MOST_FETCHED_BYTES = 2**26
"""Bytes that the client asks for at once."""
_CHUNKS_AHEAD = 4
"""Chunks for each thread that may wait for the client, when a result is too large for the workers to hold."""


class Submission:
    """One graph on a cluster."""

    def __init__(self, backend: Backend, graph: RemoteGraph, receiver: Receiver) -> None:
        self._backend, self._client, self._graph, self._receiver = backend, backend.client, graph, receiver
        self._futures: dict[Key, Future[Any]] = {}
        self._pending: set[Key] = set()
        self._finished: queue.SimpleQueue[Key] = queue.SimpleQueue()
        self._anchors: set[Key] = set()
        """The keys whose futures are held to the end. Others are released as they finish."""
        self._polled = 0.0
        workers = self._client.nthreads()
        lanes = min(stage.lanes or backend.threads for stage in graph.stages.values())
        self._is_memory_bound = lanes < max(workers.values(), default=backend.threads)
        """Whether a worker has more threads than it has memory for."""
        self._addresses_in_turn = itertools.cycle(workers)

    def run(self, kept: list[Key], stop: threading.Event, progress: Progress | None) -> dict[Key, Future[Any]]:
        """Run the graph to its end, and return the futures of the kept keys. After an error no task is running."""
        try:
            self._run(kept, stop, progress)
            return {key: self._futures[key] for key in kept}
        except BaseException as error:
            self._cancel()
            if isinstance(error, KilledWorker):
                error.add_note("lazyops: if the workers ran out of memory, lower memory= or give them fewer threads")
            elif isinstance(error, Exception) and not stop.is_set() and self._client.status == "running":
                probes.check_workers(self._client)  # One may have joined since they were checked.
            raise
        finally:
            self._futures = {}

    def start(self, kept: list[Key]) -> dict[Key, Future[Any]]:
        """Hand the graph to the cluster, and return the futures of the kept keys at once."""
        return self._send(self._foreign(), kept, ())

    def halt(self) -> None:
        """Make sure that no task runs from now on, not even one that makes good the loss of a worker."""
        with contextlib.suppress(OSError):  # The cluster is gone, or too busy to answer in time.
            self._client.run(
                halting.halt, self._graph.token, _HALT_PATIENCE, on_error="ignore", callback_timeout=2 * _HALT_PATIENCE
            )

    def _cancel(self) -> None:
        if self._client.status == "running":
            release_on_cancel(futures := list(self._futures.values()))
            self._client.cancel(futures)
            self.halt()

    def _run(self, kept: list[Key], stop: threading.Event, progress: Progress | None) -> None:
        graph, places = self._graph, self._receiver.places
        foreign = self._foreign()
        ahead = _CHUNKS_AHEAD * self._backend.threads * (self._backend.processes or 1)
        paced = [] if foreign else self._paced_keys()
        self._anchors = {need for key in paced for need in graph.tasks[key].dependencies if need in graph.tasks}
        self._anchors = (self._anchors - graph.supplied).union(kept, {*graph.ends} - graph.receipts, graph.spilled)
        self._submit(foreign, [*self._anchors | graph.receipts | (places.keys() - set(paced))], ())
        paced.reverse()
        check_joiners = probes.checking_joiners(self._client)
        batch = (
            max(_MOST_FETCHED_BYTES * len(places) // max(self._receiver.nbytes, 1), 1) if places else len(self._pending)
        )
        while self._pending or paced:
            if stop.is_set():
                raise CancelledError
            on_worker.stop_if_cancelled()
            if paced and len((self._pending - self._anchors) & places.keys()) <= ahead // 2:
                self._submit({}, [paced.pop() for _ in range(min(ahead // 2, len(paced)))], self._anchors)
                continue
            self._collect(batch, progress)
            check_joiners()
            if progress and progress.visible and time.monotonic() - self._polled > _POLL:
                self._update_progress(progress)
        if graph.spilled:  # The end of a stage is made again after a loss, and then tells of more reads.
            reports = list(self._receiver.reports & self._anchors)
            for key, made in zip(reports, self._client.gather([self._futures[key] for key in reports]), strict=True):
                self._receiver.receive(key, made)

    def _foreign(self) -> dict[Key, Any]:
        return {key: value for key, value in self._graph.borrowed().items() if not self._is_own_future(value)}

    def _is_own_future(self, value: Any) -> bool:
        """Return whether a borrowed value is a future of this cluster, which a graph has only to name."""
        if not isinstance(value, Future):
            return False
        if value.client is not None and value.client.scheduler.address != self._client.scheduler.address:
            raise ValueError("an array that is persisted on one cluster cannot be used on another.")
        return True

    def _paced_keys(self) -> list[Key]:
        """Return the keys to submit a few at a time, lest the workers make chunks faster than the client takes them."""
        if self._receiver.nbytes <= self._backend.memory // 2:
            return []
        needed = {need for task in self._graph.tasks.values() for need in task.dependencies}
        return [key for key in self._receiver.places if key not in needed]

    def _submit(self, foreign: Mapping[Key, Any], keys: list[Key], known: Collection[Key]) -> None:
        futures = self._send(foreign, keys, known)
        self._futures.update(futures)
        self._pending.update(keys)
        put = self._finished.put
        for future in futures.values():
            future.add_done_callback(lambda future: put(future.key))

    def _send(self, foreign: Mapping[Key, Any], keys: list[Key], known: Collection[Key]) -> dict[Key, Future[Any]]:
        if not keys:
            return {}
        if self._is_memory_bound and not known:
            admission.offer_budgets(self._client)
        tasks = {**foreign, **_upstream(self._graph.tasks, keys, known)}
        return dict(zip(keys, self._client.get(self._annotated(tasks), keys, sync=False), strict=True))

    def _annotated(self, tasks: dict[Key, Any]) -> Any:
        """Return tasks in layers that carry the user's annotations, and those that keep a worker within its budget."""
        stages = self._graph.stages
        annotations = {name: stage.annotations for name, stage in stages.items() if stage.annotations}
        foreign: dict[Key, str] = {}
        for number, layer in enumerate(self._graph.foreign_layers):
            annotations[f"foreign-{number}"] = layer.annotations or {}
            foreign.update(dict.fromkeys(layer, f"foreign-{number}"))
        if not annotations and not self._is_memory_bound:
            return tasks
        grouped: dict[tuple[str, str | None], dict[Key, Any]] = {}
        for key, task in tasks.items():
            name = foreign.get(key) or (str(key[0]).removeprefix("combine-") if isinstance(key, tuple) else "")
            address = (
                next(self._addresses_in_turn, None)
                if self._is_memory_bound and name in stages and task.data_producer
                else None
            )
            grouped.setdefault((name if name in annotations or name in stages else "", address), {})[key] = task
        layers = {}
        for (name, address), own in grouped.items():
            given = annotations.get(name, {})
            if self._is_memory_bound and name in stages:
                lanes = stages[name].lanes or self._backend.threads
                given = admission.with_memory_claim({**get_annotations(), **given}, lanes, address)
            layers[f"{name}-{address}"] = MaterializedLayer(own, given or None)
        return HighLevelGraph(layers, {name: set() for name in layers})

    def _collect(self, batch: int, progress: Progress | None) -> None:
        """Wait briefly for keys to finish, and write the chunks among them."""
        keys: list[Key] = []
        with contextlib.suppress(queue.Empty):
            keys.append(self._finished.get(timeout=_POLL))
            while len(keys) < batch:
                keys.append(self._finished.get_nowait())
        for key in keys:
            if self._futures[key].status in ("error", "cancelled"):
                self._futures[key].result()
        self._pending.difference_update(keys)
        fetched = [key for key in keys if key in self._receiver.places or key in self._receiver.reports]
        values = self._client.gather([self._futures[key] for key in fetched]) if fetched else []
        for key, made in zip(fetched, values, strict=True):
            self._receiver.receive(key, made)
            if progress and key[0] in self._graph.stages:
                progress.advance(self._graph.stages[key[0]])
        for key in set(keys) - self._anchors:
            self._futures.pop(key).release()

    def _update_progress(self, progress: Progress) -> None:
        for name, count in self._client.run_on_scheduler(_task_counter(), list(self._graph.stages)).items():
            progress.reach(self._graph.stages[name], count)
        progress.draw()
        self._polled = time.monotonic()


def _task_counter() -> Callable[..., dict[str, int]]:
    # Local, so that it is pickled by value.
    def finished_tasks(names: list[str], dask_scheduler: Any) -> dict[str, int]:
        groups = {name: dask_scheduler.task_groups[name].states for name in names if name in dask_scheduler.task_groups}
        return {name: states["memory"] + states["released"] + states["forgotten"] for name, states in groups.items()}

    return finished_tasks


def _upstream(tasks: Mapping[Key, Any], keys: Iterable[Key], known: Collection[Key]) -> dict[Key, Any]:
    """Return the tasks that some keys need, short of those that the scheduler knows."""
    found: dict[Key, Any] = {}
    pending = list(keys)
    while pending:
        if (key := pending.pop()) in tasks and key not in found and key not in known:
            found[key] = tasks[key]
            pending += tasks[key].dependencies
    return found
