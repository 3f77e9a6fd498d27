"""The reader or writer that suits an object."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from lazyops_scheduler.devices import HOST, holding
from lazyops_scheduler.errors import DTypeError, StorageError
from lazyops_scheduler.geometry.grids import subscript
from lazyops_scheduler.storage.arrays.memmap import MemmapReader, MemmapWriter, memmap_under
from lazyops_scheduler.storage.arrays.memory import MemoryReader, MemoryWriter
from lazyops_scheduler.storage.arrays.netcdf_variables import is_variable, variable_reader
from lazyops_scheduler.storage.arrays.plain import has_mask, require_plain
from lazyops_scheduler.storage.arrays.resident import ResidentReader, ResidentWriter
from lazyops_scheduler.storage.arrays.sliced import Getter, Lock, SlicedReader, SlicedWriter, window_of
from lazyops_scheduler.storage.base import Reader, Writer
from lazyops_scheduler.storage.blocks import reporting
from lazyops_scheduler.storage.formats.hdf5.datasets import HDF5Writer, dataset_reader
from lazyops_scheduler.storage.formats.zarr.arrays import ZarrReader, ZarrWriter


def _is_instance(obj: object, module: str, name: str) -> bool:
    """Test for a library's class without importing the library: if it is not loaded, nothing is an instance."""
    return isinstance(obj, getattr(sys.modules.get(module), name, ()))


def _open_dataset(dataset: Any) -> Any:
    if not dataset:
        raise StorageError("the HDF5 dataset's file is closed")
    return dataset


def reader_for(obj: Any, *, lock: Lock = None, getitem: Getter | None = None) -> Reader:
    """Return a reader of an array-like. `lock` guards only objects of unknown kinds, as any is with a `getitem`."""
    if is_variable(obj):
        return variable_reader(obj, lock, getitem)
    if getitem is not None:
        return SlicedReader(obj, lock, getitem)
    if type(obj) is np.ndarray and obj.base is None:
        return MemoryReader(obj)
    if has_mask(obj):
        raise DTypeError("a plain array has no mask. Use lazyops.da.from_array, or fill it: a.filled(numpy.nan).")
    require_plain(obj, f"this {type(obj).__name__}")
    if isinstance(obj, np.ndarray | np.generic):
        array = np.asarray(obj)
        root = memmap_under(array)
        return MemoryReader(array) if root is None else MemmapReader(array, root)
    if (device := holding(obj)) is not HOST:
        return ResidentReader(obj, device)
    if _is_instance(obj, "zarr", "Array"):
        return ZarrReader(obj)
    if _is_instance(obj, "h5py", "Dataset"):
        with reporting("open the HDF5 dataset"):
            return dataset_reader(_open_dataset(obj), keep_open=True)
    return SlicedReader(obj, lock)


def writer_for(target: Any, region: Any = None, *, lock: Lock = None) -> Writer:
    """Return a writer into an existing array, or into the slices `region` of it.

    `lock` guards only targets of unknown kinds, which get one unless it is False. Writes to others cannot collide.
    """
    if has_mask(target):
        raise DTypeError("a plain array has no mask, so a masked array cannot be its target. Pass its .data.")
    if isinstance(target, np.ndarray):
        array = np.asarray(target)
        if region is not None:
            array = array[subscript(window_of(array.shape, region))]
        root = memmap_under(array)
        return MemoryWriter(array) if root is None else MemmapWriter(array, root)
    if (device := holding(target)) is not HOST:
        return ResidentWriter(target if region is None else target[subscript(window_of(target.shape, region))], device)
    if _is_instance(target, "zarr", "Array"):
        return ZarrWriter(target, region)
    if _is_instance(target, "h5py", "Dataset"):
        return HDF5Writer(_open_dataset(target), region)
    return SlicedWriter(target, region, lock)
