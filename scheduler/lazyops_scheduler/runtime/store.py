"""The contents of a run's buffers."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lazyops_scheduler.buffers import Buffer, Placement
from lazyops_scheduler.devices import HOST
from lazyops_scheduler.errors import DTypeError, ShapeError
from lazyops_scheduler.geometry.grids import (
    Cell,
    Extents,
    Region,
    cell_region,
    extents,
    pieces,
    shifted,
    slices,
    subscript,
)
from lazyops_scheduler.program import Block
from lazyops_scheduler.runtime import spill
from lazyops_scheduler.runtime.cluster.cancelling import release_on_cancel
from lazyops_scheduler.runtime.scratch import Lease, Scratch
from lazyops_scheduler.storage.base import Reader
from lazyops_scheduler.storage.blocks import conformed

Key = Any
Chunk = tuple[str, Cell]
"""A buffer's name, and a cell of its grid."""
Holder = tuple[Key, bool]
"""The Dask key that holds a chunk, and whether its value is a mapping with the chunk in it rather than the chunk."""

_ALLOCATION = threading.Lock()


class Foreign(NamedTuple):
    """The tasks behind chunks that are not made by ours, and so have to be checked."""

    collections: tuple[Any, ...]
    """The dask arrays or Delayeds whose graphs have them."""
    tasks: Callable[[Sequence[Any], Sequence[Key]], Mapping[Key, Any]] | None
    """Gives the optimised graph that some keys of some such collections need."""
    new_axes: tuple[int, ...] = ()
    """The axes that its chunks lack, as planes lack that of their stack."""


class Part(NamedTuple):
    """A box of a chunk, which is all that a task was sent of it."""

    box: Region
    values: Block


