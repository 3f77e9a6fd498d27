"""How a Zarr array's chunks lie in its files or objects, for the layouts that are handled without zarr-python."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import numpy as np

from lazyops_scheduler.geometry.grids import Cell, Extents, Region, pieces, regular_grid, subscript, whole
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.chunks.codecs import ChunkCodec
from lazyops_scheduler.storage.chunks.index import ChunkIndex, FetchedTable, Load, Location, Table
from lazyops_scheduler.storage.chunks.versions import Version
from lazyops_scheduler.storage.formats.zarr.codecs import codec_of_format_2, codec_of_format_3
from lazyops_scheduler.storage.formats.zarr.internals import start
from lazyops_scheduler.storage.transport.objects import Objects

_ABSENT = 2**64 - 1


class ChunkFormat(ChunkIndex):
    """Files that each hold one chunk, or a shard of chunks with an index of where they lie."""

    def __init__(
        self,
        metadata: Any,
        per_file: Extents,
        codec: ChunkCodec,
        fill: Block,
        index: ChunkCodec | None = None,
        index_first: bool = False,
    ) -> None:
        """`per_file` is the extents of the array that one file holds, and `index` the codec of each shard's index."""
        self.chunks = codec.layout.shape
        counts = None if index is None else index.layout.shape[:-1]
        super().__init__(regular_grid(metadata.shape, self.chunks), codec, fill, counts)
        self.metadata, self.per_file, self.index, self.index_first = metadata, per_file, index, index_first
        self.table_size = 0 if index is None else index.size + sum(each.trailer for each in index.filters)

    @staticmethod
    def of(array: Any) -> ChunkFormat | None:
        """Return the format of a zarr.Array, or None unless it is fully understood."""
        metadata, dtype = array.metadata, array.dtype
        if dtype.kind not in "biufcmM" or (array.fill_value is None and dtype.kind in "mM"):
            return None
        fill = np.zeros((), dtype) if array.fill_value is None else np.asarray(array.fill_value, dtype)
        if metadata.zarr_format == 2:
            codec = codec_of_format_2(metadata, dtype)
            return None if codec is None else ChunkFormat(metadata, array.chunks, codec, fill)
        document = metadata.to_dict()
        if document["chunk_grid"]["name"] != "regular" or document.get("storage_transformers"):
            return None
        per_file, codecs = tuple(document["chunk_grid"]["configuration"]["chunk_shape"]), document["codecs"]
        if [codec["name"] for codec in codecs] != ["sharding_indexed"]:
            codec = codec_of_format_3(codecs, per_file, dtype)
            return None if codec is None else ChunkFormat(metadata, per_file, codec, fill)
        sharding = codecs[0]["configuration"]
        chunks = tuple(sharding["chunk_shape"])
        counts = tuple(outer // inner for outer, inner in zip(per_file, chunks, strict=True))
        codec = codec_of_format_3(sharding["codecs"], chunks, dtype)
        index = codec_of_format_3(sharding["index_codecs"], (*counts, 2), np.dtype(np.uint64))
        if codec is None or index is None or index.compressor is not None:
            return None
        return ChunkFormat(metadata, per_file, codec, fill, index, sharding["index_location"] == "start")

    def key(self, cell: Cell) -> str:
        return str(self.metadata.encode_chunk_key(self.file_of(cell)))

    def files(self, region: Region) -> Iterator[tuple[str, Region, Region, bool]]:
        """Yield each file that a region touches: its key, the touched part, its place, and whether that is all."""
        grid = regular_grid(self.metadata.shape, self.per_file)
        for cell, part, place in pieces(grid, region):
            covered = all(len(span) == len(cuts.span(at)) for span, cuts, at in zip(part, grid, cell, strict=True))
            yield self.metadata.encode_chunk_key(cell), part, place, covered

    def table(self, load: Load, size: int, version: Version | None = None) -> Table:
        if self.index is None:
            return super().table(load, size)
        self._require_index(size)
        entries = self.index.decode(load(0 if self.index_first else size - self.table_size, self.table_size))
        starts, sizes = entries[..., 0], entries[..., 1]
        inside = (starts <= size) & (sizes <= size - np.minimum(starts, size))
        if not np.all(inside | ((starts == _ABSENT) & (sizes == _ABSENT))):
            raise ValueError("it is truncated or corrupt: its index points beyond its end")
        return functools.partial(self._find, entries)

    def _require_index(self, size: int) -> None:
        if size < self.table_size:
            raise ValueError(f"it is truncated: it has {size} bytes, too few for a shard's index")

    def _find(self, entries: Block, cell: Cell) -> Location | None:
        first, size = entries[tuple(map(operator.mod, cell, self.counts))].tolist()
        return None if first == _ABSENT else Location(first, size, self.codec)

    def start_table(self, objects: Objects, cell: Cell) -> Future[FetchedTable]:
        return start(self._fetch_table(objects, cell))

    async def _fetch_table(self, objects: Objects, cell: Cell) -> FetchedTable:
        assert self.index is not None
        span = slice(0, self.table_size) if self.index_first else slice(-self.table_size, None)
        if (answer := await objects.fetch_chunk(self.key(cell), span)) is None:
            return None
        self._require_index(answer.data.size)
        return functools.partial(self._find, self.index.decode(answer.data)), answer.version

    def may_grow(self, cell: Cell) -> bool:
        ends = zip(self.file_of(cell), self.per_file, self.metadata.shape, strict=True)
        return any((at + 1) * step > length for at, step, length in ends)

    def encode(
        self, part: Region, data: Block, old: tuple[Load, Table] | None, emit: Callable[[Block], object]
    ) -> bytes:
        """Emit the chunks of a file with new data in a part of it, and return its index, which the caller places.

        `old` is the file that is there, with its table, if anything of it is to be kept.
        """
        index = np.full((*self.counts, 2), _ABSENT, np.uint64)
        end = self.table_size if self.index_first else 0
        encode = self.codec.encoder()

        def stored(chunk: Cell) -> Block | None:
            if old is None:
                return None
            load, table = old
            location = table(chunk)
            return load(location.start, location.size) if location else None

        for chunk, in_chunk, place in pieces(regular_grid(self.per_file, self.chunks), part):
            values, first = data[subscript(place)], end
            if values.shape != self.chunks:
                values = self._padded(stored(chunk), in_chunk, values)
            for encoded in encode(values):
                emit(encoded)
                end += encoded.size
            index[chunk] = first, end - first
        for chunk in itertools.product(*whole(self.counts)) if old else ():
            if index[chunk][0] == _ABSENT and (kept := stored(chunk)) is not None:
                emit(kept)
                index[chunk] = end, kept.size
                end += kept.size
        return b"" if self.index is None else b"".join(encoded.data for encoded in self.index.encoder()(index))

    def _padded(self, stored: Block | None, part: Region, values: Block) -> Block:
        chunk = self.codec.empty()
        chunk[...] = self.fill if stored is None else self.codec.decode(stored)
        chunk[subscript(part)] = values
        return chunk

    def encoding_memory(self, *, merges: bool) -> int:
        """Return the most bytes that `encode` holds. `merges` is whether there may be an old file."""
        merging = self.codec.layout.span + self.codec.decoding_memory() if merges else 0
        return max(self.codec.encoding_memory(), merging) + 6 * self.table_size
