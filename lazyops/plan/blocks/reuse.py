"""Which stored chunks the blocks of a pipeline have in common: what a cache would save, and what it would hold."""

from __future__ import annotations

import itertools
import math
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lazyops.plan.blocks.traffic import pulls, sample, spread_out
from lazyops_scheduler.geometry.flat import unravel
from lazyops_scheduler.geometry.grids import Cell, Extents, Region, cell_count, cell_region, regular_grid, volume
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.calls import BlockCall
from lazyops_scheduler.operators.fused import Fused
from lazyops_scheduler.operators.read import Read
from lazyops_scheduler.plan.pipelines import Cells, Pipeline
from lazyops_scheduler.plan.reads import Need, needs_of
from lazyops_scheduler.runtime.cache import WORTH_TRIMMING, ChunkCache
from lazyops_scheduler.storage import Reader

_SAMPLED_BLOCKS = 3
_MOST_UNION_CELLS = 2**20
"""`_union` marks a grid made of all the boxes' edges. If that is larger than this, it adds up the boxes instead."""
_COUNTED_BLOCKS = 2048
"""`bytes_read` goes through about this many blocks, so it is exact for a pipeline that has no more."""

_MOST_REHEARSED = 256
_REHEARSED: dict[object, tuple[int, int]] = {}
"""The outcomes of recent dry runs, since the candidates of one plan try the same walks again and again."""

Needs = dict[Reader, list[Region]]
"""The regions that are read of each source that decodes."""


