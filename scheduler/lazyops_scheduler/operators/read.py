"""Operators that pull from no other operator."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lazyops_scheduler.buffers import Buffer, Placement
from lazyops_scheduler.devices import HOST
from lazyops_scheduler.geometry.grids import Cuts, Extents, Hints, Region, extents, regular_grid, through, whole
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.base import Reader

_SHORT_ROW = 512
"""Bytes of a row in memory of which a part takes about as long to fetch as all."""


class Read(Operator):
    """A window of a source."""

    def __init__(self, reader: Reader, window: Region | None = None) -> None:
        self.reader = reader
        self.window = window
        self.label, self.device = reader.label, reader.device
        seen = window or whole(reader.shape)

        def cells(steps: Extents | None) -> Hints | None:
            grid = reader.cells or (steps and regular_grid(reader.shape, steps))
            return tuple(cuts.select(span) for cuts, span in zip(grid, seen, strict=True)) if grid else None

        super().__init__(extents(seen), reader.dtype, grain=cells(reader.grain))
        # Any part of an uncompressed chunk is cheap, but only a block within one chunk is read without a copy.
        self._cells = (not reader.decodes and cells(reader.chunks)) or self.grain

    def combined(self, alignments: Sequence[Hints]) -> Hints:
        return (None,) * len(self.shape)

    def preferred(self, alignment: Hints) -> Hints:
        if len(self.shape) > 1 and not any(self._cells) and 0 < self.shape[-1] * self.dtype.itemsize <= _SHORT_ROW:
            return (*self._cells[:-1], Cuts.whole(self.shape[-1]))
        return self._cells

    def located(self, region: Region) -> Region:
        """Return a region in the source's coordinates."""
        return through(self.window, region) if self.window else region

    @property
    def decoded(self) -> int:
        """The elements of the source that are in effect read for all of the window."""
        if self.window is None or self.reader.grain is None:
            return math.prod(self.shape)
        return math.prod(map(Cuts.covered, regular_grid(self.reader.shape, self.reader.grain), self.window))

    def compute(self, region: Region, context: Context) -> Block:
        return context.read(self.reader, self.located(region))

    def fill(self, region: Region, context: Context, out: Block) -> None:
        if self.device is HOST and self.reader.grain:
            context.read_into(self.reader, self.located(region), out)
        else:
            super().fill(region, context, out)

    def scratch(self, block: Extents) -> int:
        if self.window and any(span.step > 1 for span in self.window):
            return self.reader.strided_footprint(block, tuple(span.step for span in self.window))
        return self.reader.footprint(block)


class Load(Operator):
    """A window of a buffer.

    With a `placement`, which is known once the buffer's writer is planned, blocks follow its chunks.
    If those chunks `move` between processes, a task has to fetch the whole of each one that it touches.
    """

    label = "an earlier stage's result"

    def __init__(
        self, buffer: Buffer, window: Region | None = None, placement: Placement | None = None, move: bool = False
    ) -> None:
        self.buffer, self.window, self.placement, self.device = buffer, window, placement, buffer.device
        seen = window or whole(buffer.shape)
        self._cells: Hints | None = None
        if placement is not None and placement.place != "memory" and len(placement.grid) == len(seen):
            self._cells = tuple(cuts.select(span) for cuts, span in zip(placement.grid, seen, strict=True))
        super().__init__(extents(seen), buffer.dtype, grain=self._cells if move else None)

    def preferred(self, alignment: Hints) -> Hints:
        return self._cells or alignment

    def located(self, region: Region) -> Region:
        """Return a region in the buffer's coordinates."""
        return through(self.window, region) if self.window else region

    def compute(self, region: Region, context: Context) -> Block:
        return context.load(self.buffer, self.located(region))

    def scratch(self, block: Extents) -> int:
        own = (self.placement or Placement("spill")).touched(block) * self.dtype.itemsize
        if self.placement is None or not any(self.grain):
            return own
        counts = [-(-length // max(cuts.widest, 1)) for length, cuts in zip(block, self.grain, strict=True) if cuts]
        chunk = math.prod(cuts.widest for cuts in self.placement.grid) * self.dtype.itemsize
        return min(math.prod(counts) * chunk, self.buffer.nbytes) + own
