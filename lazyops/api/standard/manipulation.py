"""Manipulation functions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lazyops.array_object import implicit
from lazyops.array_object.arranging import dimension, flatten, key_along, repeat_each, with_length
from lazyops.array_object.array import Array
from lazyops.array_object.operands import ArrayLike, holds_lazy, in_memory, node_of, wrap
from lazyops.ir import dims
from lazyops.ir.dims import Dim, Expr, Shape
from lazyops.ir.errors import AxisError, DTypeError, ShapeError
from lazyops.ir.leaves import INDEX
from lazyops.ir.node import Node
from lazyops.ir.transfer import transfer
from lazyops.ir.view import span
from lazyops.ops.promotion import promote_alike
from lazyops.primitives import build

MOST_UNSTACKED = 10**6
"""The most arrays that `unstack` returns. Each is a Python object of about a kilobyte."""


def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    """Return the arrays broadcast against each other.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.broadcast_arrays.html

    Examples
    --------
    >>> [x.shape for x in xp.broadcast_arrays(xp.ones((2, 1)), xp.ones(3))]
    [(2, 3), (2, 3)]
    """
    nodes = [node_of("broadcast_arrays", array) for array in arrays]
    return tuple(map(Array, build.broadcast_all("broadcast_arrays", nodes)))


def broadcast_shapes(*shapes: tuple[Dim | None, ...]) -> tuple[Dim | None, ...]:
    """Return the shape to which these broadcast. An unknown length, None, stays unknown.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.broadcast_shapes.html

    Examples
    --------
    >>> xp.broadcast_shapes((2, 1), (3,)), xp.broadcast_shapes((None, 1), (3,))
    ((2, 3), (None, 3))
    """
    op = "broadcast_shapes"
    given = [shape if isinstance(shape, (tuple, list)) else (shape,) for shape in shapes]
    known = [build.normalize_shape(op, [1 if length is None else length for length in shape]) for shape in given]
    unknown = {axis for shape in given for axis in range(-len(shape), 0) if shape[axis] is None}
    result = build.broadcast_shapes(op, *known)
    return tuple(None if axis in unknown else result[axis] for axis in range(-len(result), 0))


def broadcast_to(x: Array, /, shape: Shape) -> Array:
    """Return x broadcast to a shape, which may be symbolic. The repeats take no memory.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.broadcast_to.html

    Examples
    --------
    >>> xp.broadcast_to(xp.arange(3), (2, 3)).compute()
    array([[0, 1, 2],
           [0, 1, 2]])
    """
    op = "broadcast_to"
    return Array(build.broadcast_to(op, node_of(op, x), build.normalize_shape(op, shape)))


def _promoted(op: str, arrays: Iterable[Array]) -> list[Node]:
    nodes = [node_of(op, array) for array in arrays]
    if not nodes:
        raise ShapeError(f"{op} needs at least one array.")
    dtype = promote_alike(op, [node.dtype for node in nodes])
    return [build.cast(node, dtype) for node in nodes]


def concat(arrays: Sequence[Array], /, *, axis: int | None = 0) -> Array:
    """Return the arrays laid end to end along an axis.

    Parameters
    ----------
    arrays : sequence of Array
        Their shapes must agree on every other axis. Their dtypes are promoted, and their chunks need not match.
    axis : int or None, optional
        The axis to join along. With None, the arrays are flattened first.

    Returns
    -------
    Array
        Along `axis` it has the arrays' chunks, one after another.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.concat.html

    Examples
    --------
    >>> x = xp.concat([xp.arange(3, chunks=2), xp.arange(2)])
    >>> x.compute(), x.chunks
    (array([0, 1, 2, 0, 1]), ((2, 1, 2),))
    """
    nodes = _promoted("concat", arrays)
    if axis is None:
        nodes, axis = [flatten("concat", node) for node in nodes], 0
    return Array(build.concat("concat", nodes, build.normalize_axis("concat", axis, nodes[0].shape)))


def expand_dims(x: Array, /, axis: int | tuple[int, ...] = 0) -> Array:
    """Return x with axes of length one at these places of the result.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.expand_dims.html

    Examples
    --------
    >>> xp.expand_dims(xp.ones(3), axis=(0, -1)).shape
    (1, 3, 1)
    """
    node = node_of("expand_dims", x)
    axes = _as_tuple(axis)
    return Array(build.expand(node, build.normalize_axes("expand_dims", axes, node.shape, len(axes))))


def flip(x: Array, /, *, axis: int | tuple[int, ...] | None = None) -> Array:
    """Return x reversed along some axes, by default all.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.flip.html

    Examples
    --------
    >>> xp.flip(xp.arange(4)).compute()
    array([3, 2, 1, 0])
    """
    node = node_of("flip", x)
    return Array(build.flip(node, build.normalize_axes("flip", axis, node.shape)))


def transpose(x: Array, /, axes: tuple[int, ...] | None = None) -> Array:
    """Return x with its axes in the order given, by default reversed. This is NumPy's name for `permute_dims`.

    Parameters
    ----------
    x
        The array.
    axes
        For each axis of the result, the axis of x that it is.

    Returns
    -------
    Array
        The same elements, with the chunks' axes in the new order too.

    Examples
    --------
    >>> xp.transpose(xp.ones((2, 3, 4))).shape
    (4, 3, 2)
    """
    return permute_dims(x, tuple(range(node_of("transpose", x).ndim))[::-1] if axes is None else axes)


def moveaxis(x: Array, source: int | tuple[int, ...], destination: int | tuple[int, ...], /) -> Array:
    """Return x with some axes at new places, and the others in their old order.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.moveaxis.html

    Examples
    --------
    >>> xp.moveaxis(xp.ones((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    node = node_of("moveaxis", x)
    moved, places = (build.normalize_axes("moveaxis", _as_tuple(axes), node.shape) for axes in (source, destination))
    if len(moved) != len(places):
        raise AxisError(f"moveaxis: {source} and {destination} must name equally many axes.")
    order = [axis for axis in range(node.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return Array(build.permute(node, order))


def permute_dims(x: Array, /, axes: tuple[int, ...]) -> Array:
    """Return x with its axes in another order. The kernel that uses the result reads x with other strides.

    Parameters
    ----------
    x : Array
        The input.
    axes : tuple of int
        For each axis of the result, the axis of x that it is.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.permute_dims.html

    Examples
    --------
    >>> xp.permute_dims(xp.ones((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    node = node_of("permute_dims", x)
    order = build.normalize_axes("permute_dims", _as_tuple(axes), node.shape)
    if len(order) != node.ndim:
        raise AxisError(f"permute_dims: {axes} must name every axis of shape {node.shape}.")
    return (x if isinstance(x, Array) else Array(node))._permuted(order)


def repeat(x: Array, repeats: ArrayLike, /, *, axis: int | None = None) -> Array:
    """Return each slice along an axis several times.

    Parameters
    ----------
    x : Array
        The input.
    repeats : int or array_like
        One count for all slices, or one for each. Lazy counts make a length that depends on data, so asking for the
        result's `shape` then computes.
    axis : int, optional
        The axis to repeat along. By default x is flattened first.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.repeat.html

    Examples
    --------
    >>> xp.repeat(xp.asarray([7, 8, 9]), [2, 0, 1]).compute()
    array([7, 7, 9])
    """
    node = node_of("repeat", x)
    if axis is None:
        node, axis = flatten("repeat", node), 0
    axis = build.normalize_axis("repeat", axis, node.shape)
    if isinstance(repeats, Expr):
        return Array(repeat_each("repeat", node, axis, repeats))
    counts = node_of("repeat", repeats) if holds_lazy([repeats]) else in_memory("repeat", repeats)
    if counts.dtype.kind not in "biu" and counts.size != 0:
        raise DTypeError(f"repeat: counts must be integers, not {counts.dtype}.")
    if isinstance(counts, Node):
        return Array(_repeat_by(node, counts, axis))
    if (counts < 0).any():
        raise ShapeError(f"repeat: counts must not be negative, and one is {counts.min()}.")
    if counts.size == 1 and counts.ndim <= 1:
        return Array(repeat_each("repeat", node, axis, int(counts.item())))
    result, total = _repeat_by(node, transfer("repeat", wrap(counts.copy()), node.device), axis), int(counts.sum())
    message = "repeat: {} counts do not match axis {} of shape {}."
    return Array(build.conform(result, with_length(node.shape, axis, total), message, counts.size, axis, node.shape))


def _repeat_by(node: Node, counts: Node, axis: int) -> Node:
    return build.repeat(
        "repeat", node, build.broadcast_to("repeat", build.cast(counts, INDEX), (node.shape[axis],)), axis
    )


def reshape(x: Array, /, shape: Shape, *, copy: bool | None = None) -> Array:
    """Return the same elements, in C order, under another shape.

    Any reshape works, whatever the chunks. One that cuts across compressed chunks may store its input first, which
    `explain` shows.

    Parameters
    ----------
    x : Array
        The input.
    shape : tuple of int
        The new shape. One length may be -1, and is then worked out from the others.
    copy : bool, optional
        It makes no difference, since an assignment to the result never changes x.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.reshape.html

    Examples
    --------
    >>> xp.reshape(xp.arange(6, chunks=4), (2, -1)).compute()
    array([[0, 1, 2],
           [3, 4, 5]])
    """
    wanted = build.normalize_shape("reshape", shape, allow_inferred=True)
    base = x if isinstance(x, Array) and not copy else Array(node_of("reshape", x))
    return base._viewed(
        lambda node: build.reshape("reshape", node, wanted), lambda old, new: build.reshape("reshape", new, old.shape)
    )


def roll(x: Array, /, shift: int | tuple[int, ...], *, axis: int | tuple[int, ...] | None = None) -> Array:
    """Return x shifted along some axes, with what leaves at one end coming back at the other.

    Parameters
    ----------
    x : Array
        The input.
    shift : int or tuple of int
        How many places to move towards the end of each axis. It may be negative.
    axis : int or tuple of int, optional
        The axes to shift. By default the elements are shifted in C order, and the shape is kept.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.roll.html

    Examples
    --------
    >>> xp.roll(xp.arange(5), 2).compute()
    array([3, 4, 0, 1, 2])
    """
    node = node_of("roll", x)
    shifts = [dimension("roll", "shift", entry) for entry in _as_tuple(shift)]
    if axis is None:
        return Array(build.reshape("roll", _rolled(flatten("roll", node), dims.total(shifts), 0), node.shape))
    axes = [build.normalize_axis("roll", entry, node.shape) for entry in _as_tuple(axis)]
    if len(shifts) == 1:
        shifts *= len(axes)
    elif len(axes) == 1:
        axes *= len(shifts)
    if len(shifts) != len(axes):
        raise ShapeError(f"roll: there are {len(shifts)} shifts for {len(axes)} axes.")
    for places, along in zip(shifts, axes, strict=True):
        node = _rolled(node, places, along)
    return Array(node)


def _rolled(node: Node, shift: Dim, axis: int) -> Node:
    length = node.shape[axis]
    wrapped = shift % dims.maximum(length, 1)
    if wrapped == 0:
        return node
    return build.concat(
        "roll", [span(node, axis, length - wrapped, wrapped), span(node, axis, 0, length - wrapped)], axis
    )


def squeeze(x: Array, /, axis: int | tuple[int, ...]) -> Array:
    """Return x without some axes of length one.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.squeeze.html

    Examples
    --------
    >>> xp.squeeze(xp.ones((1, 3, 1)), axis=0).shape
    (3, 1)
    """
    node = node_of("squeeze", x)
    shape = node.shape
    axes = build.normalize_axes("squeeze", _as_tuple(axis), shape)
    ones = tuple(1 if place in axes else length for place, length in enumerate(shape))
    node = build.conform(node, ones, "squeeze: axis {} of shape {} does not have length one.", axis, shape)
    return Array(build.index(node, [0 if place in axes else slice(None) for place in range(node.ndim)]))


def stack(arrays: Sequence[Array], /, *, axis: int = 0) -> Array:
    """Return arrays of one shape, joined along a new axis.

    Parameters
    ----------
    arrays : sequence of Array
        Their dtypes are promoted, and their chunks need not match.
    axis : int, optional
        The place of the new axis in the result.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.stack.html

    Examples
    --------
    >>> xp.stack([xp.arange(3), xp.arange(3) * 10], axis=1).compute()
    array([[ 0,  0],
           [ 1, 10],
           [ 2, 20]])
    """
    nodes = _promoted("stack", arrays)
    shape = min((node.shape for node in nodes), key=lambda shape: not dims.is_static(shape))
    axis = build.normalize_axis("stack", axis, shape, 1)
    message = "stack: shapes {} and {} must be equal."
    parts = [build.expand(build.conform(node, shape, message, shape, node.shape), (axis,)) for node in nodes]
    return Array(build.concat("stack", parts, axis))


def tile(x: Array, repetitions: Shape, /) -> Array:
    """Return copies of x laid side by side, so many along each axis.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.tile.html

    Examples
    --------
    >>> xp.tile(xp.arange(2), (2, 2)).compute()
    array([[0, 1, 0, 1],
           [0, 1, 0, 1]])
    """
    node, counts = node_of("tile", x), build.normalize_shape("tile", repetitions)
    node = build.expand(node, range(len(counts) - node.ndim))
    for axis, count in enumerate(counts, node.ndim - len(counts)):
        if count != 1:
            spaced = build.expand(node, (axis,))
            copies = build.broadcast_to("tile", spaced, with_length(spaced.shape, axis, count))
            node = flatten("tile", copies, axis, axis + 2)
    return Array(node)


def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """Return the slices of x along an axis, as a tuple of at most a million lazy arrays.

    If the length of that axis depends on data, it is counted now, which computes. To loop over values, `iter_chunks` is
    faster.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.unstack.html

    Examples
    --------
    >>> first, second = xp.unstack(xp.reshape(xp.arange(6), (2, 3)))
    >>> second.compute()
    array([3, 4, 5])
    """
    node = node_of("unstack", x)
    axis = build.normalize_axis("unstack", axis, node.shape)
    node = implicit.with_lengths("unstack", node, slice(axis, axis + 1))
    if node.extents[axis] > MOST_UNSTACKED:
        raise ShapeError(
            f"unstack: axis {axis} of shape {node.shape} would make more arrays than the limit of {MOST_UNSTACKED:,}. "
            "Index the ones that you need, or use iter_chunks."
        )
    if isinstance(x, Array):
        x._node = node
    return tuple(Array(build.index(node, key_along(axis, place))) for place in range(node.extents[axis]))


def _as_tuple(value: Any) -> tuple[Any, ...]:
    several = isinstance(value, (tuple, list, range)) or (isinstance(value, np.ndarray) and value.ndim)
    return tuple(value) if several else (value,)
