"""The chunk files of a local Zarr array, written without zarr-python."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass
from typing import BinaryIO

from lazyops_scheduler.geometry.grids import Region, subscript
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.blocks import reporting
from lazyops_scheduler.storage.chunks.pages import PAGE, load, write_all
from lazyops_scheduler.storage.formats.zarr.chunk_format import ChunkFormat
from lazyops_scheduler.storage.formats.zarr.chunk_writes import replace_chunk
from lazyops_scheduler.storage.paths import path_of_key


@dataclass(frozen=True)
class ChunkFiles:
    """A folder of files, each holding one chunk or one shard of chunks."""

    folder: str
    format: ChunkFormat

    def write(self, region: Region, data: Block) -> None:
        """Replace each file that the region touches, keeping what it holds outside the region."""
        for key, part, place, covered in self.format.files(region):
            path = path_of_key(self.folder, key)
            with reporting(f"write chunk {path}"):
                fill = functools.partial(self._fill, part, data[subscript(place)])
                replace_chunk(self.folder, path, fill, merges=not covered)

    def _fill(self, part: Region, data: Block, new: BinaryIO, file: BinaryIO | None) -> None:
        old = None
        if file is not None:
            load_old = functools.partial(load, file)
            old = load_old, self.format.table(load_old, os.fstat(file.fileno()).st_size)
        if self.format.index_first:
            new.seek(self.format.table_size)
        index = self.format.encode(part, data, old, functools.partial(write_all, new))
        if self.format.index_first:
            new.seek(0)
        write_all(new, index)

    def write_footprint(self, *, merges: bool) -> int:
        """Return the most resident bytes of one write. `merges` is whether it may cover only part of a file."""
        return self.format.encoding_memory(merges=merges) + 4 * PAGE
