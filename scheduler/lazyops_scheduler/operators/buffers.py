"""Arrays that one stage writes and later stages read."""

from __future__ import annotations

import math
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from lazyops_scheduler.devices import HOST, Device
from lazyops_scheduler.errors import DTypeError, ShapeError
from lazyops_scheduler.geometry.grids import (
    Cell,
    Extents,
    Grid,
    Region,
    cell_region,
    extents,
    pieces,
    slices,
    subscript,
)
from lazyops_scheduler.operators import spill
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.storage.base import Reader
from lazyops_scheduler.storage.blocks import conformed

Place = Literal["memory", "spill", "workers"]
Key = Any
Holder = tuple[Key, int | None]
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
        self.device: Device = HOST
        """Whose arrays it takes and gives. Spill files are written and read through the host."""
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
        self.layer: Callable[[Sequence[Key]], Mapping[Key, Any]] | None = None
        """Gives the futures or the Dask graph behind some holders, if this plan does not make them."""
        self.foreign = False
        """Whether its chunks come from tasks that are not ours, and so have to be checked."""
        self.lease: spill.Folder | None = None
        """Spill files that have to last as long as it does."""
        self.supply: Callable[[Region], Block] | None = None
        """Reads, on the client, the cells of an array that workers cannot read for themselves."""

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"holders": {}, "layer": None, "supply": None, "lease": None}

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def memory(self) -> Block:
        """Return the array of a buffer that is kept in memory, allocating it on first use."""
        with _ALLOCATION:
            if self.array is None:
                self.array = self.device.empty(self.shape, self.dtype)
            return self.array

    def view(self, region: Region) -> Block | None:
        """Return memory that a kernel may fill instead of calling `write`."""
        return self.memory()[subscript(region)] if self.place == "memory" else None

    def write(self, region: Region, data: Block) -> Block | None:
        """Store one cell, or return the chunk if it is for Dask to hold."""
        if self.place == "workers":
            return self.device.owned(data)
        if self.place == "memory":
            with self.device.current():
                self.memory()[subscript(region)] = data
        else:
            cell = tuple(cuts.locate(span.start) for cuts, span in zip(self.grid, region, strict=True))
            spill.write_cell(self._files(), cell, self.device.download(data))
        return None

    def read(self, region: Region, chunks: Mapping[tuple[str, Cell], Block]) -> Block:
        """Return a non-empty region. `chunks` has those that Dask holds."""
        if self.place == "memory":
            return self.memory()[subscript(region)]
        if self.place == "spill":
            return self.device.upload(spill.read_region(self._files(), region))
        parts = [(self._chunk(cell, chunks)[subscript(part)], at) for cell, part, at in pieces(self.grid, region)]
        if len(parts) == 1:
            return parts[0][0]
        result = self.device.empty(extents(region), self.dtype)
        for part, at in parts:
            result[slices(at)] = part
        return result

    def _chunk(self, cell: Cell, chunks: Mapping[tuple[str, Cell], Block]) -> Block:
        chunk = chunks[self.name, cell]
        if self.foreign:
            if np.ma.is_masked(chunk):
                raise DTypeError(f"chunk {cell} of a dask array has masked elements, and lazyops arrays have no mask.")
            if np.shape(chunk) != (expected := extents(cell_region(self.grid, cell))):
                raise ShapeError(f"chunk {cell} of a dask array has shape {np.shape(chunk)} instead of {expected}.")
        if self.device is not HOST:
            return chunk
        chunk = np.asarray(chunk)
        if chunk.dtype != self.dtype and not np.can_cast(chunk.dtype, self.dtype, "same_kind"):
            raise DTypeError(f"chunk {cell} of a dask array has dtype {chunk.dtype} instead of {self.dtype}.")
        return conformed(chunk, self.dtype)  # Bytes that come off the network may lie at any address.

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

    def delete_files(self, share: int, shares: int) -> None:
        """Delete one of several equal shares of the spill files, ahead of `release`."""
        spill.remove_share(self._files(), share, shares)

    def release(self) -> None:
        """Free the memory or the files."""
        self.array = None
        if self.place == "spill" and self.folder:
            spill.remove(self._files())

    def _files(self) -> spill.Files:
        return spill.Files(self.folder, self.name, self.dtype, self.grid, self.tile or self.shape)


class Computed(dict[Key, Any]):
    """The futures, or the values, of the holders that an earlier run has left."""

    def __call__(self, keys: Sequence[Key]) -> Mapping[Key, Any]:
        return {key: self[key] for key in keys}


class BufferReader(Reader):
    """A buffer that an earlier run filled, as a source. The planner reads the buffer itself."""

    decodes = False

    def __init__(self, buffer: Buffer, label: str) -> None:
        self.buffer = buffer
        self.shape = buffer.shape
        self.dtype = buffer.dtype
        self.device = buffer.device
        self.label = label
        self.opaque = buffer.foreign

    def __getstate__(self) -> dict[str, Any]:
        # A buffer leaves these behind when it goes to a task, but a pickled array needs them.
        return self.__dict__ | {"chunks_at": (self.buffer.holders, self.buffer.layer)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state["buffer"].holders, state["buffer"].layer = state.pop("chunks_at")
        self.__dict__.update(state)

    def read(self, region: Region) -> Block:
        return self.buffer.read(region, {})

    def footprint(self, extents: Extents) -> int:
        return self.buffer.footprint(extents)
