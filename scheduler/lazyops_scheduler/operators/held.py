"""Reading chunks that Dask holds and that this plan did not make: persisted, sent by the client, or a dask.array's."""

from __future__ import annotations

import math

from lazyops_scheduler.geometry.grids import Extents, Region, whole
from lazyops_scheduler.operators.buffers import Buffer
from lazyops_scheduler.operators.read import Load


class Fetch(Load):
    """A window of such a buffer. A worker has to fetch the whole of each chunk that a block touches."""

    label = "chunks held by Dask"

    def __init__(self, buffer: Buffer, window: Region | None, moves: bool) -> None:
        """`moves` is whether the chunks may be in another process."""
        seen = window or whole(buffer.shape)
        cells = tuple(cuts.select(span) for cuts, span in zip(buffer.grid, seen, strict=True))
        super().__init__(buffer, window, cells)
        if moves:
            self.grain = cells

    def scratch(self, block: Extents) -> int:
        if not any(self.grain):
            return super().scratch(block)
        counts = [-(-length // max(cuts.widest, 1)) for length, cuts in zip(block, self.grain, strict=True) if cuts]
        chunk = math.prod(cuts.widest for cuts in self.buffer.grid) * self.dtype.itemsize
        return min(math.prod(counts) * chunk, self.buffer.nbytes) + super().scratch(block)
