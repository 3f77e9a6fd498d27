"""Sharing a pipeline's blocks out among tasks, and choosing each task's walk and cache.

A task takes a box of blocks. Cutting an axis is free, unless a sink reduces along it, which makes more states to merge,
or neighbouring blocks share chunks, which both tasks then decode unless they are of one crew.

A *crew* is a group of neighbouring tasks that run at the same time and share one cache of decoded chunks. A *lane* is
the room for one running task: a process with four lanes runs four tasks at once.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from lazyops.plan import cost_model, memory
from lazyops.plan.blocks import reuse
from lazyops.plan.outline import Placements
from lazyops.plan.settings import Settings
from lazyops_scheduler.buffers import Buffer
from lazyops_scheduler.devices import HOST
from lazyops_scheduler.geometry.grids import Cuts, Extents, Grid, Hints, cell_count
from lazyops_scheduler.operators.read import Read
from lazyops_scheduler.plan.pipelines import Pipeline, Sink
from lazyops_scheduler.storage import Reader, Writer
from lazyops_scheduler.storage.chunks.fetching import MOST_IN_FLIGHT

_STATES_FRACTION = 1 / 8
"""The part of the room that unfinished states may take. Beyond it, they merge in turn and no spare tasks are added."""
_FETCHED_FRACTION = 1 / 4
"""The part of a task's memory for the chunks that Dask has to bring together before the task starts."""
_MOST_LISTED_BLOCKS = 1024
"""A task with a cache, or with reads to ask for ahead, lists the needs of all its blocks before it starts."""
_MOST_REHEARSED_BLOCKS = 256
"""A task with more blocks than this is too slow to dry-run for the size of its cache."""


def partition(
    sinks: Sequence[Sink], blocks: Grid, alignment: Hints, placements: Placements, settings: Settings
) -> Pipeline:
    """Return the pipeline in which some sinks sweep some blocks. Tasks start on the `alignment` if they can."""
    whole = Pipeline(
        tuple(sinks), blocks, tuple([Cuts.whole(cuts.cells) for cuts in blocks]), tuple(range(len(blocks)))
    )
    writers = [target for sink in sinks for target in sink.targets if isinstance(target, Writer)]
    work = cost_model.seconds((sink.operator for sink in sinks), with_decoding=False)
    work += sum(map(cost_model.write_seconds, writers))
    if all(cuts.cells == 1 for cuts in blocks) and not any(map(cost_model.decodes, whole.operators)):
        return replace(whole, seconds=work)
    return _Partitioning(whole, alignment, work, writers, placements, settings).chosen()


class _Option(NamedTuple):
    """One way to cut a pipeline, and what it costs."""

    seconds: float
    """By the clock. Infinite if it does not fit, or a task has too many blocks to list."""
    tail: float
    """How much longer its last task may take."""
    work: float
    """The seconds of all its tasks."""
    reading: float
    """The seconds of all its tasks' decoding."""
    lane: int
    """The bytes of a task at work."""
    is_cramped: bool
    """Whether smaller boxes might let more tasks run at once."""
    parts: Extents
    """How many parts each axis is cut into."""
    pipeline: Pipeline


