"""The standard's sorting functions, and searching in what is sorted."""

from __future__ import annotations

from typing import Literal

from lazyops.api.array import Array
from lazyops.api.comparable import promoted, sought
from lazyops.api.operands import node_of
from lazyops.ir import build
from lazyops.ir.compute import Contract, ContractParams, Sort, SortParams
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.node import Node


def orderable(op: str, node: Node) -> Node:
    """Return an array whose values have an order, and refuse any other."""
    if node.dtype.kind == "V":
        raise DTypeError(f"{op}: values of dtype {node.dtype} have no order.")
    return node


def ordered(op: str, node: Node, axis: int = -1, *, descending: bool = False, positions: bool = False) -> Node:
    """Return the array sorted along an axis, or the positions that sort it."""
    params = SortParams(build.normalize_axis(op, axis, node.shape), bool(descending), positions)
    return Sort.intern((orderable(op, node),), params)


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """Return x sorted along an axis. NaN counts as the greatest value, and the sort is always stable."""
    return Array(ordered("sort", node_of("sort", x), axis, descending=descending))


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """Return the positions that sort x along an axis. Equal values always keep their order."""
    return Array(ordered("argsort", node_of("argsort", x), axis, descending=descending, positions=True))


def searchsorted(
    x1: Array, x2: Array | int | float, /, *, side: Literal["left", "right"] = "left", sorter: Array | None = None
) -> Array:
    """Return where each value of x2 would go in the ascending vector x1, or in `x1[sorter]`."""
    op = "searchsorted"
    if side not in ("left", "right"):
        raise ValueError(f"{op}: side must be 'left' or 'right', not {side!r}.")
    vector = orderable(op, node_of(op, x1))
    if vector.ndim != 1:
        raise ShapeError(f"{op}: the sorted array must have one axis, and its shape is {vector.shape}.")
    if sorter is not None:
        order = node_of(op, sorter)
        if order.dtype.kind not in "iu":
            raise DTypeError(f"{op}: sorter must hold integers, not {order.dtype}.")
        message = op + ": sorter has shape {}, and the array that it sorts has shape {}."
        vector = build.gather(op, vector, [build.conform(order, vector.shape, message, order.shape, vector.shape)], 0)
    vector, values = promoted(op, vector, sought(op, x2, vector))
    params = ContractParams("searchsorted_left" if side == "left" else "searchsorted_right")
    return Array(Contract.intern((values, vector), params))
