"""The interpreter's reduction of one tile to a state."""

from __future__ import annotations

import math

import numpy as np

from lazyops_scheduler.kernels.reducers import plain
from lazyops_scheduler.kernels.reducers.kinds import DEVIATIONS, INDEXED
from lazyops_scheduler.kernels.reducers.sums import PLAIN_ADDITIONS
from lazyops_scheduler.program import Block, State


def reduce_tile(kind: str, values: Block, axes: tuple[int, ...]) -> State:
    """Reduce over the given axes, which are in order. The state shares no memory with the values."""
    kept = tuple(axis for axis in range(values.ndim) if axis not in axes)
    count = math.prod(values.shape[axis] for axis in axes)
    # NumPy sums pairwise only along a contiguous last axis, and is slow when that axis is short.
    if count <= PLAIN_ADDITIONS:
        table, axis = values.transpose(axes + kept).reshape(count, -1), 0
    else:
        table, axis = values.transpose(kept + axes).reshape(-1, count), 1
    parts = _reduce_table(kind, np.ascontiguousarray(table), axis)
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(values.shape))
    return plain.from_parts(kind, values.dtype, [part.reshape(shape) for part in parts])


def _reduce_table(kind: str, table: Block, axis: int) -> State:
    if kind in INDEXED:
        index = (np.argmin if kind == "argmin" else np.argmax)(table, axis, keepdims=True)
        return np.take_along_axis(table, index, axis), index.astype(np.int64, copy=False)
    if kind in DEVIATIONS:
        return _deviations(table.astype(np.float64), axis, skip_nan=kind == "nandeviations")
    (dtype,) = plain.part_dtypes(kind, table.dtype)
    # Left to itself, NumPy would widen small integers.
    return (plain.merging_ufunc(kind, dtype).reduce(table.astype(dtype, copy=False), axis, type(dtype)),)


def _deviations(table: Block, axis: int, skip_nan: bool) -> State:
    """Return the count, mean and sum of squared deviations, overwriting the table."""
    missing = np.isnan(table) if skip_nan else np.zeros((1, 1), np.bool_)
    if skip_nan:
        table[missing] = 0
    total = table.sum(axis, keepdims=True)
    count = np.full(total.shape, float(table.shape[axis])) - missing.sum(axis, keepdims=True)
    mean = total / np.maximum(count, 1)
    table -= mean
    if skip_nan:
        table[missing] = 0
    return count, mean, np.square(table, out=table).sum(axis)
