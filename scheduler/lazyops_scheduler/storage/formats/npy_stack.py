"""dask.array's stack of .npy files: one for each chunk along an axis, and a pickled index."""

from __future__ import annotations

import os
import pickle
import shutil
from collections.abc import Iterator
from typing import Any

import numpy as np

from lazyops_scheduler.geometry.grids import Cuts, Grid, Region, pieces, subscript, with_axis
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.storage.base import Reader, Writer
from lazyops_scheduler.storage.blocks import native, reporting, size_of
from lazyops_scheduler.storage.formats.npy import open_npy
from lazyops_scheduler.storage.paths import PathLike, local_path
from lazyops_scheduler.storage.publish.names import unique_name
from lazyops_scheduler.storage.sharing import patiently

_INDEX = "info"
_IN_AN_INDEX = {
    ("numpy", "dtype"),
    ("numpy", "record"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy.core.multiarray", "scalar"),
}
"""The classes and functions that make a dtype and NumPy's integers."""
Sizes = tuple[tuple[int, ...], ...]


class _IndexUnpickler(pickle.Unpickler):
    """A pickle can call any function that it names, and an index needs very few."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _IN_AN_INDEX:
            raise ValueError(f"its index would run {module}.{name}. Open its files with from_npy, and concat them.")
        return super().find_class(module, name)


def _member(folder: str, number: int) -> str:
    return os.path.join(folder, f"{number}.npy")


def _open_member(folder: str, number: int) -> Reader:
    reader = open_npy(_member(folder, number))
    reader.is_a_chunk = True
    return reader


def open_stack(path: PathLike) -> tuple[Iterator[Reader], Sizes, DType, int]:
    """Return the readers of a stack's files, and its chunks, dtype and axis."""
    folder = local_path(path)
    with reporting(f"open {folder}"), open(os.path.join(folder, _INDEX), "rb") as file:
        index = _IndexUnpickler(file).load()
        chunks, dtype, axis = index["chunks"], np.dtype(index["dtype"]), index["axis"]
        count = len(chunks[axis])
    return (_open_member(folder, number) for number in range(count)), chunks, dtype, axis


class NewNpyStack(Writer):
    """A stack whose files are written aside, and take their places once all are there."""

    def __init__(self, path: PathLike, chunks: Sizes, dtype: DType, axis: int) -> None:
        """The dtype has the byte order to store. Only `axis` has several chunks."""
        self.label = os.path.abspath(local_path(path))
        self.shape, self.dtype = tuple(map(sum, chunks)), native(dtype)
        self._chunks, self._stored_dtype, self._axis = chunks, dtype, axis
        self._numbers = [number for number, size in enumerate(chunks[axis]) if size]
        self._cells = tuple(Cuts.of_sizes([size for size in sizes if size] or [0]) for sizes in chunks)
        self._aside = os.path.join(self.label, f".lazyops-{unique_name()}")

    @property
    def cells(self) -> Grid:
        return self._cells

    def begin(self) -> None:
        with reporting(f"write {self.label}"):
            os.makedirs(self._aside)
            for number, size in enumerate(self._chunks[self._axis]):
                if 0 in (shape := with_axis(self.shape, self._axis, size)):
                    self._save(number, np.empty(shape, self.dtype))

    def _save(self, number: int, values: Block) -> None:
        np.save(_member(self._aside, number), np.asarray(values, self._stored_dtype, order="C"))

    def write(self, region: Region, data: Block) -> None:
        with reporting(f"write {self.label}"):
            for cell, _, place in pieces(self._cells, region):
                self._save(self._numbers[cell[self._axis]], data[subscript(place)])

    def footprint(self, extents: tuple[int, ...]) -> int:
        return size_of(tuple([cuts.widest for cuts in self._cells]), self.dtype)

    def commit(self) -> None:
        with reporting(f"write {self.label}"):
            members = os.listdir(self._aside)
            with open(os.path.join(self._aside, _INDEX), "wb") as file:
                pickle.dump({"chunks": self._chunks, "dtype": self._stored_dtype, "axis": self._axis}, file)
            # Without its index, a stack that is partly old and partly new does not open.
            if os.path.lexists(index := os.path.join(self.label, _INDEX)):
                os.unlink(index)
            for name in *members, _INDEX:
                patiently(os.replace, os.path.join(self._aside, name), os.path.join(self.label, name))
            os.rmdir(self._aside)

    def abort(self) -> None:
        # Once the index is there, the files are whole, and some of the old ones may be gone.
        if not os.path.exists(os.path.join(self._aside, _INDEX)):
            shutil.rmtree(self._aside, ignore_errors=True)

    def paths(self) -> tuple[str, ...]:
        return (self._aside,)
