"""Linear systems, inverses, determinants and ranks."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lazyops.api.array import Array
from lazyops.api.comparable import promoted
from lazyops.api.linalg import lapack, tsqr
from lazyops.api.linalg.decompositions import singular_factors, singular_values
from lazyops.api.linalg.matrices import adjoint, any_matrices, factorable, real_dtype, square_matrices
from lazyops.api.linear_algebra import transposed
from lazyops.api.operands import node_of
from lazyops.ir import build, dims
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.leaves import INDEX
from lazyops.ir.node import Node
from lazyops.ops.promotion import BOOL


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def det(x: Array, /) -> Array:
    """Return the determinants of square matrices."""
    node = square_matrices("det", x)
    return Array(lapack.call("det", lapack.det, [node], ((), node.dtype))[0])


def slogdet(x: Array, /) -> SlogdetResult:
    """Return the sign of each determinant, and the logarithm of its absolute value."""
    node = square_matrices("slogdet", x)
    results = lapack.call("slogdet", lapack.slogdet, [node], ((), node.dtype), ((), real_dtype(node.dtype)))
    return SlogdetResult(*map(Array, results))


def inverse(op: str, node: Node) -> Node:
    """Return the inverses of a checked stack of square matrices."""
    return lapack.call(op, lapack.inv, [node], (node.shape[-2:], node.dtype))[0]


def inv(x: Array, /) -> Array:
    """Return the inverses of square matrices. A singular one raises when the result is computed."""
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


def solve(x1: Array, x2: Array, /) -> Array:
    """Return the solution of `x1 @ solution == x2`, where x2 is one vector or a stack of matrices."""
    a, b = promoted("solve", square_matrices("solve", x1), factorable("solve", node_of("solve", x2)))
    message = "solve: matrices of shape {} do not fit a right-hand side of shape {}."
    shown, is_vector = (a.shape, b.shape), b.ndim == 1
    if not b.ndim:
        raise ShapeError(message.format(*shown))
    b = build.expand(b, (1,)) if is_vector else b
    b = build.conform(b, (*b.shape[:-2], a.shape[-1], b.shape[-1]), message, *shown)
    a, b = build.broadcast_all("solve", (a, b), (2, 2))
    solution = build.deferred(_solve_in_blocks, [a, b], (tsqr.block_bytes(),), b.shape, b.dtype)
    return Array(build.index(solution, (..., 0)) if is_vector else solution)


def _significant(op: str, node: Node, values: Node, rtol: float | Array | None) -> Node:
    """Return which singular values of a stack exceed `rtol` times the largest."""
    dtype, device = values.dtype, values.device
    if rtol is None:
        longer = build.cast(build.dim_value(dims.maximum(*node.shape[-2:]), device), dtype)
        share = build.elementwise("multiply", (longer, build.constant(np.finfo(dtype).eps, dtype, device)), dtype)
    else:
        share = build.constant(rtol, dtype, device) if isinstance(rtol, (int, float)) else node_of(op, rtol)
        if share.dtype.kind not in "iuf":
            raise DTypeError(f"{op}: rtol must hold real numbers, not {share.dtype}.")
    share = build.index(build.cast(share, dtype), (..., None))
    cutoff = build.elementwise("multiply", (share, build.slice_axis(values, values.ndim - 1, stop=1)), dtype, op)
    significant = build.elementwise("greater", (values, cutoff), BOOL, op)
    shape = (*significant.shape[:-1], values.shape[-1])
    return build.conform(significant, shape, op + ": the cutoff changed the number of singular values.")


def matrix_rank(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """Return how many singular values exceed `rtol` times the largest. By default `rtol` is `max(M, N) * eps`."""
    node = any_matrices("matrix_rank", x)
    counted = build.cast(_significant("matrix_rank", node, singular_values("matrix_rank", node), rtol), INDEX)
    return Array(build.reduce("matrix_rank", "sum", counted, (counted.ndim - 1,), INDEX))


def pinv(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """Return the pseudo-inverses, taking for zero the singular values that `matrix_rank` does not count."""
    node = any_matrices("pinv", x)
    u, s, vh = singular_factors("pinv", node, complete=False)
    choices = build.elementwise("reciprocal", (s,), s.dtype), build.constant(0, s.dtype, s.device)
    weights = build.elementwise("where", (_significant("pinv", node, s, rtol), *choices), s.dtype)
    weights = build.cast(build.expand(weights, (weights.ndim - 1,)), node.dtype)
    return Array(build.matmul("pinv", build.elementwise("multiply", (adjoint(vh), weights), node.dtype), adjoint(u)))
