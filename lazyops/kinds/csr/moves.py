"""Transposing, and selecting rows and columns."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from lazyops.array_object.arranging import key_along
from lazyops.array_object.array import Array
from lazyops.ir.errors import IndexingError
from lazyops.kinds.base import Call, NoRule, Rule
from lazyops.kinds.csr.chunks import densified, is_csc, on_csr, require_csr
from lazyops.kinds.opaque.array import Boxed, format_of, to_boxed
from lazyops_scheduler.geometry.grids import Cell, Cuts
from lazyops_scheduler.program import Block


def transposed(x: Boxed) -> Boxed:
    """Return the transpose of a matrix of SciPy's chunks. That of CSR is CSC, on the same memory."""
    if x.transpose_of is not None:
        return x.transpose_of
    result = to_boxed("transpose", lambda chunks, cell: chunks[0].T, [x.along(1, 0)], x.grid[::-1], x.meta.T, x.dtype)
    return replace(result, transpose_of=x)


def _transpose(call: Call) -> Boxed:
    x = call.args[0] if call.args else None
    if not (isinstance(x, Boxed) and len(x.grid) == 2 and format_of(x.meta)) or call.args[1:] or call.kwargs:
        raise NoRule("lazyops transposes only SciPy's sparse chunks, and takes no axes for that.")
    return transposed(x)


def _positions(item: Any, axis: int, length: int) -> Block:
    if isinstance(item, slice):
        return np.arange(*item.indices(length))
    index = np.asarray(item) if type(item) in (list, np.ndarray) else None
    if index is None or index.ndim != 1 or (index.size and index.dtype.kind not in "biu"):
        raise NoRule("lazyops selects from a sparse array only by slices, and by vectors that are in memory.")
    if index.dtype == bool:
        if len(index) != length:
            raise IndexingError(f"a mask of length {len(index)} does not fit axis {axis}, of length {length}.")
        return np.flatnonzero(index)
    if index.size and not -length <= int(index.min()) <= int(index.max()) < length:
        raise IndexingError(f"an index is out of range for axis {axis}, of length {length}.")
    return index.astype(np.intp) % max(length, 1)


def _selected(x: Boxed, axis: int, positions: Block) -> Boxed:
    """Return some rows or columns. Each chunk keeps its own, and those before the first and after the last go."""
    edges = np.array([0, *itertools.accumulate(x.grid[axis].sizes())])
    owners = np.searchsorted(edges, positions, "right") - 1
    if (np.diff(owners) < 0).any():
        raise NoRule("lazyops does not reorder the rows or columns of different sparse chunks.")
    cells = range(owners[0], owners[-1] + 1) if owners.size else range(1)
    counts = np.bincount(owners - cells.start, minlength=1)
    picks = np.split(positions - edges[owners], np.cumsum(counts)[:-1])

    def selected(chunks: list[Any], cell: Cell) -> Any:
        return chunks[0][key_along(axis, picks[cell[axis]])]

    grid = list(x.grid)
    grid[axis] = Cuts.of_sizes(counts.tolist())
    return to_boxed("getitem", *on_csr(selected, x.cells(axis, cells).along(0, 1)), tuple(grid), x.meta, x.dtype)


def _getitem(call: Call) -> Boxed | Array:
    """Return some rows and columns. A single one has one axis, and so is dense."""
    given, key = call.args
    x = require_csr("indexing", transposed(given) if is_csc(given) else given)
    items = list(key) if type(key) is tuple else [key]
    if len(items) == 1:
        items.append(slice(None))
    items = [slice(None) if item is ... else item for item in items]
    is_single = [type(item) is int or isinstance(item, np.integer) for item in items]
    if len(items) != 2 or not (any(is_single) or any(isinstance(item, slice) for item in items)):
        raise NoRule("lazyops selects only rows or columns of a sparse array.")
    for axis, (item, length) in enumerate(zip(items, given.shape, strict=True)):
        if not (isinstance(item, slice) and item.indices(length) == (0, length, 1)):
            positions = _positions([item] if is_single[axis] else item, axis, length)
            x = _selected(x, 1 - axis if is_csc(given) else axis, positions)
    if not any(is_single):
        return transposed(x) if is_csc(given) else x
    return (densified(x).T if is_csc(given) else densified(x))[tuple(0 if one else slice(None) for one in is_single)]


def _take(call: Call) -> Boxed | Array:
    x, indices, *_ = (given := call.named()).values()
    if list(given)[2:] != ["axis"] or given["axis"] not in (-2, -1, 0, 1):
        raise NoRule("lazyops takes from a sparse array only along an axis that is given.")
    return _getitem(replace(call, args=(x, key_along(given["axis"] % 2, indices))))


RULES: dict[str, Rule] = {
    "__getitem__": _getitem,
    "take": _take,
    **dict.fromkeys(["T", "mT", "transpose", "matrix_transpose"], _transpose),
}
