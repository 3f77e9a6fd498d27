"""The largest and smallest elements, and partitions. They are written as a few places of a sort, which is not made."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from lazyops.api.guards import concrete
from lazyops.api.order_statistics.quantiles import are_short
from lazyops.api.standard.sorting import orderable, ordered
from lazyops.array_object.arranging import flatten, integer, positions_along
from lazyops.array_object.array import Array
from lazyops.array_object.operands import node_of
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.leaves import INDEX
from lazyops.ir.node import Node
from lazyops.ops import OPS, apply
from lazyops.primitives import build
from lazyops.primitives.select import is_selectable
from lazyops.primitives.sort import SortBy

_MOST_PIVOTS = 16
"""Each element is compared with each pivot. With more, sorting is faster."""
_SORTED_END = 2**16
"""A side of a partition that is no longer than this is sorted too, so that it can be had without the other."""


def _top(op: str, x: Array, k: int, axis: int, positions: bool) -> Array:
    node, k = node_of(op, x), integer(op, "k", k)
    axis = build.normalize_axis(op, axis, node.shape)
    return Array(build.slice_axis(ordered(op, node, axis, descending=k > 0, positions=positions), axis, 0, abs(k)))


def topk(x: Array, /, k: int, axis: int = -1) -> Array:
    """Return the k largest elements along an axis, largest first, or for a negative k the smallest, smallest first.

    It reads x once, and holds about k candidates for each line. NaN counts as the greatest value.

    Parameters
    ----------
    x : Array
        Values that have an order.
    k : int
        How many to keep. If the axis has fewer, all are kept.
    axis : int, default -1
        The axis to choose along.

    Returns
    -------
    Array
        With x's shape, but for a length of ``abs(k)`` along the axis.

    Notes
    -----
    A k that is large beside a block is found by sorting instead.

    Examples
    --------
    >>> xp.topk(xp.asarray([5, 1, 3, 6]), 2).compute()
    array([6, 5])
    """
    return _top("topk", x, k, axis, positions=False)


def argtopk(x: Array, /, k: int, axis: int = -1) -> Array:
    """Return the positions of the elements that `topk` gives. Of equal values, the earliest come first.

    Parameters
    ----------
    x, k, axis
        As for `topk`.

    Returns
    -------
    Array
        Of int64, with the shape of `topk`'s result.

    Examples
    --------
    >>> xp.argtopk(xp.asarray([5, 1, 3, 6]), -2).compute()
    array([1, 2])
    """
    return _top("argtopk", x, k, axis, positions=True)


def _sorts_after(x: Node, pivot: Node, or_equal: bool) -> Node:
    """Return where x comes after a pivot in a sort, in which NaN is last."""
    if or_equal:
        return apply(OPS["logical_not"], _sorts_after(pivot, x, or_equal=False))
    only_x_is_nan = apply(OPS["greater"], apply(OPS["not_equal"], x, x), apply(OPS["not_equal"], pivot, pivot))
    return apply(OPS["logical_or"], apply(OPS["greater"], x, pivot), only_x_is_nan)


def _partition_lines(lines: Node, op: str, asked: tuple[int, ...], positions: bool) -> Node:
    length, axis = lines.extents[-1], lines.ndim - 1
    for kth in asked:
        if length and not -length <= kth < length:
            raise ShapeError(f"{op}: kth={kth} is out of bounds for an axis of length {length}.")
    kths = sorted({kth % max(length, 1) for kth in asked})
    if kths and 0 not in lines.shape and are_short(length, lines):
        function = functools.partial(np.argpartition if positions else np.partition, kth=kths)
        return build.apply(op, function, [lines], [1], [((length,), INDEX if positions else lines.dtype)])[0]
    everything = ordered(op, lines, positions=positions)
    if not 0 < len(kths) <= _MOST_PIVOTS or 0 in lines.shape or not is_selectable(lines.dtype):
        return everything

    head = max((kth + 1 for kth in kths if kth < min(_SORTED_END, length // 2)), default=0)
    tail = min((kth for kth in kths if kth >= max(length - _SORTED_END, length // 2)), default=length)
    values = ordered(op, lines)
    sides = [
        build.cast(_sorts_after(lines, build.span(values, axis, kth, 1), or_equal), np.dtype(np.uint8))
        for kth in kths
        for or_equal in (False, True)
    ]
    moved = build.broadcast_to(op, positions_along(lines, axis), lines.shape) if positions else lines
    # Equal values keep their order here as in a sort, so the two agree on which lie on either side of each kth.
    parted = SortBy.intern((functools.reduce(functools.partial(apply, OPS["add"]), sides), moved), ())
    parts = [(everything, 0, head), (parted, head, tail), (everything, tail, length)]
    return build.concat(op, [build.span(part, axis, low, high - low) for part, low, high in parts if low < high], axis)


def _partition(op: str, x: Array, kth: int | Sequence[int], axis: int | None, positions: bool) -> Array:
    node, asked = orderable(op, node_of(op, x)), concrete(op, "kth", kth)
    if asked.ndim > 1 or (asked.size and asked.dtype.kind not in "iu"):
        raise DTypeError(f"{op}: kth must be an integer or a sequence of integers, not {kth!r}.")
    node = flatten(op, node) if axis is None else node
    axis, last = build.normalize_axis(op, -1 if axis is None else axis, node.shape), node.ndim - 1
    lines, arguments = build.move_axis(node, axis, last), (op, tuple(asked.ravel().tolist()), positions)
    result = build.deferred(_partition_lines, [lines], arguments, lines.shape, INDEX if positions else node.dtype)
    return Array(build.move_axis(result, last, axis))


def partition(x: Array, /, kth: int | Sequence[int], axis: int | None = -1) -> Array:
    """Return x rearranged so that place `kth` holds what a sort would put there, with no larger value before it.

    No smaller value comes after it. The order on either side is not specified, and need not be NumPy's. Of a long line,
    a short side such as ``partition(x, -5)[-5:]`` costs what `topk` does.

    Parameters
    ----------
    x : Array
        Values that have an order. NaN counts as the greatest.
    kth : int or sequence of int
        The places. Negative ones count from the end.
    axis : int or None, default -1
        The axis to partition. With None, x is flattened.

    Returns
    -------
    Array
        With the shape and dtype of x.

    Examples
    --------
    >>> int(xp.partition(xp.asarray([7, 1, 9, 3, 5]), 2)[2])
    5
    """
    return _partition("partition", x, kth, axis, positions=False)


def argpartition(x: Array, /, kth: int | Sequence[int], axis: int | None = -1) -> Array:
    """Return positions that partition x, as `partition` describes.

    Parameters
    ----------
    x, kth, axis
        As for `partition`.

    Returns
    -------
    Array
        Of int64, with the shape of x.

    Examples
    --------
    >>> xp.sort(xp.argpartition(xp.asarray([7, 1, 9, 3, 5]), -2)[-2:]).compute()
    array([0, 2])
    """
    return _partition("argpartition", x, kth, axis, positions=True)
