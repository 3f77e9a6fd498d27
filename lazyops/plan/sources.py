"""How a source reaches the tasks."""

from __future__ import annotations

import math

import numpy as np

from lazyops.ir import chunks
from lazyops.ir.leaves import Source
from lazyops.plan.settings import ELEMENT_BYTES, Settings
from lazyops_scheduler.grids import Region, whole
from lazyops_scheduler.storage import MemoryReader
from lazyops_scheduler.tasks.buffers import Buffer, BufferReader
from lazyops_scheduler.tasks.leaves import Load, Read
from lazyops_scheduler.tasks.step import Step, Task

_LARGEST_EMBEDDED = 2**16
"""Bytes of a client's array that may travel with a stage's program instead of as chunks."""


def source_step(node: Source, settings: Settings) -> Step:
    """Return the step that reads a source: directly if tasks can, and otherwise from chunks that Dask holds."""
    reader, _, window, _ = node.params
    if isinstance(reader, BufferReader):
        buffer = reader.buffer
        cells = tuple(cuts.select(span) for cuts, span in zip(buffer.grid, window or whole(buffer.shape), strict=True))
        return Load(buffer, window, cells if buffer.place == "workers" else None)
    read = Read(reader, window)
    if settings.local or reader.portable:
        return read

    def supply(region: Region) -> np.ndarray:
        return Task({}).pull(read, region)

    if math.prod(read.shape) * read.dtype.itemsize <= _LARGEST_EMBEDDED and isinstance(reader, MemoryReader):
        return Read(MemoryReader(np.array(supply(whole(read.shape)))))
    buffer = Buffer(read.shape, read.dtype)
    free = (None,) * node.ndim
    units = tuple(cuts.widest if cuts else 1 for cuts in read.grain)
    buffer.grid = chunks.complete(
        free if settings.block else node.grid,
        read.shape,
        ELEMENT_BYTES,
        ELEMENT_BYTES * max(settings.piece, 1) if settings.block else None,
        units,
    )
    buffer.place, buffer.supply = "workers", supply
    return Load(buffer, grain=buffer.grid)
