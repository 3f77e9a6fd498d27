"""Lowering stages to a Dask graph."""

from __future__ import annotations

import itertools
import logging
import operator
import pickle
import re
import threading
import time
import uuid
from collections.abc import Iterable, Sequence
from typing import Any

from dask._task_spec import DataNode, Task, TaskRef

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.geometry.grids import Cell, Grid, Region, cell_count, cell_region, touched_cells, volume
from lazyops_scheduler.operators.base import visits
from lazyops_scheduler.operators.buffers import Buffer, Holder, Key
from lazyops_scheduler.operators.read import Load
from lazyops_scheduler.runtime import execute
from lazyops_scheduler.runtime.worker import Parcel
from lazyops_scheduler.stages import Pass, Stage, Target

FAN_IN = 16
_BARRIER_FAN_IN = 256
_SLOW_TO_DELETE = 2**24
"""Bytes of spill files from which threads share the work of freeing their pages."""
_DELETING_TASKS = 8
LOG = logging.getLogger("lazyops")


def is_future(value: Any) -> bool:
    """Return whether a graph's value is a distributed Future, without importing that."""
    return isinstance(value, TaskRef) and hasattr(value, "result")


def _is_held(target: Target) -> bool:
    return isinstance(target, Buffer) and target.place == "workers"


class Graph:
    """The tasks of one round. A subclass says how a stage reaches its tasks, and what it waits for."""

    def __init__(self) -> None:
        self.tasks: dict[Key, Any] = {}
        self.ends: list[Key] = []
        """The keys to ask for, so that every side effect happens."""
        self.stages: dict[str, Stage] = {}
        """Each stage, by the name that the keys of its tasks start with."""
        self.supplied: set[Key] = set()
        """The keys of chunks that the client has read."""
        self._borrowed: dict[Buffer, dict[Key, None]] = {}

    def _call(self, name: str, combines: bool, number: int) -> tuple[Any, ...]:
        """Return the function and first arguments of a stage's task."""
        raise NotImplementedError

    def _begin(self, name: str, stage: Stage) -> Sequence[Key]:
        """Return the keys that a stage's tasks wait for."""
        raise NotImplementedError

    def _end(self, name: str, stage: Stage, finals: list[Key]) -> None:
        """Note that a stage's results are stored once these keys are done."""
        raise NotImplementedError

    def _turn(self, stage: Stage, name: str, number: int) -> Sequence[Key]:
        return ()

    def _without_chunks(self, name: str, stage: Stage, keys: list[Key]) -> list[Key]:
        """Return keys to depend on for what tasks give apart from their chunks."""
        return keys

    def add(self, stages: Iterable[Stage]) -> None:
        """Add the tasks of stages, each of which comes after those that it reads from."""
        for stage in stages:
            # Keys are unique to a run: tasks have side effects, and sources may have changed since the last one.
            name = f"{_slug(stage.label)}-{uuid.uuid4().hex}"
            self.stages[name] = stage
            finals = self._without_chunks(name, stage, self._add_tasks(name, stage))
            passes = stage.passes
            if len(passes) == 1 and not all(map(passes[0].completes, passes[0].slots)):
                finals = self._add_combines(name, passes[0], finals)
            self._end(name, stage, finals)

    def borrowed(self) -> dict[Key, Any]:
        """Return the futures and the Dask tasks that give the chunks which are read here and made elsewhere."""
        layers = (buffer.layer(list(keys)) for buffer, keys in self._borrowed.items() if buffer.layer)
        found = {key: value for layer in layers for key, value in layer.items()}
        for future in filter(is_future, found.values()):
            if future.client is not None and (future.cancelled() or future.client.status != "running"):
                raise StorageError("a persisted array is gone: its Client was closed, or its cluster restarted.")
        return found

    def add_chunks(self, name: str, buffer: Buffer, grid: Grid) -> None:
        """Add a task for each cell of a grid, under dask.array's keys, that cuts it from a buffer's chunks."""
        for cell in itertools.product(*(range(cuts.cells) for cuts in grid)):
            region = cell_region(grid, cell)
            arguments = self._wired([(buffer, region)] if volume(region) else [])
            self.tasks[name, *cell] = Task((name, *cell), execute.assemble, buffer, region, *arguments)

    def _add_tasks(self, name: str, stage: Stage) -> list[Key]:
        waits = list(map(TaskRef, self._begin(name, stage)))
        reads = any(map(_is_held, stage.reads))
        holds = any(_is_held(slot.target) for one in stage.passes for slot in one.slots)
        keys: list[Key] = [(name, number) for number in range(stage.tasks)]
        for number, key in enumerate(keys):
            passes, share = stage.share(number)
            wiring, *chunks = self._wired(_loads(passes, share)) if reads else ((),)
            self.tasks[key] = Task(
                key,
                *self._call(name, False, number),
                wiring,
                *chunks,
                *waits,
                *map(TaskRef, self._turn(stage, name, number)),
                # Otherwise a cluster would send every task to the one worker that has the program.
                _data_producer=len(chunks) == 0,
            )
            if holds:
                _note_holders(passes, share, key)
        return keys

    def _wired(self, loads: Iterable[tuple[Buffer, Region]]) -> tuple[Any, ...]:
        """Return a task's wiring, and then the references that it counts on."""
        needs = {
            (buffer.name, cell): self._holder(buffer, cell)
            for buffer, region in loads
            for cell in touched_cells(buffer.grid, region)
        }
        arguments = {held: at for at, held in enumerate(dict.fromkeys(held for held, _ in needs.values()))}
        wiring = tuple((name, cell, arguments[held], part) for (name, cell), (held, part) in needs.items())
        return wiring, *map(TaskRef, arguments)

    def _holder(self, buffer: Buffer, cell: Cell) -> Holder:
        if buffer.supply is not None:
            key = (f"from-array-{buffer.name}", *cell)
            if key not in self.supplied:
                self.supplied.add(key)
                self.tasks[key] = DataNode(key, buffer.supply(cell_region(buffer.grid, cell)))
            return key, None
        holder = buffer.holders[cell]
        if buffer.layer is not None:
            self._borrowed.setdefault(buffer, {})[holder[0]] = None
        return holder

    def _add_combines(self, name: str, one: Pass, keys: Sequence[Key]) -> list[Key]:
        """Add a fixed tree for each cell of each unfinished reduction, so that its bits do not depend on timing."""
        finals = []
        cells = [one.cell(next(one.sweeps(number))[0]) for number in range(len(keys))]
        for position, slot in enumerate(one.slots):
            if one.completes(slot):
                continue
            contributors: dict[Cell, list[int]] = {}
            for number, cell in enumerate(cells):
                contributors.setdefault(one.target_cell(slot, cell), []).append(number)
            for cell, numbers in contributors.items():
                level = [keys[number] for number in numbers]
                while len(level) > FAN_IN:
                    level = [self._combine(name, position, None, parts) for parts in _batches(level, FAN_IN)]
                finals.append(self._combine(name, position, cell_region(one.grid, cells[numbers[0]]), level))
                if isinstance(slot.target, Buffer) and _is_held(slot.target):
                    slot.target.holders[cell] = finals[-1], position
        return finals

    def _combine(self, name: str, position: int, region: Region | None, parts: Iterable[Key]) -> Key:
        return self._add(f"combine-{name}", *self._call(name, True, position), region, *map(TaskRef, parts))

    def _add(self, name: str, *call: Any) -> Key:
        key = (name, len(self.tasks))
        self.tasks[key] = Task(key, *call)
        return key


