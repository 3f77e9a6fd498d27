"""The decoded chunks that one task keeps from one use to the next.

A task knows every region that it will read. So the first read of a chunk takes all that the task will want of it, and
each part is dropped after its last use: of a chunk that only a neighbour's halo still needs, only that edge stays.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazyops_scheduler.devices import HOST
from lazyops_scheduler.geometry.grids import (
    Cell,
    Cuts,
    Extents,
    Region,
    extents,
    overlap,
    placed,
    regular_grid,
    shifted,
    subscript,
    touched_cells,
    volume,
)
from lazyops_scheduler.plan.reads import Need
from lazyops_scheduler.program import Block
from lazyops_scheduler.runtime.crew import Crew
from lazyops_scheduler.storage.base import Reader
from lazyops_scheduler.storage.chunks import recycling

WORTH_TRIMMING = 0.75
"""What is still needed of a box is copied out once it is less than this fraction."""
_MOST_PIECES = 16
"""A box is split into a piece for each of its uses only once so few are left."""


@dataclass(eq=False)
class _Box:
    """What was read of some neighbouring chunks."""

    source: _Source
    chunks: list[Cell]
    pieces: dict[Region, Block | None]
    """The parts that are held, in the order of their uses. Those of a dry cache have no data."""

    @property
    def region(self) -> Region:
        """What the next use is served from."""
        return next(iter(self.pieces))

    @property
    def nbytes(self) -> int:
        return sum(map(volume, self.pieces)) * self.source.reader.dtype.itemsize

    def part(self, region: Region) -> Block:
        data = self.pieces[self.region]
        assert data is not None
        return data[subscript(tuple([shifted(a, -b.start) for a, b in zip(region, self.region, strict=True)]))]

    def keep(self, regions: Sequence[Region]) -> None:
        """Hold only some of its pieces, or parts of its first."""
        copy, dry = self.source.reader.device.copy, self.pieces[self.region] is None
        self.pieces = {
            region: self.pieces.get(region) if dry or region in self.pieces else copy(self.part(region))
            for region in regions
        }


class _Source:
    """The needs of a task for one source, in order, and the boxes that hold its chunks."""

    def __init__(self, reader: Reader, chunk: Extents, needs: Sequence[tuple[int, Region]]) -> None:
        self.reader, self.grid = reader, regular_grid(reader.shape, chunk)
        self.blocks = np.array([block for block, _ in needs])
        self.lows = np.array([[span[0] for span in region] for _, region in needs], np.int64)
        self.highs = np.array([[span[-1] + 1 for span in region] for _, region in needs], np.int64)
        self.boxes: dict[Cell, _Box] = {}

    def uses(self, bounds: Region, block: int) -> tuple[list[int], NDArray[Any], NDArray[Any]]:
        """Return the blocks that need part of some bounds from now on, and the corners of what each needs."""
        first = self.blocks.searchsorted(block)
        lows = np.maximum(self.lows[first:], [span.start for span in bounds])
        highs = np.minimum(self.highs[first:], [span.stop for span in bounds])
        met = (lows < highs).all(axis=1)
        return self.blocks[first:][met].tolist(), lows[met], highs[met]


class ChunkCache:
    """Serves the reads of a task whose needs, block by block, are known. It never holds more than `capacity` bytes.

    A `dry` one reads nothing, and only lists in `fetched` what it would have read.
    With a `crew`, in which its task has the number `task`, it takes from there the chunks that others need too.
    """

    def __init__(
        self,
        chunks: Mapping[Reader, Extents],
        needs: Iterable[Iterable[Need]],
        capacity: int,
        dry: bool = False,
        crew: Crew | None = None,
        task: int = 0,
    ) -> None:
        self._crew, self._task = crew, task
        listed: dict[Reader, list[tuple[int, Region]]] = {}
        for block, own in enumerate(needs):
            for reader, region in own:
                if reader in chunks:
                    listed.setdefault(reader, []).append((block, region))
        self._sources = {reader: _Source(reader, chunks[reader], own) for reader, own in listed.items()}
        self._capacity, self._room, self._dry, self._block = capacity, capacity, dry, 0
        self._due: dict[int, list[tuple[_Box, list[Region]]]] = {}
        """After each block, the boxes to trim, each with what to keep of it."""
        self.fetched: list[Need] = []

    def read(self, reader: Reader, region: Region, out: Block | None = None) -> Block | None:
        """Return a non-empty region of a source, or None if the cache is dry. It may take up the memory `out`."""
        parts = self._parts(self._sources[reader], region) if reader in self._sources else []
        if sum(volume(part) for _, part in parts) != volume(region):
            return self._fetch(reader, region)
        if self._dry:
            return None
        if len(parts) == 1:
            return parts[0][0].part(region)
        result = out
        if result is None:
            empty = functools.partial(recycling.empty, use="joining") if reader.device is HOST else reader.device.empty
            result = empty(extents(region), reader.dtype)
        for box, part in parts:
            result[subscript(tuple(map(placed, part, region)))] = box.part(part)
        return result

    @property
    def held(self) -> int:
        return self._capacity - self._room

    def next_block(self) -> None:
        """Move on, with only what later blocks need."""
        self.trim()
        if self._crew:
            self._crew.end_block(self._task, self._block)
        self._block += 1

    def trim(self) -> None:
        """Let go of what no later block needs."""
        for box, needed in self._due.pop(self._block, ()):
            self._room += box.nbytes
            box.keep(needed)
            self._room -= box.nbytes
            if not needed:
                for cell in box.chunks:
                    del box.source.boxes[cell]

    def _parts(self, source: _Source, region: Region) -> list[tuple[_Box, Region]]:
        """Return the boxes that hold parts of a region, with those parts, having read the chunks that were missing."""
        cells = list(touched_cells(source.grid, region))
        boxes = list(dict.fromkeys(filter(None, map(source.boxes.get, cells))))
        # Chunks of which only an edge is wanted now have other uses ahead, so they get boxes of their own.
        edges = list(map(_grazed, source.grid, region))
        missing: dict[tuple[int | None, ...], list[Cell]] = {}
        for cell in cells:
            if cell not in source.boxes:
                kind = tuple([index if index in own else None for index, own in zip(cell, edges, strict=True)])
                missing.setdefault((-1, *cell) if self._is_common(source, cell) else kind, []).append(cell)
        boxes += [self._load(source, chunks, region) for alike in missing.values() for chunks in _as_boxes(alike)]
        return [(box, part) for box in boxes if volume(part := tuple(map(overlap, region, box.region)))]

    def _is_common(self, source: _Source, cell: Cell) -> bool:
        return self._crew is not None and self._crew.is_claimed(self._task, (source.reader, cell))

    def _load(self, source: _Source, chunks: tuple[range, ...], wanted: Region) -> _Box:
        """Read what is wanted of some chunks, and what later blocks need of them if there is room to hold that."""
        bounds = tuple([cuts.covering(cells[0], cells[-1]) for cuts, cells in zip(source.grid, chunks, strict=True)])
        now = tuple([range(span[0], span[-1] + 1) for span in map(overlap, wanted, bounds)])
        blocks, lows, highs = source.uses(bounds, self._block)
        hull = now
        if blocks:
            ends = zip(lows.min(axis=0).tolist(), highs.max(axis=0).tolist(), now, strict=True)
            hull = tuple([range(min(low, span.start), max(high, span.stop)) for low, high, span in ends])
        box = _Box(source, list(itertools.product(*chunks)), {hull: None})
        if (len(blocks) <= 1 and hull == now) or not blocks or box.nbytes > self._room:
            hull = now
        else:
            self._hold(box, blocks, lows, highs)
        if self._crew and self._is_common(source, box.chunks[0]):
            box.pieces = {hull: self._crew.take(self._task, (source.reader, box.chunks[0]), hull)}
        else:
            box.pieces = {hull: self._fetch(source.reader, hull)}
        return box

    def _hold(self, box: _Box, uses: list[int], lows: NDArray[Any], highs: NDArray[Any]) -> None:
        """Keep a box, and note after which blocks it shrinks: to the hull of what is still needed, or to each need."""
        self._room -= box.nbytes
        box.source.boxes.update(dict.fromkeys(box.chunks, box))
        blocks, firsts = np.unique(uses, return_index=True)
        lows, highs = np.minimum.reduceat(lows, firsts), np.maximum.reduceat(highs, firsts)
        # For each use and those after it: the elements of their regions held apart, and of the hull of those regions.
        apart = np.cumsum((highs - lows).prod(axis=1)[::-1])[::-1].tolist()
        rest = np.minimum.accumulate(lows[::-1])[::-1], np.maximum.accumulate(highs[::-1])[::-1]
        together = (rest[1] - rest[0]).prod(axis=1).tolist()
        held, before, is_split = volume(box.region), self._block, False
        for use, block in enumerate(blocks.tolist()):
            if block != before:
                left = range(use, len(blocks))
                if is_split or (len(left) <= _MOST_PIECES and 2 * apart[use] < min(together[use], held)):
                    self._due.setdefault(before, []).append((box, [_region(lows, highs, later) for later in left]))
                    is_split = True
                elif together[use] < WORTH_TRIMMING * held:
                    self._due.setdefault(before, []).append((box, [_region(*rest, use)]))
                    held = together[use]
            before = block
        self._due.setdefault(before, []).append((box, []))

    def _fetch(self, reader: Reader, region: Region) -> Block | None:
        if not self._dry:
            return reader.read(region)
        self.fetched.append((reader, region))
        return None


def _region(lows: NDArray[Any], highs: NDArray[Any], index: int) -> Region:
    return tuple(map(range, lows[index].tolist(), highs[index].tolist()))


def _grazed(cuts: Cuts, span: range) -> list[int]:
    """Return the cells at the ends of a span of several, if it takes only a small part of them."""
    ends = cuts.locate(span[0]), cuts.locate(span[-1])
    return [end for end in ends if ends[0] != ends[1] and 4 * len(overlap(span, cuts.span(end))) < cuts.widest]


def _as_boxes(cells: Sequence[Cell]) -> Iterator[tuple[range, ...]]:
    """Yield a few boxes that together are exactly some cells, which are in C order."""
    hull = tuple([range(min(indices), max(indices) + 1) for indices in zip(*cells, strict=True)])
    if math.prod(map(len, hull)) == len(cells):
        yield hull
        return
    layers = [(index, [cell[1:] for cell in same]) for index, same in itertools.groupby(cells, lambda cell: cell[0])]
    # Neighbouring layers with the same cells make one run: along it, the index less the position stays the same.
    for (_, rest), run in itertools.groupby(enumerate(layers), lambda at: (at[1][0] - at[0], at[1][1])):
        indices = [index for _, (index, _) in run]
        yield from ((range(indices[0], indices[-1] + 1), *box) for box in _as_boxes(rest))
