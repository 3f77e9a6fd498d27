"""Checks and small constructions on stacks of matrices, which the rest of the extension shares."""

from __future__ import annotations

import numpy as np

from lazyops.api.standard.linear_algebra import conjugated, matrices, transposed
from lazyops.array_object.array import Array
from lazyops.array_object.operands import node_of
from lazyops.ir.dims import Dim
from lazyops.ir.errors import DTypeError
from lazyops.ir.leaves import INDEX
from lazyops.ir.node import Node
from lazyops.ops.promotion import BOOL
from lazyops.primitives import build
from lazyops_scheduler.program import DType


def real_dtype(dtype: DType) -> DType:
    """Return the real dtype of the same precision as a floating-point one."""
    return np.finfo(dtype).dtype


def inexact(op: str, node: Node) -> Node:
    """Return floating-point numbers as they are, and integers and booleans as float64."""
    if node.dtype.kind not in "biufc":
        raise DTypeError(f"{op}: the input must hold numbers, not {node.dtype}.")
    return node if node.dtype.kind in "fc" else build.cast(node, np.dtype(np.float64))


def factorable(op: str, node: Node) -> Node:
    """Return an array in a dtype that LAPACK takes."""
    node = inexact(op, node)
    if node.dtype.char not in "fdFD":
        raise DTypeError(f"{op}: LAPACK takes single or double precision, not {node.dtype}. Convert with astype.")
    return node


def square(op: str, node: Node) -> Node:
    """Return a stack of matrices, on condition that they are square."""
    *stack, rows, columns = matrices(op, node).shape
    side = rows if isinstance(rows, int) else columns
    message = op + ": the matrices must be square, and the shape is {}."
    return build.conform(node, (*stack, side, side), message, node.shape)


def any_matrices(op: str, x: Array) -> Node:
    """Return an argument as a stack of matrices that LAPACK takes."""
    return factorable(op, matrices(op, node_of(op, x)))


def square_matrices(op: str, x: Array) -> Node:
    """Return an argument as a stack of square matrices that LAPACK takes."""
    return square(op, any_matrices(op, x))


def adjoint(node: Node) -> Node:
    """Return the conjugate transposes."""
    return transposed(conjugated(node))


def row_range(node: Node, start: Dim | None = None, stop: Dim | None = None) -> Node:
    """Return a run of the rows of each matrix."""
    return build.slice_axis(node, node.ndim - 2, start, stop)


def eye(rows: Dim, columns: Dim, like: Node, below: Dim = 0) -> Node:
    """Return a matrix with ones on the diagonal that begins in row `below`."""
    down = build.expand(build.iota(rows, like.device), (1,))
    across = build.elementwise("add", (build.iota(columns, like.device), build.dim_value(below, like.device)), INDEX)
    return build.cast(build.elementwise("equal", (down, across), BOOL), like.dtype)


def triangle(node: Node, *, lower: bool, diagonal: bool = True) -> Node:
    """Return matrices with zeros beyond one triangle, which may leave out the diagonal."""
    rows, columns = node.shape[-2:]
    row, column = build.expand(build.iota(rows, node.device), (1,)), build.iota(columns, node.device)
    inside = build.elementwise(
        "greater_equal" if diagonal else "greater", (row, column) if lower else (column, row), BOOL
    )
    return build.elementwise("where", (inside, node, build.constant(0, node.dtype, node.device)), node.dtype)