class LocalGraph(Graph):
    """Tasks for this process. Stages run strictly in turn, which is what the memory model assumes."""

    def __init__(self, stop: threading.Event) -> None:
        super().__init__()
        self._stop = stop
        self._clock = time.perf_counter()

    def _call(self, name: str, combines: bool, number: int) -> tuple[Any, ...]:
        stage = self.stages[name]
        return (execute.combine, stage, number) if combines else (execute.run_task, stage, number, self._stop)

    def _begin(self, name: str, stage: Stage) -> Sequence[Key]:
        if len(self.ends) > 1:
            self.ends = [self._barrier(self.ends)]
        return self.ends

    def _turn(self, stage: Stage, name: str, number: int) -> Sequence[Key]:
        return [(name, number - stage.lanes)] if stage.lanes and number >= stage.lanes else ()

    def _end(self, name: str, stage: Stage, finals: list[Key]) -> None:
        large = [buffer for buffer in stage.frees if buffer.place == "spill" and buffer.nbytes >= _SLOW_TO_DELETE]
        if large:
            waits = TaskRef(self._barrier(finals))
            finals = [
                self._add("delete", _delete, buffer, share, waits)
                for buffer in large
                for share in range(_DELETING_TASKS)
            ]
        plain = not stage.frees and not LOG.isEnabledFor(logging.DEBUG)
        self.ends = finals if plain else [self._add("done", self._finish, stage, *map(TaskRef, finals))]

    def _barrier(self, keys: Sequence[Key]) -> Key:
        return self._add("done", _nothing, *map(TaskRef, keys))

    def _finish(self, stage: Stage, *_: Any) -> None:
        for buffer in stage.frees:
            buffer.release()
        started, self._clock = self._clock, time.perf_counter()
        LOG.debug(
            "stage %s over %s: %d tasks in %.4f s", stage.label, stage.description, stage.tasks, self._clock - started
        )


