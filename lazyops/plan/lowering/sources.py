"""How a source reaches the tasks."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cloudpickle
from dask.utils import format_bytes

from lazyops.ir import chunks
from lazyops.ir.errors import MemoryBudgetError
from lazyops.ir.leaves import Source
from lazyops.plan.lowering.job_list import JobList
from lazyops.plan.settings import ELEMENT_BYTES
from lazyops_scheduler.buffers import Buffer, Placement
from lazyops_scheduler.geometry.grids import whole
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.operators.read import Load, Read
from lazyops_scheduler.runtime.backends import usable_memory
from lazyops_scheduler.runtime.store import BufferReader
from lazyops_scheduler.storage import MemoryReader, Reader

_LARGEST_EMBEDDED = 2**16
"""Bytes of a client's array that may travel with a stage's program instead of as chunks."""
_LARGEST_HANDLE = 2**20
"""An object whose pickle is larger than this is taken to hold its data, rather than to say where that is."""


class _SizeLimit:
    """A file that discards what is written, and raises once that is more than `_LARGEST_HANDLE` bytes."""

    room = _LARGEST_HANDLE

    def write(self, data: bytes) -> None:
        self.room -= memoryview(data).nbytes
        if self.room < 0:
            raise OverflowError


def _is_handle(reader: Reader) -> bool:
    """Return whether a source of an unknown kind can be sent to workers, as xarray's lazy file wrappers can."""
    try:
        cloudpickle.dump(reader, _SizeLimit(), protocol=5)
    except Exception:
        return False
    return True


def source_operator(node: Source, inputs: Sequence[Operator], job_list: JobList) -> Operator:
    """Return the operator that reads a source: directly if tasks can, and otherwise from chunks that Dask holds."""
    reader, _, window, _ = node.params
    settings = job_list.settings
    if isinstance(reader, BufferReader):
        buffer, placement = reader.contents.buffer, reader.contents.placement
        job_list.borrowed[buffer], job_list.placements[buffer] = reader, placement
        return Load(buffer, window, placement, placement.place == "workers" and (reader.opaque or not settings.local))
    read, in_memory = Read(reader, window), isinstance(reader, MemoryReader)
    if settings.local or reader.portable or (settings.exported and not in_memory):
        return read
    if reader.opaque and _is_handle(reader):
        return read
    size = math.prod(read.shape) * read.dtype.itemsize
    if size <= _LARGEST_EMBEDDED and in_memory:
        return Read(MemoryReader(Context().pull(read, whole(read.shape))))
    if size > usable_memory() // 2 and not in_memory:
        raise MemoryBudgetError(
            f"only the client can read {reader.label}, and {format_bytes(size)} is too much to send from its memory. "
            "Open it read-only by its path, or copy it with to_zarr(..., scheduler='threads') first."
        )
    buffer = Buffer(read.shape, read.dtype, read.device)
    free = (None,) * node.ndim
    units = tuple(cuts.widest if cuts else 1 for cuts in read.alignment)
    grid = chunks.complete(
        free if settings.block else node.grid,
        read.shape,
        ELEMENT_BYTES,
        ELEMENT_BYTES * max(settings.piece, 1) if settings.block else None,
        units,
    )
    job_list.supplied[buffer], job_list.placements[buffer] = read, Placement("workers", grid)
    return Load(buffer, None, job_list.placements[buffer], move=True)
