"""The writer that builds an HDF5 file aside, and publishes it when it is whole."""

from __future__ import annotations

import io
import os
import shutil
import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np

from lazyops_scheduler.errors import DTypeError, StorageError
from lazyops_scheduler.geometry.grids import (
    Extents,
    Region,
    cell_count,
    cell_region,
    regular_grid,
    slices,
    touched_cells,
    whole,
)
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.storage.blocks import batch_of, native, reporting, size_of
from lazyops_scheduler.storage.chunks.raw import WINDOW, RawArray, read_raw
from lazyops_scheduler.storage.formats.hdf5 import netcdf
from lazyops_scheduler.storage.formats.hdf5.library import (
    file_path,
    filters_of,
    import_h5py,
    missing_filters,
    open_to_read,
    working_memory,
)
from lazyops_scheduler.storage.formats.hdf5.packing import Packing, append
from lazyops_scheduler.storage.paths import HDF5, PathLike, kind_of, local_path, same_file, stamp
from lazyops_scheduler.storage.publish import chunk_log
from lazyops_scheduler.storage.publish.atomic import Intent
from lazyops_scheduler.storage.publish.new_file import NewFile


class NewHDF5(NewFile):
    """A dataset in a new HDF5 file, or in a copy of an existing one: a kill can ruin a file that is open to write.

    A NetCDF variable is refilled instead of replaced, since other objects of its file refer to it.
    """

    def __init__(
        self,
        path: PathLike,
        name: str,
        shape: Extents,
        dtype: DType,
        intent: Intent,
        *,
        options: Mapping[str, Any] | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        """`options` are keywords of h5py's `create_dataset`."""
        if not isinstance(name, str) or name.strip("/.") == "":
            raise ValueError(f"the name of a dataset must be a non-empty string, not {name!r}")
        self._path, self._name = os.path.realpath(local_path(path)), name
        self.label = f"{self._path}:{name}"
        self.shape, self.dtype = shape, dtype
        self._options = {key: value for key, value in (options or {}).items() if value is not None}
        self._attributes = dict(attributes or {})
        self._chunks, self._packing = self._rehearse()
        self._refills = False
        with reporting(f"write {self.label}"):
            self._original = self._stamp()
            if self._original is not None:
                self._check_existing(intent.overwrite)
            self._is_final = self._chunks is None
            attributes_in_full = {key: np.asarray(value).tolist() for key, value in self._attributes.items()}
            settings = (name, self._options, attributes_in_full, self._original, self._refills)
            super().__init__(self._path, shape, dtype, intent, settings)
        self._attempt = uuid.uuid4().hex
        if self._packing is not None:
            self.grain = tuple((step, 0) for step in self._packing.chunks)
            self._layout = RawArray.dense(0, (0,), dtype)  # No plain bytes are kept.

    def _rehearse(self) -> tuple[Extents | None, Packing | None]:
        """Have h5py check the dtype and options in memory, and return the chunks that it chooses and their packing."""
        h5py = import_h5py()
        try:
            h5py.h5t.py_create(self.dtype, logical=True)
        except TypeError:
            raise DTypeError(f"cannot write {self.label}: HDF5 has no type for {self.dtype}") from None
        with h5py.File(io.BytesIO(), "w") as file:
            dataset = file.create_dataset(self._name, self.shape, self.dtype, **self._options)
            dataset.attrs.update(self._attributes)
            return dataset.chunks, Packing.of(dataset)

    def _stamp(self) -> str | None:
        return stamp(self._path) if os.path.lexists(self._path) else None

    def _check_existing(self, overwrite: bool) -> None:
        h5py = import_h5py()
        if (kind := kind_of(self._path)) != HDF5:
            raise StorageError(f"{self._path} is {kind}, not {HDF5}, so it is left alone")
        self._refuse_if_open_for_writing()
        with open_to_read(self._path) as file:
            self._name = netcdf.stored_name(file, self._name)
            found = file
            for part in filter(None, self._name.split("/")):
                if not isinstance(found, h5py.Group):
                    raise StorageError(f"cannot write {self.label}: {found.name} is not a group")
                if part not in found:
                    return
                found = found[part]
                if found.file != file:
                    raise StorageError(f"cannot write {self.label}: {part!r} is a link to another file")
            if not isinstance(found, h5py.Dataset):
                raise StorageError(f"{self.label} is not a dataset, and only a dataset is ever overwritten")
            if netcdf.is_placeholder(found):
                raise StorageError(f"{self.label} is a NetCDF dimension. Give it a variable with netCDF4 or xarray.")
            if not overwrite:
                raise StorageError(f"{self.label} already exists. Pass overwrite=True to replace it.")
            if netcdf.has_dimensions(found):
                self._plan_refill(found)

    def _plan_refill(self, dataset: Any) -> None:
        shape, dtype = netcdf.variable_shape(dataset), native(dataset.dtype)
        if (shape, dtype) == (self.shape, self.dtype) and not self._options:
            self._refills, self._packing = True, Packing.of(dataset)
            self._chunks = dataset.chunks or RawArray.dense(0, shape, dtype).page()
        elif netcdf.is_netcdf(dataset):
            raise StorageError(
                f"{self.label} is a NetCDF variable of shape {shape} and dtype {dtype}. It can be overwritten only by "
                f"an array like it, without options for chunks or compression, and this one has shape {self.shape} "
                f"and dtype {self.dtype}. Use astype, or write the file with xarray."
            )

    def _refuse_if_open_for_writing(self) -> None:
        # What is written through such a handle afterwards would go to the file that was replaced.
        h5py = import_h5py()
        for handle in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_DATASET | h5py.h5f.OBJ_GROUP):
            file = h5py.File(h5py.h5i.get_file_id(handle))
            if file.mode != "r" and same_file(file_path(file) or "", self._path):
                raise StorageError(f"{self._path} is open for writing. Close it, or fill a dataset of it with store.")

    def _open_copy(self, path: str) -> Any:
        if self._original is not None:
            shutil.copyfile(self._path, path)
        return import_h5py().File(path, "w" if self._original is None else "r+", rdcc_nbytes=0)

    def _create_in(self, file: Any, **options: Any) -> Any:
        if self._refills:
            dataset = file[self._name]
            missing_filters(filters_of(dataset))
            if dataset.shape != self.shape:
                dataset.resize(self.shape)
        else:
            self._make_room(file)
            dataset = file.create_dataset(self._name, self.shape, self.dtype, **options)
        dataset.attrs.update(self._attributes)
        return dataset

    def _make_room(self, file: Any) -> None:
        if self._name in file:
            _detach(file[self._name])
            del file[self._name]
        elif netcdf.is_netcdf(file):
            group = file
            for part in self._name.strip("/").split("/")[:-1]:
                # The NetCDF library refuses to change a file with a group that forgets the order of its members.
                group = group[part] if part in group else group.create_group(part, track_order=True)

    def _prepare(self, *, resumed: bool) -> int:
        if self._chunks is not None:
            open(self._file, "ab").close()
            return 0
        h5py = import_h5py()
        with h5py.File(self._file, "r") if resumed else self._open_copy(self._file) as file:
            if not resumed:
                # With its place fixed now, tasks fill the dataset as plain bytes, without the library and its lock.
                properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
                properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
                dataset = self._create_in(file, dcpl=properties, fill_time="never")
                if not self.shape:  # h5py ignores the properties of a scalar.
                    dataset[()] = np.zeros((), self.dtype)
            return int(file[self._name].id.get_offset()) if self._layout.span else 0

    def _batch(self, chunks: Extents) -> Extents:
        return batch_of(chunks, self.shape, max(1, min(256, WINDOW // size_of(chunks, self.dtype))))

    def write(self, region: Region, data: Block) -> None:
        if self._packing is None:
            super().write(region, data)
            return
        with reporting(f"write {self.label}"), chunk_log.opened_log(self._draft.data, self._attempt) as log:
            chunk_log.add(log, self._packing.pack(self.shape, region, data))
            self._note(region, log)

    def footprint(self, extents: Extents) -> int:
        if self._packing is not None:
            return self._packing.footprint() + working_memory(None, self.shape, self.dtype)
        if self._chunks is None:
            return super().footprint(extents)
        packing = 2 * self._layout.footprint(self._batch(self._chunks))
        return packing + working_memory(self._chunks, self.shape, self.dtype)

    def _assemble(self, chunks: Extents) -> str:
        """Build the final file from what the tasks wrote: packed chunks, or plain bytes for the library to pack."""
        path = os.path.join(self._draft.data, "packed")
        with self._open_copy(path) as file:
            dataset = self._create_in(file, **self._options)
            if self._packing is None:
                self._copy_plain(dataset, chunks)
                return path
            found = append(dataset, chunk_log.logged(self._draft.data, len(chunks)))
        # A missing chunk would read as the fill value, and nobody would know.
        expected = 0 if 0 in self.shape else cell_count(regular_grid(self.shape, chunks))
        if found != expected:
            raise StorageError(f"cannot publish {self.label}: {found} of its {expected} chunks are stored")
        return path

    def _copy_plain(self, dataset: Any, chunks: Extents) -> None:
        grid = regular_grid(self.shape, self._batch(chunks))
        with open(self._file, "rb", buffering=0) as plain:
            for cell in touched_cells(grid, whole(self.shape)):
                region = cell_region(grid, cell)
                dataset[slices(region)] = read_raw(plain, self._layout.select(region))

    def commit(self) -> None:
        with reporting(f"write {self.label}"):
            result = self._file if self._chunks is None else self._assemble(self._chunks)
            self._refuse_if_open_for_writing()
            if self._stamp() != self._original:
                raise StorageError(f"cannot write {self.label}: the file changed during the run, so it is left alone")
            self._draft.publish(result, replace=self._original is not None)


def _detach(dataset: Any) -> None:
    """Undo a dataset's ties to dimension scales, which would dangle once it is deleted."""
    if dataset.is_scale:
        for reference, axis in dataset.attrs.get("REFERENCE_LIST", ()):
            dataset.file[reference].dims[int(axis)].detach_scale(dataset)
    elif netcdf.has_dimensions(dataset):
        for axis in dataset.dims:
            for scale in axis.values():
                axis.detach_scale(scale)