class RemoteGraph(Graph):
    """Tasks for other processes. A stage waits only for what it reads, and its program is one key.

    With `sealed`, programs are pickled at once, so that the scheduler of a cluster does not need lazyops. `threads`
    is how many tasks of an ordinary stage fit the budget of one process, or None if it is not ours to keep.
    """

    def __init__(self, threads: int | None, sealed: bool) -> None:
        super().__init__()
        self.token = uuid.uuid4().hex
        self._threads, self._sealed = threads, sealed
        self._written: dict[Target, Key] = {}

    def _call(self, name: str, combines: bool, number: int) -> tuple[Any, ...]:
        return *self._parcel(name, "combine" if combines else "run"), number

    def _parcel(self, name: str, method: str) -> tuple[Any, ...]:
        return operator.call, TaskRef(f"program-{name}"), method

    def _begin(self, name: str, stage: Stage) -> Sequence[Key]:
        load = 1 / (stage.lanes or self._threads) if self._threads else 0
        key, parcel = f"program-{name}", Parcel(stage, self.token, load)
        self.tasks[key] = Task(key, pickle.loads, pickle.dumps(parcel)) if self._sealed else DataNode(key, parcel)
        return [*dict.fromkeys(self._written[read] for read in stage.reads if read in self._written)]

    def _without_chunks(self, name: str, stage: Stage, keys: list[Key]) -> list[Key]:
        slots = [(one, slot) for one in stage.passes for slot in one.slots]
        chunks = [_is_held(slot.target) and one.completes(slot) for one, slot in slots]
        if all(chunks) or not any(chunks):
            return keys
        # Whatever depends on a task fetches all that it made, so the rest is first picked out where it lies.
        return [self._add(f"pick-{name}", *self._parcel(name, "states"), TaskRef(key)) for key in keys]

    def _end(self, name: str, stage: Stage, finals: list[Key]) -> None:
        stored = [slot.target for one in stage.passes for slot in one.slots if not _is_held(slot.target)]
        if stored:
            call = (f"done-{name}", *self._parcel(name, "done"))
            while len(finals) > 1 or finals[0][0] != call[0]:
                finals = [self._add(*call, *map(TaskRef, part)) for part in _batches(finals, _BARRIER_FAN_IN)]
            self.ends += finals
            self._written.update(dict.fromkeys(stored, finals[0]))


def _loads(passes: Sequence[Pass], share: int) -> Iterable[tuple[Buffer, Region]]:
    """Yield the regions of chunks held by Dask that a task may read."""
    for one in passes:
        for region in one.outlines(share):
            for step, part in visits([job.step for job in one.jobs], region):
                if isinstance(step, Load) and _is_held(step.buffer):
                    yield step.buffer, step.located(part)


def _note_holders(passes: Sequence[Pass], share: int, key: Key) -> None:
    slots = [(one, slot) for one in passes for slot in one.slots]
    for position, (one, slot) in enumerate(slots):
        if isinstance(slot.target, Buffer) and _is_held(slot.target) and one.completes(slot):
            cell = one.cell(next(one.sweeps(share))[0])
            slot.target.holders[one.target_cell(slot, cell)] = key, position


def _delete(buffer: Buffer, share: int, *_: Any) -> None:
    buffer.delete_files(share, _DELETING_TASKS)


def _nothing(*_: Any) -> None:
    return None


def _batches(keys: list[Key], size: int) -> list[list[Key]]:
    return [keys[first : first + size] for first in range(0, len(keys), size)]


def _slug(label: str) -> str:
    """Return a label as a task name that Dask's dashboard shows whole: it stops at a word that is not all letters."""
    return re.sub(r"[^a-z]+", "-", re.sub(r"\d", "", label.lower()))[:48].strip("-") or "stage"


def task_count(stage: Stage) -> int:
    """Return how many tasks a stage's work takes, those that combine partial reductions included."""
    count = stage.tasks
    one = stage.passes[0]
    for slot in one.slots:
        if not one.completes(slot):
            cells = cell_count(cuts for axis, cuts in enumerate(one.grid) if axis not in slot.axes)
            level = one.tasks // cells
            while level > FAN_IN:
                level = -(-level // FAN_IN)
                count += level * cells
            count += cells
    return count
