"""Reductions and running totals, which are dense. Each chunk is reduced along one axis, and plain arrays go on."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lazyops.api.numpy.arguments import axes_of
from lazyops.array_object.arranging import key_along
from lazyops.array_object.array import Array
from lazyops.kinds.base import Call, NoRule, Rule
from lazyops.kinds.csr.chunks import at_entries, densified, is_csc, on_csr, require_csr, with_values
from lazyops.kinds.csr.moves import transposed
from lazyops.kinds.opaque.array import Boxed, to_plain
from lazyops_scheduler.geometry.grids import Cell, Cuts
from lazyops_scheduler.program import Block, DType


def summed(partials: Array, axis: int) -> Array:
    """Return the total of partial results. Where there is one, nothing waits for a reduction."""
    return partials[key_along(axis, 0)] if partials.shape[axis] == 1 else partials.sum(axis=axis, dtype=partials.dtype)


def _totals(chunk: Any, values: Block, axis: int) -> Block:
    """Return the sums along an axis of some values at a chunk's stored places."""
    matrix = with_values(chunk, values)
    return (matrix if axis else matrix.T) @ np.ones(chunk.shape[axis], values.dtype)  # type: ignore[no-any-return]


def _partials(op: str, x: Boxed, axis: int, function: Callable[[Any], Block], dtype: DType, *more: int) -> Array:
    """Return a function of each chunk. The result has an element for each chunk along an axis, and `more` axes."""
    grid = [*x.grid, *map(Cuts.whole, more)]
    grid[axis] = Cuts.regular(grid[axis].cells, 1)

    def reduced(chunks: list[Any], cell: Cell) -> Block:
        return np.expand_dims(function(chunks[0]), axis)

    return to_plain(op, *on_csr(reduced, x.along(0, 1)), tuple(grid), dtype)


def _sum(op: str, x: Boxed, axes: tuple[int, ...], dtype: DType) -> Array:
    wide = np.promote_types(dtype, np.float64) if dtype.kind in "fc" else dtype  # SciPy adds one value at a time.
    partials = _partials(op, x, axes[0], lambda chunk: _totals(chunk, chunk.data.astype(wide), axes[0]), wide)
    total = summed(partials, axes[0])
    return total if len(axes) == 1 else total.sum(dtype=wide)


def _extreme(op: str, x: Boxed, axes: tuple[int, ...]) -> Array:
    axis = axes[0]
    if x.dtype.kind == "c":
        raise NoRule(f"lazyops has no {op} of complex sparse arrays.")
    neutral = np.array((np.ma.minimum_fill_value if op == "min" else np.ma.maximum_fill_value)(x.dtype), x.dtype)

    def extremes(chunk: Any) -> Block:
        if 0 in chunk.shape:
            return np.full(chunk.shape[1 - axis], neutral)
        return getattr(chunk, op)(axis).toarray().ravel()  # type: ignore[no-any-return]

    return getattr(_partials(op, x, axis, extremes, x.dtype), op)(axes)  # type: ignore[no-any-return]


def _squared_deviations(op: str, x: Boxed, axes: tuple[int, ...]) -> Array:
    """Return the sum of squared deviations from the mean, from those within each chunk and those between chunks."""
    axis, wide = axes[0], np.promote_types(x.dtype, np.float64)
    if wide.kind == "c":
        raise NoRule(f"lazyops has no {op} of complex sparse arrays.")

    def moments(chunk: Any) -> Block:
        length, values = chunk.shape[axis], chunk.data.astype(wide)
        mean = _totals(chunk, values, axis) / max(length, 1)
        values -= at_entries(chunk, mean, 1 - axis)
        squares = _totals(chunk, np.square(values, out=values), axis)
        values.fill(1)
        zeros = length - _totals(chunk, values, axis)
        return np.stack([mean, squares + np.where(zeros > 0, zeros * mean**2, 0)], -1)

    partials = _partials(op, x, axis, moments, wide, 2)
    means, squares = partials[..., 0], partials[..., 1]
    if len(axes) == 1 and x.grid[axis].cells == 1:
        return summed(squares, axis)
    lengths = np.expand_dims(np.array(x.grid[axis].sizes(), wide), 1 - axis)
    mean = (means * lengths).sum(axis=axes, keepdims=True) / math.prod(x.shape[each] for each in axes)
    return (squares + (means - mean) ** 2 * lengths).sum(axis=axes)


def _matrix(call: Call) -> Boxed:
    first = call.args[0] if call.args else None
    return first if first is not None and is_csc(first) else require_csr(call.name, first)


def _reduction(call: Call) -> Array:
    op, x = call.name, _matrix(call)
    _, given = call.first_and_others()
    axes = tuple(sorted(axes_of(op, given.get("axis"), x.outline)))
    if not axes or given.keys() - {"axis", "dtype", "keepdims", "ddof", "correction", "split_every", "out"}:
        raise NoRule(f"lazyops has no such form of {op} for sparse arrays.")
    outline, count = call.on(x.outline), math.prod(x.shape[axis] for axis in axes)
    if is_csc(x):
        x, axes = transposed(x), tuple(sorted(1 - axis for axis in axes))
    if op == "sum":
        result = _sum(op, x, axes, outline.dtype)
    elif op in ("min", "max", "amin", "amax"):
        result = _extreme(op.removeprefix("a"), x, axes)
    elif op == "mean":
        result = _sum(op, x, axes, outline.dtype) / count
    else:
        result = _squared_deviations(op, x, axes) / max(count - (given.get("ddof") or given.get("correction") or 0), 0)
        result = result**0.5 if op == "std" else result
    return result.astype(outline.dtype).reshape(outline.shape)


def _running(call: Call) -> Any:
    return call.on(densified(_matrix(call)))


RULES: dict[str, Rule] = {
    **dict.fromkeys(["sum", "mean", "var", "std", "min", "max", "amin", "amax"], _reduction),
    **dict.fromkeys(["cumsum", "cumulative_sum"], _running),
}
