"""Exact matrix products of integers and booleans. NumPy's own is a plain loop, many times slower than BLAS."""

from __future__ import annotations

import numpy as np

from lazyops_scheduler.program import Block

_LEAST_SIDE = 4
"""With a shorter side, converting the factors costs more than BLAS saves."""
_FIRST_TERMS = 128


def multiply(left: Block, right: Block) -> Block:
    """Return what `numpy.matmul` does for two stacks of matrices of one dtype."""
    if left.size and min(*left.shape[-2:], right.shape[-1]) >= _LEAST_SIDE:
        if left.dtype == bool:
            return _any_in_common(left, right)
        largest_sum = _magnitude(left) * _magnitude(right) * left.shape[-1]
        for dtype in (np.float32, np.float64):
            if largest_sum <= 2 ** (np.finfo(dtype).nmant + 1):  # Then no partial sum is rounded, in whatever order.
                exact: Block = np.matmul(left.astype(dtype), right.astype(dtype)).astype(np.int64)
                return exact.astype(left.dtype, copy=False)  # This wraps round, as NumPy's sums do.
        # The loop runs along a row and a column, and is quickest if both are contiguous.
        left, right = np.ascontiguousarray(left), np.ascontiguousarray(right.swapaxes(-1, -2)).swapaxes(-1, -2)
    product: Block = np.matmul(left, right)
    return product


def _any_in_common(left: Block, right: Block) -> Block:
    """Return a product of booleans. The terms go in ever longer runs, since a few settle it for dense factors."""
    start, stop, found = 0, _FIRST_TERMS, np.zeros((), bool)
    while start < left.shape[-1] and not found.all():
        counts = np.matmul(left[..., start:stop].astype(np.float32), right[..., start:stop, :].astype(np.float32))
        start, stop, found = stop, 4 * stop, found | (counts > 0)
    return found


def workspace(rows: int, columns: int, inner: int) -> int:
    """Return the most bytes that the copies for one product of matrices take."""
    return 0 if min(rows, columns, inner) < _LEAST_SIDE else 8 * (2 * rows * columns + (rows + columns) * inner)


def _magnitude(block: Block) -> int:
    return max(int(block.max()), -int(block.min()))
