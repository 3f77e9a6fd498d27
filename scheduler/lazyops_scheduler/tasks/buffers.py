"""Arrays that one stage writes and later stages read."""

from __future__ import annotations

import math
import threading
import uuid
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from lazyops_scheduler.grids import Cell, Extents, Grid, Region, extents, pieces, slices, subscript
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.storage.base import Reader
from lazyops_scheduler.tasks import spill

Place = Literal["memory", "spill", "workers"]
Holder = tuple[Any, int | None]
"""The Dask key that holds a chunk, and the chunk's position in that key's list, or None if it is the value itself."""

_ALLOCATION = threading.Lock()


class Buffer:
    """An array written one cell of its grid at a time.

    It is kept as one array in this process's "memory", in "spill" files, or by the "workers" as Dask keys.
    """

    def __init__(self, shape: Extents, dtype: DType) -> None:
        self.name = uuid.uuid4().hex
        self.shape = shape
        self.dtype = dtype
        self.grid: Grid = ()
        self.place: Place = "spill"
        self.kept = False
        """Whether it outlives the plan that writes it."""
        self.pinned = False
        """Whether it must be spilled even if it would fit elsewhere."""
        self.tile: Extents | None = None
        """The extents in which it will be read, so that spill files can hold each such part in one piece."""
        self.folder = ""
        self.array: Block | None = None
        self.holders: dict[Cell, Holder] = {}
        self.layer: Mapping[Any, Any] = {}
        """Whatever keeps the holders of an earlier run alive or computes them: futures, or a Dask graph."""
        self.supply: Callable[[Region], Block] | None = None
        """Reads, on the client, the cells of an array that workers cannot read for themselves."""

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"holders": {}, "layer": {}, "supply": None}

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def memory(self) -> Block:
        """Return the array of a buffer that is kept in memory, allocating it on first use."""
        with _ALLOCATION:
            if self.array is None:
                self.array = np.empty(self.shape, self.dtype)
            return self.array

    def view(self, region: Region) -> Block | None:
        """Return memory that a kernel may fill instead of calling `write`."""
        return self.memory()[subscript(region)] if self.place == "memory" else None

    def write(self, region: Region, data: Block) -> Block | None:
        """Store one cell, or return the chunk if it is for Dask to hold."""
        if self.place == "workers":
            return data if data.flags.owndata and data.flags.writeable else data.copy()
        if self.place == "memory":
            self.memory()[subscript(region)] = data
        else:
            cell = tuple(cuts.locate(span.start) for cuts, span in zip(self.grid, region, strict=True))
            spill.write_cell(self._files(), cell, data)
        return None

    def read(self, region: Region, chunks: Mapping[tuple[str, Cell], Block]) -> Block:
        """Return a non-empty region. `chunks` has those that Dask holds."""
        if self.place == "memory":
            return self.memory()[subscript(region)]
        if self.place == "spill":
            return spill.read_region(self._files(), region)
        parts = [
            (np.asarray(chunks[self.name, cell])[subscript(part)], at) for cell, part, at in pieces(self.grid, region)
        ]
        if len(parts) == 1:
            return parts[0][0]
        result = np.empty(extents(region), self.dtype)
        for part, at in parts:
            result[slices(at)] = part
        return result

    def footprint(self, block: Extents) -> int:
        """Return the most bytes that reading a block adds."""
        if self.place == "memory":
            return 0
        # A spilled block is assembled from one mapped cell at a time, of which only the block's reach is mapped.
        cell = [cuts.widest for cuts in self.grid] or list(block)
        mapped = math.prod(cell) if self.place == "spill" else 0
        if self.tile is not None and len(cell) == len(block):
            mapped = min(mapped, math.prod(min(n, max(t, b)) for n, t, b in zip(cell, self.tile, block, strict=True)))
        return (math.prod(block) + mapped) * self.dtype.itemsize

    def release(self) -> None:
        """Free the memory or the files."""
        self.array = None
        if self.place == "spill" and self.folder:
            spill.remove(self._files())

    def _files(self) -> spill.Files:
        return spill.Files(self.folder, self.name, self.dtype, self.grid, self.tile or self.shape)


class BufferReader(Reader):
    """A buffer that an earlier run filled, as a source. The planner reads the buffer itself."""

    decodes = False

    def __init__(self, buffer: Buffer, label: str) -> None:
        self.buffer = buffer
        self.shape = buffer.shape
        self.dtype = buffer.dtype
        self.label = label

    def read(self, region: Region) -> Block:
        return self.buffer.read(region, {})

    def footprint(self, extents: Extents) -> int:
        return self.buffer.footprint(extents)
