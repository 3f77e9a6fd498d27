"""Reading regions of any array that has an index of chunks: each is fetched, and decoded in the calling thread."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import BinaryIO, NamedTuple, Protocol

import numpy as np

from lazyops_scheduler.geometry.grids import (
    Cell,
    Extents,
    Grid,
    Region,
    extents,
    is_in_one_cell,
    pieces,
    subscript,
    through,
    touched_cells,
)
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.base import Reader
from lazyops_scheduler.storage.blocks import conformed, native, reporting, size_of
from lazyops_scheduler.storage.chunks import recycling
from lazyops_scheduler.storage.chunks.batches import BatchDecoder
from lazyops_scheduler.storage.chunks.fetching import Fetcher, Stored
from lazyops_scheduler.storage.chunks.index import ChunkIndex, Location, Table
from lazyops_scheduler.storage.chunks.pages import PAGE, load
from lazyops_scheduler.storage.chunks.raw import RawArray, copy_raw, read_raw
from lazyops_scheduler.storage.chunks.versions import UNSURE, note_version, note_versions, settled_version
from lazyops_scheduler.storage.paths import path_of_key
from lazyops_scheduler.storage.transport.objects import Objects


class _InFile(NamedTuple):
    """An uncompressed chunk, of which only the wanted part is read."""

    file: BinaryIO
    layout: RawArray


_Chunk = Stored | _InFile | None


class _LocalFiles:
    """Files on a disk, each of which is open only while its chunks are read."""

    def __init__(self, folder: str, index: ChunkIndex) -> None:
        self._folder, self._index = folder, index

    def _path(self, cell: Cell) -> str:
        return path_of_key(self._folder, self._index.key(cell))

    def reading(self, cell: Cell) -> str:
        return f"read {self._index.describe(cell, self._path(cell))}"

    def fetch(self, region: Region) -> Generator[tuple[Cell, Region, Region, _Chunk]]:
        for wanted in self._index.pieces_by_file(region):
            first = next(wanted)
            cell = first[0]
            try:
                with self._opened(cell) as (file, size, table):
                    for cell, part, place in itertools.chain([first], wanted):
                        yield cell, part, place, None if file is None else _chunk_at(file, size, table(cell))
            except Exception:
                with reporting(self.reading(cell)):
                    raise

    def decode_batch(self, decoder: BatchDecoder, region: Region, into: Block) -> list[Region]:
        """Put a region into an array by compiled calls, and return the places of the chunks that those have left."""
        index, left = self._index, list[Region]()
        if not index.is_packed:
            keys = list(map(index.key, touched_cells(index.grid, region)))
            versions = decoder.from_files([f"{self._folder}{os.sep}{key}" for key in keys], region, into)
            note_versions((key, version) for key, version in zip(keys, versions, strict=True) if version)
            return _undone(index.grid, region, versions)
        for place in index.places_of_files(region):
            part = through(region, place)
            cells = list(touched_cells(index.grid, part))
            with reporting(self.reading(cells[0])), self._opened(cells[0]) as (file, _, table):
                if file is None:
                    into[subscript(place)] = index.fill
                    continue
                done = decoder.from_ranges(file.fileno(), map(table, cells), part, into[subscript(place)])
            left += [through(place, inner) for inner in _undone(index.grid, part, done)]
        return left

    @contextmanager
    def _opened(self, cell: Cell) -> Iterator[tuple[BinaryIO | None, int, Table]]:
        """Yield the file that holds a chunk, if it exists, with its size and table. Then note its version."""
        key = self._index.key(cell)
        if (file := self._open(key)) is None:
            note_version(key, None)
            yield None, 0, lambda cell: None
            return
        with file:
            before = os.fstat(file.fileno())
            version = settled_version(before)
            yield file, before.st_size, self._index.table(functools.partial(load, file), before.st_size, version)
            # Not st_ctime, which also changes when the file is replaced, although this handle's bytes do not.
            is_intact = os.fstat(file.fileno()).st_mtime_ns == before.st_mtime_ns
            note_version(key, version if is_intact else UNSURE)

    def _open(self, key: str) -> BinaryIO | None:
        try:
            return open(path_of_key(self._folder, key), "rb", buffering=0)
        except FileNotFoundError:
            if not self._index.owns_files:
                raise
            return None


def _undone(grid: Grid, region: Region, done: Sequence[object]) -> list[Region]:
    """Return the places in a region of the chunks that are not done."""
    if all(done):
        return []
    return [place for (_, _, place), is_done in zip(pieces(grid, region), done, strict=True) if not is_done]


def _chunk_at(file: BinaryIO, file_size: int, location: Location | None) -> _Chunk:
    if location is None:
        return None
    start, size, codec = location
    if start + size > file_size:
        raise EOFError(f"it is truncated or corrupt: it ends at byte {start + size} of a file of {file_size}")
    if not codec.raw:
        return Stored(load(file, start, size), codec)
    codec.require_size(size)
    return _InFile(file, codec.layout._replace(offset=start))


class Chunks(Protocol):
    """`IndexedChunks`, or a format's own library where its layout is not understood."""

    fetcher: Fetcher | None

    def read(self, region: Region) -> Block: ...

    def read_footprint(self, extents: Extents, spanned: Extents) -> int: ...


