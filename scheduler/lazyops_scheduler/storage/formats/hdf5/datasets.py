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
    overlap,
    portions,
    regular_grid,
    slices,
    subscript,
    through,
    touched_cells,
    whole,
)
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.arrays.sliced import grain_within, window_of
from lazyops_scheduler.storage.base import Reader, Writer
from lazyops_scheduler.storage.blocks import describe, native, reporting, size_of
from lazyops_scheduler.storage.chunks.direct import DirectReader, quickest_reader
from lazyops_scheduler.storage.chunks.raw import RawArray
from lazyops_scheduler.storage.chunks.single_file import FileReader
from lazyops_scheduler.storage.chunks.stored_files import StoredFile, WholeObject
from lazyops_scheduler.storage.chunks.versions import Version, note_values, note_version
from lazyops_scheduler.storage.chunks.whole_files import WholeFile
from lazyops_scheduler.storage.formats import netcdf3
from lazyops_scheduler.storage.formats.hdf5 import netcdf
from lazyops_scheduler.storage.formats.hdf5.index import HDF5Index
from lazyops_scheduler.storage.formats.hdf5.library import (
    batches,
    cache_size,
    file_path,
    filters_of,
    import_h5py,
    locking_of,
    missing_filters,
    name_in_file,
    open_stored,
    open_to_read,
    working_memory,
)
from lazyops_scheduler.storage.formats.hdf5.packing import Packing, append
from lazyops_scheduler.storage.formats.zarr.stores import Options
from lazyops_scheduler.storage.paths import HDF5, PathLike, require_kind, same_file

_COMPRESSORS = {1: "gzip", 4: "szip", 307: "bz2", 32000: "lzf", 32001: "blosc", 32004: "lz4", 32015: "zstd"}
"""By the number under which the filter is registered."""
_INDEX_ENTRY = 512
"""What the library caches about each chunk that it has looked up."""