@dataclass(frozen=True)
class Reuse:
    """How one sampled block reads one source that decodes."""

    reader: Reader
    number: int
    """Which of the sampled blocks it is."""
    paid: float
    """The bytes that its reads decode, one by one."""
    distinct: int
    """The bytes of the chunks that they touch."""
    spread: tuple[float, ...]
    """For each axis, how many blocks along it touch each of those chunks."""
    carried: tuple[int, ...]
    """For each axis, the bytes of those chunks that the blocks further along it need."""
    widening: tuple[float, ...]
    """For each axis, how many times more of those chunks all the blocks along it need than it does itself."""
    extents: Extents
    """The extents of the largest region that it reads."""

    @property
    def repeats(self) -> bool:
        return self.paid > self.distinct or max(self.spread, default=1) > 1

    def decoded(self, cells: Sequence[int], parts: Sequence[int]) -> float:
        """Return this block's share of the bytes decoded, if each axis is cut into parts and each task has a cache."""
        return self.distinct * math.prod(
            (1 + (count - 1) / (most - 1) * (spread - 1)) / spread
            for spread, most, count in zip(self.spread, cells, parts, strict=True)
            if most > 1
        )

    def further_pieces(self, cells: Sequence[int]) -> float:
        """Return how many parts of chunks a cache hands this block, beyond its share of one for each chunk."""
        return max(self.paid - self.decoded(cells, [1] * len(cells)), 0) / max(chunk_bytes(self.reader), 1)

    def held(self, share: Sequence[int], order: Sequence[int]) -> int:
        """Return the bytes that the cache holds in a task that walks a box of so many blocks."""
        carried, inner = 0.0, 1
        fractions = [min(blocks / widening, 1) for blocks, widening in zip(share, self.widening, strict=True)]
        for axis in reversed(order):
            carried += self.carried[axis] * fractions[axis] * inner if share[axis] > 1 else 0
            inner *= share[axis]
        return min(math.ceil(self.distinct * math.prod(fractions) + carried / WORTH_TRIMMING), self._source_bytes)

    def common(self, cells: Sequence[int], share: Sequence[int], order: Sequence[int], crew: Sequence[int]) -> int:
        """Return the bytes that a crew holds: a chunk for each task to decode, and the borders between their boxes.

        One task begins at a border and the other ends there, so it is held for a whole walk along its axis.
        """
        size, borders, inner = math.prod(crew), 0.0, 1.0
        for axis in reversed(order):
            if (spread := self.spread[axis]) < cells[axis]:  # Otherwise all need the same chunks at the same time.
                borders += min(spread - 1, 1) * inner * (size - size // crew[axis])
            inner *= max(min(share[axis] + spread - 1, cells[axis]) / spread, 1)
        return min(size * chunk_bytes(self.reader) + math.ceil(borders * self.distinct), self._source_bytes)

    @property
    def _source_bytes(self) -> int:
        return math.prod(self.reader.shape) * self.reader.dtype.itemsize


def chunk_bytes(reader: Reader) -> int:
    """Return the bytes of one decoded chunk."""
    return math.prod(map(min, reader.grain or reader.shape, reader.shape)) * reader.dtype.itemsize


def apart(parts: Sequence[int], crew: Sequence[int]) -> list[int]:
    """Return how many crews lie along each axis that is cut into so many parts."""
    return [-(-count // together) for count, together in itertools.zip_longest(parts, crew, fillvalue=1)]


def measure(pipeline: Pipeline) -> tuple[list[Reuse], float]:
    """Return how a few blocks read each source that decodes, and how many blocks each stands for."""
    cells, weight = sample(pipeline.blocks, _SAMPLED_BLOCKS)
    found = []
    for number, cell in enumerate(cells):
        work = pipeline.within(cell_region(pipeline.blocks, cell))
        own = _needs(pipeline, work)
        chunks = {reader: [_rounded(reader, region) for region in regions] for reader, regions in own.items()}
        sizes = {reader: _union(boxes) for reader, boxes in chunks.items()}
        along = [_along(pipeline, cell, axis, own, chunks, sizes) for axis in range(len(cell))]
        for reader, paid in _paid(pipeline, work).items():
            if not reader.decodes:
                continue
            itemsize, size = reader.dtype.itemsize, sizes.get(reader, 0)
            spread = tuple(1 + shared[reader] / max(size, 1) for shared, _, _ in along)
            carried = tuple(later[reader] * itemsize for _, later, _ in along)
            widening = tuple(wider.get(reader, 1) for _, _, wider in along)
            largest = tuple(map(len, max(own.get(reader, [()]), key=volume)))
            found.append(Reuse(reader, number, paid, size * itemsize or int(paid), spread, carried, widening, largest))
    return found, weight


def rehearsed(pipeline: Pipeline) -> Pipeline:
    """Return a pipeline with the cache that one of its largest tasks would really fill, going by a dry run of it."""
    middle_first = sorted(spread_out(pipeline.tasks, 16)[0], key=lambda task: abs(2 * task - pipeline.tasks))
    task = max(middle_first, key=lambda task: volume(pipeline.share(task)))
    first = _needs(pipeline, next(pipeline.walk(task), []))
    reads = tuple((reader.shape, reader.dtype, pipeline.cached.get(reader), *own) for reader, own in first.items())
    key = reads, pipeline.blocks, pipeline.share(task), pipeline.order, tuple(sink.grid for sink in pipeline.sinks)
    if (found := _REHEARSED.get(key)) is None:
        if len(_REHEARSED) > _MOST_REHEARSED:
            _REHEARSED.clear()
        found = _REHEARSED[key] = _cache_bytes(pipeline, task)
    peak, carried = found
    call = _only_call(pipeline)
    return replace(pipeline, cache_bytes=peak, released_bytes=min(peak - carried, call.largest) if call else 0)


def _cache_bytes(pipeline: Pipeline, task: int) -> tuple[int, int]:
    """Return the most that a task's cache holds during a block, and between two."""

    def listed(in_pieces: bool) -> Iterator[list[Need]]:
        for work in pipeline.walk(task):
            yield [(reader, region) for reader, own in _needs(pipeline, work, in_pieces).items() for region in own]

    cache, peak, carried = ChunkCache(pipeline.cached, listed(in_pieces=False), sys.maxsize, dry=True), 0, 0
    for block in listed(in_pieces=True):
        for need in block:
            cache.read(*need)
        peak = max(peak, cache.held)
        cache.next_block()
        carried = max(carried, cache.held)
    return peak, carried


def _only_call(pipeline: Pipeline) -> BlockCall | None:
    """Return the call of a user's function after which a block reads nothing more, if there is one."""
    root = pipeline.sinks[0].operator
    call = root.inputs[0] if isinstance(root, Fused) and len(root.inputs) == 1 else root
    return call if len(pipeline.sinks) == 1 and isinstance(call, BlockCall) else None


def remaining(pipeline: Pipeline) -> dict[Reader, float]:
    """Return, for each source that the pipeline caches, the fraction of its decoding that is left."""
    samples = measure(pipeline)[0] if pipeline.cached else []
    cells, parts = ([cuts.cells for cuts in grid] for grid in (pipeline.blocks, pipeline.shares))
    crews, fractions = apart(parts, pipeline.crew), {}
    for reader in pipeline.cached:
        own = [one for one in samples if one.reader is reader] or samples
        fractions[reader] = sum(one.decoded(cells, crews) for one in own) / max(sum(one.paid for one in own), 1)
    return fractions


def _along(
    pipeline: Pipeline, cell: Cell, axis: int, own: Needs, chunks: Needs, sizes: dict[Reader, int]
) -> tuple[Counter[Reader], Counter[Reader], dict[Reader, float]]:
    """Compare a block with the others along one axis.

    Return three things for each source: the elements of this block's chunks that the others touch, summed over them;
    the elements of those chunks that later blocks need; and `Reuse.widening`.
    """

    def within(reader: Reader, regions: Sequence[Region]) -> int:
        """Return how many elements of this block's chunks lie in the bounding box of some regions."""
        hull = [_hull(regions)]
        return sizes[reader] + _union(hull) - _union([*chunks[reader], *hull])

    every: Needs = {}
    shared: Counter[Reader] = Counter()
    later: Needs = {}
    for direction, room in ((1, pipeline.blocks[axis].cells - 1 - cell[axis]), (-1, cell[axis])):
        distance = 0
        while distance < room:
            step = min(1 + distance // 2, room - distance)  # Far neighbours are sampled.
            distance += step
            other = (*cell[:axis], cell[axis] + direction * distance, *cell[axis + 1 :])
            met = False
            for reader, regions in _needs(pipeline, pipeline.within(cell_region(pipeline.blocks, other))).items():
                if reader in chunks:
                    theirs = [_rounded(reader, region) for region in regions]
                    if common := sizes[reader] + _union(theirs) - _union([*chunks[reader], *theirs]):
                        shared[reader], met = shared[reader] + common * step, True
                        later.setdefault(reader, []).extend(regions if direction > 0 else ())
                        every.setdefault(reader, [*own[reader]]).extend(regions)
            if not met:
                break
    carried = Counter({reader: within(reader, regions) for reader, regions in later.items() if regions})
    return shared, carried, {r: within(r, regions) / max(within(r, own[r]), 1) for r, regions in every.items()}


def _needs(pipeline: Pipeline, work: Iterable[tuple[int, Cells]], in_pieces: bool = False) -> Needs:
    found: Needs = {}
    for number, cells in work:
        sink = pipeline.sinks[number]
        for reader, region in needs_of(sink.operator, sink.covering(cells), in_pieces):
            if reader.decodes:
                found.setdefault(reader, []).append(region)
    return found


def _some_cells(
    pipeline: Pipeline, work: Iterable[tuple[int, Cells]], most: int
) -> Iterator[tuple[Operator, Region, float]]:
    """Yield up to `most` of the cells that each sink makes in a block, each with how many it stands for."""
    for number, cells in work:
        sink, counts = pipeline.sinks[number], list(map(len, cells))
        chosen, weight = spread_out(math.prod(counts), most)
        for places in (unravel(place, counts) for place in chosen):
            cell = tuple([own[place] for own, place in zip(cells, places, strict=True)])
            yield sink.operator, cell_region(sink.grid, cell), weight


def _paid(
    pipeline: Pipeline, work: Iterable[tuple[int, Cells]], pieces: int = 4, exact: bool = False
) -> dict[Reader, float]:
    """Return the bytes that the reads of one block take from each source, with no cache.

    Unless it is to be `exact`, a part of a chunk of an unknown kind of source counts as all of it, which it may cost.
    """
    paid: dict[Reader, float] = {}
    for root, region, each in _some_cells(pipeline, work, 4 * pieces):
        for operator, part, weight in pulls(root, region, pieces, exact):
            if isinstance(operator, Read):
                reader, located = operator.reader, operator.located(part)
                size = reader.bytes_read(located) if exact else _decoded(reader, located) * reader.dtype.itemsize
                paid[reader] = paid.get(reader, 0) + size * weight * each
    return paid


def _decoded(reader: Reader, region: Region) -> int:
    if reader.grain is None or not reader.decodes:
        return volume(region)
    grid = regular_grid(reader.shape, reader.grain)
    return math.prod(cuts.covered(span) for cuts, span in zip(grid, region, strict=True))


def _rounded(reader: Reader, region: Region) -> Region:
    """Return the smallest box of whole chunks that holds a region, or a box of that size if it skips chunks."""
    found = []
    for span, step, length in zip(region, reader.grain or (1,) * len(region), reader.shape, strict=True):
        start = span[0] // step * step
        skips_chunks = span.step > step
        stop = start + len(span) * step if skips_chunks else (span[-1] // step + 1) * step
        found.append(range(start, min(stop, length)))
    return tuple(found)


def _hull(regions: Sequence[Region]) -> Region:
    """Return the bounding box of some regions."""
    return tuple(range(min(s[0] for s in spans), max(s[-1] for s in spans) + 1) for spans in zip(*regions, strict=True))


def _union(boxes: Iterable[Region]) -> int:
    """Return how many elements lie in any of some boxes."""
    distinct = set(boxes)
    if len(distinct) == 1:
        return volume(distinct.pop())
    edges = [
        sorted({end for span in spans for end in (span.start, span.stop)}) for spans in zip(*distinct, strict=True)
    ]
    if not edges or math.prod(map(len, edges)) > _MOST_UNION_CELLS:
        return sum(map(volume, distinct))
    places = [{edge: place for place, edge in enumerate(own)} for own in edges]
    covered = np.zeros([len(own) - 1 for own in edges])
    for box in distinct:
        covered[tuple([slice(at[span.start], at[span.stop]) for at, span in zip(places, box, strict=True)])] = 1
    for own in reversed(edges):
        covered = (covered * np.diff(np.array(own, float))).sum(axis=-1)
    return int(covered)


def bytes_read(pipeline: Pipeline) -> int:
    """Return the bytes that a pipeline takes from its sources, once decoded, counted block by block."""
    if not any(isinstance(operator, Read) for operator in pipeline.operators):
        return 0
    cells, weight = sample(
        pipeline.blocks, _COUNTED_BLOCKS // 8 if cell_count(pipeline.blocks) > _COUNTED_BLOCKS else _COUNTED_BLOCKS
    )
    total = 0.0
    for cell in cells:
        work = pipeline.within(cell_region(pipeline.blocks, cell))
        announced = _needs(pipeline, work).keys() & pipeline.cached.keys() if pipeline.cached else ()
        paid = _paid(pipeline, work, max(_COUNTED_BLOCKS // len(cells), 4), exact=True)
        total += weight * sum(size for reader, size in paid.items() if reader not in announced)
    if pipeline.cached:
        each = cell_count(pipeline.blocks) / len(pipeline.crews)
        crews, weight = spread_out(len(pipeline.crews), max(math.ceil(_COUNTED_BLOCKS / each), 2))
        total += weight * sum(_cached_bytes(pipeline, pipeline.crews[crew]) for crew in crews)
    return round(total)


def _cached_bytes(pipeline: Pipeline, crew: Sequence[int]) -> int:
    chunks: Needs = {}
    walked: Iterable[list[tuple[int, Cells]]] = (work for task in crew for work in pipeline.walk(task))
    if len(crew) > 1 and len(crew) * volume(pipeline.share(crew[0])) > _COUNTED_BLOCKS:
        walked = [pipeline.within(pipeline.box(_hull([pipeline.share(task) for task in crew])))]
    for work in walked:
        for reader, regions in _needs(pipeline, work).items():
            if reader in pipeline.cached:
                chunks.setdefault(reader, []).extend(_rounded(reader, region) for region in regions)
    return sum(_union(boxes) * reader.dtype.itemsize for reader, boxes in chunks.items())
