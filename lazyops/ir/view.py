"""Views: basic indexing, permuting and broadcasting, as one affine map. They are fused into kernels."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from lazyops.ir import dims
from lazyops.ir.dims import Dim, Expr, Shape, maximum, minimum
from lazyops.ir.marks import require, require_at_least
from lazyops.ir.node import Facts, Narrowing, Node
from lazyops_scheduler.errors import IndexingError, LazyopsError, ShapeError
from lazyops_scheduler.geometry.grids import Cuts, Region
from lazyops_scheduler.operators.strided_input import StridedInput


class ViewAxis(NamedTuple):
    """One output axis of a view. It advances `step` along the input's axis `source`, or broadcasts if that is None."""

    source: int | None
    step: Dim
    length: Dim


class ViewParams(NamedTuple):
    """An affine map from output positions to input positions.

    An input axis that no output axis follows stays at its start. One that several follow makes sliding windows.
    """

    starts: Shape
    axes: tuple[ViewAxis, ...]

    @staticmethod
    def identity(shape: Shape) -> ViewParams:
        return ViewParams((0,) * len(shape), tuple([ViewAxis(axis, 1, length) for axis, length in enumerate(shape)]))

    def after(self, inner: ViewParams) -> ViewParams:
        """Return this map applied to the output of `inner`, as one map."""
        starts = list(inner.starts)
        for start, (source, step, _) in zip(self.starts, inner.axes, strict=True):
            if source is not None:
                starts[source] += start * step
        axes = []
        for source, step, length in self.axes:
            through = None if source is None else inner.axes[source]
            if through is None or through.source is None:
                axes.append(ViewAxis(None, 0, length))
            else:
                axes.append(ViewAxis(through.source, through.step * step, length))
        return ViewParams(tuple(starts), tuple(axes))

    def is_identity(self, shape: Shape) -> bool:
        """Return whether the map leaves an array of this shape as it is."""
        if len(self.axes) != len(shape) or any(self.starts):
            return False
        return all(
            length == shape[axis] and (length == 1 or (source == axis and step == 1))
            for axis, (source, step, length) in enumerate(self.axes)
        )

    @staticmethod
    def selecting(region: Region) -> ViewParams:
        """Return the map that takes a region."""
        axes = [ViewAxis(axis, span.step if len(span) > 1 else 0, len(span)) for axis, span in enumerate(region)]
        return ViewParams(tuple([span.start for span in region]), tuple(axes))

    def within(self, region: Region) -> ViewParams:
        """Return the map that takes the same elements from an input which has been cut down to a region."""
        starts = [(start - span.start) // span.step for start, span in zip(self.starts, region, strict=True)]
        axes = [
            ViewAxis(source, step if source is None else step // region[source].step, length)
            for source, step, length in self.axes
        ]
        return ViewParams(tuple(starts), tuple(axes))

    def strided(self) -> StridedInput:
        """Return a map of known dimensions in the form that operators take."""
        steps = dims.static(tuple([axis.step for axis in self.axes]))
        axes = tuple([(axis.source, step) for axis, step in zip(self.axes, steps, strict=True)])
        return StridedInput(axes, (dims.static(self.starts),))


class View(Node):
    """Any mix of slicing, permuting, flipping, broadcasting and adding or dropping axes of length one."""

    __slots__ = ()
    params: ViewParams
    runs_unplanned = plan_is_reusable = True
    holds_dims = True

    @classmethod
    def make(cls, inputs: tuple[Node, ...], params: Any) -> Node:
        (operand,) = inputs
        if isinstance(operand, View):
            params, (operand,) = params.after(operand.params), operand.inputs
        if params.is_identity(operand.shape):
            return operand
        axes = [ViewAxis(None, 0, axis.length) if axis.length == 1 or axis.step == 0 else axis for axis in params.axes]
        return cls.intern((operand,), ViewParams(params.starts, tuple(axes)))

    def infer(self) -> Facts:
        (operand,) = self.inputs
        grid: list[Cuts | None] = []
        for source, step, length in self.params.axes:
            cuts = None
            if source is not None and (seen := operand.grid[source]) is not None:
                start = self.params.starts[source]
                if isinstance(start, int) and isinstance(step, int) and isinstance(length, int):
                    cuts = seen.select(range(start, start + step * length, step))
            grid.append(cuts)
        return Facts(tuple([axis.length for axis in self.params.axes]), operand.dtype, tuple(grid), operand.device)

    def narrow(self, wanted: Region) -> Narrowing:
        hull = self.params.strided().hull(wanted)
        return Narrowing(wanted, [hull], ViewParams.selecting(wanted).after(self.params).within(hull))


def conform(node: Node, shape: Shape, message: str, *shown: Any, error: type[LazyopsError] = ShapeError) -> Node:
    """Return the node under a shape that must turn out equal to its own."""
    if node.shape == shape:
        return node
    if node.ndim != len(shape):
        raise error(message.format(*shown))
    for length, wanted in zip(node.shape, shape, strict=True):
        node = require(node, length - wanted, message, *shown, error=error)
    return View.make((node,), ViewParams.identity(shape))


def _view(node: Node, axes: Sequence[ViewAxis]) -> Node:
    return View.make((node,), ViewParams((0,) * node.ndim, tuple(axes)))


def _position(value: Any) -> Dim:
    if isinstance(value, Expr):
        return value
    try:
        return operator.index(value)
    except TypeError:
        raise IndexingError(
            "indexing: an index must be an integer, a slice of integers, an ellipsis, None, "
            f"or an array of integers or booleans, not {value!r}."
        ) from None


def _from_front(position: Dim, length: Dim) -> Dim:
    return position + length * minimum(maximum(-position, 0), 1)


def _resolve_slice(key: slice, length: Dim) -> tuple[Dim, int, Dim]:
    """Return a slice's first position, step and length."""
    start, stop, step = (None if bound is None else _position(bound) for bound in (key.start, key.stop, key.step))
    if step == 0 or isinstance(step, Expr):
        raise ShapeError(f"indexing: a slice's step must be a known integer other than zero, not {step}.")
    step = step or 1
    if isinstance(length, int) and not isinstance(start, Expr) and not isinstance(stop, Expr):
        positions = range(length)[start:stop:step]
        return (positions.start if positions else 0), (step if len(positions) > 1 else 1), len(positions)
    # Each end is clipped on one side only: past the other side the slice is empty anyway, and equal lengths such as
    # those of x[1:] and x[:-1] then come out as the same expression.
    if step > 0:
        first = 0 if start is None else maximum(_from_front(start, length), 0)
        span = (length if stop is None else minimum(_from_front(stop, length), length)) - first
    else:
        first = length - 1 if start is None else minimum(_from_front(start, length), length - 1)
        span = first - (-1 if stop is None else maximum(_from_front(stop, length), -1))
    return first, step, dims.quotient(maximum(span, 0) + abs(step) - 1, abs(step))


def index(node: Node, key: Sequence[Any]) -> Node:
    """Return `node[key]` for a key of integers, slices, None and at most one ellipsis."""
    checked, params = locate(node, key)
    return View.make((checked,), params)


def locate(node: Node, key: Sequence[Any]) -> tuple[Node, ViewParams]:
    """Return the node, on condition that the key's integers are in range, and the positions that the key selects."""
    shape = node.shape
    ellipses = [place for place, item in enumerate(key) if item is Ellipsis]
    used = len(key) - len(ellipses) - sum(item is None for item in key)
    if len(ellipses) > 1:
        raise IndexingError("indexing: an index may hold only one ellipsis.")
    if used > len(shape):
        raise IndexingError(f"indexing: too many indices: {used} for shape {shape}.")
    gap = ellipses[0] if ellipses else len(key)
    starts: list[Dim] = []
    axes: list[ViewAxis] = []
    for item in (*key[:gap], *[slice(None)] * (len(shape) - used), *key[gap + 1 :]):
        axis = len(starts)
        if item is None:
            axes.append(ViewAxis(None, 0, 1))
        elif isinstance(item, slice):
            first, step, length = _resolve_slice(item, shape[axis])
            starts.append(first)
            axes.append(ViewAxis(axis, step, length))
        else:
            given = _position(item)
            position = _from_front(given, shape[axis])
            message = "indexing: index {} is out of range for axis {} of shape {}."
            margin = minimum(position, shape[axis] - 1 - position)
            node = require_at_least(node, margin, 0, message, given, axis, shape, error=IndexingError)
            starts.append(position)
    return node, ViewParams(tuple(starts), tuple(axes))


def slice_axis(node: Node, axis: int, start: Dim | None = None, stop: Dim | None = None, step: int = 1) -> Node:
    """Return a slice along one axis."""
    return index(node, (*[slice(None)] * axis, slice(start, stop, step)))


def span(node: Node, axis: int, start: Dim, length: Dim, step: int = 1) -> Node:
    """Return positions along an axis that are known to be in range. Unlike a slice, it keeps `length` as written."""
    starts: list[Dim] = [0] * node.ndim
    axes = list(ViewParams.identity(node.shape).axes)
    starts[axis], axes[axis] = 0 if length == 0 else start, ViewAxis(axis, step, length)
    return View.make((node,), ViewParams(tuple(starts), tuple(axes)))


def flip(node: Node, axes: Sequence[int]) -> Node:
    """Return the array reversed along some axes."""
    return index(node, [slice(None, None, -1 if axis in axes else 1) for axis in range(node.ndim)])


def permute(node: Node, order: Sequence[int]) -> Node:
    """Return the array with its axes in this order."""
    return _view(node, [ViewAxis(axis, 1, node.shape[axis]) for axis in order])


def unpermute(node: Node, order: Sequence[int]) -> Node:
    """Return the array that `permute` with this order would turn into the node."""
    return permute(node, [order.index(axis) for axis in range(node.ndim)])


def move_axis(node: Node, source: int, destination: int) -> Node:
    """Return the array with one axis moved. Both are counted from the front."""
    order = [axis for axis in range(node.ndim) if axis != source]
    order.insert(destination, source)
    return permute(node, order)


def expand(node: Node, axes: Sequence[int]) -> Node:
    """Return the array with axes of length one at these places of the result."""
    return index(node, [None if axis in axes else slice(None) for axis in range(node.ndim + len(axes))])


def windows(op: str, node: Node, axis: int, width: Dim) -> Node:
    """Return every run of `width` neighbours along an axis, each along a new last axis."""
    message = op + ": a window of {} is longer than axis {} of shape {}."
    node = require_at_least(node, node.shape[axis], width, message, width, axis, node.shape)
    axes = list(ViewParams.identity(node.shape).axes)
    axes[axis] = ViewAxis(axis, 1, node.shape[axis] - width + 1)
    return _view(node, [*axes, ViewAxis(axis, 1, width)])


def _stretch(node: Node, shape: Shape) -> Node:
    new = len(shape) - node.ndim
    axes = [ViewAxis(None, 0, length) for length in shape[:new]]
    for axis, (length, wanted) in enumerate(zip(node.shape, shape[new:], strict=True)):
        # A length that turns out to be one gets a step of zero, and so broadcasts.
        step = 1 if length == wanted else minimum(maximum(length - 1, 0), 1)
        axes.append(ViewAxis(axis, step, wanted))
    return _view(node, axes)


def broadcast_to(op: str, node: Node, shape: Shape) -> Node:
    """Return the array broadcast to a shape."""
    if node.shape == shape:
        return node
    own, message = node.shape, op + ": cannot broadcast {} to {}."
    if len(own) > len(shape):
        raise ShapeError(message.format(own, shape))
    for length, wanted in zip(reversed(own), reversed(shape), strict=False):
        node = require(node, (length - 1) * (length - wanted), message, own, shape)
    for wanted in shape:
        if isinstance(wanted, Expr):
            node = require_at_least(node, wanted, 0, message, own, shape)
    return _stretch(node, shape)


def _clash(op: str, shapes: Sequence[Shape], axis: int) -> tuple[Any, ...]:
    """Return the message, and what fills it, for shapes that do not broadcast along an axis counted from the end."""
    lengths = [shape[axis] for shape in shapes if len(shape) >= -axis]
    listed, differing = " with ".join(["{}"] * len(shapes)), " and ".join(["{}"] * len(lengths))
    return f"{op}: cannot broadcast {listed}: axis {axis} has lengths {differing}.", *shapes, *lengths


def broadcast_shapes(op: str, *shapes: Shape) -> Shape:
    """Return the shape to which these broadcast, unless they provably do not."""
    result = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        lengths = [shape[axis] for shape in shapes if len(shape) >= -axis]
        common = dims.broadcast(*lengths)
        for one in lengths:
            for other in lengths:
                low, high = dims.bounds((one - 1) * (other - 1) * (one - other))
                if low > 0 or high < 0:
                    message, *shown = _clash(op, shapes, axis)
                    raise ShapeError(message.format(*shown))
        result.append(common)
    return tuple(result)


def broadcast_all(op: str, nodes: Sequence[Node], cores: Sequence[int] | None = None) -> list[Node]:
    """Return the arrays broadcast against each other, leaving alone the last `cores` axes of each."""
    loops = [node.shape[: node.ndim - core] for node, core in zip(nodes, cores or [0] * len(nodes), strict=True)]
    distinct = list(dict.fromkeys(loops))
    if len(distinct) <= 1:
        return list(nodes)
    shape = broadcast_shapes(op, *distinct)
    results = []
    for node, loop in zip(nodes, loops, strict=True):
        for axis in range(-len(loop), 0):
            if loop[axis] not in (1, shape[axis]):
                node = require(node, (loop[axis] - 1) * (loop[axis] - shape[axis]), *_clash(op, distinct, axis))
        results.append(_stretch(node, shape + node.shape[len(loop) :]))
    return results
