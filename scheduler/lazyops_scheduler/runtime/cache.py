"""The decoded chunks that one task keeps from one use to the next.

A task knows every region that it will read. So the first read of a chunk takes all that the task will want of it, and
each part is dropped after its last use: of a chunk that only a neighbour's halo still needs, only that edge stays.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazyops_scheduler.geometry.grids import (
    Cell,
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
from lazyops_scheduler.storage.base import Reader

WORTH_TRIMMING = 0.75
"""What is still needed of a box is copied out once it is less than this fraction."""


@dataclass(eq=False)
class _Box:
    """What was read of some neighbouring chunks."""

    source: _Source
    chunks: list[Cell]
    region: Region
    data: Block | None

    @property
    def nbytes(self) -> int:
        return volume(self.region) * self.source.reader.dtype.itemsize

    def part(self, region: Region) -> Block:
        assert self.data is not None
        return self.data[subscript(tuple([shifted(a, -b.start) for a, b in zip(region, self.region, strict=True)]))]


class _Source:
    """The needs of a task for one source, in order, and the boxes that hold its chunks."""

    def __init__(self, reader: Reader, chunk: Extents, needs: Sequence[tuple[int, Region]]) -> None:
        self.reader, self.grid = reader, regular_grid(reader.shape, chunk)
        self.blocks = np.array([block for block, _ in needs])
        self.lows = np.array([[span[0] for span in region] for _, region in needs], np.int64)
        self.highs = np.array([[span[-1] + 1 for span in region] for _, region in needs], np.int64)
        self.boxes: dict[Cell, _Box] = {}

    def uses(self, bounds: Region, block: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Return the blocks that need part of some bounds from now on, and the corners of the need from each on."""
        first = self.blocks.searchsorted(block)
        lows = np.maximum(self.lows[first:], [span.start for span in bounds])
        highs = np.minimum(self.highs[first:], [span.stop for span in bounds])
        met = (lows < highs).all(axis=1)
        lows, highs = np.minimum.accumulate(lows[met][::-1])[::-1], np.maximum.accumulate(highs[met][::-1])[::-1]
        return self.blocks[first:][met], lows, highs


class ChunkCache:
    """Serves the reads of a task whose needs, block by block, are known. It never holds more than `capacity` bytes.

    A `dry` one reads nothing, and only lists in `fetched` what it would have read.
    """

    def __init__(
        self, chunks: Mapping[Reader, Extents], needs: Iterable[Iterable[Need]], capacity: int, dry: bool = False
    ) -> None:
        listed: dict[Reader, list[tuple[int, Region]]] = {}
        for block, own in enumerate(needs):
            for reader, region in own:
                if reader in chunks:
                    listed.setdefault(reader, []).append((block, region))
        self._sources = {reader: _Source(reader, chunks[reader], own) for reader, own in listed.items()}
        self._room, self._dry, self._block = capacity, dry, 0
        self._due: dict[int, list[tuple[_Box, Region | None]]] = {}
        """After each block, the boxes to trim to a region, or to drop."""
        self.fetched: list[Need] = []

    def read(self, reader: Reader, region: Region) -> Block | None:
        """Return a non-empty region of a source, or None if the cache is dry."""
        parts = self._parts(self._sources[reader], region) if reader in self._sources else []
        if sum(volume(part) for _, part in parts) != volume(region):
            return self._fetch(reader, region)
        if self._dry:
            return None
        if len(parts) == 1:
            return parts[0][0].part(region)
        result = reader.device.empty(extents(region), reader.dtype)
        for box, part in parts:
            result[subscript(tuple(map(placed, part, region)))] = box.part(part)
        return result

    def next_block(self) -> None:
        """Let go of what no later block needs."""
        for box, needed in self._due.pop(self._block, ()):
            self._room += box.nbytes
            if needed is None:
                for cell in box.chunks:
                    del box.source.boxes[cell]
                continue
            box.data = None if box.data is None else box.source.reader.device.copy(box.part(needed))
            box.region = needed
            self._room -= box.nbytes
        self._block += 1

    def _parts(self, source: _Source, region: Region) -> list[tuple[_Box, Region]]:
        """Return the boxes that hold parts of a region, with those parts, having read the chunks that were missing."""
        cells = list(touched_cells(source.grid, region))
        boxes = list(dict.fromkeys(filter(None, map(source.boxes.get, cells))))
        for chunks in _as_boxes([cell for cell in cells if cell not in source.boxes]):
            boxes.append(self._load(source, chunks, region))
        return [(box, part) for box in boxes if volume(part := tuple(map(overlap, region, box.region)))]

    def _load(self, source: _Source, chunks: tuple[range, ...], wanted: Region) -> _Box:
        bounds = tuple(
            [range(cuts.span(r[0]).start, cuts.span(r[-1]).stop) for cuts, r in zip(source.grid, chunks, strict=True)]
        )
        now = tuple([range(span[0], span[-1] + 1) for span in map(overlap, wanted, bounds)])
        blocks, lows, highs = source.uses(bounds, self._block)
        box = _Box(source, list(itertools.product(*chunks)), now, None)
        if len(blocks):
            box.region = tuple(
                [range(min(a, s.start), max(b, s.stop)) for a, b, s in zip(*_row(lows, highs, 0), now, strict=True)]
            )
        if (len(blocks) <= 1 and box.region == now) or not len(blocks) or box.nbytes > self._room:
            box.region = now
        else:
            self._hold(box, blocks, lows, highs)
        box.data = self._fetch(source.reader, box.region)
        return box

    def _hold(self, box: _Box, blocks: NDArray[Any], lows: NDArray[Any], highs: NDArray[Any]) -> None:
        self._room -= box.nbytes
        box.source.boxes.update(dict.fromkeys(box.chunks, box))
        held, before = volume(box.region), self._block
        for use, (block, size) in enumerate(zip(blocks.tolist(), (highs - lows).prod(axis=1).tolist(), strict=True)):
            if block != before and size < WORTH_TRIMMING * held:
                self._due.setdefault(before, []).append((box, tuple(map(range, *_row(lows, highs, use)))))
                held = size
            before = block
        self._due.setdefault(before, []).append((box, None))

    def _fetch(self, reader: Reader, region: Region) -> Block | None:
        if not self._dry:
            return reader.read(region)
        self.fetched.append((reader, region))
        return None


def _row(lows: NDArray[Any], highs: NDArray[Any], index: int) -> tuple[list[int], list[int]]:
    return lows[index].tolist(), highs[index].tolist()


def _as_boxes(cells: Sequence[Cell]) -> Iterator[tuple[range, ...]]:
    """Yield a few boxes that together are exactly some cells, which are in C order."""
    if not cells:
        return
    hull = tuple([range(min(indices), max(indices) + 1) for indices in zip(*cells, strict=True)])
    if math.prod(map(len, hull)) == len(cells):
        yield hull
        return
    layers = [(index, [cell[1:] for cell in same]) for index, same in itertools.groupby(cells, lambda cell: cell[0])]
    for (_, rest), run in itertools.groupby(enumerate(layers), lambda at: (at[1][0] - at[0], at[1][1])):
        indices = [index for _, (index, _) in run]
        yield from ((range(indices[0], indices[-1] + 1), *box) for box in _as_boxes(rest))
