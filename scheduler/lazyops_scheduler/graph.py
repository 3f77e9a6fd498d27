"""Lowering stages to a Dask graph."""

from __future__ import annotations

import logging
import re
import threading
import time
import uuid
from collections.abc import Iterable, Sequence
from typing import Any

from dask._task_spec import DataNode, Task, TaskRef

from lazyops_scheduler import execute
from lazyops_scheduler.grids import Cell, Region, cell_count, cell_region, touched_cells
from lazyops_scheduler.stages import Pass, Stage
from lazyops_scheduler.tasks.buffers import Buffer, Holder
from lazyops_scheduler.tasks.leaves import Load
from lazyops_scheduler.tasks.step import visits

Key = Any
FAN_IN = 16
_LOG = logging.getLogger("lazyops")


class Graph:
    """The tasks of one round. On threads, stages run strictly in turn, which is what the memory model assumes."""

    def __init__(self, stages: Sequence[Stage], local: bool, stop: threading.Event | None = None) -> None:
        self.tasks: dict[Key, Any] = {}
        self.ends: list[Key] = []
        """The keys to ask for, so that every side effect happens."""
        self.stage_of: dict[Key, Stage] = {}
        """The stage of each key that does a share of its work."""
        self._local, self._stop = local, stop
        self._written: dict[Buffer, Key] = {}
        self._clock = _Clock()
        previous: list[Key] = []
        for stage in stages:
            waits = (
                previous
                if local
                else [*dict.fromkeys(self._written[read] for read in stage.reads if read in self._written)]
            )
            finals = self._add_stage(stage, waits)
            slots = [slot for one in stage.passes for slot in one.slots]
            stored = [
                slot.target
                for slot in slots
                if not (isinstance(slot.target, Buffer) and slot.target.place == "workers")
            ]
            if stored:
                previous = [self._barrier(stage, finals)]
                self.ends += previous
                self._written.update((target, previous[0]) for target in stored if isinstance(target, Buffer))

    def _add_stage(self, stage: Stage, waits: Sequence[Key]) -> list[Key]:
        """Add a stage's tasks, and return the keys whose completion means that all of its results are stored."""
        # Keys are unique to a run: tasks have side effects, and sources may have changed since the last one.
        name = f"{_slug(stage.label)}-{uuid.uuid4().hex}"
        program: Any = stage
        if not self._local:
            program = TaskRef(f"program-{name}")
            self.tasks[program.key] = DataNode(program.key, stage)
        keys = [(name, number) for number in range(stage.tasks)]
        chunked = any(buffer.place == "workers" for buffer in stage.reads)
        for number, key in enumerate(keys):
            passes, share = stage.share(number)
            needs = self._needs(passes, share) if chunked else {}
            arguments = {held: at for at, held in enumerate(dict.fromkeys(held for held, _ in needs.values()))}
            wiring = _Wiring((buffer, cell, arguments[held], part) for (buffer, cell), (held, part) in needs.items())
            turn = [keys[number - stage.lanes]] if stage.lanes and number >= stage.lanes else []
            references = map(TaskRef, (*arguments, *waits, *turn))
            self.tasks[key] = Task(key, execute.run_task, program, number, self._stop, wiring, *references)
            self.stage_of[key] = stage
            self._note_holders(passes, share, key)
        if len(stage.passes) > 1 or all(map(stage.passes[0].completes, stage.passes[0].slots)):
            return keys
        return self._add_combines(stage.passes[0], program, name, keys)

    def _needs(self, passes: Sequence[Pass], share: int) -> dict[tuple[str, Cell], Holder]:
        needs = {}
        for one in passes:
            for region in (region for sweep in one.sweeps(share) for region in one.regions(sweep)):
                for step, part in visits([job.step for job in one.jobs], region):
                    if isinstance(step, Load) and step.buffer.place == "workers":
                        for cell in touched_cells(step.buffer.grid, step.located(part)):
                            needs[step.buffer.name, cell] = self._holder(step.buffer, cell)
        return needs

    def _holder(self, buffer: Buffer, cell: Cell) -> Holder:
        if buffer.supply is not None:
            key = (f"from-array-{buffer.name}", *cell)
            if key not in self.tasks:
                self.tasks[key] = DataNode(key, buffer.supply(cell_region(buffer.grid, cell)))
            return key, None
        return buffer.holders[cell]

    def _note_holders(self, passes: Sequence[Pass], share: int, key: Key) -> None:
        position = 0
        for one in passes:
            for slot in one.slots:
                if isinstance(slot.target, Buffer) and slot.target.place == "workers" and one.completes(slot):
                    cell = one.cell(next(one.sweeps(share))[0])
                    slot.target.holders[one.target_cell(slot, cell)] = key, position
                position += 1

    def _add_combines(self, one: Pass, program: Any, name: str, keys: Sequence[Key]) -> list[Key]:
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
                    level = [
                        self._combine(program, name, position, None, level[at : at + FAN_IN])
                        for at in range(0, len(level), FAN_IN)
                    ]
                finals.append(self._combine(program, name, position, cell_region(one.grid, cells[numbers[0]]), level))
                if isinstance(slot.target, Buffer):
                    slot.target.holders[cell] = finals[-1], position
        return finals

    def _combine(self, program: Any, name: str, position: int, region: Region | None, parts: Iterable[Key]) -> Key:
        key = (f"combine-{name}", len(self.tasks))
        self.tasks[key] = Task(key, execute.combine, program, position, region, *map(TaskRef, parts))
        return key

    def _barrier(self, stage: Stage, finals: Sequence[Key]) -> Key:
        if self._local and len(finals) == 1 and not stage.frees and not _LOG.isEnabledFor(logging.DEBUG):
            return finals[0]
        key = f"done-{uuid.uuid4().hex}"
        references = map(TaskRef, finals)
        self.tasks[key] = (
            Task(key, self._clock.end, stage, *references) if self._local else Task(key, _nothing, *references)
        )
        return key


class _Wiring(list[tuple[str, Cell, int, int | None]]):
    """A list that Dask does not search for keys."""


class _Clock:
    """Ends the stages of a run on threads, each of which starts when the one before it ends."""

    def __init__(self) -> None:
        self.last = time.perf_counter()

    def end(self, stage: Stage, *_: Any) -> None:
        for buffer in stage.frees:
            buffer.release()
        started, self.last = self.last, time.perf_counter()
        _LOG.debug(
            "stage %s over %s: %d tasks in %.4f s", stage.label, stage.description, stage.tasks, self.last - started
        )


def _nothing(*_: Any) -> None:
    return None


def _slug(label: str) -> str:
    """Return a label as a task name that Dask's dashboard shows whole."""
    return re.sub(r"[^a-z_]+", "-", label.lower()).strip("-")[:48] or "stage"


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
