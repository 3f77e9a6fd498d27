"""The chunk files of a local Zarr array, read and written without zarr-python."""

from __future__ import annotations

import itertools
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from lazyops_scheduler.geometry.grids import Cell, Extents, Region, extents, pieces, regular_grid, whole
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.blocks import conformed, index_of, native, reporting, size_of
from lazyops_scheduler.storage.pages import PAGE, load, write_all
from lazyops_scheduler.storage.raw import WINDOW, copy_raw, read_raw
from lazyops_scheduler.storage.zarr.codecs import ChunkCodec, codec_of_format_2, codec_of_format_3

_ABSENT = 2**64 - 1
Extent = tuple[int, int]
"""The start and size of a chunk's bytes in its file."""


@dataclass(frozen=True)
class ChunkFiles:
    """A folder of files, each holding one chunk or one shard of chunks."""

    folder: str
    metadata: Any
    per_file: Extents
    """The extents of the array that one file holds."""
    codec: ChunkCodec
    fill: Block
    index: ChunkCodec | None = None
    """The codec of each shard's table of chunks."""
    index_first: bool = False

    @staticmethod
    def of(array: Any, folder: str) -> ChunkFiles | None:
        """Return the files of a zarr.Array, or None unless its layout is fully understood."""
        metadata, dtype = array.metadata, array.dtype
        if dtype.kind not in "biufcmM" or (array.fill_value is None and dtype.kind in "mM"):
            return None
        fill = np.zeros((), dtype) if array.fill_value is None else np.asarray(array.fill_value, dtype)
        if metadata.zarr_format == 2:
            codec = codec_of_format_2(metadata, dtype)
            return None if codec is None else ChunkFiles(folder, metadata, array.chunks, codec, fill)
        document = metadata.to_dict()
        if document["chunk_grid"]["name"] != "regular" or document.get("storage_transformers"):
            return None
        per_file, codecs = tuple(document["chunk_grid"]["configuration"]["chunk_shape"]), document["codecs"]
        if [codec["name"] for codec in codecs] != ["sharding_indexed"]:
            codec = codec_of_format_3(codecs, per_file, dtype)
            return None if codec is None else ChunkFiles(folder, metadata, per_file, codec, fill)
        sharding = codecs[0]["configuration"]
        chunks = tuple(sharding["chunk_shape"])
        counts = tuple(outer // inner for outer, inner in zip(per_file, chunks, strict=True))
        codec = codec_of_format_3(sharding["codecs"], chunks, dtype)
        index = codec_of_format_3(sharding["index_codecs"], (*counts, 2), np.dtype(np.uint64))
        if codec is None or index is None or index.compressor is not None:
            return None
        return ChunkFiles(folder, metadata, per_file, codec, fill, index, sharding["index_location"] == "start")

    @property
    def chunks(self) -> Extents:
        """The extents of one chunk."""
        return self.codec.layout.shape

    def path(self, cell: Cell) -> str:
        """Return the path of one file."""
        return os.path.join(self.folder, self.metadata.encode_chunk_key(cell))

    def read(self, region: Region) -> Block:
        """Return a region, holding one chunk at a time besides."""
        dtype, shape = native(self.codec.layout.dtype), extents(region)
        result = None
        for cell, in_file, file_place in pieces(regular_grid(self.metadata.shape, self.per_file), region):
            path = self.path(cell)
            with reporting(f"read chunk {path}"), self._opened(path) as (file, table):
                for chunk, part, place in pieces(regular_grid(self.per_file, self.chunks), in_file):
                    extent = self._find(table, chunk)
                    if extents(part) == shape:
                        return self._read_alone(file, extent, part)
                    if result is None:
                        result = np.empty(shape, dtype)
                    self._copy(file, extent, part, result[index_of(file_place)][index_of(place)])
        return np.empty(shape, dtype) if result is None else result

    def _read_alone(self, file: BinaryIO | None, extent: Extent | None, part: Region) -> Block:
        dtype = native(self.codec.layout.dtype)
        if file is None or extent is None:
            return np.broadcast_to(self.fill.astype(dtype), extents(part))
        if self.codec.raw:
            return read_raw(file, self.codec.layout._replace(offset=extent[0]).select(part))
        chunk = self.codec.decode(load(file, *extent))
        # A view of a part would keep the whole chunk alive.
        return conformed(chunk, dtype) if extents(part) == self.chunks else chunk[index_of(part)].astype(dtype)

    def _copy(self, file: BinaryIO | None, extent: Extent | None, part: Region, into: Block) -> None:
        if file is None or extent is None:
            into[...] = self.fill
        elif self.codec.raw:
            copy_raw(file, self.codec.layout._replace(offset=extent[0]).select(part), into)
        else:
            into[...] = self.codec.decode(load(file, *extent))[index_of(part)]

    @property
    def _index_size(self) -> int:
        return 0 if self.index is None else self.index.layout.span + (0 if self.index.checksum is None else 4)

    @contextmanager
    def _opened(self, path: str | None) -> Iterator[tuple[BinaryIO | None, Block | None]]:
        """Open a file, if it exists, and read where its chunks lie."""
        try:
            file = None if path is None else open(path, "rb", buffering=0)  # noqa: SIM115
        except FileNotFoundError:
            file = None
        if file is None:
            yield None, None
            return
        with file:
            yield file, self._table(file)

    def _table(self, file: BinaryIO) -> Block:
        size = os.fstat(file.fileno()).st_size
        if self.index is None:
            return np.array([0, size], np.uint64).reshape((1,) * len(self.chunks) + (2,))
        if size < self._index_size:
            raise ValueError(f"it is truncated: it has {size} bytes, too few for a shard's index")
        table = self.index.decode(load(file, 0 if self.index_first else size - self._index_size, self._index_size))
        starts, sizes = table[..., 0], table[..., 1]
        inside = (starts <= size) & (sizes <= size - np.minimum(starts, size))
        if not np.all(inside | ((starts == _ABSENT) & (sizes == _ABSENT))):
            raise ValueError("it is truncated or corrupt: its index points beyond its end")
        return table

    def _find(self, table: Block | None, chunk: Cell) -> Extent | None:
        if table is None:
            return None
        start, size = table[chunk].tolist()
        if start == _ABSENT:
            return None
        if self.codec.raw and size != self.codec.layout.span:
            raise ValueError(f"it is truncated or corrupt: it holds {size} bytes instead of {self.codec.layout.span}")
        return start, size

    def write(self, region: Region, data: Block) -> None:
        """Replace each file that the region touches, keeping what it holds outside the region."""
        grid = regular_grid(self.metadata.shape, self.per_file)
        for cell, in_file, place in pieces(grid, region):
            path = self.path(cell)
            covered = all(len(part) == len(cuts.span(at)) for part, cuts, at in zip(in_file, grid, cell, strict=True))
            with (
                reporting(f"write chunk {path}"),
                _replacing(self.folder, path) as new,
                self._opened(None if covered else path) as (old, table),
            ):
                self._write_file(new, old, table, in_file, data[index_of(place)])

    def _write_file(self, new: BinaryIO, old: BinaryIO | None, table: Block | None, part: Region, data: Block) -> None:
        grid = regular_grid(self.per_file, self.chunks)
        counts = tuple(cuts.cells for cuts in grid)
        index = np.full((*counts, 2), _ABSENT, np.uint64)
        new.seek(self._index_size if self.index_first else 0)

        def append(chunk: Cell, parts: Iterable[Block]) -> None:
            start = new.tell()
            for stored in parts:
                write_all(new, stored)
            index[chunk] = start, new.tell() - start

        for chunk, in_chunk, place in pieces(grid, part):
            values = data[index_of(place)]
            if values.shape != self.chunks:
                values = self._padded(old, self._find(table, chunk), in_chunk, values)
            append(chunk, self.codec.encode(values))
        if old is not None:
            for chunk in itertools.product(*whole(counts)):
                if index[chunk][0] == _ABSENT and (extent := self._find(table, chunk)) is not None:
                    append(chunk, [load(old, *extent)])
        if self.index is not None:
            if self.index_first:
                new.seek(0)
            for stored in self.index.encode(index):
                write_all(new, stored)

    def _padded(self, old: BinaryIO | None, extent: Extent | None, part: Region, values: Block) -> Block:
        chunk = self.codec.empty()
        self._copy(old, extent, whole(self.chunks), chunk)
        chunk[index_of(part)] = values
        return chunk

    def read_footprint(self, extents: Extents) -> int:
        """Return the most resident bytes of one read."""
        if self.codec.raw:
            return self.codec.layout.footprint(extents) + 4 * self._index_size
        return size_of(extents, self.fill.dtype) + self.codec.decoding_memory() + 4 * self._index_size + 4 * PAGE

    def write_footprint(self, *, merges: bool) -> int:
        """Return the most resident bytes of one write. `merges` is whether it may cover only part of a file."""
        size = self.codec.layout.span
        merging = size + (min(size, WINDOW) if self.codec.raw else self.codec.decoding_memory()) if merges else 0
        return max(self.codec.encoding_memory(), merging) + 6 * self._index_size + 4 * PAGE


@contextmanager
def _replacing(folder: str, path: str) -> Iterator[BinaryIO]:
    """Give a file that takes the place of `path` once it is whole."""
    aside = f"{path}.{uuid.uuid4().hex}.partial"
    try:
        _make_inside(folder, os.path.dirname(path))
        with open(aside, "wb", buffering=0) as file:
            yield file
        os.replace(aside, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(aside)
        raise


def _make_inside(folder: str, path: str) -> None:
    """Make a folder inside the array's, but never that one: without it, nobody would see what is written."""
    if len(path) > len(folder) and not os.path.isdir(path):
        _make_inside(folder, os.path.dirname(path))
        with suppress(FileExistsError):
            os.mkdir(path)
