"""Lowering stages to a Dask graph."""

from __future__ import annotations

import itertools
import logging
import re
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dask.highlevelgraph import HighLevelGraph, Layer
from dask.task_spec import DataNode, Task, TaskRef

from lazyops_scheduler.buffers import Buffer
from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.geometry.grids import Cell, Grid, Region, cell_region, pieces, volume
from lazyops_scheduler.operators.base import visits
from lazyops_scheduler.operators.read import Load
from lazyops_scheduler.plan.pipelines import Cells, Pipeline, Sink, Target
from lazyops_scheduler.plan.stages import Stage
from lazyops_scheduler.runtime import execute
from lazyops_scheduler.runtime.store import Contents, Holder, Key, Store

Needs = dict[tuple[Contents, Cell], Region]
"""The chunks that a task loads, each with the box of it that it may load."""
Pieces = Mapping[tuple[Contents, Cell, Region], Key]
"""The keys that give only some box of a chunk."""

LOG = logging.getLogger("lazyops")


def is_future(value: Any) -> bool:
    """Return whether a graph's value is a distributed Future, without importing that."""
    return isinstance(value, TaskRef) and hasattr(value, "result")


def _alive(graph: dict[Key, Any]) -> dict[Key, Any]:
    """Return a graph, having checked that its futures still stand for something."""
    for future in filter(is_future, graph.values()):
        if future.client is not None and (future.cancelled() or future.client.status != "running"):
            raise StorageError(
                "a persisted array is gone: it was cancelled, its Client was closed, or its cluster restarted. "
                "Persist it again."
            )
    return graph


