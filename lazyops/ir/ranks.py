"""Primitives that find some of the places of a sort without making the rest."""

from __future__ import annotations

from typing import NamedTuple

from lazyops.ir.leaves import INDEX
from lazyops.ir.node import AxisMap, Facts, Node
from lazyops_scheduler.program import DType


class ExtremesParams(NamedTuple):
    axes: tuple[int, ...]
    """Ascending. A line is their elements in C order."""
    length: int
    largest: bool
    descending: bool
    positions: bool


class Extremes(Node):
    """The end of each line's stable sort that has its largest or its smallest elements, along a new last axis."""

    __slots__ = ()
    params: ExtremesParams
    costly = is_fold = True

    def infer(self) -> Facts:
        (operand,) = self.inputs
        kept = [axis for axis in range(operand.ndim) if axis not in self.params.axes]
        shape = (*(operand.shape[axis] for axis in kept), self.params.length)
        dtype = INDEX if self.params.positions else operand.dtype
        return Facts(shape, dtype, (*(operand.grid[axis] for axis in kept), None), operand.device)

    def axis_map(self, position: int) -> AxisMap:
        return _kept_first(self.inputs[0].ndim, self.params.axes)


class SelectParams(NamedTuple):
    axes: tuple[int, ...]


class Select(Node):
    """For each line, the elements that sorting it would put at some places. NaN is greatest, and -0.0 below 0.0.

    The inputs are real numbers or times; the places, which have the other axes and a last one, as the result does; and
    perhaps weights of the first's shape. An integer place is a rank, among the elements whose boolean weight is true. A
    floating one is a share of the total weight, and finds the first element at which the running total reaches it.

    It never reaches the planner: `plan.selection` writes it out once the budget is known.
    """

    __slots__ = ()
    params: SelectParams
    costly = True

    def infer(self) -> Facts:
        operand, places = self.inputs[:2]
        kept = [cuts for axis, cuts in enumerate(operand.grid) if axis not in self.params.axes]
        return Facts(places.shape, operand.dtype, (*kept, None), operand.device)

    def axis_map(self, position: int) -> AxisMap:
        return tuple(range(self.ndim)) if position == 1 else _kept_first(self.inputs[0].ndim, self.params.axes)


def is_selectable(dtype: DType) -> bool:
    """Return whether values can be put in order by their bits."""
    return dtype.isnative and (dtype.kind in "biumM" or dtype.char in "efd")


def _kept_first(rank: int, axes: tuple[int, ...]) -> AxisMap:
    kept = iter(range(rank))
    return tuple(None if axis in axes else next(kept) for axis in range(rank))


class SortBy(Node):
    """The second input, in the order that stably sorts the first along the last axis."""

    __slots__ = ()
    costly = True

    def infer(self) -> Facts:
        values = self.inputs[1]
        return Facts(values.shape, values.dtype, values.grid, values.device)

    def axis_map(self, position: int) -> AxisMap:
        return (*range(self.ndim - 1), None)


class ReinterpretParams(NamedTuple):
    dtype: DType
    sweep: int = 0
    """Keeps the keys of a selection's sweeps apart, so that each makes its own and none are stored."""


class Reinterpret(Node):
    """The same bits as a dtype of the same size."""

    __slots__ = ()
    params: ReinterpretParams

    def infer(self) -> Facts:
        (operand,) = self.inputs
        return Facts(operand.shape, self.params.dtype, operand.grid, operand.device)

    def axis_map(self, position: int) -> AxisMap:
        return tuple(range(self.ndim))
