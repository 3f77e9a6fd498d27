"""Linear systems, inverses, determinants and ranks."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lazyops.api.linalg import lapack, tsqr
from lazyops.api.linalg.decompositions import singular_factors, singular_values
from lazyops.api.linalg.matrices import adjoint, any_matrices, factorable, real_dtype, square_matrices
from lazyops.api.standard.linear_algebra import transposed
from lazyops.array_object.array import Array
from lazyops.array_object.comparable import promoted
from lazyops.array_object.operands import node_of
from lazyops.ir import dims
from lazyops.ir.config import chunk_bytes
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.leaves import INDEX
from lazyops.ir.node import Node
from lazyops.ops.promotion import BOOL
from lazyops.primitives import build
from lazyops_scheduler.program import DType


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def det(x: Array, /) -> Array:
    """Return the determinants of square matrices, which need not fit in memory.

    That of a large matrix often overflows or underflows, which `slogdet` avoids.

    Parameters
    ----------
    x : array of shape (..., N, N)

    Returns
    -------
    array of shape (...)

    Examples
    --------
    >>> float(xp.linalg.det(xp.asarray([[0.0, 1.0], [1.0, 0.0]])))
    -1.0
    """
    node = square_matrices("det", x)
    return Array(lapack.call("det", lapack.det, [node], ((), node.dtype))[0])


def slogdet(x: Array, /) -> SlogdetResult:
    """Return the sign of each determinant, and the logarithm of its absolute value.

    The matrices need not fit in memory. A singular one gives 0 and minus infinity.

    Parameters
    ----------
    x : array of shape (..., N, N)

    Returns
    -------
    sign, logabsdet : arrays of shape (...)

    Examples
    --------
    >>> float(xp.linalg.slogdet(xp.asarray([[0.0, 1.0], [1.0, 0.0]])).sign)
    -1.0
    """
    node = square_matrices("slogdet", x)
    results = lapack.call("slogdet", lapack.slogdet, [node], ((), node.dtype), ((), real_dtype(node.dtype)))
    return SlogdetResult(*map(Array, results))


def inverse(op: str, node: Node) -> Node:
    """Return the inverses of a checked stack of square matrices."""
    return lapack.call(op, lapack.inv, [node], (node.shape[-2:], node.dtype))[0]


def inv(x: Array, /) -> Array:
    """Return the inverses of square matrices, which need not fit in memory.

    A singular one raises `numpy.linalg.LinAlgError` when the result is computed.

    Parameters
    ----------
    x : array of shape (..., N, N)

    Returns
    -------
    array of shape (..., N, N)

    Examples
    --------
    >>> xp.linalg.inv(xp.asarray([[4.0]])).compute()
    array([[0.25]])
    """
    return Array(inverse("inv", square_matrices("inv", x)))


def _solve_whole(a: Node, b: Node) -> Node:
    return lapack.call("solve", lapack.solve, [a, b], (b.shape[-2:], b.dtype))[0]


def _solve_in_blocks(a: Node, b: Node, limit: int) -> Node:
    """Solve for a block of right-hand sides at a time. There are enough in each to repay factorising `a` again."""
    sides = transposed(b)
    count, height = sides.extents[-2], tsqr.block_height(sides, limit)
    if count <= height:
        return _solve_whole(a, b)
    blocks, remainder = tsqr.split_rows("solve", sides, height, count // height)
    solved = _solve_whole(build.expand(a, (a.ndim - 2,)), transposed(blocks)), _solve_whole(a, transposed(remainder))
    return transposed(tsqr.join_rows("solve", *map(transposed, solved)))


def _solve_checked(op: str, x1: Array, x2: Array, solver: Callable[[Node, Node], Node]) -> Array:
    """Check a linear system, and return what a solver makes of it as two stacks of matrices."""
    a, b = promoted(op, square_matrices(op, x1), factorable(op, node_of(op, x2)))
    message = op + ": matrices of shape {} do not fit a right-hand side of shape {}."
    shown, is_vector = (a.shape, b.shape), b.ndim == 1
    if not b.ndim:
        raise ShapeError(message.format(*shown))
    b = build.expand(b, (1,)) if is_vector else b
    b = build.conform(b, (*b.shape[:-2], a.shape[-1], b.shape[-1]), message, *shown)
    solution = solver(*build.broadcast_all(op, (a, b), (2, 2)))
    return Array(build.index(solution, (..., 0)) if is_vector else solution)


def solve(x1: Array, x2: Array, /) -> Array:
    """Return the solution of `x1 @ solution == x2`, by an LU factorisation with partial pivoting.

    Neither side has to fit in memory. A singular matrix raises `numpy.linalg.LinAlgError` when the result is computed.

    Parameters
    ----------
    x1 : array of shape (..., N, N)
    x2 : array of shape (N,) or (..., N, K)

    Returns
    -------
    array of shape (..., N) or (..., N, K)

    Examples
    --------
    >>> xp.linalg.solve(xp.asarray([[0.0, 2.0], [4.0, 0.0]]), xp.asarray([6.0, 8.0])).compute()
    array([2., 3.])
    """
    limit = chunk_bytes()
    return _solve_checked(
        "solve", x1, x2, lambda a, b: build.deferred(_solve_in_blocks, [a, b], (limit,), b.shape, b.dtype)
    )


def solve_triangular(a: Array, b: Array, /, lower: bool = False) -> Array:
    """Return the solution of `a @ solution == b` for triangular matrices, by substitution.

    Neither side has to fit in memory. A zero on the diagonal raises `numpy.linalg.LinAlgError` when the result is
    computed.

    Parameters
    ----------
    a : array of shape (..., N, N)
        Only one triangle is used.
    b : array of shape (N,) or (..., N, K)
    lower : bool
        Whether that is the lower triangle.

    Returns
    -------
    array of shape (..., N) or (..., N, K)

    Examples
    --------
    >>> xp.linalg.solve_triangular(xp.asarray([[2.0, 0.0], [1.0, 3.0]]), xp.asarray([2.0, 7.0]), lower=True).compute()
    array([1., 2.])
    """
    op, function = "solve_triangular", lapack.solve_lower if lower else lapack.solve_upper
    return _solve_checked(
        op, a, b, lambda *system: lapack.call(op, function, system, (system[1].shape[-2:], system[1].dtype))[0]
    )


def _tolerance(node: Node, rtol: float | Array | None) -> float | Array:
    """Return `rtol`, which by default is `max(M, N) * eps`."""
    if rtol is not None:
        return rtol
    dtype, device = real_dtype(node.dtype), node.device
    longer = build.cast(build.dim_value(dims.maximum(*node.shape[-2:]), device), dtype)
    return Array(build.elementwise("multiply", (longer, build.constant(np.finfo(dtype).eps, dtype, device)), dtype))


def significant(op: str, values: Node, rtol: float | Array) -> Node:
    """Return which singular values of a stack exceed `rtol` times the largest."""
    dtype, device = values.dtype, values.device
    share = build.constant(rtol, dtype, device) if isinstance(rtol, (int, float)) else node_of(op, rtol)
    if share.dtype.kind not in "iuf":
        raise DTypeError(f"{op}: rtol must hold real numbers, not {share.dtype}.")
    share = build.index(build.cast(share, dtype), (..., None))
    cutoff = build.elementwise("multiply", (share, build.slice_axis(values, values.ndim - 1, stop=1)), dtype, op)
    above = build.elementwise("greater", (values, cutoff), BOOL, op)
    shape = (*above.shape[:-1], values.shape[-1])
    return build.conform(above, shape, op + ": the cutoff changed the number of singular values.")


def inverse_singular_values(values: Node, kept: Node, dtype: DType) -> Node:
    """Return, as a row, the reciprocals of the singular values that are kept, and zero for the others."""
    choices = build.elementwise("reciprocal", (values,), values.dtype), build.constant(0, values.dtype, values.device)
    weights = build.elementwise("where", (kept, *choices), values.dtype)
    return build.cast(build.expand(weights, (weights.ndim - 1,)), dtype)


def matrix_rank(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """Return how many singular values exceed `rtol` times the largest. By default `rtol` is `max(M, N) * eps`."""
    node = any_matrices("matrix_rank", x)
    counted = build.cast(
        significant("matrix_rank", singular_values("matrix_rank", node), _tolerance(node, rtol)), INDEX
    )
    return Array(build.reduce("matrix_rank", "sum", counted, (counted.ndim - 1,), INDEX))


def pinv(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """Return the pseudo-inverses, taking for zero the singular values that `matrix_rank` does not count."""
    node = any_matrices("pinv", x)
    u, s, vh = singular_factors("pinv", node, complete=False)
    weights = inverse_singular_values(s, significant("pinv", s, _tolerance(node, rtol)), node.dtype)
    return Array(build.matmul("pinv", build.elementwise("multiply", (adjoint(vh), weights), node.dtype), adjoint(u)))
