"""Arrays that one pipeline writes and others read."""

from __future__ import annotations

import math
import uuid
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from lazyops_scheduler.devices import HOST, Device
from lazyops_scheduler.geometry.grids import Extents, Grid
from lazyops_scheduler.program import DType

Place = Literal["memory", "spill", "workers", "block"]
"""One array in this process, files, chunks that Dask holds, or nowhere beyond the block that makes and uses a chunk."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """The name and type of an intermediate array. A plan says where it lives, and a run holds its contents."""

    shape: Extents
    dtype: DType
    device: Device = HOST
    """Whose arrays it takes and gives. Spill files are written and read through the host."""
    reason: str = ""
    """Why the plan stores it, unless it was asked for."""
    name: str = field(default_factory=lambda: uuid.uuid4().hex)
    chunks: Grid | None = None
    """The cells that are asked for one by one, in a graph that Dask may cull."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Buffer) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Placement(NamedTuple):
    """Where a buffer lives, and the chunks in which it is written."""

    place: Place
    grid: Grid = ()
    tile: Extents | None = None
    """The extents in which it will be read, so that spill files can hold each such part in one piece."""

    def touched(self, block: Extents) -> int:
        """Return the most elements that reading a block makes resident."""
        if self.place == "memory":
            return 0
        if self.place != "spill":
            return math.prod(block)
        # A spilled block is assembled from one mapped chunk at a time, of which only the block's reach is mapped.
        chunk = [cuts.widest for cuts in self.grid] or list(block)
        if len(chunk) != len(block):
            return math.prod(block) + math.prod(chunk)
        if self.tile is not None:
            chunk = [min(n, max(tile, length)) for n, tile, length in zip(chunk, self.tile, block, strict=True)]
        for axis, length in enumerate(block):
            chunk[axis] = min(chunk[axis], length)
            if chunk[axis] > 1:
                break
        return math.prod(block) + math.prod(chunk)