class HDF5Reader(Reader):
    """A dataset: either one that the user holds open, or one whose file is open only during a read.

    The elements of an array datatype become trailing axes, as in h5py.
    """

    def __init__(self, dataset: Any, *, keep_open: bool, stored: StoredFile | None = None) -> None:
        """`stored` is the object that holds it, if it is not on a disk."""
        self.path, self.name, self._object = file_path(dataset.file), name_in_file(dataset), stored
        self.label = f"{stored.label if stored else dataset.file.filename}:{self.name}"
        if dataset.shape is None:
            raise StorageError(f"{self.label} has a null dataspace: it holds no array")
        self.dataset = dataset if keep_open else None
        self._stored_shape, self._stored_dtype = dataset.shape, dataset.dtype
        element = np.empty((), dataset.dtype)
        self._element_shape = element.shape
        # An open dataset is what h5py says it is, whereas a name in a NetCDF file means the variable.
        outer_shape = dataset.shape if keep_open else netcdf.variable_shape(dataset)
        self._padding = None if outer_shape == dataset.shape else netcdf.fill_value(dataset)
        self.shape = (*outer_shape, *element.shape)
        self.dtype = native(element.dtype if element.dtype.names else np.dtype(element.dtype.str))
        self.chunks = dataset.chunks and (*dataset.chunks, *element.shape)
        self._filters = filters_of(dataset)
        self.decodes = bool(self._filters)
        self.codec = next((_COMPRESSORS[number] for number in self._filters if number in _COMPRESSORS), None)
        self.grain = self.chunks or (*RawArray.dense(0, outer_shape, dataset.dtype).page(), *element.shape)
        self.portable = self.path is not None and self.name is not None and (not keep_open or dataset.file.mode == "r")
        self.indirect = bool(dataset.is_virtual or dataset.external)
        self._cache = cache_size(dataset) if keep_open else 0
        self._locking = locking_of(dataset.file)
        self.parts: WholeFile | WholeObject | None = WholeFile(str(self.path)) if self.portable else None
        if stored is not None:
            self.parts, self.remote, self.portable, self.decodes = stored.parts(), stored.remote, stored.portable, True

    def __getstate__(self) -> dict[str, Any]:
        if not self.portable:
            raise StorageError(
                f"{self.label} cannot be sent to another process, as its file is open for writing or is not on disk. "
                "Close it and use from_hdf5, or run on threads."
            )
        return {**self.__dict__, "dataset": None}

    @property
    def is_closed(self) -> bool:
        return self.dataset is not None and not self.dataset

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        if self.dataset is not None:
            if self.is_closed:
                raise StorageError(f"cannot read {self.label}: its file was closed. Keep it open, or use from_hdf5.")
            yield self.dataset
            return
        with open_stored(self._object) if self._object else open_to_read(str(self.path), self._locking) as file:
            yield file[self.name]

    def read(self, region: Region) -> Block:
        with reporting(f"read {self.label}"):
            if self.parts is None:
                return self._read(region)
            with self.parts.reading():
                if self._object is not None:
                    note_version(self.parts.key, self._object.version())
                block = self._read(region)
                note_values(self.parts.key, region, block)
                return block

    def _read(self, region: Region) -> Block:
        lacking = missing_filters(self._filters)
        with self._opened() as dataset:
            rank = len(self._stored_shape)
            shrunk = dataset.ndim != rank or any(map(int.__lt__, dataset.shape, self._stored_shape))
            if shrunk or dataset.dtype != self._stored_dtype:
                raise StorageError(f"{self.label} has changed its shape or dtype since it was opened. Open it again.")
            result = np.empty(extents(region), self.dtype)
            stored = tuple(map(overlap, region, whole(dataset.shape)))
            if stored != region[:rank]:
                result.fill(self._padding)
            for part, place in batches(dataset.chunks, dataset.shape, stored):
                try:
                    if self._stored_dtype.kind in "iuf" and region:
                        dataset.read_direct(result, slices(part), slices(place))
                    else:
                        result[subscript(place)] = dataset[slices(part) or ...][(..., *slices(region[rank:]))]
                except OSError as error:
                    if lacking:
                        raise StorageError(
                            f"cannot read {self.label}: it needs the HDF5 filter {lacking[0]}. "
                            "Install hdf5plugin, on every worker too, or set HDF5_PLUGIN_PATH."
                        ) from error
                    self._name_bad_chunk(dataset, part)
                    raise
            return result

    def _name_bad_chunk(self, dataset: Any, region: Region) -> None:
        """Read a region's chunks one by one, so that the error names the one that fails."""
        if dataset.chunks is None:
            return
        grid = regular_grid(dataset.shape, dataset.chunks)
        for cell in touched_cells(grid, region):
            chunk = cell_region(grid, cell)
            with reporting(f"read the chunk {describe(chunk)} of {self.label}"):
                dataset[slices(chunk)]

    def footprint(self, extents: Extents) -> int:
        return self.strided_footprint(extents, (1,) * len(extents))

    def strided_footprint(self, extents: Extents, steps: tuple[int, ...]) -> int:
        copies = 1 if self._stored_dtype.kind in "iuf" else 2
        extents = (*extents[: len(self._stored_shape)], *self._element_shape)
        library = working_memory(self.chunks, self.shape, self.dtype) + self._cache
        axes = zip(extents, steps, self.chunks or (), strict=False)
        touched = math.prod(min(n, n * abs(step) // chunk + 2) for n, step, chunk in axes)
        return copies * size_of(extents, self.dtype) + library + _INDEX_ENTRY * touched

    def paths(self) -> tuple[str, ...]:
        return () if self.path is None else (self.path,)

    def fingerprint(self) -> str | None:
        file = None if self.parts is None or self.indirect else self.parts.fingerprint()
        return file and f"{file}:{self.name}"


class HDF5Writer(Writer):
    """A dataset that the user holds open for writing. h5py lets one thread in at a time, so tasks compress for it."""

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
        self._packing = Packing.of(dataset)

    def write(self, region: Region, data: Block) -> None:
        dataset, packing, stored = self._dataset, self._packing, through(self._window, region)
        with reporting(f"write {describe(region)} of {self.label}"):
            if packing is None:
                for part, place in batches(dataset.chunks, dataset.shape, stored):
                    dataset[slices(part)] = data[subscript(place)]
                return
            shape = dataset.shape
            for part, place in portions(regular_grid(shape, packing.chunks), stored):
                values = data[subscript(place)]
                if values.shape == packing.chunks:
                    append(dataset, packing.pack(shape, part, values))
                else:  # The library keeps the rest of the chunk, and knows whether one at the edge is compressed.
                    dataset[slices(part)] = values

    def footprint(self, extents: Extents) -> int:
        library = working_memory(self._dataset.chunks, self._dataset.shape, self.dtype) + cache_size(self._dataset)
        return size_of(extents, self.dtype) + library + (self._packing.footprint() if self._packing else 0)

    def commit(self) -> None:
        with reporting(f"write {self.label}"):
            self._dataset.file.flush()

    def _is_read_by(self, reader: HDF5Reader) -> bool:
        if reader.dataset is not None:
            return bool(reader.dataset == self._dataset)
        path, file = file_path(self._dataset.file), self._dataset.file
        return bool(path and reader.path and same_file(path, reader.path) and file.get(reader.name) == self._dataset)

    def disturbs(self, reader: Reader) -> bool:
        reader = _library_of(reader)
        if isinstance(reader, HDF5Reader):
            return reader.indirect or self._dataset.is_virtual or self._is_read_by(reader)
        return reader.opaque

    def shares_storage(self, reader: Reader) -> bool:
        path = file_path(self._dataset.file)
        return self.disturbs(reader) or any(path is None or same_file(path, each) for each in reader.paths())

    def mirrors(self, reader: Reader) -> bool:
        reader = _library_of(reader)
        return isinstance(reader, HDF5Reader) and reader.shape == self.shape and self._is_read_by(reader)


def _library_of(reader: Reader) -> Reader:
    return reader.library if isinstance(reader, DirectReader) else reader


def dataset_reader(dataset: Any, *, keep_open: bool, source: tuple[StoredFile, Version] | None = None) -> Reader:
    """Return the quickest reader of an h5py dataset. `source` is the object that holds it, as it was before opening."""
    library = HDF5Reader(dataset, keep_open=keep_open, stored=source[0] if source else None)
    if library.parts is None or library.name is None or library.shape != dataset.shape or dataset.file.mode != "r":
        return library
    if source is None:
        local = StoredFile(str(library.path))
        source = local, local.version()
    file, opened = source
    return quickest_reader(HDF5Index.of(dataset, file, library.name, opened), library)


def open_hdf5(path: PathLike, name: str, storage_options: Options = None) -> Reader:
    """Return a reader of one dataset of an HDF5 file, or one variable of a NetCDF file, at a path or URL."""
    stored = StoredFile(path, storage_options)
    if not isinstance(name, str):
        raise TypeError(f"the name of a dataset must be a string, not {type(name).__name__}")
    with reporting(f"open {stored.label}"):
        if (stored.path is None or os.path.isfile(stored.path)) and stored.signature() in netcdf3.SIGNATURES:
            return FileReader(netcdf3.NetCDF3Index(stored, name, stored.version()))
        if stored.path is not None:
            require_kind(stored.path, HDF5)
        source = None if stored.path else (stored, stored.version())
    h5py, path = import_h5py(), stored.label
    with reporting(f"open {path}"), open_stored(stored) if stored.path is None else open_to_read(path) as file:
        found = file.get(netcdf.stored_name(file, name)) if name else file
        if found is None and isinstance(link := file.get(name, getlink=True), h5py.SoftLink | h5py.ExternalLink):
            target = f"{link.filename}:{link.path}" if isinstance(link, h5py.ExternalLink) else link.path
            problem = f"{name!r} in {path} is a link to {target}, which cannot be opened"
        elif found is None:
            problem = f"{path} has no dataset {name!r}"
        elif not isinstance(found, h5py.Dataset):
            problem = f"{name!r} in {path} is not a dataset"
        elif netcdf.is_placeholder(found):
            problem = f"{name!r} in {path} is a NetCDF dimension without a variable, so it has no values"
        else:
            return dataset_reader(found, keep_open=False, source=source)
        raise StorageError(f"{problem}. Its datasets are: {', '.join(netcdf.variable_names(file)[:30]) or 'none'}.")
