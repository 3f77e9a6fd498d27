"""Diagonals and products that are composed from other operations, and fuse with their neighbours."""

from __future__ import annotations

import functools

from numpy.typing import DTypeLike

from lazyops.api.linalg.matrices import eye, factorable, square
from lazyops.api.linalg.solvers import inverse
from lazyops.api.standard.data_types import cast_target
from lazyops.api.standard.linear_algebra import matrices, multiplied, product_operands
from lazyops.array_object.arranging import integer, key_along
from lazyops.array_object.array import Array
from lazyops.array_object.operands import node_of
from lazyops.ir import dims
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.node import Node
from lazyops.primitives import build, reductions


def _diagonal(op: str, x: Array, offset: int) -> Node:
    node, offset = matrices(op, node_of(op, x)), integer(op, "offset", offset)
    corner = build.index(node, (..., slice(max(-offset, 0), None), slice(max(offset, 0), None)))
    positions = build.iota(dims.minimum(*corner.shape[-2:]), node.device)
    return build.gather(op, corner, (positions, positions), node.ndim - 2)


def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    """Return a diagonal of each matrix of x: the main one, or one `offset` above it."""
    return Array(_diagonal("diagonal", x, offset))


def trace(x: Array, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Array:
    """Return the sum of `diagonal(x, offset=offset)` for each matrix, in the dtype that `sum` would use."""
    terms = _diagonal("trace", x, offset)
    wanted = None if dtype is None else cast_target("trace", terms.dtype, dtype)
    return Array(reductions.reduce("trace", "sum", terms, (terms.ndim - 1,), dtype=wanted))


def outer(x1: Array, x2: Array, /) -> Array:
    """Return the outer product of the vectors x1 and x2."""
    left, right = product_operands("outer", x1, x2)
    if left.ndim != 1 or right.ndim != 1:
        raise ShapeError(f"outer: each operand must have one axis, and the shapes are {left.shape} and {right.shape}.")
    return Array(multiplied("outer", build.expand(left, (1,)), right))


def _components(node: Node, axis: int) -> list[Node]:
    axis = build.normalize_axis("cross", axis, node.shape)
    message = "cross: axis {} of shape {} must have length 3."
    node = build.require(node, node.shape[axis] - 3, message, axis, node.shape)
    return [build.index(node, key_along(axis, place)) for place in range(3)]


def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """Return the cross products of x1 and x2, whose vectors have length three along an axis. Other axes broadcast."""
    left, right = product_operands("cross", x1, x2)
    if left.dtype.kind == "b":
        raise DTypeError("cross: booleans cannot be subtracted. Convert them with astype.")
    a, b = _components(left, axis), _components(right, axis)
    parts = [
        build.elementwise("subtract", (multiplied("cross", a[i], b[j]), multiplied("cross", a[j], b[i])), left.dtype)
        for i, j in ((1, 2), (2, 0), (0, 1))
    ]
    axis = build.normalize_axis("cross", axis, parts[0].shape, extra=1)
    return Array(build.concat("cross", [build.expand(part, (axis,)) for part in parts], axis))


def matrix_power(x: Array, n: int, /) -> Array:
    """Return the square matrices x raised to the integer power n, by repeated squaring."""
    op = "matrix_power"
    node, n = square(op, product_operands(op, x, x)[0]), integer(op, "the exponent", n)
    if n == 0:
        return Array(build.broadcast_to(op, eye(node.shape[-2], node.shape[-1], node), node.shape))
    if n < 0:
        node, n = inverse(op, factorable(op, node)), -n
    squares = [node]
    for _ in range(n.bit_length() - 1):
        squares.append(build.matmul(op, squares[-1], squares[-1]))
    needed = [power for bit, power in enumerate(squares) if n >> bit & 1]
    return Array(functools.reduce(functools.partial(build.matmul, op), needed))
