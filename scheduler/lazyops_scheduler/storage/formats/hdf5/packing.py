"""Compressing the chunks of a dataset in many threads, for one writer to append. HDF5 takes them in turn."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazyops_scheduler.geometry.grids import Cell, Extents, Region, pieces, regular_grid, subscript
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.chunks.codecs import ChunkCodec
from lazyops_scheduler.storage.formats.hdf5.index import chunk_codec
from lazyops_scheduler.storage.formats.hdf5.library import import_h5py


@dataclass(frozen=True)
class Packing:
    """How the chunks of a dataset become its stored bytes."""

    codec: ChunkCodec
    fill: Block
    """What a chunk holds beyond the edge, and shows if the dataset grows."""

    @staticmethod
    def of(dataset: Any) -> Packing | None:
        """Return the packing of a compressed dataset of numbers, or None if it is for the library to write."""
        dtype, h5t = dataset.dtype, import_h5py().h5t
        is_plain = dtype.kind in "biufc" and dataset.id.get_type().equal(h5t.py_create(dtype, logical=True))
        codec = chunk_codec(dataset, dtype) if is_plain and dataset.chunks else None
        if codec is None or codec.compressor not in ("zlib", "zstd"):
            return None
        return Packing(codec, np.array(dataset.fillvalue, dtype))

    @property
    def chunks(self) -> Extents:
        """The extents of a chunk."""
        return self.codec.layout.shape

    def pack(self, shape: Extents, region: Region, data: Block) -> Iterator[tuple[Cell, bytes]]:
        """Yield the stored bytes of each chunk of a region, which cuts none, in a dataset of some shape."""
        encode = self.codec.encoder()
        for cell, part, place in pieces(regular_grid(shape, self.chunks), region):
            values = data[subscript(place)]
            if values.shape != self.chunks:
                values, edge = np.full(self.chunks, self.fill), values
                values[subscript(part)] = edge
            yield cell, b"".join(each.data for each in encode(values))

    def footprint(self) -> int:
        """Return the most bytes that packing holds."""
        return self.codec.encoding_memory() + 2 * self.codec.size


def append(dataset: Any, packed: Iterable[tuple[Cell, bytes]]) -> int:
    """Store packed chunks in a dataset, and return how many they were."""
    chunks, write, count = dataset.chunks, dataset.id.write_direct_chunk, 0
    for cell, stored in packed:
        write(tuple([at * step for at, step in zip(cell, chunks, strict=True)]), stored)
        count += 1
    return count
