"""Norms of vectors and matrices. All but those that need singular values are fused reductions."""

from __future__ import annotations

import math
import numbers
from typing import Literal

from lazyops.api.linalg.decompositions import singular_values
from lazyops.api.linalg.matrices import factorable, inexact, real_dtype
from lazyops.api.standard.linear_algebra import matrices
from lazyops.array_object.array import Array
from lazyops.array_object.operands import node_of
from lazyops.ir import dims
from lazyops.ir.errors import DTypeError
from lazyops.ir.node import Node
from lazyops.ops.promotion import BOOL
from lazyops.primitives import build


def _real(op: str, *operands: Node) -> Node:
    return build.elementwise(op, operands, real_dtype(operands[0].dtype))


def _largest(sizes: Node, op: str, axes: tuple[int, ...]) -> Node:
    """Return the maximum of values that are not negative, which is zero if there are none."""
    lengths = [sizes.shape[axis] for axis in axes]
    if all(dims.bounds(length)[0] > 0 for length in lengths):
        return build.reduce(op, "max", sizes, axes, sizes.dtype)
    total = build.reduce(op, "sum", sizes, axes, sizes.dtype)
    return total if 0 in lengths else build.deferred(_largest, [sizes], (op, axes), total.shape, total.dtype)


def _norm(op: str, node: Node, axes: tuple[int, ...], order: float) -> Node:
    dtype = real_dtype(node.dtype)

    def total(terms: Node) -> Node:
        return build.reduce(op, "sum", terms, axes, dtype)

    def constant(value: float) -> Node:
        return build.constant(value, dtype, node.device)

    if order == 2:
        if node.dtype.kind == "c":
            return _real(
                "sqrt", total(_real("add", *(_real("square", _real(part, node)) for part in ("real", "imag"))))
            )
        return _real("sqrt", total(_real("square", node)))
    sizes = _real("abs", node)
    if order == math.inf:
        return _largest(sizes, op, axes)
    if order == -math.inf:
        return build.reduce(op, "min", sizes, axes, dtype)
    if order == 0:
        return total(build.cast(build.elementwise("not_equal", (sizes, constant(0)), BOOL), dtype))
    if order == 1:
        return total(sizes)
    return _real("pow", total(_real("pow", sizes, constant(order))), constant(1 / order))


def vector_norm(
    x: Array, /, *, axis: int | tuple[int, ...] | None = None, keepdims: bool = False, ord: int | float = 2
) -> Array:
    """Return the norm of x, of any order `ord`, over one axis or several, by default all.

    With `keepdims`, those axes stay, with length one.
    """
    op = "vector_norm"
    if not isinstance(ord, numbers.Real):
        raise DTypeError(f"{op}: ord must be a real number, not {ord!r}.")
    node = inexact(op, node_of(op, x))
    axes = build.normalize_axes(op, axis, node.shape)
    norm = _norm(op, node, axes, float(ord))
    return Array(build.expand(norm, axes) if keepdims else norm)


def matrix_norm(
    x: Array, /, *, keepdims: bool = False, ord: int | float | Literal["fro", "nuc"] | None = "fro"
) -> Array:
    """Return the norm of each matrix of x. `ord` is "fro", "nuc", ±1, ±2 or ±inf.

    With `keepdims`, the last two axes stay, with length one.
    """
    op = "matrix_norm"
    node = inexact(op, matrices(op, node_of(op, x)))
    rows, columns = node.ndim - 2, node.ndim - 1
    if ord is None or ord == "fro":
        norm = _norm(op, node, (rows, columns), 2)
    elif ord == "nuc":
        norm = _norm(op, singular_values(op, factorable(op, node)), (rows,), 1)
    elif ord in (2, -2):
        norm = _norm(op, singular_values(op, factorable(op, node)), (rows,), float(ord) * math.inf)
    elif ord in (1, -1, math.inf, -math.inf):
        sums = _norm(op, node, (rows if ord in (1, -1) else columns,), 1)
        norm = _norm(op, sums, (rows,), float(ord) * math.inf)
    else:
        raise ValueError(f"{op}: ord must be 'fro', 'nuc', 1, -1, 2, -2, inf or -inf, not {ord!r}.")
    return Array(build.expand(norm, (rows, columns)) if keepdims else norm)