class _Partitioning:
    """The search for how many parts each axis of one pipeline is cut into."""

    def __init__(
        self,
        whole: Pipeline,
        alignment: Hints,
        work: float,
        writers: Sequence[Writer],
        placements: Placements,
        settings: Settings,
    ) -> None:
        self.whole, self.work, self.placements, self.settings = whole, work, placements, settings
        self.alignment = alignment
        self.options: dict[tuple[Extents, Extents], _Option] = {}
        self.cells = [cuts.cells for cuts in whole.blocks]
        self.readers = list({operator.reader: None for operator in whole.operators if isinstance(operator, Read)})
        measured = reuse.measure(whole) if any(reader.decodes for reader in self.readers) else ([], 0.0)
        self.samples: list[reuse.Reuse] = measured[0]
        self.weight: float = measured[1]
        self.block_bytes = memory.block_bytes(whole, placements)
        self.ahead = min(memory.useful_ahead(whole, placements, settings), MOST_IN_FLIGHT)
        self.remote = any(reader.remote for reader in self.readers) or any(writer.remote for writer in writers)
        too_large = {sample.reader for sample in self.samples if self.block_bytes + sample.distinct > settings.room}
        self.cached = {sample.reader for sample in self.samples if sample.repeats} - too_large
        if self.cached or len(whole.sinks) > 1:
            # Where the samples saw no repeats, other blocks may have them, and a chunk that is used once is not held.
            several = Counter(op.reader for op in whole.operators if isinstance(op, Read) and op.reader.decodes)
            sampled = {sample.reader for sample in self.samples}
            self.cached |= {r for r, count in several.items() if count > 1 or r not in sampled} - too_large
        # Small arrays that it reads and writes should find room in memory beside the tasks.
        spare = settings.room - settings.share * settings.lanes
        small = sum(buffer.nbytes for buffer in (*whole.reads, *whole.writes) if buffer.nbytes <= spare)
        self.room = settings.room - min(small, spare)
        self.reduced = {
            axis for sink in whole.sinks for axis, link in enumerate(sink.links) if link.axis in sink.operator.axes
        }

    def chosen(self) -> Pipeline:
        """Return the best pipeline, with any spare memory given to reads ahead and to its caches."""
        best = self._best()
        if self.cached and not memory.fits(best.pipeline, self.placements, self.settings, lanes=1):
            self.cached, self.options = set(), {}
            best = self._best()
        pipeline = best.pipeline
        spare = max(self.settings.share - self.block_bytes - memory.carried_bytes(pipeline), 0)
        ahead = min(self.ahead // min(pipeline.tasks, self.settings.threads), spare)
        # The estimates come from samples, so the caches get some more if there is any.
        cache = min(pipeline.cache_bytes // 2, spare - ahead)
        common = min(pipeline.common_bytes, spare - ahead - cache)
        merging = cost_model.merging_seconds(memory.merged_bytes(pipeline))
        pieces = self.weight * sum(one.further_pieces(self.cells) for one in self.samples if one.reader in self.cached)
        return replace(
            pipeline,
            cache_bytes=pipeline.cache_bytes + cache,
            common_bytes=pipeline.common_bytes + common,
            ahead_bytes=ahead,
            seconds=self.work + best.reading + merging + pieces * cost_model.CHUNK,
            decoded=sum(size for _, size in self._decoded([1] * len(self.cells))),
        )

    def _shares_chunks_along(self, axis: int) -> bool:
        """Return whether neighbouring blocks along an axis need the same cached chunks."""
        return any(sample.spread[axis] > 1 for sample in self.samples if sample.reader in self.cached)

    def _walk_rank(self, axis: int, blocks: int) -> tuple[int, int]:
        """Return the key that sorts axes from the one that a task walks slowest to the one that it walks fastest.

        Axes with shared chunks go fastest, so that those soon leave the cache, and the longest of them slowest.
        Reduced axes come next, so that states are soon finished.
        """
        if self._shares_chunks_along(axis):
            return 2, -blocks
        return (1 if axis in self.reduced else 0), 0

    def _cut(self, parts: Extents, crew: Extents) -> Pipeline:
        """Return the pipeline with each axis cut into so many parts, and the walk and caches that go with that."""
        shares = tuple(map(_even_shares, self.whole.blocks, parts, self.alignment))
        box = memory.block_of(shares)
        order = tuple(sorted(range(len(box)), key=lambda axis: self._walk_rank(axis, box[axis])))
        crew = tuple(map(min, crew, [cuts.cells for cuts in shares]))
        held: Counter[int] = Counter()
        common: Counter[int] = Counter()
        chunks: dict[Reader, tuple[int, ...]] = {reader: reader.grain or reader.shape for reader in self.cached}
        for sample in self.samples:
            if sample.reader in self.cached:
                held[sample.number] += sample.held(box, order)
                common[sample.number] += sample.common(self.cells, box, order, crew) if crew else 0
                chunks[sample.reader] = sample.reader.grain or sample.extents or sample.reader.shape
        cache, each = max(held.values(), default=0), -(-max(common.values(), default=0) // math.prod(crew))
        pipeline = replace(
            self.whole, shares=shares, order=order, cached=chunks, cache_bytes=cache, crew=crew, common_bytes=each
        )
        fan_in = cost_model.fan_in(memory.handed_bytes(pipeline), self.settings)
        # Merging in turn makes tasks wait for each other, so it is for states that would take the tasks' room.
        if self.settings.local and (states := memory.state_bytes(pipeline)) > self.room * _STATES_FRACTION:
            in_turn = replace(pipeline, fan_in=2, merges_in_turn=True)
            if memory.state_bytes(in_turn) + self.settings.lanes * memory.handed_bytes(pipeline) < states:
                return in_turn
        return replace(pipeline, fan_in=fan_in)

    def _decoded(self, parts: Sequence[int]) -> Iterator[tuple[Reader, float]]:
        """Yield the bytes of its source that each sample stands for, if each axis is cut into so many parts."""
        for sample in self.samples:
            each = sample.decoded(self.cells, parts) if sample.reader in self.cached else sample.paid
            yield sample.reader, self.weight * each

    def _reading_seconds(self, parts: Sequence[int]) -> float:
        return sum(size * cost_model.read_byte(reader) for reader, size in self._decoded(parts))

    def _handover_seconds(self, parts: Sequence[int], crews: Sequence[int]) -> float:
        """Return the seconds that tasks spend taking parts of chunks from their crews, in place of decoding those."""
        return sum(
            (alone - together) / reuse.chunk_bytes(reader) * cost_model.BLOCK
            + min(alone - together, together) * cost_model.MEMORY_BYTE
            for (reader, alone), (_, together) in zip(self._decoded(parts), self._decoded(crews), strict=True)
        )

    def _axes_of_single_blocks(self) -> set[int]:
        """Return the axes along which a task takes one block, because Dask moves what it makes or needs as a whole."""
        settings, whole = self.settings, self.whole
        everywhere = set(range(len(self.cells)))
        held = [buffer for buffer in whole.reads if memory.may_be_held(buffer, self.placements, settings)]
        if not settings.block or sum(buffer.nbytes for buffer in held) > settings.share * _FETCHED_FRACTION:
            return everywhere
        if any(map(self._is_worth_going_to, held)):
            return everywhere
        return {
            axis
            for sink, target in self._held_targets()
            for axis, link in enumerate(sink.links)
            if (target in sink.arrays or link.axis not in sink.operator.axes) and not self._shares_chunks_along(axis)
        }

    def _is_worth_going_to(self, buffer: Buffer) -> bool:
        chunks = cell_count(self.placements[buffer].grid) if buffer in self.placements else 1
        return cost_model.is_worth_going_to(buffer.nbytes, chunks, math.prod(self.cells), self.settings)

    def _least_tasks(self) -> int:
        """Return how many tasks keep what each has on workers' disks small enough to move whole, or to do again."""
        settings, buffers = self.settings, (*self.whole.reads, *self.whole.writes)
        if not settings.spills_to_workers:
            return 0
        spilled = (one.nbytes for one in buffers if not memory.may_be_held(one, self.placements, settings))
        return math.ceil(max(spilled, default=0) / max(settings.share * _FETCHED_FRACTION, 1))

    def _held_targets(self) -> list[tuple[Sink, Buffer]]:
        return [
            (sink, buffer)
            for buffer, sink in self.whole.writes.items()
            if memory.may_be_held(buffer, self.placements, self.settings)
        ]

    def _best(self) -> _Option:
        """Return the quickest option. Of those that are about as quick, it is one that reads least."""
        single = self._axes_of_single_blocks()
        start = tuple([count if axis in single else 1 for axis, count in enumerate(self.cells)])
        work = self.work + self._reading_seconds(start)
        wanted = cost_model.wanted_tasks(work, self.settings, self.remote and bool(self.ahead))
        wanted = max(wanted, least := self._least_tasks())
        options = list(self._ever_finer(start, (), wanted))
        for crew in (crews := list(self._crews(start, wanted))):
            options += self._ever_finer(tuple(map(max, start, crew)), crew, wanted)
        if not (fitting := [option for option in options if option.seconds < math.inf]):
            return min(options, key=self._bytes_needed)
        fitting = [option for option in fitting if option.pipeline.tasks >= least] or fitting
        if crews:
            # An option that reads twice as much has to be twice as quick. Reading that takes less time than one pass
            # over the largest array in memory is not counted against it.
            slight = max(op.nbytes for op in self.whole.operators if not op.folds) * cost_model.MEMORY_BYTE
            fitting = _near_least(fitting, lambda option: option.seconds * max(option.reading, slight))
        fitting = _near_least(fitting, lambda option: option.seconds)
        fitting = [option for option in fitting if option.pipeline.tasks >= self.settings.workers] or fitting
        # Spare tasks shorten the tail by half of the variation at most, so they may add no more than that to reading.
        best = min(_near_least(fitting, lambda option: option.reading, cost_model.VARIATION / 2), key=_rank)
        if least or best.pipeline.crew or best.pipeline.tasks > self.settings.workers:
            return best
        # In a single round, tasks that do not shorten the longest only add borders.
        fewer = self._priced(_fewest_parts(best.parts, self.cells), (), wanted)
        return fewer if fewer.reading < best.reading and fewer.seconds <= best.seconds else best

    def _bytes_needed(self, option: _Option) -> int:
        return option.lane * option.pipeline.crew_size + memory.state_bytes(option.pipeline) // self.settings.hosts

    def _crews(self, start: Extents, wanted: int) -> Iterator[Extents]:
        """Yield crews of all the lanes, half of them and so on, each cut to hold little and keep its tasks even."""
        axes = [
            axis for axis, count in enumerate(start) if count < self.cells[axis] and self._shares_chunks_along(axis)
        ]
        # Reads ahead belong to one thread, and on a cluster Dask may part the tasks.
        are_plain = all(r.grain and not (r.cells or r.ahead_bytes) and r.device is HOST for r in self.cached)
        most = min(self.settings.lanes, wanted) if self.settings.local and are_plain and axes else 1
        could_save = self._reading_seconds(self.cells) > self._reading_seconds(start) * (1 + cost_model.VARIATION / 2)
        while most > 1 and could_save:
            shapes = _factorings(most, self.cells, axes)
            option = min((self._priced(tuple(map(max, start, crew)), crew, wanted) for crew in shapes), key=_rank)
            yield option.pipeline.crew
            most = option.pipeline.crew_size // 2

    def _ever_finer(self, parts: Extents, crew: Extents, wanted: int) -> Iterator[_Option]:
        """Yield options, each time cutting along the best axis, until the boxes fit and there are enough."""
        settings, cells = self.settings, self.cells
        workers = min(settings.workers, wanted)
        for axis in range(len(cells)):
            if axis not in self.reduced and not self._shares_chunks_along(axis):
                parts = _multiplied(parts, axis, -(-wanted // math.prod(parts)), cells)
        option = self._priced(parts, crew, wanted)
        yield option
        while True:
            parts, tasks = option.parts, math.prod(option.parts)
            is_short = tasks < wanted and (workers > 1 or settings.expected)
            axes = [axis for axis, count in enumerate(parts) if count < cells[axis]]
            if not axes or not (is_short or option.is_cramped):
                return
            factor = _least_factor(workers // math.gcd(workers, tasks)) if 4 * tasks < workers else 2
            steps = [self._priced(_multiplied(parts, axis, factor, cells), crew, wanted) for axis in axes]
            # Beside those come the cuts that give every worker as many tasks, which those steps may never reach.
            to_even = Fraction(-(-tasks // workers) * workers, tasks)
            evened = {_multiplied(parts, axis, to_even, cells) for axis in axes} - {o.parts for o in (option, *steps)}
            others = [self._priced(own, crew, wanted) for own in sorted(evened)]
            if not option.is_cramped and tasks >= workers:
                most = settings.room * settings.hosts * _STATES_FRACTION
                steps, others = ([o for o in own if memory.state_bytes(o.pipeline) <= most] for own in (steps, others))
            elif tasks >= wanted and not self._is_too_long(option.pipeline):
                steps = [finer for finer in steps if finer.lane < option.lane]
            yield from (*steps, *others)
            if not steps:
                return
            if option.is_cramped and not self._is_too_long(option.pipeline):
                option = min(steps, key=_rank)
            else:
                added = [(finer.work - option.work) / (math.prod(finer.parts) - tasks) for finer in steps]
                option = steps[added.index(min(added))]

    def _is_too_long(self, pipeline: Pipeline) -> bool:
        return bool(self.cached or self.ahead) and math.prod(memory.block_of(pipeline.shares)) > _MOST_LISTED_BLOCKS

    def _lanes(self, pipeline: Pipeline) -> tuple[int, int]:
        """Return how many tasks have room in one process, and the bytes of each."""
        box, crew = memory.block_of(pipeline.shares), pipeline.crew_size
        made = (memory.result_bytes(sink, to, memory.reach(pipeline, sink, box)) for sink, to in self._held_targets())
        lane = max(memory.lane_bytes(pipeline, self.placements, self.settings, self.block_bytes) + sum(made), 1)
        states = memory.state_bytes(pipeline) // self.settings.hosts
        lanes = max(min((self.room - states) // lane, self.settings.lanes) // crew, 1) * crew
        fits = lanes * lane + states <= self.settings.room
        return (lanes if fits else 0), lane

    def _priced(self, parts: Extents, crew: Extents, wanted: int) -> _Option:
        """Return the option for one way of cutting, which is worked out only once."""
        if (parts, crew) not in self.options:
            option = self._option(parts, pipeline := self._cut(parts, crew), wanted)
            # The estimate of a cache errs on the large side, so it is rehearsed where a smaller one might win.
            if (
                option.is_cramped
                and self.cached
                and math.prod(memory.block_of(pipeline.shares)) <= _MOST_REHEARSED_BLOCKS
            ):
                ideal = self._option(parts, replace(pipeline, cache_bytes=0), wanted)
                if ideal.seconds < option.seconds and not any(_is_as_good(o, ideal) for o in self.options.values()):
                    option = self._option(parts, reuse.rehearsed(pipeline), wanted)
            self.options[parts, crew] = option
        return self.options[parts, crew]

    def _option(self, parts: Extents, pipeline: Pipeline, wanted: int) -> _Option:
        settings, crew, size = self.settings, pipeline.crew, pipeline.crew_size
        (lanes, lane), tasks = self._lanes(pipeline), pipeline.tasks
        cuts = [own.cells for own in pipeline.shares]
        reading = self._reading_seconds(crews := reuse.apart(cuts, crew))
        work = self.work + reading + cost_model.merging_seconds(memory.merged_bytes(pipeline))
        work += math.prod(self.cells) * cost_model.BLOCK + (self._handover_seconds(cuts, crews) if crew else 0)
        if self._is_too_long(pipeline) or not lanes:
            return _Option(math.inf, 0, work, reading, lane, True, parts, pipeline)
        rounds = -(-math.prod(crews) // max(min(lanes * settings.hosts, settings.workers) // size, 1))
        longest = work * math.prod(memory.block_of(pipeline.shares)) / math.prod(self.cells)
        # A crew takes as long as its slowest task. Other tasks even each other out.
        seconds = longest * rounds if crew else max(work / tasks * rounds, longest)
        seconds += max(tasks - wanted, 0) * cost_model.task_seconds(settings)
        tail = longest * cost_model.VARIATION * (rounds if crew else 1)
        is_cramped = lanes < min(tasks, settings.lanes // size * size)
        return _Option(seconds, tail, work, reading, lane, is_cramped, parts, pipeline)


def _is_as_good(one: _Option, other: _Option) -> bool:
    """Return whether an option is about as quick as another, or quicker, and reads about as little."""
    margin = 1 + cost_model.VARIATION / 2
    return one.seconds <= other.seconds * margin and one.reading <= other.reading * margin


def _near_least(
    options: Sequence[_Option], cost: Callable[[_Option], float], margin: float = cost_model.VARIATION
) -> list[_Option]:
    """Return the options whose cost cannot be told from the least."""
    most = min(map(cost, options)) * (1 + margin)
    return [option for option in options if cost(option) <= most]


def _rank(option: _Option) -> tuple[float, int]:
    return option.seconds + option.tail, option.lane


def _factorings(most: int, cells: Sequence[int], axes: Sequence[int]) -> list[Extents]:
    """Return some ways to cut one or two axes into nearly `most` parts in all."""
    ones = (1,) * len(cells)
    found = {
        _multiplied(cut := _multiplied(ones, one, count, cells), other, most // cut[one], cells)
        for one, other in itertools.product(axes, repeat=2)
        for count in ((1,) if one == other else (2, math.isqrt(most), most))
    }
    return sorted(found - {ones})


def _even_shares(blocks: Cuts, parts: int, alignment: Cuts | None) -> Cuts:
    """Return cuts of the blocks' indices into nearly equal parts."""
    cells = blocks.cells
    if alignment is not None and parts <= alignment.cells < cells:
        starts = {blocks.locate(alignment.span(alignment.cells * part // parts).start) for part in range(parts)}
        edges = [*sorted(starts | {0}), cells]
    elif cells % parts == 0:
        return Cuts.regular(cells, cells // parts)
    else:
        edges = [cells * part // parts for part in range(parts + 1)]
    return Cuts.of_sizes([stop - start for start, stop in itertools.pairwise(edges)])


def _least_factor(number: int) -> int:
    return next((factor for factor in range(2, number + 1) if number % factor == 0), 2)


def _fewest_parts(parts: Extents, cells: Sequence[int]) -> Extents:
    """Return the fewest parts of which the largest is no larger."""
    widths = [-(-blocks // count) for count, blocks in zip(parts, cells, strict=True)]
    return tuple([-(-blocks // width) for width, blocks in zip(widths, cells, strict=True)])


def _multiplied(parts: Extents, axis: int, factor: int | Fraction, cells: Sequence[int]) -> Extents:
    """Return parts with `factor` times as many along one axis, or one for each block if that is fewer."""
    return tuple([min(int(count * factor), cells[axis]) if at == axis else count for at, count in enumerate(parts)])
