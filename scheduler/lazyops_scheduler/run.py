"""Running schedules on Dask, and cleaning up after them."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
from collections.abc import Sequence
from typing import Any, Self

import dask.local
import dask.threaded

from lazyops_scheduler.backends import Backend
from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.graph import Graph, Key
from lazyops_scheduler.grids import cell_region, volume
from lazyops_scheduler.stages import Delivery, Schedule, Stage
from lazyops_scheduler.tasks.buffers import Buffer


class Run:
    """One call of `compute` or the like, which may take several schedules. Leaving it removes what was spilled."""

    def __init__(self, backend: Backend, spill_directory: str | None) -> None:
        self.backend = backend
        self._spill_directory = spill_directory
        self._folder: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)

    def prepare(self, schedule: Schedule) -> None:
        """Give a schedule's spilled buffers their folder, so that a bad one is found before anything is written."""
        for buffer in _written(schedule.stages):
            if buffer.place == "spill":
                buffer.folder = self._spill_folder()

    def _spill_folder(self) -> str:
        if self._folder is None:
            parent = os.path.abspath(os.path.expanduser(self._spill_directory or tempfile.gettempdir()))
            try:
                os.makedirs(parent, exist_ok=True)
                self._folder = tempfile.mkdtemp(prefix="lazyops-", dir=parent)
            except OSError as error:
                raise StorageError(
                    f"cannot spill to {parent}: {error.strerror}. Set lazyops.spill-directory."
                ) from error
        return self._folder

    def execute(self, schedule: Schedule) -> None:
        """Run a prepared schedule to its end."""
        for stages in schedule.rounds:
            if self.backend.processes is None:
                self._in_this_process(stages)
            else:
                self._on_workers(stages)
        for delivery in schedule.deliveries:
            self._deliver(delivery)

    def _in_this_process(self, stages: Sequence[Stage]) -> None:
        stop = threading.Event()
        graph = Graph(stages, True, stop)
        for buffer in (buffer for stage in stages for buffer in stage.reads):
            graph.tasks.update(buffer.layer)
        if self.backend.threads == 1 or all(stage.tasks == 1 for stage in stages):
            dask.local.get_sync(graph.tasks, graph.ends)
            return
        # A pool for this run alone, because after an error no task may still be writing when the clean-up starts.
        with dask.threaded.ContextAwareThreadPoolExecutor(self.backend.threads) as pool:
            try:
                dask.threaded.get(graph.tasks, graph.ends, pool=pool)
            finally:
                stop.set()

    def _on_workers(self, stages: Sequence[Stage]) -> None:
        graph = Graph(stages, False)
        kept = [buffer for buffer in _written(stages) if buffer.kept and buffer.place == "workers"]
        held = list(dict.fromkeys(key for buffer in kept for key, _ in buffer.holders.values()))
        earlier = {key: value for stage in stages for buffer in stage.reads for key, value in buffer.layer.items()}
        values = dict(zip([*held, *graph.ends], self._get(earlier | graph.tasks, [*held, *graph.ends]), strict=True))
        for buffer in kept:
            buffer.layer = {key: values[key] for key, _ in buffer.holders.values()}

    def _get(self, tasks: dict[Key, Any], keys: list[Key]) -> list[Any]:
        """Run a graph to its end, and return for each key what stands for its value in a later graph."""
        if self.backend.client is None:
            from dask._task_spec import DataNode
            from dask.multiprocessing import get

            values = get(tasks, keys, num_workers=self.backend.processes, optimize_graph=False, chunksize=1)
            return [DataNode(key, value) for key, value in zip(keys, values, strict=True)]
        from distributed import Future, as_completed

        graph = {key: task for key, task in tasks.items() if not isinstance(task, Future)}
        futures: list[Any] = self.backend.client.get(graph, keys, sync=False)
        try:
            for future in as_completed(futures, loop=self.backend.client.loop):
                if future.status != "finished":
                    future.result()
        except BaseException:
            self.backend.client.cancel(futures)
            raise
        return futures

    def _deliver(self, delivery: Delivery) -> None:
        buffer, writer, _ = delivery
        for cell, (key, position) in buffer.holders.items():
            region = cell_region(buffer.grid, cell)
            if volume(region):
                held = buffer.layer[key]
                writer.write(region, (held() if self.backend.client is None else held.result())[position])
        buffer.layer = {}


def _written(stages: Sequence[Stage]) -> list[Buffer]:
    return [
        slot.target for stage in stages for one in stage.passes for slot in one.slots if isinstance(slot.target, Buffer)
    ]
