"""The graph of a round whose tasks run in this process."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dask.task_spec import Task, TaskRef

from lazyops_scheduler.buffers import Buffer
from lazyops_scheduler.plan.stages import Stage
from lazyops_scheduler.runtime import execute
from lazyops_scheduler.runtime.graph import LOG, Graph
from lazyops_scheduler.runtime.store import Contents, Key

_SLOW_TO_DELETE = 2**24
"""Bytes of spill files from which threads share the work of freeing their pages."""
_DELETING_TASKS = 8


class LocalGraph(Graph):
    """Tasks for this process. Waves run strictly in turn, which is what the memory model assumes."""

    def __init__(self, environment: execute.Environment) -> None:
        super().__init__(environment.store)
        self._environment = environment
        self._clock = time.perf_counter()
        self._wave = 0
        self._gate: list[Key] = []
        self._finals: dict[Stage, list[Key]] = {}
        self._writers: dict[Buffer, Stage] = {}
        self._readers: dict[Buffer, list[Stage]] = {}

    def _call(self, name: str, method: str, which: Any) -> tuple[Any, ...]:
        return execute.run_task if method == "run" else execute.combine, self.stages[name], which, self._environment

    def _begin(self, name: str, stage: Stage) -> Sequence[Key]:
        if stage.wave != self._wave:
            self._gate = self._barrier(self.ends)
            self._wave, self.ends, self._writers, self._readers = stage.wave, [], {}, {}
        writers = dict.fromkeys(self._writers[buffer] for buffer in stage.reads if buffer in self._writers)
        return [key for writer in writers for key in self._done(writer)] or self._gate

    def _take_turns(self, name: str, stage: Stage, lanes: int) -> None:
        """Make each crew wait for the one whose lanes it takes over, so that all of its tasks find threads and room."""
        pipeline = stage.pipelines[0]
        crews = pipeline.crews if len(stage.batches) == 1 else [[number] for number in range(stage.tasks)]
        gate: list[Key] = []
        for earlier, later in zip(crews, crews[lanes // stage.crew_size :], strict=False):
            waits: list[Key] = [(name, number) for number in earlier]
            if pipeline.merges_in_turn:
                merges = [merge for key in waits for merge in self._merges.get(key, ())]
                gate = [self._add("done", _nothing, *map(TaskRef, [*waits, *merges, *gate]))]
            else:
                gate = self._barrier(waits)
            for task in (self.tasks[name, number] for number in later):
                self.tasks[task.key] = Task(task.key, task.func, *task.args, *map(TaskRef, gate))

    def _end(self, name: str, stage: Stage, finals: list[Key]) -> None:
        if stage.lanes:
            self._take_turns(name, stage, stage.lanes)
        if LOG.isEnabledFor(logging.DEBUG):
            finals = [self._add("done", self._log, stage, *map(TaskRef, finals))]
        self._finals[stage] = finals
        self._writers.update(dict.fromkeys(stage.writes, stage))
        for buffer in stage.reads:
            self._readers.setdefault(buffer, []).append(stage)
        freed = [self.store[b] for b in stage.frees if self.store[b].placement.place in ("memory", "spill")]
        if freed:
            readers = dict.fromkeys([stage, *(s for one in freed for s in self._readers.get(one.buffer, ()))])
            finals = [key for reader in readers for key in self._finals[reader]]
            large = [one for one in freed if one.placement.place == "spill" and one.buffer.nbytes >= _SLOW_TO_DELETE]
            if large:
                waits = list(map(TaskRef, self._barrier(finals)))
                shares = itertools.product(large, range(_DELETING_TASKS))
                finals = [self._add("delete", _delete, contents, share, *waits) for contents, share in shares]
            finals = [self._add("done", _release, freed, *map(TaskRef, finals))]
            if len(readers) == 1:  # What comes next may count on the memory being free.
                self._finals[stage] = finals
        self.ends += finals

    def in_turn(self, borrowed: Mapping[Key, Any]) -> dict[Key, Any]:
        """Return borrowed tasks, each waiting for all that the first task to need it waits for.

        Otherwise idle threads would make chunks that nothing has room to use yet.
        """
        if not borrowed:
            return {}
        waiting, found = dict(borrowed), dict(borrowed)
        for task in self.tasks.values():
            gates = [TaskRef(key) for key in task.dependencies if key not in borrowed]
            pending = list(task.dependencies)
            while pending:
                key = pending.pop()
                if (theirs := waiting.pop(key, None)) is not None:
                    pending += theirs.dependencies
                    if gates and isinstance(theirs, Task):
                        found[key] = Task(key, _first, theirs, *gates)
        return found

    def _done(self, stage: Stage) -> list[Key]:
        self._finals[stage] = self._barrier(self._finals[stage])
        return self._finals[stage]

    def _barrier(self, keys: list[Key]) -> list[Key]:
        return keys if len(keys) <= 1 else [self._add("done", _nothing, *map(TaskRef, keys))]

    def _log(self, stage: Stage, *_: Any) -> None:
        started, self._clock = self._clock, time.perf_counter()
        LOG.debug(
            "stage %s over %s: %d tasks in %.4f s", stage.label, stage.description, stage.tasks, self._clock - started
        )


def _delete(contents: Contents, share: int, *_: Any) -> None:
    contents.delete_files(share, _DELETING_TASKS)


def _release(freed: Iterable[Contents], *_: Any) -> None:
    for contents in freed:
        contents.release()


def _first(value: Any, *_: Any) -> Any:
    return value


def _nothing(*_: Any) -> None:
    return None
