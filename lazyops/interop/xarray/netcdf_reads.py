"""The stored values of the variables that xarray's NetCDF engines have opened."""

from __future__ import annotations

import os
from typing import Any, cast

import numpy as np
from fsspec.spec import AbstractBufferedFile
from xarray.core.indexing import BasicIndexer

from lazyops_scheduler.geometry.grids import Extents, Region
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage import Reader
from lazyops_scheduler.storage.arrays.netcdf_variables import empty_cache, library_memory
from lazyops_scheduler.storage.arrays.sliced import Getter, Lock, SlicedReader
from lazyops_scheduler.storage.blocks import reporting, size_of
from lazyops_scheduler.storage.chunks.direct import quickest_reader
from lazyops_scheduler.storage.chunks.single_file import FileReader
from lazyops_scheduler.storage.chunks.stored_files import StoredFile
from lazyops_scheduler.storage.chunks.versions import note_values
from lazyops_scheduler.storage.chunks.whole_files import WholeFile
from lazyops_scheduler.storage.formats.hdf5.index import HDF5Index
from lazyops_scheduler.storage.formats.hdf5.library import working_memory
from lazyops_scheduler.storage.formats.netcdf import variable_index

_NETCDF4, _H5NETCDF, _SCIPY = "NetCDF4ArrayWrapper", "H5NetCDFArrayWrapper", "ScipyArrayWrapper"
_H5PY_CACHE = 2**23
"""The default size of a dataset's chunk cache in HDF5 2. h5netcdf opens the dataset anew for each read."""


def _given(backend: Any) -> Any:
    """Return the path or the open file that a backend's store was made from."""
    datastore = getattr(backend, "datastore", None)
    return next(iter(getattr(getattr(datastore, "_manager", None), "_args", ())), None)


def file_of(backend: Any) -> str | None:
    """Return the local file of a backend's array, if it has one."""
    return _local(getattr(getattr(backend, "datastore", None), "_filename", None))


def _local(name: Any) -> str | None:
    return os.path.realpath(name) if isinstance(name, str) and os.path.isfile(name) else None


class EngineReader(SlicedReader):
    """A variable of a NetCDF file. xarray reopens the file by name in other processes, and takes its own locks."""

    portable = True
    opaque = False

    def __init__(self, data: Any, backend: Any, path: str, lock: Lock, getitem: Getter | None = None) -> None:
        """`data` is the backend's array, or wrappers round it that keep every element in its place."""
        super().__init__(data, lock, getitem)
        self.path, self.label = path, f"{os.path.basename(path)}:{backend.variable_name}"
        self.parts: WholeFile = WholeFile(path, held=True)
        self._backend, self._library_memory, kind = backend, 0, type(backend).__name__
        variable = backend.get_variable() if kind == _SCIPY else backend.get_array()
        if kind == _NETCDF4:
            with backend.datastore.lock:
                stored, self._library_memory = variable.chunking(), library_memory(variable)
            self.grain = tuple(stored) if isinstance(stored, list) else None
        elif isinstance(stored := getattr(variable, "chunks", None), tuple):
            cache = min(_H5PY_CACHE, size_of(self.shape, self.dtype))
            self.grain, self._library_memory = stored, cache + working_memory(stored, self.shape, self.dtype)

    def read(self, region: Region) -> Block:
        with reporting(f"read {self.path}:{self._backend.variable_name}"), self.parts.reading():
            block = super().read(region)
            note_values(self.parts.key, region, block)
            if self.grain is not None and type(self._backend).__name__ == _NETCDF4:
                with self._backend.datastore.lock:
                    empty_cache(self._backend.get_array(needs_lock=False))
            return block

    def footprint(self, extents: Extents) -> int:
        return super().footprint(extents) + self._library_memory

    def paths(self) -> tuple[str, ...]:
        return (self.path,)


def _stored_slice(backend: Any, key: tuple[slice, ...]) -> Any:
    return backend[BasicIndexer(key)]


def _object_reader(backend: Any) -> Reader | None:
    """Return a reader of a variable that h5netcdf reads through an open file of fsspec, if it is still that object."""
    if not isinstance(handle := _given(backend), AbstractBufferedFile):
        return None
    files, dataset = handle.fs, cast(Any, getattr(backend.get_array(), "_h5ds", None))
    if not files.async_impl or files.storage_args or getattr(handle, "version_id", None):
        return None
    if not type(dataset).__module__.startswith("h5py.") or dataset.shape != backend.shape:
        return None
    options = {name: value for name, value in files.storage_options.items() if name not in ("asynchronous", "loop")}
    file = StoredFile(files.unstrip_protocol(handle.path), options)
    with reporting(f"open {file.label}"):
        seen, version = handle.details.get("ETag") or handle.details.get("etag"), file.version()
        index = HDF5Index.of(dataset, file, dataset.name, version)
    return FileReader(index) if index and (not seen or str(version.tag) in seen) else None


def stored_reader(backend: Any, lock: Lock) -> Reader | None:
    """Return a reader of the numbers that a backend's array has before decoding, if it is of a NetCDF file."""
    kind = type(backend).__name__
    if kind not in (_NETCDF4, _H5NETCDF, _SCIPY) or np.dtype(backend.dtype).kind not in "biufc":
        return None
    path = _local(_given(backend)) if kind == _SCIPY else file_of(backend)
    if path is None:
        return _object_reader(backend) if kind == _H5NETCDF else None
    library = EngineReader(backend, backend, path, lock, _stored_slice)  # This has xarray open the file.
    name = f"{getattr(backend.datastore, '_group', None) or ''}/{backend.variable_name}".lstrip("/")
    return quickest_reader(variable_index(path, name, library.shape, library.dtype, backend.datastore.lock), library)
