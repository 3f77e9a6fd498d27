"""Utility functions."""

from __future__ import annotations

from lazyops.api.guards import out_refused
from lazyops.api.standard.statistical import Axes, reduction
from lazyops.array_object.arranging import integer, with_length
from lazyops.array_object.array import Array
from lazyops.array_object.operands import ArrayLike, node_of, operand_beside
from lazyops.ir import dims
from lazyops.ir.errors import ShapeError
from lazyops.ir.view import span
from lazyops.ops import OPS, apply
from lazyops.ops.promotion import BOOL, as_dtype, kind_of, promote_alike
from lazyops.primitives import build

MOST_DIFFERENCES = 10_000
"""The limit on `n` in `diff`. Each difference is three more operations in the expression."""


def _truth(op: str, x: Array, axis: Axes, keepdims: bool, out: object) -> Array:
    if out is not None:
        raise out_refused(op)
    return reduction(op, x, axis, keepdims)


def all(x: Array, /, *, axis: Axes = None, keepdims: bool = False, out: None = None) -> Array:
    """Return whether every element is true, as it is of no elements.

    Parameters
    ----------
    x : Array
        The input. Anything that is not zero counts as true.
    axis : int or tuple of int, optional
        The axes to reduce, by default all.
    keepdims : bool, optional
        Whether the reduced axes stay, with length one.
    out : None
        It is accepted because xarray passes it.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.all.html

    Examples
    --------
    >>> xp.all(xp.asarray([[1, 0], [2, 3]]), axis=1).compute()
    array([False,  True])
    """
    return _truth("all", x, axis, keepdims, out)


def any(x: Array, /, *, axis: Axes = None, keepdims: bool = False, out: None = None) -> Array:
    """Return whether some element is true. It takes the parameters of `all`.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.any.html

    Examples
    --------
    >>> bool(xp.any(xp.arange(5) > 3))
    True
    """
    return _truth("any", x, axis, keepdims, out)


def diff(
    x: Array, /, *, axis: int = -1, n: int = 1, prepend: ArrayLike | None = None, append: ArrayLike | None = None
) -> Array:
    """Return the n-th forward difference along an axis.

    Parameters
    ----------
    x : Array
        The input. For booleans, a difference is whether two neighbours differ.
    axis : int, optional
        The axis to run along, by default the last.
    n : int, optional
        How many times to take differences. As in NumPy, zero gives x itself, with nothing joined to it.
    prepend, append : scalar or array_like, optional
        Values that are first joined to x along the axis.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.diff.html

    Examples
    --------
    >>> xp.diff(xp.asarray([1, 4, 9]), prepend=0).compute()
    array([1, 3, 5])
    """
    node = node_of("diff", x)
    axis = build.normalize_axis("diff", axis, node.shape)
    n = integer("diff", "n", n)
    if n < 0:
        raise ValueError(f"diff: n must not be negative, and is {n}.")
    if n == 0:
        return Array(node)
    operands = [operand_beside("diff", part, node.dtype) for part in (prepend, Array(node), append) if part is not None]
    dtype = promote_alike("diff", [kind_of(operand) for operand in operands])
    parts = [as_dtype("diff", operand, dtype, node.device) for operand in operands]
    edge = with_length(node.shape, axis, 1)
    node = build.concat("diff", [part if part.ndim else build.broadcast_to("diff", part, edge) for part in parts], axis)
    difference = OPS["not_equal" if dtype == BOOL else "subtract"]
    if n > MOST_DIFFERENCES:
        if not isinstance(length := node.shape[axis], int) or n < length:
            raise ShapeError(f"diff: n={n} is past the limit of {MOST_DIFFERENCES:,}, for shape {node.shape}.")
        node, n = span(node, axis, 0, 0), 1  # Nothing is left, and one difference settles the dtype.
    for _ in range(n):
        length = dims.maximum(node.shape[axis] - 1, 0)
        node = apply(difference, span(node, axis, 1, length), span(node, axis, 0, length), name="diff")
    return Array(node)
