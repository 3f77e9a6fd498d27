"""Datasets of HDF5 and NetCDF-4 files, as sources and as targets that already exist."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.geometry.grids import (
    Extents,
    Region,
    cell_region,
    extents,
    pieces,
    regular_grid,
    slices,
    touched_cells,
)
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.storage.base import Reader, Writer
from lazyops_scheduler.storage.blocks import batch_of, describe, index_of, native, reporting, size_of
from lazyops_scheduler.storage.paths import HDF5, PathLike, local_path, require_kind, same_file, stamp
from lazyops_scheduler.storage.raw import RawArray
from lazyops_scheduler.storage.sliced import grain_within, window_of, within

_CHUNKS_PER_CALL = 256
"""HDF5 keeps some kilobytes of selection for each chunk that one call touches."""
_COMPRESSORS = {1: "gzip", 4: "szip", 307: "bz2", 32000: "lzf", 32001: "blosc", 32004: "lz4", 32015: "zstd"}
"""By the number under which the filter is registered."""
_LIBRARY_BUFFERS = 3 * 2**20
_INDEX_ENTRY = 512
"""What the library caches about each chunk that it has looked up."""


def import_h5py() -> Any:
    """Return h5py, or say how to get it."""
    try:
        import h5py
    except ImportError as error:
        raise ImportError("HDF5 and NetCDF-4 files need h5py: install lazyops-array[hdf5]") from error
    return h5py


def working_memory(chunks: Extents | None, shape: Extents, dtype: DType) -> int:
    """Return what the library holds during one call: a chunk as stored, and a decoded one whose buffer doubles."""
    buffers = min(_LIBRARY_BUFFERS, 2**19 + 64 * size_of(shape, dtype))
    return buffers + (0 if chunks is None else 3 * size_of(chunks, dtype))


def batches(chunks: Extents | None, shape: Extents, region: Region) -> Iterator[tuple[Region, Region]]:
    """Yield the parts of a region that one call each should move, with their places in it."""
    cell = shape if chunks is None else batch_of(chunks, shape, _CHUNKS_PER_CALL)
    for _, _, place in pieces(regular_grid(shape, cell), region):
        yield tuple(span[at.start : at.stop] for span, at in zip(region, place, strict=True)), place


def _codec_of(dataset: Any) -> str | None:
    properties = dataset.id.get_create_plist()
    filters = (properties.get_filter(position)[0] for position in range(properties.get_nfilters()))
    return next((_COMPRESSORS[number] for number in filters if number in _COMPRESSORS), None)


def _cache_size(dataset: Any) -> int:
    if dataset.chunks is None:
        return 0
    return min(
        int(dataset.id.get_access_plist().get_chunk_cache()[1]), math.prod(dataset.shape) * dataset.dtype.itemsize
    )


def file_path(file: Any) -> str | None:
    """Return the path of an open h5py file, if its name still leads to it."""
    if file.driver != "sec2":
        return None
    path = os.path.abspath(file.filename)
    try:
        return path if os.path.samestat(os.stat(path), os.fstat(file.id.get_vfd_handle())) else None
    except OSError:
        return None


class HDF5Reader(Reader):
    """A dataset: either one that the user holds open, or one whose file is open only during a read."""

    def __init__(self, dataset: Any, *, keep_open: bool) -> None:
        self.label = f"{dataset.file.filename}:{dataset.name}"
        if dataset.shape is None:
            raise StorageError(f"{self.label} has a null dataspace: it holds no array")
        self.path, self.name = file_path(dataset.file), dataset.name
        self.dataset = dataset if keep_open else None
        self.shape = dataset.shape
        self.dtype = native(dataset.dtype if dataset.dtype.names else np.dtype(dataset.dtype.str))
        self.chunks = dataset.chunks
        self.decodes = dataset.id.get_create_plist().get_nfilters() > 0
        self.codec = _codec_of(dataset)
        self.grain = self.chunks or RawArray.dense(0, self.shape, self.dtype).page()
        self.portable = self.path is not None and self.name is not None and (not keep_open or dataset.file.mode == "r")
        self.indirect = bool(dataset.is_virtual or dataset.external)
        self._stored_dtype = dataset.dtype
        self._cache = _cache_size(dataset) if keep_open else 0

    def __getstate__(self) -> dict[str, Any]:
        if not self.portable:
            raise StorageError(
                f"{self.label} cannot be sent to another process, as its file is open for writing or is not on disk. "
                "Close it and use from_hdf5, or run on threads."
            )
        return {**self.__dict__, "dataset": None}

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        if self.dataset is not None:
            if not self.dataset:
                raise StorageError(f"cannot read {self.label}: its file was closed. Keep it open, or use from_hdf5.")
            yield self.dataset
            return
        with import_h5py().File(self.path, "r", rdcc_nbytes=0) as file:
            yield file[self.name]

    def read(self, region: Region) -> Block:
        with reporting(f"read {self.label}"), self._opened() as dataset:
            shrunk = dataset.ndim != len(self.shape) or any(map(int.__lt__, dataset.shape, self.shape))
            if shrunk or dataset.dtype != self._stored_dtype:
                raise StorageError(f"{self.label} has changed its shape or dtype since it was opened. Open it again.")
            result = np.empty(extents(region), self.dtype)
            for part, place in batches(self.chunks, self.shape, region):
                try:
                    if self.dtype.kind in "iuf" and region:
                        dataset.read_direct(result, slices(part), slices(place))
                    else:
                        result[index_of(place)] = dataset[index_of(part)]
                except OSError:
                    self._name_bad_chunk(dataset, part)
                    raise
            return result

    def _name_bad_chunk(self, dataset: Any, region: Region) -> None:
        if self.chunks is None:
            return
        grid = regular_grid(self.shape, self.chunks)
        for cell in touched_cells(grid, region):
            chunk = cell_region(grid, cell)
            with reporting(f"read the chunk {describe(chunk)} of {self.label}"):
                dataset[slices(chunk)]

    def footprint(self, extents: Extents) -> int:
        return self.strided_footprint(extents, (1,) * len(extents))

    def strided_footprint(self, extents: Extents, steps: tuple[int, ...]) -> int:
        copies = 1 if self.dtype.kind in "iuf" else 2
        library = working_memory(self.chunks, self.shape, self.dtype) + self._cache
        axes = zip(extents, steps, self.chunks or (), strict=False)
        touched = math.prod(min(n, n * abs(step) // chunk + 2) for n, step, chunk in axes)
        return copies * size_of(extents, self.dtype) + library + _INDEX_ENTRY * touched

    def paths(self) -> tuple[str, ...]:
        return () if self.path is None else (self.path,)

    def fingerprint(self) -> str | None:
        if self.path is None or not self.portable or self.indirect:
            return None
        with reporting(f"read {self.label}"):
            return f"{os.path.realpath(self.path)}:{self.name}:{stamp(self.path)}"


class HDF5Writer(Writer):
    """A dataset that the user holds open for writing. h5py lets one thread in at a time."""

    portable = False

    def __init__(self, dataset: Any, region: Any = None) -> None:
        self.label = f"{dataset.file.filename}:{dataset.name}"
        if dataset.file.mode == "r":
            raise StorageError(f"the target {self.label} is read-only. Open its file with mode 'r+'.")
        self._dataset = dataset
        self._window = window_of(dataset.shape, region)
        self.shape = extents(self._window)
        self.dtype = native(dataset.dtype)
        if dataset.chunks is not None and dataset.id.get_create_plist().get_nfilters():
            self.grain = grain_within(self._window, dataset.chunks)

    def write(self, region: Region, data: Block) -> None:
        dataset = self._dataset
        with reporting(f"write {describe(region)} of {self.label}"):
            for part, place in batches(dataset.chunks, dataset.shape, within(self._window, region)):
                dataset[slices(part)] = data[index_of(place)]

    def footprint(self, extents: Extents) -> int:
        library = working_memory(self._dataset.chunks, self._dataset.shape, self.dtype) + _cache_size(self._dataset)
        return size_of(extents, self.dtype) + library

    def commit(self) -> None:
        with reporting(f"write {self.label}"):
            self._dataset.file.flush()

    def _is_read_by(self, reader: HDF5Reader) -> bool:
        if reader.dataset is not None:
            return bool(reader.dataset == self._dataset)
        path, file = file_path(self._dataset.file), self._dataset.file
        return bool(path and reader.path and same_file(path, reader.path) and file.get(reader.name) == self._dataset)

    def disturbs(self, reader: Reader) -> bool:
        if isinstance(reader, HDF5Reader):
            return reader.indirect or self._dataset.is_virtual or self._is_read_by(reader)
        return reader.opaque

    def shares_storage(self, reader: Reader) -> bool:
        path = file_path(self._dataset.file)
        return self.disturbs(reader) or any(path is None or same_file(path, each) for each in reader.paths())

    def mirrors(self, reader: Reader) -> bool:
        return isinstance(reader, HDF5Reader) and reader.shape == self.shape and self._is_read_by(reader)


def open_hdf5(path: PathLike, name: str) -> Reader:
    """Return a reader of one dataset of an HDF5 file, or one variable of a NetCDF-4 file."""
    path = local_path(path)
    if not isinstance(name, str):
        raise TypeError(f"the name of a dataset must be a string, not {type(name).__name__}")
    with reporting(f"open {path}"):
        require_kind(path, HDF5)
    h5py = import_h5py()
    with reporting(f"open {path}"), h5py.File(path, "r") as file:
        found = file.get(name) if name else file
        if isinstance(found, h5py.Dataset):
            return HDF5Reader(found, keep_open=False)
        names: list[str] = []
        file.visititems(lambda key, item: names.append(key) if isinstance(item, h5py.Dataset) else None)
        problem = f"{path} has no dataset {name!r}" if found is None else f"{name!r} in {path} is not a dataset"
        raise StorageError(f"{problem}. Its datasets are: {', '.join(names[:30]) or 'none'}.")
