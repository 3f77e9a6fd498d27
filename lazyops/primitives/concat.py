"""Concatenation."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from lazyops.ir import chunks, dims
from lazyops.ir.checks import same_device
from lazyops.ir.dims import Dim
from lazyops.ir.foreign import joined_source
from lazyops.ir.leaves import full
from lazyops.ir.node import GRADIENT_OP, AxisMap, Cotangents, Facts, Narrowing, Node, Planner
from lazyops.ir.view import ViewParams, conform, span
from lazyops_scheduler.errors import ShapeError
from lazyops_scheduler.geometry.grids import Region, overlap, shifted, with_axis
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.movement.concat import Concatenated


class ConcatParams(NamedTuple):
    axis: int


class Concat(Node):
    """Arrays of one dtype laid end to end along an axis."""

    __slots__ = ()
    params: ConcatParams
    runs_unplanned = plan_is_reusable = True

    @classmethod
    def make(cls, inputs: tuple[Node, ...], params: Any) -> Node:
        parts = tuple(part for part in inputs if part.shape[params.axis] != 0 or part.symbolic) or inputs[:1]
        return parts[0] if len(parts) == 1 else cls.intern(parts, params)

    def infer(self) -> Facts:
        axis, first = self.params.axis, self.inputs[0]
        lengths = [part.shape[axis] for part in self.inputs]
        shape, grid = list(first.shape), list(chunks.unified([part.grid for part in self.inputs]))
        shape[axis] = dims.total(lengths)
        grid[axis] = chunks.joined([part.grid[axis] for part in self.inputs], lengths)
        return Facts(tuple(shape), first.dtype, tuple(grid), first.device)

    def axis_map(self, position: int) -> AxisMap:
        return tuple(None if axis == self.params.axis else axis for axis in range(self.ndim))

    def narrow(self, wanted: Region) -> Narrowing:
        axis = self.params.axis
        edges = itertools.accumulate((part.extents[axis] for part in self.inputs), initial=0)
        shares = [shifted(overlap(wanted[axis], range(low, high)), -low) for low, high in itertools.pairwise(edges)]
        return Narrowing(wanted, [with_axis(wanted, axis, share) if share else None for share in shares], self.params)

    def part_under(self, view: ViewParams) -> tuple[Node, ViewParams] | None:
        """Return the one part within which a view lies, if there is one, and the same view of that."""
        axis, (starts, axes) = self.params.axis, view
        reaches = [cast(int, step * (length - 1)) for source, step, length in axes if source == axis]
        first = cast(int, starts[axis])
        low, high = first + sum(min(each, 0) for each in reaches), first + sum(max(each, 0) for each in reaches)
        for part in self.inputs:
            if low < (length := part.extents[axis]):
                return (part, ViewParams((*starts[:axis], first, *starts[axis + 1 :]), axes)) if high < length else None
            first, low, high = first - length, low - length, high - length
        return None

    def gradient(self, g: Node) -> Cotangents:
        axis = self.params.axis
        lengths = [part.shape[axis] for part in self.inputs]
        starts = itertools.accumulate(lengths, initial=0)
        return [span(g, axis, start, length) for length, start in zip(lengths, starts, strict=False)]

    def lower(self, inputs: Sequence[Operator], planner: Planner) -> Operator:
        return Concatenated(inputs, self.params.axis)


def concat(op: str, parts: Sequence[Node], axis: int) -> Node:
    """Return arrays of one dtype laid end to end."""
    same_device(op, parts)
    first = parts[0].shape
    message = op + ": shapes {} and {} must agree on every axis but axis {}."
    for part in parts:
        if part.ndim != len(first):
            raise ShapeError(message.format(first, part.shape, axis))
    # Prefer a known length, so that the result's shape is known where any part's is.
    common = [
        min(lengths, key=lambda n: not isinstance(n, int)) for lengths in zip(*(p.shape for p in parts), strict=True)
    ]
    conformed = [
        conform(
            part,
            (*common[:axis], part.shape[axis], *common[axis + 1 :]),
            message,
            first if part is not parts[0] else parts[-1].shape,
            part.shape,
            axis,
        )
        for part in parts
    ]
    return joined_source(conformed, axis) or Concat.make(tuple(conformed), ConcatParams(axis))


def padded(node: Node, axis: int, before: Dim, after: Dim) -> Node:
    """Return the array with zeros on both sides along an axis."""

    def zeros(length: Dim) -> list[Node]:
        shape = (*node.shape[:axis], length, *node.shape[axis + 1 :])
        return [full(GRADIENT_OP, shape, 0, node.dtype, node.device)] if length != 0 else []

    return concat(GRADIENT_OP, [*zeros(before), node, *zeros(after)], axis)
