"""Primitives that move elements without changing them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lazyops.ir import chunks, dims
from lazyops.ir.dims import Dim, Shape
from lazyops.ir.node import AxisMap, Facts, Node
from lazyops_scheduler.geometry.flat import axis_groups
from lazyops_scheduler.geometry.grids import Cuts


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


class View(Node):
    """Any mix of slicing, permuting, flipping, broadcasting and adding or dropping axes of length one."""

    __slots__ = ()
    params: ViewParams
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


class ReshapeParams(NamedTuple):
    shape: Shape


class Reshape(Node):
    """The same elements, in C order, under another shape."""

    __slots__ = ()
    params: ReshapeParams
    holds_dims = True

    @classmethod
    def make(cls, inputs: tuple[Node, ...], params: Any) -> Node:
        operand = inputs[0].inputs[0] if isinstance(inputs[0], Reshape) else inputs[0]
        long_axes = [axis for axis, length in enumerate(operand.shape) if length != 1]
        if [operand.shape[axis] for axis in long_axes] != [length for length in params.shape if length != 1]:
            return cls.intern((operand,), params)
        sources = iter(long_axes)
        axes = [ViewAxis(None if length == 1 else next(sources), 1, length) for length in params.shape]
        return View.make((operand,), ViewParams((0,) * operand.ndim, tuple(axes)))

    def groups(self) -> Sequence[tuple[range, range]]:
        """Return the runs of input axes and of output axes that hold the same elements, if the shapes are known."""
        (operand,) = self.inputs
        if not dims.is_static(operand.shape + self.params.shape) or operand.size == 0:
            return ()
        return axis_groups(operand.extents, dims.static(self.params.shape))

    def infer(self) -> Facts:
        (operand,), shape = self.inputs, dims.static(self.params.shape)
        grid: list[Cuts | None] = [None] * len(shape)
        for before, after in self.groups():
            known = [operand.grid[axis] for axis in before]
            if len(before) == len(after) == 1:
                grid[after[0]] = known[0]
            elif all(known):
                elements = math.prod(cuts.widest for cuts in known if cuts)
                free = (None,) * len(after)
                grid[after.start : after.stop] = chunks.complete(free, shape[after.start : after.stop], 1, elements)
        return Facts(shape, operand.dtype, tuple(grid), operand.device)

    def axis_map(self, position: int) -> AxisMap:
        kept = {before[0]: after[0] for before, after in self.groups() if len(before) == len(after) == 1}
        return tuple(map(kept.get, range(self.inputs[0].ndim)))


class ConcatParams(NamedTuple):
    axis: int


class Concat(Node):
    """Arrays of one dtype laid end to end along an axis."""

    __slots__ = ()
    params: ConcatParams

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