class Contents:
    """What a buffer holds: an array, spill files in `scratch`, or the Dask keys in `holders`."""

    def __init__(self, buffer: Buffer, placement: Placement, scratch: Scratch | None = None) -> None:
        self.buffer, self.placement, self.scratch = buffer, placement, scratch
        self.overwrites = False
        """Whether its source may be overwritten from it, so that a task which runs again must not replace a file."""
        self.array: Block | None = None
        self.holders: dict[Cell, Holder] = {}
        self.layer: Computed | None = None
        """What stands for it in a later graph, if an earlier plan made it."""
        self.foreign: Foreign | None = None
        self.leases: Sequence[Lease] = ()
        """Spill files that have to last as long as it does."""
        self.supply: Callable[[Region], Block] | None = None
        """Reads, on the client, the chunks of an array that workers cannot read for themselves."""

    def __getstate__(self) -> dict[str, Any]:
        stripped: dict[str, Any] = {"holders": {}, "layer": None, "supply": None, "leases": ()}
        return self.__dict__ | stripped | {"foreign": self.foreign and Foreign((), None, self.foreign.new_axes)}

    @property
    def is_on_worker_disks(self) -> bool:
        return self.scratch is not None and self.scratch.in_results

    def memory(self) -> Block:
        """Return the array of a buffer that is kept in memory, allocating it on first use."""
        with _ALLOCATION:
            if self.array is None:
                self.array = self.buffer.device.empty(self.buffer.shape, self.buffer.dtype)
            return self.array

    def take(self) -> Block:
        """Return that array, and let go of it."""
        array, self.array = self.memory(), None
        return array

    def view(self, region: Region) -> Block | None:
        """Return memory that a kernel may fill instead of calling `write`."""
        return self.memory()[subscript(region)] if self.placement.place == "memory" else None

    def locate(self, region: Region) -> Chunk:
        """Return the chunk that covers a region."""
        cell = [cuts.locate(span.start) for cuts, span in zip(self.placement.grid, region, strict=True)]
        return self.buffer.name, tuple(cell)

    def write(self, region: Region, data: Block) -> None:
        """Store one chunk in memory or in a file."""
        device = self.buffer.device
        if self.placement.place == "memory":
            with device.current():
                self.memory()[subscript(region)] = data
        else:
            files = self._files()
            once = self.overwrites or not files.scratch.remote
            spill.write_cell(files, self.locate(region)[1], device.download(data), once)

    def read(self, region: Region, chunks: Mapping[Chunk, Block | Part], room: int = 0) -> Block:
        """Return a non-empty region. `chunks` has those that Dask holds, and requests for a spill may take `room`."""
        if self.placement.place == "memory":
            return self.memory()[subscript(region)]
        if self.placement.place == "spill":
            return self.buffer.device.upload(spill.read_region(self._files(), region, room))
        return self.assembled(region, chunks)

    def assembled(self, region: Region, chunks: Mapping[Chunk, Block | Part]) -> Block:
        """Return a non-empty region, cut from chunks that are at hand."""
        found = pieces(self.placement.grid, region)
        parts = [(self._part(cell, part, chunks), at) for cell, part, at in found]
        if len(parts) == 1:
            return parts[0][0]
        result = self.buffer.device.empty(extents(region), self.buffer.dtype)
        for part, at in parts:
            result[slices(at)] = part
        return result

    def _part(self, cell: Cell, part: Region, chunks: Mapping[Chunk, Block | Part]) -> Block:
        if isinstance(chunk := chunks[self.buffer.name, cell], Part):
            box, chunk = chunk
            assert all(span[0] in outer and span[-1] in outer for span, outer in zip(part, box, strict=True))
            part = tuple([shifted(span, -outer.start) for span, outer in zip(part, box, strict=True)])
        return self._checked(cell, chunk)[subscript(part)]

    def _checked(self, cell: Cell, chunk: Block) -> Block:
        dtype = self.buffer.dtype
        if self.foreign:
            if np.ma.is_masked(chunk):
                raise DTypeError(f"chunk {cell} of a dask array has masked elements, and its meta is not masked.")
            shape = extents(cell_region(self.placement.grid, cell))
            expected = tuple([length for axis, length in enumerate(shape) if axis not in self.foreign.new_axes])
            if np.shape(chunk) != expected:
                raise ShapeError(f"chunk {cell} of a dask array has shape {np.shape(chunk)} instead of {expected}.")
            chunk = np.reshape(chunk, shape) if self.foreign.new_axes else chunk
        if self.buffer.device is not HOST:
            return chunk
        chunk = np.asarray(chunk)
        if chunk.dtype != dtype and not np.can_cast(chunk.dtype, dtype, "same_kind"):
            raise DTypeError(f"chunk {cell} of a dask array has dtype {chunk.dtype} instead of {dtype}.")
        return conformed(chunk, dtype)  # Bytes that come off the network may lie at any address.

    def delete_files(self, share: int, shares: int) -> None:
        """Delete one of several equal shares of the spill files, ahead of `release`."""
        spill.remove(self._files(), share, shares)

    def release(self) -> None:
        """Free the memory or the files."""
        self.array = None
        if self.placement.place == "spill" and self.scratch is not None:
            spill.remove(self._files())

    def _files(self) -> spill.Files:
        buffer, (_, grid, tile) = self.buffer, self.placement
        assert self.scratch is not None
        return spill.Files(self.scratch, buffer.name, buffer.dtype, grid, tile or buffer.shape)


Store = dict[Buffer, Contents]


class Computed(NamedTuple):
    """What an earlier plan has left of a buffer, by key: futures, or without a cluster values."""

    held: Mapping[Key, Any]
    """Its holders, and the keys named below."""
    anchors: Mapping[Key, Any]
    """What keeps the spill files that it is in, or that making its chunks again would read."""
    barrier: Key = None
    """The end of the stage that spilled it."""
    check: Key = None
    """The task that raises if a source changed while it was made, where the client did not wait to see."""

    @property
    def futures(self) -> dict[Key, Any]:
        return {**self.held, **self.anchors}


class BufferReader(Reader):
    """A buffer that an earlier run filled, as a source. The planner loads the buffer itself."""

    decodes = False

    def __init__(self, contents: Contents, label: str) -> None:
        self.contents = contents
        self.shape, self.dtype, self.device = contents.buffer.shape, contents.buffer.dtype, contents.buffer.device
        self.label = label
        self.opaque = contents.foreign is not None

    def __getstate__(self) -> dict[str, Any]:
        # Contents leave these behind when they go to a task, but a pickled array needs them.
        return self.__dict__ | {"chunks_at": (self.contents.holders, self.contents.layer, self.contents.foreign)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        contents = state["contents"]
        contents.holders, contents.layer, contents.foreign = state.pop("chunks_at")
        self.__dict__.update(state)
        release_on_cancel(contents.layer.futures.values() if contents.layer else ())

    def read(self, region: Region) -> Block:
        return self.contents.read(region, {})

    def footprint(self, extents: Extents) -> int:
        return self.contents.placement.touched(extents) * self.dtype.itemsize
