"""The chunks of a Zarr array in an object store or any other store, encoded in the calling thread."""

from __future__ import annotations

import functools

from lazyops_scheduler.geometry.grids import Region, subscript
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.blocks import reporting, size_of
from lazyops_scheduler.storage.chunks.fetching import BYTES_PER_READ
from lazyops_scheduler.storage.chunks.index import Load, Table
from lazyops_scheduler.storage.formats.zarr.chunk_format import ChunkFormat
from lazyops_scheduler.storage.transport.objects import Objects
from lazyops_scheduler.storage.transport.transports import Answer
from lazyops_scheduler.storage.transport.uploads import REQUEST_STATE, uploading


class StoreChunks:
    """Objects that each hold one chunk or one shard of chunks."""

    def __init__(self, objects: Objects, format: ChunkFormat) -> None:
        self.objects, self.format = objects, format
        size = size_of(format.per_file, format.fill.dtype)
        self.object_size = size + size // 64 + format.table_size + REQUEST_STATE
        """The most bytes that an object holds on its way to the store."""
        self._in_flight = min(BYTES_PER_READ, size_of(format.metadata.shape, format.fill.dtype))

    def write(self, region: Region, data: Block) -> None:
        """Replace each object that the region touches, keeping what it holds outside the region."""
        with uploading(self.objects, self._in_flight) as uploads:
            for key, part, place, covered in self.format.files(region):
                with reporting(f"write chunk {self.objects.label(key)}"):
                    if covered:
                        uploads.add(key, self._encoded(part, data[subscript(place)], None))
                    else:
                        uploads.merge(key, data[subscript(place)], functools.partial(self._encoded, part))

    def _with_table(self, stored: Block) -> tuple[Load, Table]:
        def load(start: int, size: int) -> Block:
            return stored[start : start + size]

        return load, self.format.table(load, stored.size)

    def _encoded(self, part: Region, data: Block, answer: Answer | None) -> bytes:
        old = None if answer is None else self._with_table(answer.data)
        parts: list[bytes | memoryview] = []
        index = self.format.encode(part, data, old, lambda encoded: parts.append(encoded.data))
        return b"".join([index, *parts] if self.format.index_first else [*parts, index])

    def write_footprint(self, *, merges: bool) -> int:
        """Return the most resident bytes of one write. `merges` is whether it may cover only part of an object."""
        return self.format.encoding_memory(merges=merges) + (4 if merges else 2) * self.object_size + self._in_flight
