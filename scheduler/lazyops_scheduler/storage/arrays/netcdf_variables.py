"""Variables of the netCDF4 library as sources."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

import numpy as np

from lazyops_scheduler.geometry.grids import Extents, Region
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.storage.arrays.netcdf_conventions import Conventions
from lazyops_scheduler.storage.arrays.sliced import Getter, Lock, SlicedReader, resolve_lock
from lazyops_scheduler.storage.base import Reader
from lazyops_scheduler.storage.blocks import native, reporting, size_of
from lazyops_scheduler.storage.chunks.direct import DirectReader, OpenedIndex
from lazyops_scheduler.storage.formats.hdf5.library import working_memory
from lazyops_scheduler.storage.formats.netcdf import variable_index


def library_memory(variable: Any) -> int:
    """Return what netCDF-C holds during a read of a variable, after which `empty_cache` is called."""
    if not isinstance(chunks := variable.chunking(), list) or not isinstance(variable.dtype, np.dtype):
        return 0
    cache = min(int(variable.get_var_chunk_cache()[0]), size_of(variable.shape, variable.dtype))
    return cache + working_memory(tuple(chunks), variable.shape, variable.dtype)


def empty_cache(variable: Any) -> None:
    """Free a variable's decoded chunks, which netCDF-C would keep for as long as its file is open."""
    if isinstance(variable.chunking(), list):
        variable.set_var_chunk_cache()  # With the settings that it has. The library then reopens the dataset.


class NetCDFVariableReader(SlicedReader):
    """A `netCDF4.Variable`, whose slices are decoded, and so need not have the dtype and shape that it declares."""

    def __init__(self, variable: Any, lock: Lock = None, getitem: Getter | None = None) -> None:
        with reporting("open the NetCDF variable"):
            super().__init__(variable, lock, getitem)
            self.label = f"the NetCDF variable {variable.name}"
            with self._lock:
                joins_characters = self.dtype == "S1" and variable.chartostring and "_Encoding" in variable.ncattrs()
                if joins_characters and self.shape:
                    self.shape, self.dtype = self.shape[:-1], np.dtype((np.str_, self.shape[-1]))
                else:
                    self.dtype = native(_decoded_dtype(variable, self.getitem))
                self._library_memory = library_memory(variable)
                chunks = variable.chunking()
                self.chunks = tuple(chunks)[: len(self.shape)] if isinstance(chunks, list) else None

    def read(self, region: Region) -> Block:
        block = super().read(region)
        # Reads follow the user's chunks, so the next may want the rest of a stored chunk.
        ends = zip(region, self.chunks or (), self.shape, strict=False)
        if all(span[-1] + 1 == length or (span[-1] + 1) % step == 0 for span, step, length in ends):
            with self._lock:
                empty_cache(self.obj)
        return block

    def footprint(self, extents: Extents) -> int:
        return super().footprint(extents) + self._library_memory

    def direct(self, conventions: Conventions | None) -> Reader | None:
        """Return a reader that gives the same values from the stored chunks, if there is one."""
        with self._lock:
            variable, group = self.obj, self.obj.group()
            path = os.path.realpath(group.filepath())
            name, dtype = f"{group.path}/{variable.name}".lstrip("/"), variable.dtype
        if conventions is None or not self.shape or not os.path.isfile(path):
            return None
        index = variable_index(path, name, self.shape, dtype, self._lock)
        return None if index is None else _DirectVariableReader(index, self, conventions)


class _DirectVariableReader(DirectReader):
    def __init__(self, index: OpenedIndex, library: Reader, conventions: Conventions) -> None:
        super().__init__(index, library)
        self._conventions, self.dtype = conventions, library.dtype

    def _read_directly(self, region: Region) -> Block | None:
        if (stored := super()._read_directly(region)) is None:
            return None
        values = stored.view(self._conventions.dtype)
        # A region with masked elements is left to the library's reader, which refuses it.
        return None if np.any(self._conventions.mask(values)) else self._conventions.unpacked(values)

    def strided_footprint(self, extents: Extents, steps: tuple[int, ...]) -> int:
        return super().strided_footprint(extents, steps) + 2 * size_of(extents, self.dtype)


def variable_reader(variable: Any, lock: Lock, getitem: Getter | None) -> Reader:
    """Return the quickest reader of a `netCDF4.Variable`."""
    library = NetCDFVariableReader(variable, lock, getitem)
    if getitem is not None:
        return library
    return library.direct(_conventions(variable, lock)) or library


def is_variable(obj: object) -> bool:
    """Return whether an object is a `netCDF4.Variable`."""
    return isinstance(obj, getattr(sys.modules.get("netCDF4"), "Variable", ()))


def _conventions(variable: Any, lock: Lock) -> Conventions | None:
    with reporting("open the NetCDF variable"), resolve_lock(lock, variable, default=False):
        return Conventions.of(variable)


def _stored_slice(dtype: DType, variable: Any, key: Any) -> Block:
    masks, scales = variable.mask, variable.scale
    variable.set_auto_maskandscale(False)
    try:
        return np.asarray(variable[key], native(variable.dtype)).view(dtype)
    finally:
        variable.set_auto_mask(masks)
        variable.set_auto_scale(scales)


def stored_values(variable: Any, lock: Lock) -> tuple[Reader, Conventions] | None:
    """Return a reader of a variable's values as they are stored, and how to mask and unpack them, if that is known."""
    if (conventions := _conventions(variable, lock)) is None:
        return None
    library = NetCDFVariableReader(variable, lock, functools.partial(_stored_slice, conventions.dtype))
    return library.direct(Conventions(conventions.dtype, (), None, None, None, None)) or library, conventions


def _decoded_dtype(variable: Any, getitem: Getter) -> np.dtype[Any]:
    """Return the dtype of a slice, which `scale_factor`, `add_offset`, `_Unsigned` and vlen types all bear on."""
    if variable.ndim:
        dtype: np.dtype[Any] = np.asarray(getitem(variable, (slice(0, 0),) * variable.ndim)).dtype
        return dtype
    value = getitem(variable, ())
    # A masked scalar comes back as a constant that is always a double.
    return np.dtype(np.float64) if value is np.ma.masked else np.asarray(value).dtype
