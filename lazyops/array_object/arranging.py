"""Compositions of views that several chapters share. They take and return nodes, and trust their axes."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from lazyops.ir import dims
from lazyops.ir.chunks import request_for
from lazyops.ir.dims import Dim, Expr, Shape
from lazyops.ir.errors import DTypeError
from lazyops.ir.leaves import Const
from lazyops.ir.node import Node
from lazyops.ops import OPS, apply
from lazyops.primitives import build
from lazyops_scheduler.geometry.grids import Hints


def integer(op: str, name: str, value: Any) -> int:
    """Return an argument that must be an integer."""
    try:
        return operator.index(value)
    except TypeError:
        raise DTypeError(f"{op}: {name} must be an integer, not {value!r}.") from None


def dimension(op: str, name: str, value: Any) -> Dim:
    """Return an argument that must be an integer or a symbolic dimension."""
    return value if isinstance(value, Expr) else integer(op, name, value)


def with_length(shape: Shape, axis: int, length: Dim) -> Shape:
    """Return the shape with one length replaced."""
    return (*shape[:axis], length, *shape[axis + 1 :])


def flatten(op: str, node: Node, start: int = 0, stop: int | None = None) -> Node:
    """Return the array with a run of axes, by default all, merged into one."""
    shape = node.shape
    stop = len(shape) if stop is None else stop
    if stop - start == 1:
        return node
    return build.reshape(op, node, (*shape[:start], dims.product(shape[start:stop]), *shape[stop:]))


def repeat_each(op: str, node: Node, axis: int, times: Dim) -> Node:
    """Return each slice along an axis the same number of times."""
    spaced = build.expand(node, (axis + 1,))
    return flatten(op, build.broadcast_to(op, spaced, with_length(spaced.shape, axis + 1, times)), axis, axis + 2)


def positions_along(node: Node, axis: int) -> Node:
    """Return the positions along one axis, in an array that broadcasts against the node."""
    positions = build.iota(node.shape[axis], node.device)
    return build.expand(positions, [other for other in range(node.ndim) if other != axis])


def zeros_as(op: str, node: Node, shape: Shape) -> Node:
    """Return zeros of a shape, with the node's dtype and device."""
    return build.broadcast_to(op, Const.of(np.zeros((), node.dtype), node.device), shape)


def chunked_as(node: Node, grid: Hints) -> Node:
    """Return the array under the grid of another of the same shape."""
    if node.grid == grid or not any(grid):
        return node
    return build.rechunk(node, request_for(grid))


def true_positions(op: str, mask: Node) -> list[Node]:
    """Return the coordinates of a mask's true elements in C order, one vector for each axis."""
    flat = flatten(op, mask)
    remaining = build.repeat(op, build.iota(flat.shape[0], mask.device), flat, 0)
    coordinates = []
    for length in mask.shape[:0:-1]:
        coordinates.append(apply(OPS["remainder"], remaining, length))
        remaining = apply(OPS["floor_divide"], remaining, length)
    return [remaining, *reversed(coordinates)]


def key_along(axis: int, key: Any) -> tuple[Any, ...]:
    """Return the subscript that applies a key to one axis."""
    return (*[slice(None)] * axis, key)
