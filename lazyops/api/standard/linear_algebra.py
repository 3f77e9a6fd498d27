"""The standard's linear algebra functions."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from lazyops.array_object.arranging import with_length
from lazyops.array_object.array import Array
from lazyops.array_object.comparable import promoted
from lazyops.array_object.operands import node_of
from lazyops.array_object.sparse import contracted, is_sparse
from lazyops.ir import dims
from lazyops.ir.dims import Shape
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.node import Node
from lazyops.primitives import build


def product_operands(op: str, x1: Array, x2: Array) -> tuple[Node, Node]:
    """Return the operands of a product, in their common dtype."""
    left, right = promoted(op, node_of(op, x1), node_of(op, x2))
    if left.dtype.kind not in "biufc":
        raise DTypeError(f"{op}: cannot multiply arrays of dtype {left.dtype}.")
    return left, right


def matrices(op: str, node: Node) -> Node:
    """Return a stack of matrices, refusing an array with too few axes to be one."""
    if node.ndim < 2:
        raise ShapeError(f"{op}: a matrix needs at least two axes, and the shape is {node.shape}.")
    return node


def transposed(node: Node) -> Node:
    """Return a stack of matrices with rows and columns swapped."""
    return build.move_axis(node, node.ndim - 1, node.ndim - 2)


def conjugated(node: Node) -> Node:
    """Return the complex conjugate."""
    return build.elementwise("conj", (node,), node.dtype) if node.dtype.kind == "c" else node


def multiplied(op: str, left: Node, right: Node) -> Node:
    """Return the elementwise product of arrays of one dtype, booleans too."""
    return build.elementwise("logical_and" if left.dtype.kind == "b" else "multiply", (left, right), left.dtype, op)


def _sum_of_products(op: str, left: Node, right: Node, count: int) -> Node:
    """Return the elementwise product, summed over its last `count` axes."""
    products = multiplied(op, left, right)
    axes = range(products.ndim - count, products.ndim)
    return build.reduce(op, "any" if products.dtype.kind == "b" else "sum", products, axes, products.dtype)


def _checked_contraction(op: str, left: Node, right: Node, pairs: Sequence[tuple[int, int]]) -> Node:
    """Return `right`, on condition that each contracted axis is as long as its partner in `left`."""
    message = op + ": cannot contract axis {} of shape {} with axis {} of shape {}: their lengths are {} and {}."
    shape = right.shape
    for one, other in pairs:
        wanted = with_length(right.shape, other, left.shape[one])
        right = build.conform(right, wanted, message, one, left.shape, other, shape, left.shape[one], shape[other])
    return right


def _sparse_matmul(x1: Array, x2: Array) -> Node:
    node = node_of("matmul", x2 if is_sparse(x1) else x1)
    if not node.ndim:
        raise ShapeError("matmul: each operand needs an axis, and the one beside the sparse matrix has none.")
    if is_sparse(x1):
        return contracted("matmul", node, max(node.ndim - 2, 0), x1, x1.ndim - 1)
    return contracted("matmul", node, node.ndim - 1, x2, 0)


def matmul(x1: Array, x2: Array, /) -> Array:
    """Return the matrix product, `x1 @ x2`.

    Blocks are multiplied through BLAS. The operands' chunks need not match, and neither has to fit in memory.

    Parameters
    ----------
    x1, x2 : Array
        Matrices of shapes (..., m, k) and (..., k, n), whose leading axes broadcast. A vector stands for a row on the
        left and for a column on the right. Either may be a SciPy sparse array or matrix, which is copied. As in SciPy,
        only its stored entries count, so a NaN that meets none of them does not spread. The result is dense.

    Returns
    -------
    Array
        The products, of shape (..., m, n), without the axis that a vector lacks.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.matmul.html

    Examples
    --------
    >>> xp.matmul(xp.asarray([[1, 2], [3, 4]]), xp.asarray([1, 10])).compute()
    array([21, 43])
    """
    if is_sparse(x1) or is_sparse(x2):
        return Array(_sparse_matmul(x1, x2))
    left, right = product_operands("matmul", x1, x2)
    if not left.ndim or not right.ndim:
        raise ShapeError(f"matmul: each operand needs an axis, and the shapes are {left.shape} and {right.shape}.")
    right = _checked_contraction("matmul", left, right, [(left.ndim - 1, max(right.ndim - 2, 0))])
    is_row, is_column = left.ndim == 1, right.ndim == 1
    product = build.matmul(
        "matmul", build.expand(left, (0,)) if is_row else left, build.expand(right, (1,)) if is_column else right
    )
    return Array(build.index(product, (..., 0 if is_row else slice(None), 0 if is_column else slice(None))))


def matrix_transpose(x: Array, /) -> Array:
    """Return each matrix of a stack transposed.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.matrix_transpose.html

    Examples
    --------
    >>> xp.matrix_transpose(xp.ones((5, 2, 3))).shape
    (5, 3, 2)
    """
    return Array(transposed(matrices("matrix_transpose", node_of("matrix_transpose", x))))


def _contracted_axes(
    axes: int | tuple[Sequence[int], Sequence[int]], left: Shape, right: Shape
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if isinstance(axes, (tuple, list)) and len(axes) == 2 and not any(side is None for side in axes):
        ours = build.normalize_axes("tensordot", axes[0], left)
        theirs = build.normalize_axes("tensordot", axes[1], right)
        if len(ours) != len(theirs):
            raise ShapeError(f"tensordot: axes={axes} must name as many axes of one operand as of the other.")
        return ours, theirs
    try:
        count = operator.index(axes)  # type: ignore[arg-type]
    except TypeError:
        raise DTypeError(f"tensordot: axes must be an integer or two sequences of axes, not {axes!r}.") from None
    if not 0 <= count <= min(len(left), len(right)):
        raise ShapeError(f"tensordot: cannot contract {count} axes of shapes {left} and {right}.")
    return tuple(range(len(left) - count, len(left))), tuple(range(count))


def _as_matrix(node: Node, rows: Sequence[int], columns: Sequence[int]) -> Node:
    shape = tuple(dims.product(node.shape[axis] for axis in axes) for axes in (rows, columns))
    return build.reshape("tensordot", build.permute(node, (*rows, *columns)), shape)


def _sparse_tensordot(x1: Any, x2: Any, axes: int | tuple[Sequence[int], Sequence[int]]) -> Node:
    if is_sparse(x1):
        matrix, node = x1, node_of("tensordot", x2)
        theirs, ours = _contracted_axes(axes, matrix.shape, node.shape)
    else:
        node, matrix = node_of("tensordot", x1), x2
        ours, theirs = _contracted_axes(axes, node.shape, matrix.shape)
    if len(ours) != 1:
        raise ShapeError(
            f"tensordot: a sparse operand is contracted along one axis, and axes={axes} names {len(ours)}."
        )
    product = contracted("tensordot", node, ours[0], matrix, theirs[0])
    return product if matrix.ndim == 1 else build.move_axis(product, ours[0], 0 if is_sparse(x1) else node.ndim - 1)


def tensordot(x1: Array, x2: Array, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2) -> Array:
    """Return the sum of products over pairs of axes.

    Parameters
    ----------
    x1, x2 : Array
        The operands. Paired axes must be equally long, and do not broadcast. If there is one pair, either operand may
        be a SciPy sparse array or matrix, as in `matmul`.
    axes : int or pair of sequences of int, optional
        A number n pairs the last n axes of x1 with the first n of x2. Two sequences list the axes of each.

    Returns
    -------
    Array
        It has the other axes of x1, and then the other axes of x2.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.tensordot.html

    Examples
    --------
    >>> xp.tensordot(xp.ones((2, 3, 4)), xp.ones((3, 5)), axes=([1], [0])).shape
    (2, 4, 5)
    """
    if is_sparse(x1) or is_sparse(x2):
        return Array(_sparse_tensordot(x1, x2, axes))
    left, right = product_operands("tensordot", x1, x2)
    ours, theirs = _contracted_axes(axes, left.shape, right.shape)
    if not ours:
        return Array(multiplied("tensordot", build.index(left, (..., *[None] * right.ndim)), right))
    right = _checked_contraction("tensordot", left, right, list(zip(ours, theirs, strict=True)))
    rows = [axis for axis in range(left.ndim) if axis not in ours]
    columns = [axis for axis in range(right.ndim) if axis not in theirs]
    if not (rows and columns) and max(left.ndim, right.ndim) > 2 and left.dtype != "float16":
        # Making a matrix of several axes may take a copy, which costs more than one product for each element.
        aligned = build.permute(left, (*rows, *ours)), build.permute(right, (*columns, *theirs))
        return Array(_sum_of_products("tensordot", *aligned, len(ours)))
    product = build.matmul("tensordot", _as_matrix(left, rows, ours), _as_matrix(right, theirs, columns))
    shape = (*(left.shape[axis] for axis in rows), *(right.shape[axis] for axis in columns))
    return Array(build.reshape("tensordot", product, shape))


def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """Return the dot products of vectors along an axis, conjugating those of x1. The other axes broadcast.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.vecdot.html

    Examples
    --------
    >>> xp.vecdot(xp.asarray([[1, 2], [3, 4]]), xp.asarray([1, 10])).compute()
    array([21, 43])
    """
    left, right = product_operands("vecdot", x1, x2)
    one, other = (build.normalize_axis("vecdot", axis, node.shape) for node in (left, right))
    right = _checked_contraction("vecdot", left, right, [(one, other)])
    left, right = build.move_axis(left, one, left.ndim - 1), build.move_axis(right, other, right.ndim - 1)
    return Array(_sum_of_products("vecdot", conjugated(left), right, 1))
