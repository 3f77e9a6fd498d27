"""Masked chunks in one of Dask's graphs as a masked array of ours, and masked arguments as plain ones."""

from __future__ import annotations

from typing import Any

import numpy as np
from dask.array.core import Array as DaskArray

from lazyops.da.array_class import Array
from lazyops.interop.dask.arrays import from_dask
from lazyops.kinds.masked.array import Masked, can_mask, from_packed, own_fill_value, pack, packed_dtype, unless_masked
from lazyops_scheduler.program import Block, DType


def _graph_of(array: Any) -> Any:
    """Return the dask array that an argument is or holds, if its chunks are masked."""
    held = array._held if isinstance(array, Array) else array
    return held if isinstance(held, DaskArray) and np.ma.isMaskedArray(held._meta) else None


def is_masked(array: Any) -> bool:
    """Return whether an argument is a masked array: NumPy's, ours or dask.array's."""
    is_ours = isinstance(array, Array) and isinstance(array._kind, Masked)
    return is_ours or np.ma.isMaskedArray(array) or _graph_of(array) is not None


def _packed_chunk(chunk: Any, declared: DType) -> Block:
    return pack(np.asarray(np.ma.getdata(chunk), declared), np.ma.getmask(chunk))


def masked_from_dask(array: Any) -> Masked | None:
    """Return a dask array of masked chunks as values and a mask, so that the rules hold after a fallback too."""
    if (graph := _graph_of(array)) is None or not can_mask(graph.dtype):
        return None
    packed = graph.map_blocks(_packed_chunk, graph.dtype, meta=np.empty((0,) * graph.ndim, packed_dtype(graph.dtype)))
    return from_packed(from_dask(packed)._node, own_fill_value(graph._meta))


def _values_of_chunk(chunk: Any, op: str) -> Block:
    # The mask of records has a flag for each field.
    flags = np.ascontiguousarray(np.ma.getmaskarray(chunk)).view(bool)
    return unless_masked(op, np.asarray(np.ma.getdata(chunk)), flags)


def unmasked(op: str, array: Any) -> Any:
    """Return an argument of a call that knows no masks as a plain array. This or the run raises if any is masked."""
    if isinstance(array, Array) and isinstance(array._kind, Masked):
        return Array(array._kind.plain(op))
    if (graph := _graph_of(array)) is not None:
        return Array(graph.map_blocks(_values_of_chunk, op, meta=np.empty((0,) * graph.ndim, graph.dtype)))
    return _values_of_chunk(array, op) if np.ma.isMaskedArray(array) else array
