"""Arrays that lie in one file or object, whose chunks the format's own library finds: HDF5, NetCDF, TIFF."""

from __future__ import annotations

import functools
import math
import threading
import uuid
from abc import abstractmethod
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lazyops_scheduler.geometry.grids import Cell, Extents, Region, cell_region, regular_grid, whole
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.blocks import batch_of, describe, native, reporting
from lazyops_scheduler.storage.chunks.codecs import ChunkCodec
from lazyops_scheduler.storage.chunks.index import ChunkIndex, FetchedTable, Load, Location, Table
from lazyops_scheduler.storage.chunks.raw import RawArray
from lazyops_scheduler.storage.chunks.reading import ChunkReader, IndexedChunks
from lazyops_scheduler.storage.chunks.stored_files import StoredFile
from lazyops_scheduler.storage.chunks.versions import Version, note_values
from lazyops_scheduler.storage.transport.objects import Objects

_KEPT_TABLES = 4096
"""How many tables a worker keeps. An index reaches it anew with each task, without its table."""
_RANGE_BYTES = 2**20
"""The least that is fetched of uncompressed data in a store. Neighbouring ranges are joined."""


class _KeptTable:
    """The table of the latest version of a file. A pickled copy is empty, and is shared within its process."""

    def __init__(self, token: str) -> None:
        self.token, self.lock = token, threading.Lock()
        self.found: tuple[Table, Version | None] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _kept_table, (self.token,)


@functools.lru_cache(maxsize=_KEPT_TABLES)
def _kept_table(token: str) -> _KeptTable:
    return _KeptTable(token)


class FileIndex(ChunkIndex):
    """The chunks of an array in one file. A process makes their table at its first read of each version of the file."""

    owns_files = False

    def __init__(self, file: StoredFile, name: str, shape: Extents, codec: ChunkCodec, fill: Block) -> None:
        """`name` is the array's within the file, and may be empty."""
        grid = regular_grid(shape, [max(1, step) for step in codec.layout.shape])
        super().__init__(grid, codec, fill, tuple(max(1, cuts.cells) for cuts in grid))
        self.file, self.name, self.shape = file, name, shape
        self._kept = _KeptTable(uuid.uuid4().hex)

    @abstractmethod
    def make_table(self) -> Table:
        """Return where the chunks lie in the file as it is now. Raise if the array has another layout by now."""

    def key(self, cell: Cell) -> str:
        return self.file.key

    def label(self, file: str) -> str:
        """Return what plans and errors call the array, given what they call its file."""
        return f"{file}:{self.name}" if self.name else file

    def describe(self, cell: Cell, file: str) -> str:
        return f"the chunk {describe(cell_region(self.grid, cell))} of {self.label(file)}"

    def table(self, load: Load, size: int, version: Version | None = None) -> Table:
        return self._table_of(version)

    def _table_of(self, version: Version | None) -> Table:
        kept = self._kept
        with kept.lock:
            if kept.found is None or kept.found[1] != version:
                # If the file changes meanwhile, so does its version, and whatever was read is checked again.
                with reporting(f"read {self.label(self.file.label)}"):
                    kept.found = self.make_table(), version
            return kept.found[0]

    def start_table(self, objects: Objects, cell: Cell) -> Future[FetchedTable]:
        # In this thread, since the library blocks, and waits for requests that the loop makes.
        found: Future[FetchedTable] = Future()
        try:
            version = self.file.version()
            found.set_result((self._table_of(version), version))
        except Exception as error:
            found.set_exception(error)
        return found

    def listed(self, cells: Block, starts: ArrayLike, sizes: ArrayLike, codecs: Mapping[Cell, ChunkCodec]) -> Table:
        """Return the table of the chunks that were written, a row of `cells` each. `codecs` has the unusual ones."""
        inside = np.all(cells < self.counts, axis=1)  # The array may have grown.
        steps = [math.prod(self.counts[axis + 1 :]) for axis in range(len(self.counts))]
        numbers = cells[inside].astype(np.int64) @ np.array(steps, np.int64)
        order = np.argsort(numbers)
        numbers, extents = numbers[order], np.array([starts, sizes], np.uint64).T[inside][order]

        def find(cell: Cell) -> Location | None:
            number = sum(at * step for at, step in zip(cell, steps, strict=True))
            row = numbers.searchsorted(number)
            if row == numbers.size or numbers[row] != number:
                return None
            start, size = extents[row].tolist()
            return Location(start, size, codecs.get(cell, self.codec))

        return find

    def strided(self, layout: RawArray) -> Table:
        """Return the table of an uncompressed array, whose codec came from `strided_codec`."""

        def find(cell: Cell) -> Location:
            part = layout.select(cell_region(self.grid, cell))
            return Location(part.offset, part.span, ChunkCodec(part._replace(offset=0)))

        return find


def strided_codec(file: StoredFile, layout: RawArray) -> ChunkCodec:
    """Return the codec of the pieces in which an uncompressed array is read. Its strides must descend."""
    box = tuple(max(1, length) for length in layout.shape)
    if file.path is None and box:
        count = _RANGE_BYTES // layout.dtype.itemsize
        box = batch_of((1,) * len(box), box, count)
        box = (max(1, min(box[0], _RANGE_BYTES // max(layout.strides[0], 1))), *box[1:])  # Records may lie far apart.
    return ChunkCodec(layout._replace(offset=0, shape=box))


class FileReader(ChunkReader):
    """An array in one file or object, which is open only during a read."""

    def __init__(self, index: FileIndex, chunks: Extents | None = None) -> None:
        """`chunks` are the storage's own, if it has any."""
        self.file, self.name, self.label = index.file, index.name, index.label(index.file.label)
        self.shape, self.dtype = index.shape, native(index.codec.layout.dtype)
        self._chunks = indexed = IndexedChunks(self.file.place, index)
        self.chunks, self.grain, self.decodes = chunks, indexed.grain, indexed.decodes
        self.codec, self.remote, self.portable = index.codec.compressor, self.file.remote, self.file.portable
        self.parts = self._parts = self.file.parts()
        self.ahead_bytes = self.ahead_bytes_for(whole(self.shape))

    def read(self, region: Region) -> Block:
        with reporting(f"read {self.label}"), self._parts.reading():
            block = self._read(region)
            if self.file.path is not None:
                note_values(self.file.key, region, block)
            return block

    def _read(self, region: Region) -> Block:
        return self._chunks.read(region)

    def paths(self) -> tuple[str, ...]:
        return () if self.file.path is None else (self.file.path,)

    def fingerprint(self) -> str | None:
        return (file := self._parts.fingerprint()) and f"{file}:{self.name}"
