"""The index of a variable in a local NetCDF file that netCDF4, h5netcdf or SciPy has opened."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

from lazyops_scheduler.geometry.grids import Extents
from lazyops_scheduler.program import DType
from lazyops_scheduler.storage.blocks import native, reporting
from lazyops_scheduler.storage.chunks.direct import OpenedIndex
from lazyops_scheduler.storage.chunks.open_files import is_held_to_read
from lazyops_scheduler.storage.chunks.stored_files import StoredFile
from lazyops_scheduler.storage.formats import netcdf3
from lazyops_scheduler.storage.formats.hdf5.index import HDF5Index
from lazyops_scheduler.storage.formats.hdf5.library import open_stored
from lazyops_scheduler.storage.formats.hdf5.netcdf import stored_name


def variable_index(
    path: str, name: str, shape: Extents, dtype: DType, lock: AbstractContextManager[Any]
) -> OpenedIndex | None:
    """Return the index of a variable, if that is sure to give what its library does. `lock` is the library's own."""
    if 0 in shape or dtype.kind not in "biufc":
        return None
    with reporting(f"open {path}"):
        file = StoredFile(path)
        opened = file.version()
        if not is_held_to_read(path):
            return None
        index: OpenedIndex | None
        if file.signature() in netcdf3.SIGNATURES:
            index = netcdf3.NetCDF3Index(file, name, opened)
        else:
            try:
                with lock, open_stored(file) as root:
                    name = stored_name(root, name)
                    dataset = root[name]
                    index = found = HDF5Index.of(dataset, file, name, opened)
                    if found is not None:
                        found.lock = lock
                        found.list_if_few(dataset)
            except (ImportError, OSError, KeyError):  # There is no h5py, or the file is of a format that it lacks.
                return None
    # A variable that is short of its unlimited dimension is padded by the library.
    return index if index and (index.shape, native(index.codec.layout.dtype)) == (shape, native(dtype)) else None
