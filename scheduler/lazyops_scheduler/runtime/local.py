"""Running a round on Dask's local schedulers: in this thread, on threads, or on a pool of processes."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor
from typing import Any

import dask.local
import dask.threaded
from dask.callbacks import Callback
from dask.task_spec import DataNode, List, Task, TaskRef

from lazyops_scheduler.plan.stages import Stage
from lazyops_scheduler.runtime import execute
from lazyops_scheduler.runtime.delivery import Receiver
from lazyops_scheduler.runtime.graph import LOG, Graph, is_future
from lazyops_scheduler.runtime.local_graph import LocalGraph
from lazyops_scheduler.runtime.progress import PATIENCE, Progress
from lazyops_scheduler.runtime.store import Key

_POOLS = threading.local()


def in_this_process(
    stages: Sequence[Stage],
    threads: int | Executor,
    serial: bool,
    environment: execute.Environment,
    progress: Progress | None,
) -> None:
    """Run a round's stages on so many threads, or on the user's own.

    If they are `serial`, each is one task, and no thread is started for them.
    """
    store, serial = environment.store, serial and isinstance(threads, int)
    reads_chunks = any(store[buffer].placement.place == "workers" for stage in stages for buffer in stage.reads)
    if serial and not (Callback.active or LOG.isEnabledFor(logging.DEBUG) or reads_chunks):
        # There is nothing to schedule, and a graph would take longer to order than a small array does to compute.
        for stage in stages:
            execute.run_task(stage, 0, environment, ())
            for buffer in stage.frees:
                store[buffer].release()
            if progress:
                progress.advance(stage)
        return
    graph = LocalGraph(environment)
    graph.add(stages)
    borrowed = graph.borrowed()
    tasks = {key: Task(key, _fetch_of(value)) if is_future(value) else value for key, value in borrowed.items()}
    tasks = graph.in_turn(tasks) | graph.tasks
    with _watching(graph, progress) as callbacks:
        if threads == 1 or (serial and not borrowed):
            dask.local.get_sync(tasks, graph.ends, callbacks=callbacks)
            return
        pool = _thread_pool(threads) if isinstance(threads, int) else threads
        try:
            dask.threaded.get(tasks, graph.ends, pool=pool, callbacks=callbacks)
        except BaseException:
            # No task may still be writing when the clean-up starts.
            environment.stop.set()
            _POOLS.size = None
            pool.shutdown(cancel_futures=True)
            raise


def _thread_pool(threads: int) -> Executor:
    """Return the calling thread's pool. Dask keeps one in the same way, but gives no means to wait for its tasks."""
    size = (threads, os.getpid())  # A forked child has none of its parent's threads.
    if getattr(_POOLS, "size", None) != size:
        _POOLS.pool, _POOLS.size = dask.threaded.ContextAwareThreadPoolExecutor(threads), size
    pool: Executor = _POOLS.pool
    return pool


def process_pool(processes: int) -> Executor:
    """Return a pool such as Dask's multiprocessing scheduler makes, to serve every round of a run."""
    from concurrent.futures import ProcessPoolExecutor

    from dask.multiprocessing import get_context, initialize_worker_process

    initializer = dask.config.get("multiprocessing.initializer", None)
    return ProcessPoolExecutor(processes, get_context(), initialize_worker_process, (initializer,))


def on_processes(
    pool: Executor, graph: Graph, kept: list[Key], receiver: Receiver, stop: threading.Event, progress: Progress | None
) -> dict[Key, Any]:
    """Run a graph, and return what stands for each kept key in a later graph."""
    from dask.multiprocessing import get

    def arrived(key: Key, made: Any) -> None:
        if stop.is_set():
            raise CancelledError
        receiver.receive_and_drop(key, made)

    wanted = [*kept, *receiver.places, *graph.ends]
    with _watching(graph, progress, arrived) as callbacks:
        values = get(_complete(graph), wanted, pool=pool, optimize_graph=False, chunksize=1, callbacks=callbacks)
    return {key: DataNode(key, value) for key, value in zip(kept, values, strict=False)}


def by_function(get: Callable[..., Any], graph: Graph, kept: list[Key], receiver: Receiver) -> dict[Key, Any]:
    """Do the same with the user's own scheduler, which hands every value back at its end."""
    wanted = list(dict.fromkeys([*kept, *receiver.places, *graph.ends]))
    values = dict(zip(wanted, get(_complete(graph), wanted), strict=True))
    for key in (*receiver.places, *receiver.reports):
        receiver.receive(key, values[key])
    return {key: DataNode(key, values[key]) for key in kept}


def _complete(graph: Graph) -> dict[Key, Any]:
    borrowed = {key: DataNode(key, v.result()) if is_future(v) else v for key, v in graph.borrowed().items()}
    return borrowed | graph.tasks


@contextlib.contextmanager
def _watching(
    graph: Graph, progress: Progress | None, arrived: Callable[[Key, Any], None] | None = None
) -> Iterator[list[Any] | None]:
    """Yield the callbacks for Dask: the user's own, and ours if anything needs to know of finished tasks."""
    if progress is None and arrived is None:
        yield None
        return

    def finished(key: Key, made: Any, *_: Any) -> None:
        if arrived:
            arrived(key, made)
        if progress and isinstance(key, tuple) and key[0] in graph.stages:
            progress.advance(graph.stages[key[0]])

    # The first task may take far longer than the bar should take to appear.
    timer = threading.Timer(PATIENCE, progress.draw) if progress else None
    if timer:
        timer.start()
    try:
        with dask.callbacks.local_callbacks() as theirs:
            yield [*theirs, (None, None, None, finished, None)]
    finally:
        if timer:
            timer.cancel()


def _fetch_of(future: Any) -> Callable[[], Any]:
    """Return a function for a future's value. One that was pickled, as into a task, has lost its Client."""
    if future.client is not None:
        return future.result  # type: ignore[no-any-return]
    key = f"lazyops-fetch-{uuid.uuid4().hex}"
    graph = {key: Task(key, tuple, List(TaskRef(future.key)))}
    client = sys.modules["distributed"].get_client()
    return lambda: client.get(graph, key)[0]
