"""Sources and targets of which nothing is known but their shape, dtype and slicing."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazyops_scheduler.errors import DTypeError, ShapeError, StorageError
from lazyops_scheduler.geometry.grids import (
    Cuts,
    Extents,
    Grid,
    Hints,
    Region,
    extents,
    portions,
    slices,
    subscript,
    through,
    whole,
)
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.storage.arrays.plain import require_plain
from lazyops_scheduler.storage.base import Reader, Writer
from lazyops_scheduler.storage.blocks import conformed, describe, native, size_of

Lock = AbstractContextManager[Any] | bool | None
"""A lock to hold during each access, True for a new one, False for none, or None for the default."""
Getter = Callable[[Any, Any], Any]
"""A function that stands for `source[slices]`."""

_SCALING_PACKAGES = ("nibabel.", "astropy.io.fits.")
"""Packages whose arrays declare the dtype that is stored, and scale each slice to another."""
_HOW_TO_KEEP_MASK = "To keep it, open the source with lazyops.da.from_array(source, meta=numpy.ma.MaskedArray)."


@dataclass(frozen=True)
class _Held:
    """A lock that has only `acquire` and `release`, which is all that dask.array asks of one."""

    lock: Any

    def __enter__(self) -> None:
        self.lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.lock.release()


def resolve_lock(lock: Lock, obj: Any, *, default: bool) -> AbstractContextManager[Any]:
    """Return what to hold during each access to an object. `default` says whether None stands for a new lock."""
    from dask.utils import SerializableLock

    if (lock is None or lock is True) and type(obj).__module__.startswith("netCDF4"):
        # The NetCDF library crashes if two threads enter it, even for different files.
        return SerializableLock("lazyops-netcdf")
    if lock is None or isinstance(lock, bool):
        return SerializableLock() if (default if lock is None else lock) else nullcontext()
    return lock if isinstance(lock, AbstractContextManager) else _Held(lock)


def facts_of(obj: Any) -> tuple[Extents, DType]:
    """Return the shape and native dtype that an array-like object declares."""
    name = type(obj).__name__
    if not (hasattr(obj, "shape") and hasattr(obj, "dtype")):
        raise DTypeError(f"{name} is not an array: it needs a shape, a dtype and slicing")
    try:
        shape = tuple(map(operator.index, obj.shape))
    except TypeError:
        raise ShapeError(f"the shape of this {name} is not known: {obj.shape}") from None
    try:
        return shape, native(np.dtype(obj.dtype))
    except TypeError:
        raise DTypeError(f"the dtype of this {name} is not one of NumPy's: {obj.dtype}") from None


def window_of(shape: Extents, region: Any) -> Region:
    """Return the part of a target that a user's slices select. Missing axes are whole."""
    if region is None:
        return whole(shape)
    parts = tuple(region) if isinstance(region, tuple | list) else (region,)
    if len(parts) > len(shape) or not all(isinstance(part, slice) and part.step in (None, 1) for part in parts):
        raise ShapeError(f"region must be at most {len(shape)} slices of step one, not {region!r}")
    window = [range(length)[part] for length, part in zip(shape, parts, strict=False)]
    return (*window, *whole(shape[len(parts) :]))


def grain_within(window: Region, cell: Extents) -> tuple[tuple[int, int], ...]:
    """Return the (step, offset) of the target's cells as seen from a window."""
    return tuple((step, span.start % step) for step, span in zip(cell, window, strict=True))


def _keeps_whole(cuts: Cuts, stored: Cuts) -> bool:
    """Return whether some cuts go through none of the cells of others."""
    starts = (cuts.span(cell).start for cell in range(cuts.cells))
    return all(start in (stored.span(stored.locate(start)).start, cuts.length) for start in starts)


