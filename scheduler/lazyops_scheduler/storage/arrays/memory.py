"""NumPy arrays as sources and targets."""

from __future__ import annotations

import numpy as np

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.geometry.grids import Extents, Region, subscript
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.base import Reader, Writer
from lazyops_scheduler.storage.blocks import conformed, native, size_of

_OVERLAP_EFFORT = 100_000


class MemoryReader(Reader):
    """A NumPy array, never copied or hashed."""

    label = "array in memory"
    decodes = False
    portable = False

    def __init__(self, array: Block) -> None:
        self.array = array
        self.shape = array.shape
        self.dtype = native(array.dtype)

    def read(self, region: Region) -> Block:
        return conformed(self.array[subscript(region)], self.dtype)

    @property
    def copies(self) -> bool:
        """Whether a read has to convert the array's elements."""
        return not (self.array.dtype.isnative and self.array.flags.aligned)

    def footprint(self, extents: Extents) -> int:
        return size_of(extents, self.dtype) if self.copies else 0


class Parameter(Reader):
    """Stands in a plan for any array in memory that is like one. Each run gives the array as an argument."""

    label = MemoryReader.label
    decodes = False
    portable = False

    def __init__(self, like: MemoryReader) -> None:
        self.shape, self.dtype, self._copies = like.shape, like.dtype, like.copies

    def read(self, region: Region) -> Block:
        raise LookupError("a parameter can be read only within a run that gives it an argument")

    def footprint(self, extents: Extents) -> int:
        return size_of(extents, self.dtype) if self._copies else 0


class MemoryWriter(Writer):
    """A NumPy array that is filled in place."""

    label = "array in memory"
    portable = False

    def __init__(self, array: Block) -> None:
        require_writable(array)
        self.array = array
        self.shape = array.shape
        self.dtype = native(array.dtype)

    def write(self, region: Region, data: Block) -> None:
        self.array[subscript(region)] = data

    def footprint(self, extents: Extents) -> int:
        return 0

    def view(self, region: Region) -> Block | None:
        return self.array[subscript(region)] if self.array.dtype.isnative and self.array.flags.aligned else None

    def disturbs(self, reader: Reader) -> bool:
        return reader.opaque or (isinstance(reader, MemoryReader) and share_memory(self.array, reader.array))

    def mirrors(self, reader: Reader) -> bool:
        return isinstance(reader, MemoryReader) and same_elements(self.array, reader.array)


def require_writable(array: Block) -> None:
    """Raise unless each element of the array can be given a value of its own."""
    if not array.flags.writeable:
        raise StorageError(
            f"the target array of shape {array.shape} is read-only. Pass a writable one, such as a copy."
        )
    repeats = any(length > 1 and stride == 0 for length, stride in zip(array.shape, array.strides, strict=True))
    if repeats and array.size:
        raise StorageError(f"the target array of shape {array.shape} is a broadcast: its elements share memory")


def share_memory(first: Block, second: Block) -> bool:
    """Return whether two arrays have a byte in common, or strides too intricate to tell."""
    try:
        return bool(np.shares_memory(first, second, max_work=_OVERLAP_EFFORT))  # type: ignore[arg-type,unused-ignore]
    except np.exceptions.TooHardError:
        return True


def same_elements(first: Block, second: Block) -> bool:
    """Return whether two arrays are the same memory, element for element."""
    if first.shape != second.shape or first.dtype != second.dtype or first.ctypes.data != second.ctypes.data:
        return False
    return all(n == 1 or a == b for n, a, b in zip(first.shape, first.strides, second.strides, strict=True))
