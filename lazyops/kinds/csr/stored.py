"""A matrix in anndata's layout: a Zarr or HDF5 group with the arrays `data`, `indices` and `indptr`."""

from __future__ import annotations

import functools
import importlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from lazyops.array_object.array import Array
from lazyops.ir import chunks as chunking
from lazyops.ir.chunks import Chunks
from lazyops.ir.errors import ShapeError, StorageError
from lazyops.kinds.csr.moves import transposed
from lazyops.kinds.opaque.array import Boxed, Operand, to_boxed
from lazyops.kinds.opaque.sources import grid_for
from lazyops.primitives import build
from lazyops_scheduler.geometry.grids import Cell, Cuts
from lazyops_scheduler.operators.calls import Reach
from lazyops_scheduler.storage import reader_for

_NAMES = ("data", "indices", "indptr")


def is_sparse_group(source: Any) -> bool:
    """Return whether something is a group in which anndata has stored a sparse matrix."""
    is_group = type(source).__module__.startswith(("zarr.", "h5py.")) and not hasattr(source, "shape")
    return is_group and getattr(source, "attrs", {}).get("encoding-type") in ("csr_matrix", "csc_matrix")


def _chunk(label: str, offsets: Sequence[int], width: int, parts: list[Any], cell: Cell) -> Any:
    data, indices, starts = parts
    if (starts[0], starts[-1]) != (offsets[cell[0]], offsets[cell[0] + 1]):
        raise StorageError(f"{label} has changed since it was opened. Open it again.")
    # SciPy's loops trust the index.
    if (starts[1:] < starts[:-1]).any() or (indices.size and not 0 <= indices.min() <= indices.max() < width):
        raise StorageError(f"{label} is damaged: its index does not describe a matrix of its shape.")
    index = np.int32 if max(width, data.size, starts.size) < 2**31 else np.int64
    own = (data.copy(), indices.astype(index), (starts - starts[0]).astype(index))
    return importlib.import_module("scipy.sparse").csr_matrix(own, shape=(starts.size - 1, width))


def from_group(group: Any, chunks: Chunks) -> Boxed:
    """Return the matrix in a group. Its index is read now, and gives the size of each chunk."""
    missing = [name for name in _NAMES if name not in group]
    if "shape" not in group.attrs:
        missing.append("shape")
    if missing:
        raise StorageError(f"from_array: the sparse matrix {group.name!r} has no {missing[0]}.")
    readers = [reader_for(group[name]) for name in _NAMES]
    data, indices, indptr = map(build.source, readers)
    label, is_csc = f"the sparse matrix {group.name!r}", group.attrs["encoding-type"] == "csc_matrix"
    shape, request = tuple(map(int, group.attrs["shape"])), chunking.parse(chunks, 2)
    if is_csc:  # Its arrays are those of its transpose in CSR.
        shape, request = shape[::-1], request[::-1]
    entry_bytes = data.dtype.itemsize + indices.dtype.itemsize
    grid = grid_for(shape, data.extents[0] * entry_bytes, request)
    if grid[1].cells > 1:
        raise ShapeError(f"from_array: {label} is stored in whole lines along axis {0 if is_csc else 1}. Give that -1.")
    if indptr.shape != (shape[0] + 1,) or data.shape != indices.shape:
        raise StorageError(f"{label} is damaged: the lengths of its arrays do not fit its shape.")
    offsets = Array(indptr)[np.array([0, *itertools.accumulate(grid[0].sizes())])].compute().tolist()
    counts = np.diff(offsets).tolist()
    if offsets[0] or min(counts) < 0 or offsets[-1] > data.extents[0]:
        raise StorageError(f"{label} is damaged: its indptr does not fit its data.")
    entries = (Reach(0, Cuts.of_sizes(counts)),)
    operands = [Operand(build.slice_axis(node, 0, 0, offsets[-1]), entries) for node in (data, indices)]
    operands.append(Operand(indptr, (Reach(0, grid[0], 0, 1),)))
    meta = importlib.import_module("scipy.sparse").csr_matrix((0, 0), dtype=data.dtype)
    function = functools.partial(_chunk, label, offsets, shape[1])
    nbytes = max(counts) * entry_bytes + grid[0].widest * indptr.dtype.itemsize
    rows = to_boxed("from_array", function, operands, grid, meta, nbytes=nbytes)
    return transposed(rows) if is_csc else rows