class SlicedReader(Reader):
    """Anything with a shape, a dtype and slicing. It is only ever sliced, one cell at a time if it has cells."""

    portable = False
    opaque = True

    def __init__(self, obj: Any, lock: Lock = None, getitem: Getter | None = None) -> None:
        self.shape, self.dtype = facts_of(obj)
        self.label = type(obj).__name__
        if getitem is None and not hasattr(obj, "__getitem__"):
            raise DTypeError(f"{self.label} is not an array: it cannot be sliced")
        self.obj, self.getitem = obj, getitem or operator.getitem
        self._lock = resolve_lock(lock, obj, default=False)
        if any(kind.__module__.startswith(_SCALING_PACKAGES) for kind in type(obj).__mro__) and all(self.shape):
            with self._lock:  # An empty slice is not scaled, so it would not show the dtype.
                self.dtype = native(np.asarray(self.getitem(obj, (slice(0, 1),) * len(self.shape))).dtype)

    def in_chunks(self, chunks: Hints) -> Reader:
        if not self.opaque:
            return self
        reader = copy.copy(self)
        reader.cells = tuple(cuts or Cuts.whole(length) for cuts, length in zip(chunks, self.shape, strict=True))
        if all(cuts.edges is None and not cuts.offset for cuts in reader.cells):
            reader.grain = tuple(cuts.step for cuts in reader.cells)
        return reader

    def read(self, region: Region) -> Block:
        parts = list(portions(self.cells, region)) if self.cells else []
        if len(parts) <= 1:
            return self._slice(region)
        result = np.empty(extents(region), self.dtype)
        for part, place in parts:
            result[subscript(place)] = self._slice(part)
        return result

    def _slice(self, region: Region) -> Block:
        index = tuple(slice(span.start, span[-1] + 1, span.step if span.step > 1 else None) for span in region)
        with self._lock:
            part = self.getitem(self.obj, index)
            require_plain(part, f"{self.label}{describe(region)}", _HOW_TO_KEEP_MASK)
            block = np.asarray(part)
        if block.shape != extents(region):
            raise ShapeError(f"{self.label}{describe(region)} has shape {block.shape} instead of {extents(region)}")
        if not np.can_cast(block.dtype, self.dtype):
            raise DTypeError(f"{self.label}{describe(region)} has dtype {block.dtype} instead of {self.dtype}")
        return conformed(block, self.dtype)

    def footprint(self, extents: Extents) -> int:
        # What the object allocates cannot be known: allow for its answer and one working copy.
        part = tuple(map(min, extents, (cuts.widest for cuts in self.cells))) if self.cells else extents
        return 2 * size_of(part, self.dtype) + (0 if part == extents else size_of(extents, self.dtype))


class SlicedWriter(Writer):
    """Anything with a shape, a dtype and slice assignment. A target that grows is filled out to `shape`."""

    portable = False
    opaque = True
    _chunks: Grid | None = None

    def __init__(self, target: Any, region: Any = None, lock: Lock = None, shape: Extents | None = None) -> None:
        declared, self.dtype = facts_of(target)
        shape = declared if shape is None else shape
        self.label = type(target).__name__
        if not hasattr(target, "__setitem__") or getattr(target, "read_only", False) is True:
            raise StorageError(f"the target {self.label} is read-only")
        self.target = target
        self._window = window_of(shape, region)
        self.shape = extents(self._window)
        self._lock = resolve_lock(lock, target, default=True)
        cell = getattr(target, "shards", None) or getattr(target, "chunks", None)
        if isinstance(cell, tuple) and len(cell) == len(shape) and all(isinstance(n, int) and n > 0 for n in cell):
            self.grain = grain_within(self._window, cell)

    def follow(self, chunks: Grid) -> None:
        """Write an array's chunks one by one, since the user may have matched them to tiles that only the target knows.

        Chunks that the target declares come first if, with no lock, two writes could otherwise race for one of them.
        """
        declared = super().cells
        if declared is None or not isinstance(self._lock, nullcontext) or all(map(_keeps_whole, chunks, declared)):
            self._chunks = chunks

    @property
    def cells(self) -> Grid | None:
        return self._chunks or super().cells

    def write(self, region: Region, data: Block) -> None:
        parts = portions(self._chunks, region) if self._chunks else [(region, whole(data.shape))]
        for part, place in parts:
            with self._lock:
                self.target[slices(through(self._window, part))] = data[subscript(place)]

    def footprint(self, extents: Extents) -> int:
        return 2 * size_of(extents, self.dtype)

    def disturbs(self, reader: Reader) -> bool:
        # The target may be a wrapper round any source at all.
        return True

    def mirrors(self, reader: Reader) -> bool:
        plain = isinstance(reader, SlicedReader) and reader.getitem is operator.getitem and reader.obj is self.target
        return plain and reader.shape == self.shape
