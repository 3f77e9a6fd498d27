"""Many small arrays of a GPU as one source or target, which a kernel reaches through a table of addresses."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lazyops_scheduler.devices.gpu_batch import BatchRegion
from lazyops_scheduler.geometry.grids import Cuts, Extents, Region, axis_pieces, slices
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.arrays.resident import Resident
from lazyops_scheduler.storage.base import Reader, Writer


class GpuBatch:
    """Contiguous arrays of one device and dtype, none of them empty, as a vector."""

    portable = False

    def __init__(self, members: Sequence[Resident]) -> None:
        self.members = members
        self.device, self.dtype = members[0].device, members[0].dtype
        sizes = [math.prod(member.shape) for member in members]
        self.cuts = Cuts.ragged(sizes)
        self.shape: Extents = (self.cuts.length,)
        self.label = f"{len(members)} arrays on {self.device.name}"
        self.words = [0, *itertools.accumulate(sizes), *[member.address for member in members]]

    @functools.cached_property
    def _table(self) -> Block:
        return self.device.upload(np.array(self.words, np.int64))

    def batch_region(self, region: Region) -> BatchRegion:
        """Return a region for a CUDA kernel."""
        return BatchRegion(self._table, len(self.members), region[0])

    def _shares(self, region: Region) -> Iterator[tuple[Block, Any, Any]]:
        """Yield each array that a region touches, flat, with the index of its share in itself and in the region."""
        for number, share, place in axis_pieces(self.cuts, region[0]):
            yield self.device.reshape(self.members[number].array, (-1,)), slices((share,)), slices((place,))


class GpuBatchReader(GpuBatch, Reader):
    """The elements of several arrays, in C order and end to end."""

    decodes = False

    def read(self, region: Region) -> Block:
        with self.device.current():
            return self.device.concat([flat[share] for flat, share, _ in self._shares(region)])

    def footprint(self, extents: Extents) -> int:
        return 8 * len(self.words) + math.prod(extents) * self.dtype.itemsize


class GpuBatchWriter(GpuBatch, Writer):
    """Several arrays that are filled as one. What it disturbs is whatever its members do."""

    def write(self, region: Region, data: Block) -> None:
        with self.device.current():
            for flat, share, part in self._shares(region):
                flat[share] = data[part]

    def view(self, region: Region) -> Any:
        return self.batch_region(region)

    def footprint(self, extents: Extents) -> int:
        return 8 * len(self.words)

    def mirrors(self, reader: Reader) -> bool:
        return isinstance(reader, GpuBatchReader) and (self.words, self.dtype) == (reader.words, reader.dtype)
