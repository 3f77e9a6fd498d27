"""Writing the variables of NetCDF files that xarray has laid out."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from xarray.backends import CachingFileManager

from lazyops import driver
from lazyops.interop.xarray.overwrites import absolute, arguments, refuse_deleting_sources
from lazyops.ir.node import Node
from lazyops_scheduler.geometry.grids import Extents, Region, portions, regular_grid, subscript
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage import Reader, Writer
from lazyops_scheduler.storage.arrays.sliced import Lock, SlicedWriter, grain_within
from lazyops_scheduler.storage.blocks import batch_of, describe, reporting, size_of
from lazyops_scheduler.storage.chunks.open_files import may_be_open
from lazyops_scheduler.storage.formats.hdf5 import netcdf
from lazyops_scheduler.storage.formats.hdf5.library import import_h5py, open_to_read, working_memory
from lazyops_scheduler.storage.formats.hdf5.packing import Packing, append
from lazyops_scheduler.storage.formats.zarr.stores import place_of
from lazyops_scheduler.storage.paths import same_file

_BATCH_BYTES = 2**23
"""How much is compressed before the file is opened to append it. Opening takes as long as compressing 100 kB."""
_COMPRESSORS = ("zlib", "szip", "zstd", "bzip2", "blosc")


def _compressed_chunks(variable: Any) -> Extents | None:
    """Return the chunks of a variable of netCDF4's or h5netcdf's, if they are compressed."""
    if hasattr(type(variable), "compression"):
        return tuple(variable.chunks) if variable.compression else None
    filters = variable.filters() if hasattr(type(variable), "filters") else None
    return tuple(variable.chunking()) if filters and any(map(filters.get, _COMPRESSORS)) else None


class NetCDFWriter(SlicedWriter):
    """A variable of a local file. Compressed chunks are written whole, and packed by the tasks where that is possible.

    The library lets in one thread at a time. So its file is closed, and h5py opens it to append each batch of chunks.
    """

    opaque = False

    def __init__(self, backend: Any, path: str, region: Any, lock: Lock, shape: Extents | None) -> None:
        super().__init__(backend, region, lock, shape)
        self.path, self.label = path, f"{os.path.basename(path)}:{backend.variable_name}"
        self.store = store = backend.datastore
        self._stored_chunks = _compressed_chunks(backend.get_array())
        self.packs = False
        """Whether tasks are expected to do the compressing."""
        if self._stored_chunks is not None:
            self.grain = grain_within(self._window, self._stored_chunks)
            # Only a file that xarray has opened by name is opened again after it is closed.
            reopens = isinstance(store._manager, CachingFileManager) and not store._manager._kwargs.get("diskless")
            self.packs = region is None and reopens and importlib.util.find_spec("h5py") is not None
        self._name = f"{store._group or ''}/{backend.variable_name}"
        self._packing: Packing | None = None

    @contextmanager
    def _closed(self) -> Iterator[bool]:
        """Close the library's file and keep it closed. Give whether h5py may open it."""
        with self.store.lock:
            self.store.close(needs_lock=False)
            yield not may_be_open(self.path)

    def begin(self) -> None:
        if self.packs:
            with reporting(f"write {self.label}"), self._closed() as is_free:
                if is_free:
                    with open_to_read(self.path, locking=False) as file:
                        self._name = netcdf.stored_name(file, self._name)
                        self._packing = self._packing_of(file[self._name])

    def _packing_of(self, dataset: Any) -> Packing | None:
        rounds = any(name == "least_significant_digit" or name.startswith("_Quantize") for name in dataset.attrs)
        # Records that lie beyond the new values may share a chunk with them.
        has_more = any(map(int.__gt__, dataset.shape, self.shape))
        return None if rounds or has_more or dataset.dtype.metadata else Packing.of(dataset)

    def write(self, region: Region, data: Block) -> None:
        if (packing := self._packing) is None:
            super().write(region, data)
            return
        batch = batch_of(packing.chunks, self.shape, max(1, _BATCH_BYTES // packing.codec.size))
        for part, place in portions(regular_grid(self.shape, batch), region):
            values = data[subscript(place)]
            with reporting(f"write {describe(part)} of {self.label}"):
                if not self._appended(list(packing.pack(self.shape, part, values))):
                    super().write(part, values)

    def _appended(self, packed: Any) -> bool:
        """Append compressed chunks to the file. Return False, having done nothing, if h5py cannot open it now."""
        with self._closed() as is_free:
            if is_free:
                # Without HDF5's lock, which a program that only looks at the file could take between two batches.
                with import_h5py().File(self.path, "r+", locking=False, rdcc_nbytes=0) as file:
                    if (dataset := file[self._name]).shape != self.shape:
                        dataset.resize(self.shape)
                    append(dataset, packed)
            return is_free

    def footprint(self, extents: Extents) -> int:
        if (chunks := self._stored_chunks) is None:
            return super().footprint(extents)
        size, chunk = size_of(extents, self.dtype), size_of(chunks, self.dtype)
        packed = min(size + chunk, max(_BATCH_BYTES, chunk)) if self.packs else 2 * size
        return packed + 3 * chunk + working_memory(chunks, self.shape, self.dtype)

    def disturbs(self, reader: Reader) -> bool:
        # Knowing the file saves holding the whole result back until every read is done.
        return reader.opaque or any(same_file(self.path, path) for path in reader.paths())


_gathered: ContextVar[list[tuple[Node, Writer]] | None] = ContextVar("gathered", default=None)


def gather(nodes: Sequence[Node], writers: Sequence[Writer]) -> bool:
    """Leave the variables of a file to the run of the `save_mfdataset` that is under way, if they gain by that."""
    # On a cluster, where xarray closes files after each write, all that one run makes waits for the client.
    gains = any(isinstance(each, NetCDFWriter) and each.packs and not each.store.autoclose for each in writers)
    if (gathered := _gathered.get()) is None or not gains:
        return False
    gathered += zip(nodes, writers, strict=True)
    return True


def to_netcdf(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a `to_netcdf` or `save_mfdataset`, unless that would delete one of its sources."""
    given = arguments(function, args, kwargs)
    labelled, paths, *_ = given.values()
    if given["mode"] == "w":
        paths = paths if "paths" in given else [paths]
        files = [absolute(path) for path in paths if isinstance(path, str | os.PathLike)]
        refuse_deleting_sources(function.__name__, labelled, [place_of(file) for file in files if os.path.exists(file)])
    return function(*args, **kwargs)


def save_mfdataset(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Fill the compressed files in one run. xarray starts one for each, which may have too few chunks to share."""
    gathered: list[tuple[Node, Writer]] = []
    outer = _gathered.set(gathered)
    try:
        result = to_netcdf(function, *args, **kwargs)
    finally:
        _gathered.reset(outer)
    try:
        if gathered:
            driver.store(*zip(*gathered, strict=True))
    finally:
        for _, writer in gathered:
            if isinstance(writer, NetCDFWriter):
                writer.store.close()
    return result
