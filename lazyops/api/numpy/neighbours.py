"""Functions of neighbouring elements, made of slices that fuse: finite differences and sliding windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lazyops.api.standard.statistical import Axes
from lazyops.array_object.arranging import dimension
from lazyops.array_object.array import Array
from lazyops.array_object.operands import ArrayLike, as_list, holds_lazy, node_of, operand_of
from lazyops.ir.dims import Dim
from lazyops.ir.errors import AxisError, DTypeError, ShapeError
from lazyops.ir.node import Node
from lazyops.ir.view import span
from lazyops.primitives import build
from lazyops.primitives.reductions import floating

_OP = "gradient"


def sliding_window_view(
    x: Array, /, window_shape: int | Sequence[int], axis: Axes = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    """Return every window of a shape along some axes, by default all. The axes within a window come last.

    Parameters
    ----------
    x
        The array.
    window_shape
        The window's length along each of the axes.
    axis
        The axes along which the window slides.
    subok, writeable
        NumPy's. They change nothing.

    Returns
    -------
    Array
        The windows. Nothing is copied, and a reduction over them never holds them all.

    Examples
    --------
    >>> xp.lib.stride_tricks.sliding_window_view(xp.arange(5), 3).sum(axis=-1).compute()
    array([3, 6, 9])
    """
    op = "sliding_window_view"
    node = node_of(op, x)
    widths = [dimension(op, "a window's length", width) for width in as_list(window_shape)]
    axes = range(node.ndim) if axis is None else [build.normalize_axis(op, one, node.shape) for one in as_list(axis)]
    if len(axes) != len(widths):
        raise AxisError(f"{op}: window_shape={window_shape} must give a length for each of {len(axes)} axes.")
    for along, width in zip(axes, build.normalize_shape(op, widths), strict=True):
        node = build.windows(op, node, along, width)
    return Array(node)


def _slope(node: Node, axis: int, spacing: Any, edge_order: int) -> Node:
    length = node.shape[axis]
    message = _OP + ": axis {} of shape {} needs at least {} elements."
    node = build.require_at_least(node, length, edge_order + 1, message, axis, node.shape, edge_order + 1)
    places = operand_of(_OP, spacing)
    if isinstance(places, Node) and places.ndim:
        message = _OP + ": coordinates of shape {} do not match axis {} of shape {}."
        places = build.conform(places, (length,), message, places.shape, axis, node.shape)
        if isinstance(spacing, (np.ndarray, list, tuple)) and not holds_lazy([spacing]):
            steps = np.diff(np.asarray(spacing, floating(places.dtype)))
            if (steps == steps[0]).all():  # As in NumPy, a NaN then spoils its neighbours' slopes and not its own.
                return _slope(node, axis, steps[0], edge_order)
        places = build.expand(build.cast(places, floating(places.dtype)), range(1, node.ndim - axis))

    coordinates = places if isinstance(places, Node) and places.ndim else None

    def value(start: Dim, count: Dim) -> Array:
        return Array(span(node, axis, start, count))

    def gap(start: Dim, count: Dim) -> Any:
        if coordinates is None:
            return spacing
        return Array(span(coordinates, 0, start + 1, count)) - Array(span(coordinates, 0, start, count))

    def secant(start: Dim, count: Dim) -> Array:
        return (value(start + 1, count) - value(start, count)) / gap(start, count)  # type: ignore[no-any-return]

    def parabola(start: Dim, count: Dim, through: int) -> Array:
        """Return the slope at one of three neighbours of the parabola through them."""
        left, right = gap(start, count), gap(start + 1, count)
        share = (-left, left, left + 2 * right)[through] / (left + right)
        return secant(start, count) * (1 - share) + secant(start + 1, count) * share  # type: ignore[no-any-return]

    if coordinates is None:
        inside = (value(2, length - 2) - value(0, length - 2)) / (2 * spacing)
    else:
        inside = parabola(0, length - 2, 1)
    if edge_order == 1:
        first, last = secant(0, 1), secant(length - 2, 1)
    else:
        first, last = parabola(0, 1, 0), parabola(length - 3, 1, 2)
    dtype = (value(0, 1) - value(0, 1)).dtype
    return build.concat(_OP, [build.cast(part._node, dtype) for part in (first, inside, last)], axis)


def gradient(x: Array, /, *spacings: ArrayLike, axis: Axes = None, edge_order: int = 1) -> Array | tuple[Array, ...]:
    """Return the slope of x along each of some axes, by central differences and one-sided ones at the ends.

    This is NumPy's numerical gradient; `grad` differentiates a function.

    Parameters
    ----------
    x
        The values, on a grid.
    *spacings
        One distance for every axis, or for each axis a distance or a vector of coordinates. The default is 1.
    axis
        The axes to take slopes along, by default all.
    edge_order
        1 or 2: the order of the differences at the ends.

    Returns
    -------
    Array or tuple of Array
        The slopes, of x's shape: one array for one axis, and a tuple for several.

    Examples
    --------
    >>> xp.gradient(xp.asarray([0.0, 1.0, 4.0, 9.0]), 0.5).compute()
    array([ 2.,  4.,  8., 10.])
    """
    node = node_of(_OP, x)
    if node.dtype.kind not in "iufcmM":
        raise DTypeError(f"{_OP} is not defined for {node.dtype}.")
    if edge_order not in (1, 2):
        raise ValueError(f"{_OP}: edge_order must be 1 or 2, not {edge_order!r}.")
    axes = build.normalize_axes(_OP, axis, node.shape)
    if len(spacings) != len(axes):
        if len(spacings) > 1 or (spacings and node_of(_OP, spacings[0]).ndim):
            raise ShapeError(f"{_OP}: give one distance, or a spacing for each of {len(axes)} axes.")
        spacings = (spacings or (1.0,)) * len(axes)
    node = build.cast(node, floating(node.dtype))
    slopes = [Array(_slope(node, along, spacing, edge_order)) for along, spacing in zip(axes, spacings, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)