class Graph:
    """The tasks of one round. A subclass says how a stage reaches its tasks, and what it waits for."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.tasks: dict[Key, Any] = {}
        self.ends: list[Key] = []
        """The keys to ask for, so that every side effect happens."""
        self.stages: dict[str, Stage] = {}
        """Each stage, by the name that the keys of its tasks start with."""
        self.supplied: set[Key] = set()
        """The keys of chunks that the client has read."""
        self.foreign_layers: list[Layer] = []
        """The annotated layers among the tasks that `borrowed` gave."""
        self._merges: dict[Key, list[Key]] = {}
        """For a task, the merges that it is the last to give a state to."""
        self._borrowed: dict[Contents, dict[Key, None]] = {}

    def _call(self, name: str, method: str, which: Any) -> tuple[Any, ...]:
        """Return the function and first arguments of a task that is to "run" a share, or "combine" some sinks."""
        raise NotImplementedError

    def _begin(self, name: str, stage: Stage) -> Sequence[Key]:
        """Return the keys that a stage's tasks wait for."""
        raise NotImplementedError

    def _end(self, name: str, stage: Stage, finals: list[Key]) -> None:
        """Note that a stage's results are stored once these keys are done."""
        raise NotImplementedError

    def _without_chunks(self, name: str, stage: Stage, keys: list[Key]) -> list[Key]:
        """Return keys to depend on for what tasks give apart from their chunks."""
        return keys

    def _pieces(self, needs: Sequence[Needs]) -> Pieces:
        """Add tasks that cut out what some tasks need of chunks, where that is worth it."""
        return {}

    def _checks(self, buffers: Iterable[Buffer]) -> list[Key]:
        """Return the checks of their sources that some persisted buffers have yet to pass, for readers to wait for."""
        layers = {contents: contents.layer for contents in map(self.store.__getitem__, buffers) if contents.layer}
        waiting = {
            contents: layer.check
            for contents, layer in layers.items()
            if layer.check and layer.held[layer.check].status != "finished"
        }
        for contents, check in waiting.items():
            self._borrow(contents, check)
        return list(dict.fromkeys(waiting.values()))

    def _borrow(self, contents: Contents, key: Key) -> None:
        self._borrowed.setdefault(contents, {})[key] = None

    def add(self, stages: Iterable[Stage]) -> None:
        """Add the tasks of stages, each of which comes after those that it reads from."""
        for stage in stages:
            # Keys are unique to a run: tasks have side effects, and sources may have changed since the last one.
            name = f"{_slug(stage.label)}-{uuid.uuid4().hex}"
            self.stages[name] = stage
            keys = self._without_chunks(name, stage, self._add_tasks(name, stage))
            self._end(name, stage, self._add_combines(name, stage.pipelines[0], keys))

    def computed(self) -> dict[Key, Any]:
        """Return the futures or the values of the chunks that are read here, and that earlier runs made."""
        held = {key: one.layer.held[key] for one, keys in self._borrowed.items() if one.layer for key in keys}
        return _alive(held) | self.inherited()

    def inherited(self) -> dict[Key, Any]:
        """Return the futures that keep the spill files behind those chunks."""
        return {key: future for one in self._borrowed if one.layer for key, future in one.layer.anchors.items()}

    def foreign_collections(self) -> list[Any]:
        """Return the dask arrays and Delayeds whose chunks may be read here."""
        return [each for contents in self._borrowed if contents.foreign for each in contents.foreign.collections]

    def borrowed(self) -> dict[Key, Any]:
        """Return the futures and the Dask tasks that give the chunks which are read here and made elsewhere."""
        keys = [key for contents, own in self._borrowed.items() if contents.foreign for key in own]
        tasks = next((contents.foreign.tasks for contents in self._borrowed if contents.foreign), None)
        # One graph for all, since optimising each would fuse a copy of the tasks that they have in common into it.
        graph = tasks(self.foreign_collections(), keys) if tasks else {}
        layers = graph.layers.values() if isinstance(graph, HighLevelGraph) else ()
        self.foreign_layers = [layer for layer in layers if layer.annotations]
        return _alive(dict(graph.items())) | self.computed()

    def annotations_of(self, key: Key) -> Mapping[str, Any] | None:
        """Return what the user has asked of the stage that a task belongs to."""
        stage = self.stages.get(str(key[0]).removeprefix("combine-")) if isinstance(key, tuple) else None
        return (stage.annotations or None) if stage else None

    def chunk_tasks(self, name: str, buffer: Buffer, grid: Grid) -> dict[Key, Any]:
        """Return a task for each cell of a grid, under dask.array's keys, that cuts it from a buffer's chunks."""
        tasks = {}
        for cell in itertools.product(*(range(cuts.cells) for cuts in grid)):
            region = cell_region(grid, cell)
            arguments = self._wired(self._needs([(buffer, region)] if volume(region) else []))
            checks = map(TaskRef, self._checks([buffer]))
            tasks[name, *cell] = Task((name, *cell), execute.assemble, self.store[buffer], region, *arguments, *checks)
        return tasks

    def _is_held(self, target: Target) -> bool:
        return isinstance(target, Buffer) and self.store[target].placement.place == "workers"

    def _add_tasks(self, name: str, stage: Stage) -> list[Key]:
        waits = list(map(TaskRef, (*self._begin(name, stage), *self._checks(stage.reads))))
        reads, holds = any(map(self._is_held, stage.reads)), any(map(self._is_held, stage.writes))
        keys: list[Key] = [(name, number) for number in range(stage.tasks)]
        shares = [list(_parts(*stage.share(number))) if reads or holds else [] for number in range(stage.tasks)]
        needs = [self._needs(self._loads(parts)) if reads else {} for parts in shares]
        cut = self._pieces(needs)
        for number, (key, parts) in enumerate(zip(keys, shares, strict=True)):
            wiring, *chunks = self._wired(needs[number], cut)
            self.tasks[key] = Task(
                key,
                *self._call(name, "run", number),
                wiring,
                *chunks,
                *waits,
                # Otherwise a cluster would send every task to the one worker that has the program.
                _data_producer=len(chunks) == 0,
            )
            if holds:
                for _, sink, cells in parts:
                    self._note_holder(key, sink, sink.targets if sink.completes(cells) else sink.arrays, cells)
        return keys

    def _loads(self, parts: Iterable[tuple[Pipeline, Sink, Cells]]) -> Iterable[tuple[Buffer, Region]]:
        """Yield the regions of chunks held by Dask that a task may read."""
        for pipeline, sink, cells in parts:
            for found, part in visits([sink.operator], sink.covering(cells)):
                if isinstance(found, Load) and self._is_held(found.buffer) and found.buffer not in pipeline.writes:
                    yield found.buffer, found.located(part)

    def _note_holder(self, key: Key, sink: Sink, targets: Iterable[Target], cells: Cells) -> None:
        for target in targets:
            if isinstance(target, Buffer) and self._is_held(target):
                self.store[target].holders.update(dict.fromkeys(sink.chunks(target, cells), (key, True)))

    def _needs(self, loads: Iterable[tuple[Buffer, Region]]) -> Needs:
        needs: Needs = {}
        for buffer, region in loads:
            contents = self.store[buffer]
            for cell, part, _ in pieces(contents.placement.grid, region):
                spans = zip(part, needs.get((contents, cell), part), strict=True)
                needs[contents, cell] = tuple([range(min(a[0], b[0]), max(a[-1], b[-1]) + 1) for a, b in spans])
        return needs

    def _wired(self, needs: Needs, cut: Pieces | None = None) -> tuple[Any, ...]:
        """Return a task's wiring, and then the references that it counts on."""
        arguments: dict[Key, int] = {}
        wiring = []
        for (contents, cell), box in needs.items():
            piece = cut and cut.get((contents, cell, box))
            held, form = (piece, box) if piece else self._holder(contents, cell)
            wiring.append(((contents.buffer.name, cell), arguments.setdefault(held, len(arguments)), form))
        return tuple(wiring), *map(TaskRef, arguments)

    def _holder(self, contents: Contents, cell: Cell) -> Holder:
        if contents.supply is not None:
            key = (f"from-array-{contents.buffer.name}", *cell)
            if key not in self.supplied:
                self.supplied.add(key)
                self.tasks[key] = DataNode(key, contents.supply(cell_region(contents.placement.grid, cell)))
            return key, False
        holder = contents.holders[cell]
        if contents.layer is not None or contents.foreign:
            self._borrow(contents, holder[0])
        return holder

    def _add_combines(self, name: str, pipeline: Pipeline, keys: Sequence[Key]) -> list[Key]:
        """Add a fixed tree for each unfinished fold, so that its bits do not depend on timing. Return the last keys."""
        finals = dict.fromkeys(keys)
        for tasks, members in pipeline.unfinished.items():
            call = (f"combine-{name}", *self._call(name, "combine", tuple(number for number, _ in members)))
            level = [keys[task] for task in tasks]
            for key in level:
                finals.pop(key, None)
            lasts, is_last = level, False
            while not is_last:
                is_last = len(level) <= pipeline.fan_in
                level = [
                    self._add(*call, is_last, *map(TaskRef, parts)) for parts in in_batches(level, pipeline.fan_in)
                ]
                lasts = [parts[-1] for parts in in_batches(lasts, pipeline.fan_in)]
                for last, key in zip(lasts, level, strict=True):
                    self._merges.setdefault(last, []).append(key)
            root = level[0]
            finals[root] = None
            for number, cells in members:
                self._note_holder(root, pipeline.sinks[number], pipeline.sinks[number].folded, cells)
        return list(finals)

    def _add(self, name: str, *call: Any) -> Key:
        key = (name, len(self.tasks))
        self.tasks[key] = Task(key, *call)
        return key


def _parts(pipelines: Iterable[Pipeline], task: int) -> Iterable[tuple[Pipeline, Sink, Cells]]:
    """Yield the cells of each sink that a task makes."""
    for pipeline in pipelines:
        for number, cells in pipeline.within(pipeline.box(pipeline.share(task))):
            yield pipeline, pipeline.sinks[number], cells


def in_batches(keys: list[Key], size: int) -> list[list[Key]]:
    """Return keys in runs of some length."""
    return [keys[first : first + size] for first in range(0, len(keys), size)]


def _slug(label: str) -> str:
    """Return a label as a task name that Dask's dashboard shows whole: it stops at a word that is not all letters."""
    return re.sub(r"[^a-z]+", "-", re.sub(r"\d", "", label.lower()))[:48].strip("-") or "stage"
