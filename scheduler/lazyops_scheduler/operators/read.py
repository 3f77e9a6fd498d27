"""Operators that pull from no other operator."""

from __future__ import annotations

from collections.abc import Sequence

from lazyops_scheduler.geometry.grids import Extents, Hints, Region, extents, regular_grid, slices, whole
from lazyops_scheduler.operators.base import Context, Operator
from lazyops_scheduler.operators.buffers import Buffer
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.base import Reader


def through(window: Region, region: Region) -> Region:
    """Return a region of a window in the coordinates of the whole array."""
    return tuple([span[part] for span, part in zip(window, slices(region), strict=True)])


class Read(Operator):
    """A window of a source."""

    def __init__(self, reader: Reader, window: Region | None = None) -> None:
        self.reader = reader
        self.window = window
        self.label, self.device = reader.label, reader.device
        seen = window or whole(reader.shape)

        def cells(steps: Extents | None) -> Hints | None:
            if steps is None:
                return None
            return tuple(cuts.select(span) for cuts, span in zip(regular_grid(reader.shape, steps), seen, strict=True))

        super().__init__(extents(seen), reader.dtype, grain=cells(reader.grain))
        # Any part of an uncompressed chunk is cheap, but only a block within one chunk is read without a copy.
        self._cells = (not reader.decodes and cells(reader.chunks)) or self.grain
        self.cost = 10 if reader.decodes else 1

    def combined(self, alignments: Sequence[Hints]) -> Hints:
        return (None,) * len(self.shape)

    def preferred(self, alignment: Hints) -> Hints:
        return self._cells

    def compute(self, region: Region, context: Context) -> Block:
        return self.reader.read(through(self.window, region) if self.window else region)

    def scratch(self, block: Extents) -> int:
        if self.window and any(span.step > 1 for span in self.window):
            return self.reader.strided_footprint(block, tuple(span.step for span in self.window))
        return self.reader.footprint(block)

    def bytes_read(self, region: Region) -> int:
        """Return the bytes that reading a region takes from the source, once decoded."""
        if self.reader.grain is None or not self.reader.decodes:
            return self.bulk(extents(region)) * self.dtype.itemsize
        actual = through(self.window, region) if self.window else region
        grid = regular_grid(self.reader.shape, self.reader.grain)
        return (
            self.bulk(tuple(cuts.covered(span) for cuts, span in zip(grid, actual, strict=True))) * self.dtype.itemsize
        )


class Load(Operator):
    """A window of a buffer."""

    label = "an earlier stage's result"

    def __init__(self, buffer: Buffer, window: Region | None = None, alignment: Hints | None = None) -> None:
        self.buffer = buffer
        self.window = window
        super().__init__(extents(window) if window else buffer.shape, buffer.dtype)
        self._cells = alignment
        self.device = buffer.device

    def preferred(self, alignment: Hints) -> Hints:
        return self._cells or alignment

    def located(self, region: Region) -> Region:
        """Return a region in the buffer's coordinates."""
        return through(self.window, region) if self.window else region

    def compute(self, region: Region, context: Context) -> Block:
        return self.buffer.read(self.located(region), context.chunks)

    def scratch(self, block: Extents) -> int:
        return self.buffer.footprint(block)
