"""Zarr arrays read and written by zarr-python, a bounded number of chunks at a time."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from lazyops_scheduler.geometry.grids import (
    Cell,
    Cuts,
    Extents,
    Grid,
    Region,
    cell_count,
    extents,
    pieces,
    portions,
    regular_grid,
    slices,
    subscript,
    through,
    touched_cells,
)
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.blocks import conformed, native, reporting, size_of
from lazyops_scheduler.storage.chunks.codecs import ChunkCodec
from lazyops_scheduler.storage.chunks.fetching import Fetcher
from lazyops_scheduler.storage.chunks.index import ChunkIndex
from lazyops_scheduler.storage.chunks.pages import return_free_memory, write_all
from lazyops_scheduler.storage.chunks.raw import RawArray
from lazyops_scheduler.storage.chunks.versions import file_version, note_version
from lazyops_scheduler.storage.formats.zarr.chunk_writes import replace_chunk
from lazyops_scheduler.storage.formats.zarr.internals import config_of, host_buffers
from lazyops_scheduler.storage.formats.zarr.stores import folder_of, label_of
from lazyops_scheduler.storage.paths import path_of_key
from lazyops_scheduler.storage.transport.objects import Objects
from lazyops_scheduler.storage.transport.transports import Answer
from lazyops_scheduler.storage.transport.uploads import REQUEST_STATE, uploading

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


def retrying(place: Any, array: Objects | None = None) -> Any:
    """Return the StorePath through which zarr-python should reach a place, which may be that of an `array`."""
    from zarr.storage import StorePath

    from lazyops_scheduler.storage.formats.zarr.guards import RetryingStore

    return place if folder_of(place) else StorePath(RetryingStore(place.store, array), place.path)


def _is_sharded(array: Any) -> bool:
    return any("Sharding" in type(codec).__name__ for codec in getattr(array.metadata, "codecs", ()))


def _guarded(array: Any, place: Any) -> Any:
    """Return the array at another place, with its objects checked first if they are shards or are Blosc's to decode."""
    from zarr.storage import StorePath

    from lazyops_scheduler.storage.formats.zarr.guards import BloscGuard, ShardGuard

    if _is_sharded(array):
        place = StorePath(ShardGuard(place.store), place.path)
    elif array.compressors and "Blosc" in type(array.compressors[-1]).__name__:
        place = StorePath(BloscGuard(place.store), place.path)
    return bound_to(array.metadata, place, config_of(array))


class _ObjectIndex(ChunkIndex):
    """Objects of about some size, which are fetched for zarr-python to decode."""

    def __init__(self, metadata: Any, grid: Grid, size: int) -> None:
        super().__init__(grid, ChunkCodec(RawArray.dense(0, (size,), np.dtype(np.uint8))), np.zeros(()))
        self._metadata = metadata

    def key(self, cell: Cell) -> str:
        return str(self._metadata.encode_chunk_key(cell))


