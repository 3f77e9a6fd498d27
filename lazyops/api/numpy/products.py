"""Sums of products."""

from __future__ import annotations

from typing import Any

from lazyops.api.linalg import products
from lazyops.api.numpy.arguments import assign_to_out, is_fortran, lazy
from lazyops.api.numpy.einsum import einsum as _einsum
from lazyops.api.numpy.shapes import diagonal
from lazyops.api.standard import linear_algebra, statistical
from lazyops.array_object.array import Array
from lazyops.array_object.sparse import is_sparse


def _factor(x: Any) -> Any:
    return x if is_sparse(x) else lazy(x)


def dot(a: Any, b: Any, out: Any = None) -> Array:
    """Return the sum of products over a's last axis and b's second-to-last, or only, axis.

    The result is assigned to any `out`.
    """
    return assign_to_out("dot", out, lazy(a).dot(_factor(b)))


def vdot(a: Any, b: Any) -> Array:
    """Return the sum of the products of a's conjugated elements and b's, both in C order."""
    return linear_algebra.vecdot(lazy(a).ravel(), lazy(b).ravel())


def outer(a: Any, b: Any) -> Array:
    """Return the product of each element of `a` with each of `b`, both flattened first."""
    return products.outer(lazy(a).ravel(), lazy(b).ravel())


def matmul(a: Any, b: Any) -> Array:
    """Return `a @ b`, the product of matrices or of stacks of them."""
    return linear_algebra.matmul(_factor(a), _factor(b))


def tensordot(lhs: Any, rhs: Any, axes: Any = 2) -> Array:
    """Return the sum of products over pairs of axes: the last `axes` of lhs and the first of rhs, or those listed."""
    return linear_algebra.tensordot(_factor(lhs), _factor(rhs), axes=axes)


def einsum(
    *operands: Any,
    dtype: Any = None,
    optimize: Any = False,
    split_every: Any = None,
    out: Any = None,
    order: str = "K",
    casting: Any = "safe",
) -> Array:
    """Return the sums of products that Einstein's notation describes.

    `operands` are the subscripts and then the arrays. The result has `dtype`, and is assigned to any `out` by the rule
    `casting`. The planner chooses how to contract, so `optimize`, `split_every` and `order` change nothing.
    """
    is_fortran("einsum", order)
    return assign_to_out("einsum", out, _einsum(*operands, dtype=dtype), casting=casting)


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    """Return the sum, in `dtype`, of `diagonal(a, offset, axis1, axis2)`."""
    return statistical.sum(diagonal(a, offset, axis1, axis2), axis=-1, dtype=dtype)
