"""The functions that Dask's tasks call."""

from __future__ import annotations

import contextlib
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import Any

from lazyops_scheduler.buffers import Buffer
from lazyops_scheduler.geometry.grids import Cell, Region, cell_region, extents, volume, whole
from lazyops_scheduler.measuring import Measures, measured_task, timed
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.operators.reduction.folds import Accumulator
from lazyops_scheduler.plan.pipelines import Cells, Pipeline, Sink, Target
from lazyops_scheduler.plan.reads import Need, needs_of
from lazyops_scheduler.plan.stages import Stage
from lazyops_scheduler.program import Block, State
from lazyops_scheduler.runtime import blas
from lazyops_scheduler.runtime.cache import ChunkCache
from lazyops_scheduler.runtime.crew import Crew
from lazyops_scheduler.runtime.scratch import Scratch
from lazyops_scheduler.runtime.store import Chunk, Contents, Part, Store
from lazyops_scheduler.storage.base import Reader, Writer
from lazyops_scheduler.storage.blocks import describe
from lazyops_scheduler.storage.chunks.leases import leasing
from lazyops_scheduler.storage.chunks.recycling import Spares, recycling, release
from lazyops_scheduler.storage.chunks.versions import ReadLog

Made = dict[Any, Any]
"""What a task hands to Dask: chunks by buffer name and cell, and unfinished states by sink number and cell."""
Wiring = Sequence[tuple[Chunk, int, bool | Region]]
"""For each chunk that a task needs, the argument that holds it, and whether that is a mapping, or else which box."""
Work = list[tuple[int, Cell, Region]]
"""The cells to make in one block, each with its sink's number and its region."""

READS = (-1, ())
"""The key under which a task in another process hands on what it, or the tasks that it stands for, read."""
_MOST_ANNOUNCED = 2**16
"""The most reads that one task asks for ahead, since it lists them before it starts."""


@dataclass(eq=False)
class Environment:
    """What the tasks of a run share within one process."""

    store: Store
    stop: threading.Event
    before_block: Callable[[Stage], None] | None = None
    retries: bool = True
    """Whether a task may run twice, so that it must not change its arguments."""
    notes: dict[Operator, dict[Any, Any]] = field(default_factory=dict)
    arguments: Mapping[Reader, Reader] = field(default_factory=dict)
    """The source to read for each of the plan's parameters."""
    log: ReadLog = field(default_factory=ReadLog)
    crews: dict[tuple[Pipeline, int], Crew] = field(default_factory=dict)
    """The crew of each task that has yet to start, once another task of that crew has."""
    forming: threading.Lock = field(default_factory=threading.Lock)
    """Guards `crews` and `spares`."""
    measures: Measures | None = None
    spares: list[tuple[Pipeline, Spares]] = field(default_factory=list)
    """The memory that tasks which have just ended were reading into."""

    def take_spares(self, pipeline: Pipeline | None) -> Spares:
        """Return what a task of a pipeline has left. What others have is freed, as the plan gives it no room."""
        with self.forming:
            self.spares[:] = [entry for entry in self.spares if entry[0] is pipeline]
            return self.spares.pop()[1] if self.spares else {}


@measured_task
def run_task(stage: Stage, number: int, environment: Environment, wiring: Wiring, *arguments: Any) -> Made:
    """Run one task of a stage."""
    pipelines, number = stage.share(number)
    chunks, made = _chunks(wiring, arguments), {}
    with blas.one_thread() if stage.limits_blas else contextlib.nullcontext(), contextlib.ExitStack() as stack:
        stack.enter_context(environment.log.recording())
        # All are begun before any runs, so that their requests share one round trip.
        tasks = (_Task(stage, pipeline, environment, chunks) for pipeline in pipelines)
        begun = [(task, task.begin(number, stack)) for task in tasks][::-1]
        while begun:
            task, blocks = begun.pop()
            made.update(task.run(blocks))
    return made


@measured_task
@timed("kernels")
def combine(stage: Stage, sinks: Sequence[int], environment: Environment, finish: bool, *parts: Made) -> Made:
    """Merge the states that several tasks made for some sinks, in the order given. To `finish` is to store them."""
    environment.take_spares(None)
    task = _Task(stage, stage.pipelines[0], environment, {})
    for number, cell in [key for key in parts[0] if key[0] in sinks]:
        sink, merged = task.pipeline.sinks[number], []
        for position, fold in enumerate(sink.operator.folds):
            level = [part[number, cell][position] for part in parts]
            while len(level) > 1:
                pairs = [level[first : first + 2] for first in range(0, len(level), 2)]
                level = [fold.merge(p[0], p[1], not environment.retries) if len(p) == 2 else p[0] for p in pairs]
            merged.append(level[0])
        if finish:
            task.finish(sink, cell, merged)
        else:
            task.made[number, cell] = tuple(merged)
    return task.made


def assemble(contents: Contents, region: Region, wiring: Wiring, *arguments: Any) -> Block:
    """Return any region of a buffer whose chunks Dask holds."""
    if not volume(region):
        return contents.buffer.device.empty(extents(region), contents.buffer.dtype)
    return contents.read(region, _chunks(wiring, arguments))