class LibraryChunks:
    """The chunks of any zarr.Array."""

    def __init__(self, array: Any) -> None:
        self._place = array.store_path
        self.objects = None if folder_of(self._place) else Objects(self._place)
        self.array = _guarded(array, retrying(self._place, self.objects))
        self.chunks = chunk_extents(array)
        self._dtype = native(array.dtype)
        self._grid = file_grid(array)
        self._file_size = size_of(tuple(map(max, self.chunks, (cuts.widest for cuts in self._grid))), self._dtype)
        files = cell_count(self._grid)
        self._at_once = max(1, min(_CHUNKS_AT_ONCE, files, _BYTES_AT_ONCE // max(self._file_size, 1)))
        self.object_size = self._file_size + self._file_size // 64 + REQUEST_STATE
        """The most bytes that an object holds on its way to the store."""
        self.fetcher: Fetcher | None = None
        # Nothing bounds the size of a chunk of strings, and zarr-python reads only the part of a shard that it needs.
        if self.objects is not None and not _is_sharded(array) and not self._dtype.hasobject:
            self.fetcher = Fetcher(self.objects, _ObjectIndex(array.metadata, self._grid, self._file_size))

    def _in_memory(self, objects: dict[str, Any]) -> Any:
        """Return the array as it would be if a dict held its objects."""
        from zarr.storage import MemoryStore, StorePath

        return _guarded(self.array, StorePath(MemoryStore(objects)))

    def _with_chunks_of(self, region: Region) -> Any:
        if self.fetcher is None:
            return self.array
        key, buffer = self.array.metadata.encode_chunk_key, host_buffers().buffer.from_bytes
        chunks = self.fetcher.fetch(region)
        return self._in_memory({key(cell): buffer(stored.data.data) for cell, _, _, stored in chunks if stored})

    def _batches(self, region: Region) -> Iterator[tuple[Region, Region]]:
        """Yield the parts of a region that one call each should move, with their places in it."""
        merged, room = [], self._at_once
        for cuts, span in zip(reversed(self._grid), reversed(region), strict=True):
            factor = min(room, len(cuts.touched(span)))
            merged.append(cuts.merged(factor))
            room //= factor
        return portions(tuple(reversed(merged)), region)

    def read(self, region: Region) -> Block:
        """Return a region."""
        result = None
        for part, place in self._batches(region):
            if extents(part) == extents(region):
                return conformed(self._read_batch(part), self._dtype)
            if result is None:
                result = np.empty(extents(region), self._dtype)
            result[subscript(place)] = self._read_batch(part)
        return np.empty(extents(region), self._dtype) if result is None else result

    def _read_batch(self, region: Region) -> Block:
        array = self._with_chunks_of(region)
        self._note_files(region)
        try:
            block = np.asarray(array[slices(region)], array.dtype)
        except Exception:
            # zarr-python does not say which chunk it could not read.
            for cell, _, place in pieces(self._grid, region):
                key = self.array.metadata.encode_chunk_key(cell)
                with reporting(f"read chunk {label_of(self._place / key)}"):
                    array[slices(through(region, place))]
            with reporting(f"read {label_of(self._place)}"):
                raise
        self._note_files(region)
        self._tidy()
        return block

    def _note_files(self, region: Region) -> None:
        """Note the versions of local files, which zarr-python opens out of sight."""
        if (folder := folder_of(self._place)) is not None:
            with reporting(f"read {folder}"):
                for key in map(self.array.metadata.encode_chunk_key, touched_cells(self._grid, region)):
                    note_version(key, file_version(path_of_key(folder, key)))

    def _tidy(self) -> None:
        # zarr-python decodes on threads of its own, and each would keep the large buffers that it has freed.
        if self._file_size >= _BYTES_AT_ONCE:
            return_free_memory()

    def write(self, region: Region, data: Block) -> None:
        """Store a region."""
        with reporting(f"write {label_of(self._place)}"):
            for part, place in self._batches(region):
                if self._covers_its_objects(part):
                    self._replace(part, data[subscript(place)])
                else:
                    self._merge(part, data[subscript(place)])
                self._tidy()

    def _covers_its_objects(self, region: Region) -> bool:
        return all(cuts.covered(span) == len(span) for cuts, span in zip(self._grid, region, strict=True))

    def _replace(self, region: Region, data: Block) -> None:
        if self.objects is None:
            self.array[slices(region)] = data
            return
        encoded: dict[str, Any] = {}
        self._in_memory(encoded)[slices(region)] = data
        with uploading(self.objects, self._at_once * self.object_size) as uploads:
            while encoded:
                key, value = encoded.popitem()
                uploads.add(key, value.to_bytes())

    def _merge(self, region: Region, data: Block) -> None:
        """Store a region object by object, since zarr-python would undo what others write to the rest of one."""
        for cell, _, place in pieces(self._grid, region):
            part = through(region, place)
            key, values = self.array.metadata.encode_chunk_key(cell), data[subscript(place)]
            if self._covers_its_objects(part):
                self._replace(part, values)
            elif self.objects is not None:
                with uploading(self.objects, self._at_once * self.object_size) as uploads:
                    uploads.merge(key, values, functools.partial(self._merged, key, part))
            elif folder := folder_of(self._place):
                fill = functools.partial(self._fill, key, part, values)
                replace_chunk(folder, path_of_key(folder, key), fill, merges=True)

    def _merged(self, key: str, part: Region, values: Block, old: Answer | None) -> bytes:
        objects = {} if old is None else {key: host_buffers().buffer.from_bytes(old.data.data)}
        self._in_memory(objects)[slices(part)] = values
        return bytes(objects[key].to_bytes())

    def _fill(self, key: str, part: Region, values: Block, new: BinaryIO, old: BinaryIO | None) -> None:
        stored = None if old is None else Answer(np.fromfile(old, np.uint8))
        write_all(new, self._merged(key, part, values, stored))

    def _working_memory(self, copies: int) -> int:
        stages = len(self.array.filters) + len(self.array.compressors)
        held = self._at_once * self._file_size * (copies + stages)
        return held + min(_LIBRARY_STATE * self._at_once, 2**20 + held)

    def read_footprint(self, extents: Extents, spanned: Extents) -> int:
        """Return the most resident bytes of one read, whose steps spread it over the `spanned` extents."""
        fetching = 0 if self.fetcher is None else self.fetcher.footprint(spanned)
        return size_of(extents, self._dtype) + self._working_memory(5) + fetching

    def write_footprint(self, *, merges: bool) -> int:
        """Return the most resident bytes of one write. `merges` is whether it may cover only part of an object."""
        return self._working_memory(6 if merges else 5)
