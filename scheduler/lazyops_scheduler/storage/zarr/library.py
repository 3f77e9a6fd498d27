"""Zarr arrays read and written by zarr-python, a bounded number of chunks at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from lazyops_scheduler.geometry.grids import (
    Cuts,
    Extents,
    Grid,
    Region,
    cell_region,
    extents,
    pieces,
    regular_grid,
    slices,
)
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.blocks import conformed, index_of, native, reporting, size_of
from lazyops_scheduler.storage.pages import return_free_memory
from lazyops_scheduler.storage.zarr.stores import label_of

_BYTES_AT_ONCE = 2**22
_CHUNKS_AT_ONCE = 16
_LIBRARY_STATE = 2**22


def bound_to(metadata: Any, place: Any, config: Any) -> Any:
    """Return a zarr.Array with the given metadata, whether or not the store holds that."""
    import zarr

    return zarr.Array(zarr.AsyncArray(metadata=metadata, store_path=place, config=config))


def file_grid(array: Any) -> Grid:
    """Return the grid whose cells are the store's objects: shards if there are any, or else chunks."""
    try:
        return regular_grid(array.shape, array.shards or array.chunks)
    except NotImplementedError:
        return tuple(Cuts.of_sizes(sizes) for sizes in array.write_chunk_sizes)


def chunk_extents(array: Any) -> Extents:
    """Return the extents of the chunks, or of the widest ones in an irregular grid."""
    try:
        return tuple(max(1, step) for step in array.chunks)
    except NotImplementedError:
        return tuple(max(1, cuts.widest) for cuts in file_grid(array))


def codec_name(array: Any) -> str | None:
    """Return the name of a zarr.Array's first compressor."""
    for codec in array.compressors:
        name = str(getattr(codec, "codec_id", None) or codec.to_dict()["name"]).removeprefix("numcodecs.")
        if name != "crc32c":
            return name
    return None


def config_of(array: Any) -> Any:
    """Return the runtime configuration of a zarr.Array, which only newer versions make public."""
    return array.config if hasattr(array, "config") else array._async_array._config


def _guarded(array: Any) -> Any:
    """Return the array, with its objects checked first if they are shards or Blosc is to decode them."""
    if not array.shards and not (array.compressors and "Blosc" in type(array.compressors[-1]).__name__):
        return array
    from zarr.storage import StorePath

    from lazyops_scheduler.storage.zarr.guards import BloscGuard, ShardGuard

    guard = ShardGuard if array.shards else BloscGuard
    return bound_to(array.metadata, StorePath(guard(array.store), array.path), config_of(array))


class LibraryChunks:
    """The chunks of any zarr.Array."""

    def __init__(self, array: Any) -> None:
        self._place = array.store_path
        self.array = _guarded(array)
        self.chunks = chunk_extents(array)
        self._dtype = native(array.dtype)
        self._grid = file_grid(array)
        self._file_size = size_of(tuple(map(max, self.chunks, (cuts.widest for cuts in self._grid))), self._dtype)
        files = math.prod(cuts.cells for cuts in self._grid)
        self._at_once = max(1, min(_CHUNKS_AT_ONCE, files, _BYTES_AT_ONCE // max(self._file_size, 1)))

    def _batches(self, region: Region) -> Iterator[tuple[Region, Region]]:
        """Yield the parts of a region that one call each should move, with their places in it."""
        merged, room = [], self._at_once
        for cuts, span in zip(reversed(self._grid), reversed(region), strict=True):
            factor = min(room, len(cuts.touched(span)))
            merged.append(cuts.merged(factor))
            room //= factor
        for _, _, place in pieces(tuple(reversed(merged)), region):
            yield tuple(span[at.start : at.stop] for span, at in zip(region, place, strict=True)), place

    def read(self, region: Region) -> Block:
        """Return a region."""
        result = None
        for part, place in self._batches(region):
            if extents(part) == extents(region):
                return conformed(self._read_batch(part), self._dtype)
            if result is None:
                result = np.empty(extents(region), self._dtype)
            result[index_of(place)] = self._read_batch(part)
        return np.empty(extents(region), self._dtype) if result is None else result

    def _read_batch(self, region: Region) -> Block:
        try:
            block = np.asarray(self.array[slices(region)], self.array.dtype)
        except Exception:
            # zarr-python does not say which chunk it could not read.
            for cell, part, _ in pieces(self._grid, region):
                alone = tuple(
                    span[at.start : at.stop : at.step]
                    for span, at in zip(cell_region(self._grid, cell), part, strict=True)
                )
                key = self.array.metadata.encode_chunk_key(cell)
                with reporting(f"read chunk {label_of(self._place / key)}"):
                    self.array[slices(alone)]
            with reporting(f"read {label_of(self._place)}"):
                raise
        self._tidy()
        return block

    def _tidy(self) -> None:
        # zarr-python decodes on threads of its own, and each would keep the large buffers that it has freed.
        if self._file_size >= _BYTES_AT_ONCE:
            return_free_memory()

    def write(self, region: Region, data: Block) -> None:
        """Store a region."""
        with reporting(f"write {label_of(self._place)}"):
            for part, place in self._batches(region):
                self.array[slices(part)] = data[index_of(place)]
                self._tidy()

    def _working_memory(self, copies: int) -> int:
        stages = len(self.array.filters) + len(self.array.compressors)
        held = self._at_once * self._file_size * (copies + stages)
        return held + min(_LIBRARY_STATE * self._at_once, 2**20 + held)

    def read_footprint(self, extents: Extents) -> int:
        """Return the most resident bytes of one read."""
        return size_of(extents, self._dtype) + self._working_memory(5)

    def write_footprint(self, *, merges: bool) -> int:
        """Return the most resident bytes of one write. `merges` is whether it may cover only part of an object."""
        return self._working_memory(6 if merges else 5)
