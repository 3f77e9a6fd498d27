"""Who serves the batch of a call that a Client does not wait for.

Results become plain tasks, which need nobody to drive them. A write has to be begun, and then published or cleaned up,
by one process, and results of unknown length cannot be planned until that is counted. The client does those in a
thread, so that losing any worker costs only that worker's tasks.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import contextvars
import functools
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from dask.task_spec import Task, TaskRef

from lazyops import driver
from lazyops.driver.session import buffer_for
from lazyops.interop.dask.batches import Batch, Result, batch_key, serve
from lazyops.interop.dask.internals import UnfusedTask
from lazyops.ir.config import overriding
from lazyops.ir.node import Node
from lazyops_scheduler.runtime.background import Submitted
from lazyops_scheduler.runtime.cluster import on_worker
from lazyops_scheduler.runtime.cluster.records import read_record, write_record

_MOST_RELAYED = 2**26
"""Bytes of results that may go from the client to a worker by way of the scheduler."""
_UNTIL_EXIT: list[Any] = []
"""Futures that are held until the process ends, so that no worker takes the client to have left before then."""


class _Outcome(NamedTuple):
    """What the client tells the task of a batch: its answers, the key that will have them, or its error."""

    answers: dict[str, Any] | None = None
    key: str | None = None
    error: BaseException | None = None


class Dispatcher:
    """Serves the batch of one call on a Client."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._driving: tuple[Batch, str, Any] | None = None

    def tasks(self, batch: Batch, key: str) -> Mapping[Any, Any]:
        """Return the tasks and futures that give a batch's answers under a key."""
        nodes = _results(batch)
        if len(nodes) < len(batch.requests):
            if not _are_small(list(nodes.values())):
                return batch.tasks(key)
        elif not any(node.symbolic for node in nodes.values()) and self._client.nthreads():
            graph = driver.start_computing(nodes, self._client, key)
            return graph | {key: UnfusedTask(key, graph[key].func, *graph[key].args)}
        presence = self._client.submit(int, key=f"lazyops-client-{key.rpartition('-')[2]}")
        self._driving = batch, key, presence
        return {key: UnfusedTask(key, _Relay(batch, presence.key).answers)}

    def follow(self, futures: Sequence[Any]) -> None:
        """Start whatever the client has to do for a call, whose graph has been sent."""
        if self._driving is not None:
            drive = functools.partial(self._drive, list(futures), *self._driving)
            threading.Thread(target=contextvars.copy_context().run, args=(drive,)).start()

    def _state_of(self, key: str) -> str | None:
        """Return the scheduler's state of a key, or None if nothing wants it."""
        with contextlib.suppress(Exception):  # The client has closed, or its scheduler is gone.
            if self._client.status == "running":
                return self._client.sync(on_worker.wanted_state, self._client.scheduler, key)  # type: ignore[no-any-return]
        return None

    def _arrives(self, key: str, futures: Sequence[Any]) -> bool:
        """Wait until the scheduler wants a key that was sent. Return False if its graph's futures end without it."""
        pauses = _pauses()
        while not self._state_of(key):
            if self._client.status != "running" or all(future.done() for future in futures):
                return False
            time.sleep(next(pauses))
        return True

    def _drive(self, futures: list[Any], batch: Batch, key: str, presence: Any) -> None:
        """Wait until the scheduler wants a batch, serve it from the client, and tell the batch's task the outcome."""
        client, pauses = self._client, _pauses()
        if not self._arrives(key, futures):  # Dask does not need the batch if it has the results of an earlier call.
            return
        futures.clear()

        def goes_on() -> bool:
            if not threading.main_thread().is_alive():
                _UNTIL_EXIT.append(presence)  # By then the batch is not wanted, unless it is to outlive the client.
                return False
            return self._state_of(key) not in (None, "memory", "erred")

        with overriding(batch.caller.settings):
            run = Submitted(functools.partial(self._serve, batch))
        while not concurrent.futures.wait([run], next(pauses)).done:
            if not goes_on() and run.cancel():
                return
        error = run.exception()
        outcome, future = (_Outcome(error=error), None) if error else run.result()
        if self._state_of(key):
            client.sync(write_record, client.scheduler, key, outcome)
        while future is not None and goes_on():
            time.sleep(next(pauses))

    def _serve(self, batch: Batch) -> tuple[_Outcome, Any]:
        """Return the outcome of a batch, and the future that has to be kept until the batch's task has ended."""
        if len(nodes := _results(batch)) < len(batch.requests):
            return _Outcome(serve(batch.requests, {"scheduler": self._client})), None
        graph = driver.start_computing(nodes, self._client, key := batch_key())
        future = self._client.get(graph, key, sync=False)
        # The outcome could overtake the graph, and the batch's task would then compute it all again.
        self._arrives(key, [future])
        return _Outcome(key=key), future


def _results(batch: Batch) -> dict[str, Node]:
    return {token: each.node for token, each in batch.requests.items() if isinstance(each, Result)}


def _are_small(nodes: Sequence[Node]) -> bool:
    is_known = all(isinstance(length, int) for node in nodes for length in node.shape)
    return is_known and sum(buffer_for(node).nbytes for node in nodes) <= _MOST_RELAYED


def _pauses() -> Iterator[float]:
    """Yield the seconds between questions to the scheduler. They grow, so that long jobs do not keep it busy."""
    started = time.monotonic()
    while True:
        yield min(max((time.monotonic() - started) / 20, 0.005), 0.5)


class _Relay(NamedTuple):
    """The task that stands for a batch which the client serves.

    The client holds a future for the key `presence`. Once nothing wants that key, the client has left.
    """

    batch: Batch
    presence: str

    def answers(self) -> dict[str, Any]:
        """Wait for the client's answers. If it has left, as after `fire_and_forget`, serve the batch from here."""
        scheduler, key, pauses = on_worker.current_worker().scheduler, on_worker.current_key(), _pauses()
        sys.modules["distributed"].secede()
        while True:
            is_served = on_worker.wait_for(on_worker.wanted_state, scheduler, self.presence)
            if outcome := on_worker.wait_for(read_record, scheduler, key):
                if outcome.error is not None:
                    raise outcome.error
                return dict(outcome.answers) if outcome.key is None else self._fetched(outcome.key)
            on_worker.stop_if_cancelled()
            if not is_served and on_worker.wait_for(on_worker.wanted_state, scheduler, key):
                return self.batch()
            time.sleep(next(pauses))

    def _fetched(self, key: str) -> dict[str, Any]:
        """Return the answers that a key has. If that has been let go, they are computed again."""
        scheduler, own, pauses = on_worker.current_worker().scheduler, batch_key(), _pauses()
        if not on_worker.wait_for(on_worker.wanted_state, scheduler, key):
            return self.batch()
        future = sys.modules["distributed"].get_client().get({own: Task(own, dict, TaskRef(key))}, own, sync=False)
        try:
            while not future.done():
                on_worker.stop_if_cancelled()
                time.sleep(next(pauses))
            return self.batch() if future.cancelled() else dict(future.result())
        finally:
            future.release()
