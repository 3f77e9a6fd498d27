"""Matrix products, which are dense with a plain array and for `x.T @ y`, and otherwise sparse."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazyops.api.numpy.arguments import lazy
from lazyops.array_object.array import Array
from lazyops.array_object.sparse import is_sparse
from lazyops.ir.errors import ShapeError
from lazyops.kinds.base import Call, Kind, NoRule, Rule
from lazyops.kinds.csr.chunks import is_csc, is_csr, on_csr, storable
from lazyops.kinds.csr.moves import transposed
from lazyops.kinds.csr.reductions import summed
from lazyops.kinds.opaque.array import Boxed, plain_operand, to_boxed, to_plain
from lazyops_scheduler.geometry.grids import Cell, Cuts
from lazyops_scheduler.operators.calls import Reach
from lazyops_scheduler.program import Block

_BLAS_GAIN = 400
"""About how many multiplications BLAS does in the time that SciPy takes for one between two sparse matrices."""


def _gram(left: Any, right: Any) -> Block:
    """Return `left.T @ right`. Where BLAS is faster, it takes strips of rows no larger than the chunk or the result."""
    (rows, width), dtype = left.shape, np.result_type(left.dtype, right.dtype)
    pairs = np.diff(left.indptr).astype(float) @ np.diff(right.indptr)
    is_finite = dtype.kind == "f" and np.isfinite(left.data).all() and np.isfinite(right.data).all()
    if not is_finite or pairs * _BLAS_GAIN <= rows * width * right.shape[1]:
        return (left.T @ right).toarray()  # type: ignore[no-any-return]
    total = np.zeros((width, right.shape[1]), dtype)
    step = max(left.nnz // max(total.shape), min(total.shape))
    for start in range(0, rows, step):
        strip = left[start : start + step].toarray()
        total += strip.T @ (strip if right is left else right[start : start + step].toarray())
    return total


def _transpose_times(left: Boxed, right: Boxed) -> Array:
    """Return `left.T @ right`."""
    if left.grid[0] != right.grid[0]:
        raise NoRule("matmul: lazyops multiplies two sparse arrays only if their rows are cut alike.")
    is_square = left is right and left.grid[1].cells == 1
    operands = [left.along(0, 1)] if is_square else [left.along(0, 1), right.along(0, 2)]
    call = on_csr(lambda chunks, cell: _gram(chunks[0], chunks[-1])[None], *operands)
    grid = (Cuts.regular(left.grid[0].cells, 1), left.grid[1], right.grid[1])
    return summed(to_plain("matmul", *call, grid, np.result_type(left.dtype, right.dtype)), 0)


def _rows_by_columns(left: Boxed, right: Boxed) -> Boxed:
    """Return `left @ right`, each chunk of which takes whole rows of one and whole columns of the other."""
    dtype, (other, is_transposed) = np.result_type(left.dtype, right.dtype), _by_rows(right)

    def product(chunks: list[Any], cell: Cell) -> Any:
        return chunks[0] @ (chunks[1].T if is_transposed else chunks[1])

    call = on_csr(product, left.along(0, None), other.along(1, None) if is_transposed else other.along(None, 1))
    return to_boxed("matmul", *call, (left.grid[0], right.grid[1]), left.meta.astype(dtype))


def _with_plain(x: Boxed, axis: int, other: Array) -> Array:
    """Return x summed along an axis against the rows of a plain matrix or vector."""
    if other.ndim == 1:
        return _with_plain(x, axis, other[:, None])[:, 0]
    if (width := other.shape[1]) is None:
        raise NoRule("matmul: an array beside sparse chunks must have known lengths.")
    dtype, columns = np.result_type(x.dtype, other.dtype), Cuts.whole(width)
    operand = plain_operand(other.astype(storable(dtype))._node, Reach(axis, x.grid[axis]), Reach(None, columns))

    def product(chunks: list[Any], cell: Cell) -> Block:
        return np.expand_dims((chunks[0] if axis else chunks[0].T) @ chunks[1], axis)

    grid = [*x.grid, columns]
    grid[axis] = Cuts.regular(grid[axis].cells, 1)
    return summed(to_plain("matmul", *on_csr(product, x.along(0, 1), operand), tuple(grid), dtype), axis)


def _by_rows(x: Any) -> tuple[Boxed, bool]:
    """Return a matrix of CSR chunks, and whether x is its transpose."""
    if not (is_csc(x) or is_csr(x)):
        raise NoRule("matmul: lazyops multiplies sparse chunks only in SciPy's CSR and CSC formats.")
    return transposed(x) if is_csc(x) else x, is_csc(x)


def matmul(left: Any, right: Any) -> Array | Boxed:
    """Return `left @ right`, of which at least one has sparse chunks."""
    if not all(isinstance(x, Boxed) or (type(x) in (np.ndarray, Array) and x.ndim in (1, 2)) for x in (left, right)):
        raise NoRule("matmul: lazyops multiplies sparse chunks only by plain matrices and vectors.")
    if left.shape[-1] != right.shape[0] and None not in (left.shape[-1], right.shape[0]):
        raise ShapeError(f"matmul: cannot contract shape {left.shape} with shape {right.shape}.")
    if not isinstance(left, Boxed):
        x, is_transposed = _by_rows(right)
        return _with_plain(x, int(is_transposed), lazy(left).T).T
    x, is_transposed = _by_rows(left)
    if not isinstance(right, Boxed):
        return _with_plain(x, int(not is_transposed), lazy(right))
    if not is_transposed:
        return _rows_by_columns(x, right)
    if not is_csr(right):
        return transposed(_rows_by_columns(_by_rows(right)[0], x))
    return _transpose_times(x, right)


def _on_plain_arrays(call: Call) -> Any:
    """Serve a product of plain arrays with a sparse one that is in memory."""
    if any(isinstance(x, Kind) for x in call.args) or not any(map(is_sparse, call.args)):
        raise NoRule(f"lazyops has no {call.name} of sparse chunks.")
    try:
        return call.plain(*call.args, **call.kwargs)
    except ShapeError as error:  # dask.array may take more axes.
        raise NoRule(str(error)) from None


def _product(call: Call) -> Any:
    if len(call.args) != 2 or call.kwargs or not any(isinstance(x, Boxed) for x in call.args):
        return _on_plain_arrays(call)
    first, second = call.args
    return matmul(second, first) if call.name == "__rmatmul__" else matmul(first, second)


RULES: dict[str, Rule] = {
    **dict.fromkeys(["matmul", "dot", "__matmul__", "__rmatmul__"], _product),
    **dict.fromkeys(["tensordot", "einsum"], _on_plain_arrays),
}