def _chunks(wiring: Wiring, arguments: Sequence[Any]) -> dict[Chunk, Block | Part]:
    return {
        chunk: Part(form, arguments[at]) if isinstance(form, tuple) else arguments[at][chunk] if form else arguments[at]
        for chunk, at, form in wiring
    }


@dataclass
class _Folding:
    """The accumulators for one cell of a sink's folds, and how many cells they still wait for."""

    accumulators: list[Accumulator]
    missing: int


class _Task(Context):
    """One task's walk through its blocks of a pipeline."""

    def __init__(
        self, stage: Stage, pipeline: Pipeline, environment: Environment, chunks: Mapping[Chunk, Block | Part]
    ) -> None:
        super().__init__(pipeline.shared)
        self.stage, self.pipeline, self.environment, self.chunks = stage, pipeline, environment, chunks
        self.made: Made = {}
        self._cache: ChunkCache | None = None
        self._forwarded: dict[Chunk, Block] = {}
        self._folding: dict[tuple[int, Cell], _Folding] = {}
        self._waiting: list[tuple[Target, Region, Block]] = []
        self._spill_room = 0

    @timed("reading")
    def read(self, reader: Reader, region: Region) -> Block:
        reader = self.environment.arguments.get(reader, reader)
        block = reader.read(region) if self._cache is None else self._cache.read(reader, region)
        assert block is not None
        return block

    @timed("reading")
    def read_into(self, reader: Reader, region: Region, out: Block) -> None:
        block = reader.read(region) if self._cache is None else self._cache.read(reader, region, out)
        if block is not out:
            out[...] = block

    def has_read(self) -> None:
        release("decoding", "joining", "computing")  # The plan gives their room to the function.
        if self._cache is not None and self.pipeline.released_bytes:
            self.recent.clear()
            self._cache.trim()

    @timed("reading")
    def load(self, buffer: Buffer, region: Region) -> Block:
        contents = self.environment.store[buffer]
        if buffer in self.pipeline.forwarded:
            return contents.assembled(region, self._forwarded)
        return contents.read(region, self.chunks, self._spill_room)

    def notes(self, operator: Operator) -> dict[Any, Any]:
        return self.environment.notes.setdefault(operator, {})

    def begin(self, number: int, stack: contextlib.ExitStack) -> Iterable[Work]:
        """Return one task's blocks, having asked for what they read from afar."""
        blocks: Iterable[Work] = map(self._work, self.pipeline.walk(number))
        if self.pipeline.cached or self.pipeline.ahead_bytes:
            blocks = list(blocks)
            self._prepare(number, blocks, stack)
        return blocks

    def run(self, blocks: Iterable[Work]) -> Made:
        pipeline, stop, before_block = self.pipeline, self.environment.stop, self.environment.before_block
        spares = self.environment.take_spares(pipeline)
        # Sinks take turns with their scratch, so spare memory is kept only where they read the same chunks.
        recycled = recycling(spares) if len(pipeline.sinks) == 1 or pipeline.cached else contextlib.nullcontext()
        with recycled, leasing(pipeline.holds_reads_briefly):
            for work in blocks:
                for sink, cell, region in work:
                    if stop.is_set():
                        raise CancelledError
                    if before_block is not None:
                        before_block(self.stage)
                    self._make(sink, cell, region)
                self._end_block()
        if spares and pipeline.tasks > 1:
            with self.environment.forming:
                self.environment.spares.append((pipeline, spares))
        for key, folding in self._folding.items():
            self.made[key] = tuple([accumulator.settle() for accumulator in folding.accumulators])
        return self.made

    def _work(self, listed: Iterable[tuple[int, Cells]]) -> Work:
        """Return a block's cells, short of those that an interrupted write has already stored."""
        work = []
        for number, cells in listed:
            sink = self.pipeline.sinks[number]
            writers = [target for target in sink.arrays if isinstance(target, Writer)]
            for cell in itertools.product(*cells):
                region = cell_region(sink.grid, cell)
                resumed = len(writers) == len(sink.targets) and all(writer.finished(region) for writer in writers)
                if volume(region) and not resumed:
                    work.append((number, cell, region))
        return work

    def _needs(self, work: Work, in_pieces: bool = False) -> Iterator[Need]:
        for number, _, region in work:
            yield from needs_of(self.pipeline.sinks[number].operator, region, in_pieces)

    def _crew(self, number: int, stack: contextlib.ExitStack) -> Crew | None:
        """Join a task's crew. The first of them to start lists the needs of all."""
        pipeline, crews = self.pipeline, self.environment.crews
        if pipeline.crew_size == 1:
            return None
        with self.environment.forming:
            if (pipeline, number) not in crews:
                tasks = next(tasks for tasks in pipeline.crews if number in tasks)
                needs = {
                    task: [self._needs(self._work(listed), in_pieces=True) for listed in pipeline.walk(task)]
                    for task in tasks
                }
                crew = Crew(pipeline.cached, needs, pipeline.common_bytes * pipeline.crew_size)
                crews.update({(pipeline, task): crew for task in tasks})
            crew = crews.pop((pipeline, number))
        stack.enter_context(crew.joined(number))
        return crew

    def _prepare(self, number: int, blocks: Sequence[Work], stack: contextlib.ExitStack) -> None:
        """Make the cache, and start the reads and writes that go on beside the computing."""
        pipeline = self.pipeline
        crew = self._crew(number, stack)
        # A crew's chunks come one by one, so a single piece may take all of one that the next piece needs too.
        needs = [list(self._needs(work, in_pieces=crew is not None)) for work in blocks] if pipeline.cached else []
        chunks = crew.units if crew else pipeline.cached
        if chunks:
            self._cache = ChunkCache(chunks, needs, pipeline.cache_bytes, crew=crew, task=number)
        if not pipeline.ahead_bytes:
            return
        rehearsal = ChunkCache(chunks, needs, pipeline.cache_bytes, dry=True)
        for work in blocks:
            room = _MOST_ANNOUNCED - len(rehearsal.fetched)
            for need in dict.fromkeys(itertools.islice(self._needs(work, in_pieces=True), max(room, 0))):
                rehearsal.read(*need)
            rehearsal.next_block()
        announced: dict[Reader, list[Region]] = {}
        for reader, region in rehearsal.fetched:
            if reader.ahead_bytes:
                announced.setdefault(reader, []).append(region)
        writers = [t for sink in pipeline.sinks for t in sink.targets if isinstance(t, Writer) and t.behind_bytes]
        loaded, spilled = self._remote_scratch(pipeline.reads), self._remote_scratch(pipeline.writes)
        each = pipeline.ahead_bytes // max(len(announced) + len(writers) + len(spilled) + bool(loaded), 1)
        self._spill_room = each if loaded else 0
        for writer in writers:
            stack.enter_context(writer.write_behind(each))
        for scratch in spilled:
            stack.enter_context(scratch.write_behind(each))
        for reader, regions in announced.items():
            stack.enter_context(reader.read_ahead(regions, each))

    def _remote_scratch(self, buffers: Iterable[Buffer]) -> set[Scratch]:
        places = (self.environment.store[buffer].scratch for buffer in buffers)
        return {scratch for scratch in places if scratch is not None and scratch.remote}

    @timed("kernels")
    def _make(self, number: int, cell: Cell, region: Region) -> None:
        sink = self.pipeline.sinks[number]
        operator, buffered = sink.operator, self.pipeline.buffered
        places = [(target, (*region, *whole(target.shape[len(region) :]))) for target in sink.arrays]
        views = [None if buffered else self._view(target, place) for target, place in places]
        accumulators: list[Accumulator] = []
        if operator.folds:
            kept = tuple([cell[axis] for axis in sink.kept(cell)])
            if (number, kept) not in self._folding:
                count = math.prod(sink.grid[axis].cells for axis in operator.axes)
                self._folding[number, kept] = _Folding([fold.accumulator() for fold in operator.folds], count)
            accumulators = self._folding[number, kept].accumulators
        blocks, states = self.produce(operator, region, [*views, *[each.total for each in accumulators]])
        for (target, place), view, block in zip(places, views, blocks, strict=True):
            if buffered and isinstance(target, Writer):
                self._waiting.append((target, place, operator.device.owned(block)))
            else:
                self._write(target, place, block, stored=block is view)
        del blocks
        if operator.folds:
            for accumulator, state in zip(accumulators, states, strict=True):
                accumulator.add(state)
            self._folding[number, kept].missing -= 1
            if not self._folding[number, kept].missing:
                del self._folding[number, kept]
                self.finish(sink, kept, [accumulator.settle() for accumulator in accumulators])

    def finish(self, sink: Sink, kept: Cell, states: Sequence[State]) -> None:
        """Store the results of one cell of a sink's folds."""
        region = tuple([sink.grid[axis].span(index) for axis, index in zip(sink.kept(sink.grid), kept, strict=True)])
        for target, fold, state in zip(sink.folded, sink.operator.folds, states, strict=True):
            place = (*region, *whole(target.shape[len(region) :]))
            self._write(target, place, fold.finish(state, sink.operator.axes))

    def _end_block(self) -> None:
        while self._waiting:
            self._write(*self._waiting.pop(0))
        self.recent.clear()
        self._forwarded.clear()
        if self._cache is not None:
            self._cache.next_block()

    def _view(self, target: Target, region: Region) -> Block | None:
        return (self.environment.store[target] if isinstance(target, Buffer) else target).view(region)

    @timed("writing")
    def _write(self, target: Target, region: Region, block: Block, stored: bool = False) -> None:
        if not volume(region) or (stored and isinstance(target, Writer)):
            return
        if isinstance(target, Writer):
            try:
                target.write(region, block)
            except Exception as error:
                error.add_note(f"lazyops: in writing chunk {describe(region)} of {target.label}")
                raise
            return
        contents = self.environment.store[target]
        place = contents.placement.place
        if place == "workers":
            block = self.made[contents.locate(region)] = target.device.owned(block)
        elif place != "block" and not stored:
            contents.write(region, block)
        if target in self.pipeline.forwarded:
            self._forwarded[contents.locate(region)] = block
