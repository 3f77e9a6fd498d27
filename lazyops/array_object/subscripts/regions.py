"""Replacing the region that a basic index selects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lazyops.array_object.arranging import chunked_as, positions_along, repeat_each
from lazyops.ir import dims
from lazyops.ir.dims import Dim, Shape
from lazyops.ir.marks import Rechunk
from lazyops.ir.node import Node
from lazyops.ir.view import View, ViewAxis, ViewParams, span
from lazyops.ops import OPS, apply
from lazyops.primitives import build
from lazyops.primitives.concat import Concat, ConcatParams

OP = "assignment"
MOST_PIECES = 16
"""More neighbours than this are bundled, or each assignment in a loop would cost as much as all before it."""


def drop_leading_ones(value: Node, ndim: int) -> Node:
    """Return a value without the leading axes that the selection lacks, which must have length one."""
    spare = value.ndim - ndim
    if spare <= 0:
        return value
    message = OP + ": cannot broadcast {} to a selection with {} axes."
    return build.index(
        build.conform(value, (1,) * spare + value.shape[spare:], message, value.shape, ndim), [0] * spare
    )


def fit_value(value: Node, shape: Shape) -> Node:
    """Return a value broadcast to the shape of a selection."""
    return build.broadcast_to(OP, drop_leading_ones(value, len(shape)), shape)


def put_region(node: Node, key: Sequence[Any], value: Node) -> Node:
    """Return the array with `node[key]` replaced by a value of that very shape."""
    inner, (starts, axes) = build.locate(node, key)
    if 0 in value.shape and not value.symbolic:
        return inner
    value, steps = _in_array_order(value, axes, node.ndim)
    surroundings = []
    for axis, (start, step, count) in enumerate(zip(starts, steps, value.shape, strict=True)):
        length = node.shape[axis]
        extent = count if abs(step) == 1 else dims.maximum((count - 1) * abs(step) + 1, 0)
        # A symbolic slice that turns out empty may start outside the axis.
        first = 0 if extent == length else _clipped(start if step > 0 else start + 1 - extent, length)
        rest = length - first - extent
        surroundings.append((_pieces(inner, axis, 0, first), _pieces(inner, axis, first + extent, rest)))
        inner = _joined(_pieces(inner, axis, first, extent) or [span(inner, axis, 0, 0)], axis)
    value = _interleaved(inner, value, steps)
    for axis, (before, after) in reversed(list(enumerate(surroundings))):
        value = _joined([*before, value, *after], axis)
    return value


def _clipped(position: Dim, length: Dim) -> Dim:
    return dims.minimum(dims.maximum(position, 0), length)


def _in_array_order(value: Node, axes: Sequence[ViewAxis], ndim: int) -> tuple[Node, list[int]]:
    """Return the value with one axis for each of the array's, running forwards, and the key's step along each."""
    steps = [1] * ndim
    wanted = [ViewAxis(None, 0, 1)] * ndim
    for position, (source, step, length) in enumerate(axes):
        if source is not None and isinstance(step, int):
            steps[source], wanted[source] = step, ViewAxis(position, 1, length)
    aligned = View.make((value,), ViewParams((0,) * value.ndim, tuple(wanted)))
    backward = [axis for axis, step in enumerate(steps) if step < 0]
    if not backward:
        return aligned, steps
    flipped = build.flip(aligned, backward)
    return build.conform(flipped, aligned.shape, OP + ": shape {} has a negative length.", aligned.shape), steps


def _interleaved(old: Node, value: Node, steps: Sequence[int]) -> Node:
    """Return the region that a strided slice spans, with the old elements between the new ones."""
    hit: Node | None = None
    for axis, step in enumerate(map(abs, steps)):
        if step > 1:
            value = span(repeat_each(OP, value, axis, step), axis, 0, old.shape[axis])
            on_step = apply(OPS["equal"], apply(OPS["remainder"], positions_along(old, axis), step), 0)
            hit = on_step if hit is None else apply(OPS["logical_and"], hit, on_step)
    return value if hit is None else apply(OPS["where"], hit, value, old, name=OP)


def _pieces(node: Node, axis: int, start: Dim, length: Dim) -> list[Node]:
    """Return a run of positions in pieces. Earlier assignments are opened up, so that a loop of them stays shallow."""
    if length == 0:
        return []
    joined = node.inputs[0] if isinstance(node, Rechunk) else node
    lengths = tuple(part.shape[axis] for part in joined.inputs) if isinstance(joined, Concat) else None
    if lengths is None or joined.params.axis != axis or not dims.is_static((start, length, *lengths)):
        return [node if length == node.shape[axis] else span(node, axis, start, length)]
    first, wanted = dims.static((start, length))
    pieces = []
    for part, size in zip(joined.inputs, dims.static(lengths), strict=True):
        low, high = max(first, 0), min(first + wanted, size)
        if low < high:
            pieces.append(part if high - low == size else span(part, axis, low, high - low))
        first -= size
    if len(pieces) > MOST_PIECES:
        return [chunked_as(_joined(pieces, axis), span(node, axis, start, length).grid)]
    return pieces


def _joined(parts: Sequence[Node], axis: int) -> Node:
    return Concat.make(tuple(parts), ConcatParams(axis))
