"""Opening files with h5py, and what its calls cost."""

from __future__ import annotations

import gc
import importlib
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from lazyops_scheduler.geometry.grids import Extents, Region, portions, regular_grid
from lazyops_scheduler.program import DType
from lazyops_scheduler.storage.blocks import batch_of, size_of
from lazyops_scheduler.storage.chunks.stored_files import StoredFile

_CHUNKS_PER_CALL = 256
"""HDF5 keeps some kilobytes of selection for each chunk that one call touches."""
_LIBRARY_BUFFERS = 3 * 2**20
_DEFAULT_DRIVERS = ("sec2", "windows")
_collector_paused = threading.Lock()


def import_h5py() -> Any:
    """Return h5py, or say how to get it."""
    try:
        import h5py
    except ImportError as error:
        raise ImportError("HDF5 and NetCDF-4 files need h5py: install lazyops-array[hdf5]") from error
    return h5py


def open_to_read(path: str, locking: bool | None = None) -> Any:
    """Return an h5py file without a chunk cache. If this process has it open already, it is locked in the same way."""
    h5py = import_h5py()
    for setting in (locking, False, "best-effort"):
        try:
            return h5py.File(path, "r", rdcc_nbytes=0, locking=setting)
        except OSError as error:
            if "flag values don't match" not in str(error):
                raise
    return h5py.File(path, "r", rdcc_nbytes=0, locking=True)


@contextmanager
def open_stored(stored: StoredFile) -> Iterator[Any]:
    """Give an h5py file that shows what is stored now, whatever else this process has open. It takes no file lock."""
    with (
        _without_collection() if stored.path is None else nullcontext(),
        stored.open() as handle,
        import_h5py().File(handle, "r", rdcc_nbytes=0) as file,
    ):
        yield file


@contextmanager
def _without_collection() -> Iterator[None]:
    """Pause the garbage collector, which could otherwise deadlock a read of an object in a store.

    h5py holds its lock while it waits for a request. If the event loop collected an h5py object meanwhile, it would
    wait for that lock, and never answer.
    """
    with _collector_paused:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


def locking_of(file: Any) -> bool | None:
    """Return False for a file that was opened without locks, as its file system may have none, or else None."""
    return None if file.id.get_access_plist().get_file_locking()[0] else False


def file_path(file: Any) -> str | None:
    """Return the path of an open h5py file, if its name still leads to it."""
    if file.driver not in _DEFAULT_DRIVERS:
        return None
    path = os.path.abspath(file.filename)
    try:
        return path if os.path.samestat(os.stat(path), os.fstat(file.id.get_vfd_handle())) else None
    except OSError:
        return None


def name_in_file(dataset: Any) -> str | None:
    """Return a name that leads to a dataset from the root of its own file. `name` may be that of a link elsewhere."""
    file, name = dataset.file, dataset.name
    if name is not None and file.get(name) != dataset:
        name = file[dataset.ref].name
    return None if name is None else str(name)


def filters_of(dataset: Any) -> list[int]:
    """Return the registered numbers of a dataset's filters."""
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(position)[0] for position in range(properties.get_nfilters())]


def missing_filters(filters: list[int]) -> list[int]:
    """Return the filters that this process lacks, even with hdf5plugin, which a worker has no other cause to import."""
    is_available = import_h5py().h5z.filter_avail
    if not all(map(is_available, filters)):
        with suppress(ImportError):
            importlib.import_module("hdf5plugin")
    return [number for number in filters if not is_available(number)]


def cache_size(dataset: Any) -> int:
    """Return the most bytes that an open dataset's chunk cache holds."""
    if dataset.chunks is None:
        return 0
    limit = int(dataset.id.get_access_plist().get_chunk_cache()[1])
    return min(limit, int(math.prod(dataset.shape) * dataset.dtype.itemsize))


def working_memory(chunks: Extents | None, shape: Extents, dtype: DType) -> int:
    """Return what the library holds during one call: a chunk as stored, and a decoded one whose buffer doubles."""
    buffers = min(_LIBRARY_BUFFERS, 2**19 + 64 * size_of(shape, dtype))
    return buffers + (0 if chunks is None else 3 * size_of(chunks, dtype))


def batches(chunks: Extents | None, shape: Extents, region: Region) -> Iterator[tuple[Region, Region]]:
    """Yield the parts of a region that one call each should move, with their places in it."""
    cell = shape if chunks is None else batch_of(chunks, shape, _CHUNKS_PER_CALL)
    return portions(regular_grid(shape, cell), region)
