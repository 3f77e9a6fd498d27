"""Checks of axes, shapes and devices, made now if they can be and otherwise when the lengths are known."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from lazyops.ir import dims
from lazyops.ir.dims import Dim, Expr, Shape
from lazyops.ir.errors import AxisError, DeviceError, DTypeError, LazyopsError, ShapeError
from lazyops.ir.marks import Deferred, DeferredParams, Require, RequireParams
from lazyops.ir.movement import View, ViewParams
from lazyops.ir.node import Node, Opaque
from lazyops_scheduler.program import DType


def normalize_axis(op: str, axis: Any, shape: Shape, extra: int = 0) -> int:
    """Return an axis counted from the front, of an array with this shape and `extra` more axes."""
    ndim = len(shape) + extra
    try:
        number = operator.index(axis)
    except TypeError:
        raise DTypeError(f"{op}: an axis must be an integer, not {axis!r}.") from None
    if not -ndim <= number < ndim:
        raise AxisError(f"{op}: axis {number} is out of range for shape {shape}.")
    return number % ndim


def normalize_axes(op: str, axes: Any, shape: Shape, extra: int = 0) -> tuple[int, ...]:
    """Return distinct axes in the order given, from one axis, several, or None for all."""
    if axes is None:
        return tuple(range(len(shape) + extra))
    given = axes if isinstance(axes, (tuple, list, range)) else (axes,)
    result = tuple([normalize_axis(op, axis, shape, extra) for axis in given])
    if len(set(result)) < len(result):
        raise AxisError(f"{op}: {axes} names an axis of shape {shape} twice.")
    return result


def normalize_shape(op: str, shape: Any, *, allow_inferred: bool = False) -> Shape:
    """Return a tuple of dimensions, from one or several. `allow_inferred` lets -1 through."""
    rank = getattr(shape, "ndim", 0)  # A Delayed has every attribute.
    given = shape if isinstance(shape, (tuple, list)) or (isinstance(rank, int) and rank) else (shape,)
    try:
        result = tuple([length if isinstance(length, Expr) else operator.index(length) for length in given])
    except TypeError:
        hint = " For a length that is not known yet, use symbolic_shape." if any(n is None for n in given) else ""
        raise DTypeError(f"{op}: a shape must hold integers, not {shape!r}.{hint}") from None
    if any(dims.bounds(length)[1] < 0 and not (allow_inferred and length == -1) for length in result):
        raise ShapeError(f"{op}: shape {result} has a negative length.")
    return result


def same_device(op: str, nodes: Sequence[Node]) -> None:
    """Refuse operands that are on different devices."""
    for node in nodes:
        if node.device != nodes[0].device:
            raise DeviceError(f"{op}: operands are on {nodes[0].device} and {node.device}. Move one with to_device.")


def require(node: Node, zero: Dim, message: str, *shown: Any, error: type[LazyopsError] = ShapeError) -> Node:
    """Return the node, on condition that a dimension is zero. `shown` fills the braces of the message."""
    return node if zero == 0 else Require.make((node,), RequireParams(zero, error, message, shown))


def require_at_least(
    node: Node, dim: Dim, least: Dim, message: str, *shown: Any, error: type[LazyopsError] = ShapeError
) -> Node:
    """Return the node, on condition that one dimension is no less than another."""
    return require(node, dims.minimum(dim - least, 0), message, *shown, error=error)


def conform(node: Node, shape: Shape, message: str, *shown: Any, error: type[LazyopsError] = ShapeError) -> Node:
    """Return the node under a shape that must turn out equal to its own."""
    if node.shape == shape:
        return node
    if node.ndim != len(shape):
        raise error(message.format(*shown))
    for length, wanted in zip(node.shape, shape, strict=True):
        node = require(node, length - wanted, message, *shown, error=error)
    return View.make((node,), ViewParams.identity(shape))


def deferred(
    compose: Callable[..., Node], inputs: Sequence[Node], arguments: tuple[Any, ...], shape: Shape, dtype: DType
) -> Node:
    """Return `compose(*inputs, *arguments)`, called only once every length is known. Arguments must be hashable."""
    return Deferred.make(tuple(inputs), DeferredParams(Opaque(compose), arguments, shape, dtype))