class IndexedChunks:
    """The chunks of an array in a local folder, or under a prefix of a store."""

    def __init__(self, place: str | Objects, index: ChunkIndex) -> None:
        self.index, self._dtype = index, native(index.codec.layout.dtype)
        self._source = _LocalFiles(place, index) if isinstance(place, str) else Fetcher(place, index)
        self.fetcher = self._source if isinstance(self._source, Fetcher) else None
        self.decodes = self.fetcher is not None or not index.codec.raw
        """Whether a read costs whole chunks, rather than the pages that it touches."""
        self.grain = index.codec.layout.shape if self.decodes else index.codec.layout.page()
        self._batches = BatchDecoder.of(index.grid, index.codec, opens_files=not index.is_packed)

    def read(self, region: Region) -> Block:
        """Return a region, holding one decoded chunk at a time besides."""
        shape, source, batches = extents(region), self._source, self._batches
        if isinstance(source, _LocalFiles) and batches and batches.suits(region, size_of(shape, self._dtype)):
            result = recycling.empty(shape, self._dtype)
            for place in source.decode_batch(batches, region, result):
                self._one_by_one(through(region, place), result[subscript(place)])
            return result
        # The result is allocated before any chunk, or it would keep the allocator from reusing a chunk's memory.
        is_alone = is_in_one_cell(self.index.grid, region)
        return self._one_by_one(region, None if is_alone else recycling.empty(shape, self._dtype))

    def _one_by_one(self, region: Region, result: Block | None) -> Block:
        """Put a region into an array, or return one that lies within a chunk."""
        with closing(self._source.fetch(region)) as chunks:
            for cell, part, place, chunk in chunks:
                try:
                    if result is None:
                        result = self._alone(chunk, part)
                    else:
                        self._copy(chunk, part, result[subscript(place)])
                except Exception:
                    with reporting(self._source.reading(cell)):
                        raise
                del chunk
        assert result is not None
        return result

    def _alone(self, chunk: _Chunk, part: Region) -> Block:
        if chunk is None:
            return np.broadcast_to(self.index.fill.astype(self._dtype), extents(part))
        if isinstance(chunk, _InFile):
            return read_raw(chunk.file, chunk.layout.select(part), may_map=self.index.owns_files)
        values = chunk.codec.decode(chunk.data)
        if extents(part) != values.shape:
            return values[subscript(part)].astype(self._dtype)  # A view would keep the whole chunk alive.
        if self.fetcher is not None and chunk.codec.compressor is None:
            values.flags.writeable = False  # A store in memory hands out its own bytes.
        return conformed(values, self._dtype)

    def _copy(self, chunk: _Chunk, part: Region, into: Block) -> None:
        if chunk is None:
            into[...] = self.index.fill
        elif isinstance(chunk, _InFile):
            copy_raw(chunk.file, chunk.layout.select(part), into)
        else:
            chunk.codec.decode_into(chunk.data, part, into)

    def read_footprint(self, extents: Extents, spanned: Extents) -> int:
        """Return the most resident bytes of one read, whose steps spread it over the `spanned` extents."""
        codec, tables = self.index.codec, 4 * self.index.table_size
        if not self.decodes:
            return codec.layout.footprint(extents) + tables
        fetching = tables + 4 * PAGE if self.fetcher is None else self.fetcher.footprint(spanned)
        return size_of(extents, self._dtype) + codec.decoding_memory() + fetching


class ChunkReader(Reader):
    """A source whose chunks may be fetched ahead."""

    _chunks: Chunks

    @property
    def _fetcher(self) -> Fetcher | None:
        return self._chunks.fetcher

    def ahead_bytes_for(self, window: Region) -> int:
        return self._fetcher.useful_bytes(window) if self._fetcher is not None and self.remote else 0

    def read_ahead(self, regions: Iterable[Region], nbytes: int) -> AbstractContextManager[None]:
        return nullcontext() if self._fetcher is None else self._fetcher.read_ahead(regions, nbytes)

    def footprint(self, extents: Extents) -> int:
        return self.strided_footprint(extents, (1,) * len(extents))

    def strided_footprint(self, extents: Extents, steps: tuple[int, ...]) -> int:
        spanned = tuple(n * abs(step) for n, step in zip(extents, steps, strict=True))
        return self._chunks.read_footprint(extents, spanned)
