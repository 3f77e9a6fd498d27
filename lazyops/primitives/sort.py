"""Sorting. The merge sort that these are lowered to is in `lazyops.plan.lowering.sorting`."""

from __future__ import annotations

from typing import NamedTuple

from lazyops.ir.leaves import INDEX
from lazyops.ir.node import AxisMap, Facts, Node


class SortParams(NamedTuple):
    axis: int
    descending: bool
    positions: bool
    """Whether the result is the sorting positions rather than the sorted values."""


class Sort(Node):
    """A stable sort along an axis. NaN counts as the greatest value."""

    __slots__ = ()
    params: SortParams
    runs_unplanned = plan_is_reusable = True
    costly = True

    def infer(self) -> Facts:
        (operand,) = self.inputs
        return Facts(operand.shape, INDEX if self.params.positions else operand.dtype, operand.grid, operand.device)

    def axis_map(self, position: int) -> AxisMap:
        return tuple(None if axis == self.params.axis else axis for axis in range(self.ndim))

    def depends_on_rounding(self) -> bool:
        return False


class SortBy(Node):
    """The second input, in the order that stably sorts the first along the last axis."""

    __slots__ = ()
    costly = True

    def infer(self) -> Facts:
        values = self.inputs[1]
        return Facts(values.shape, values.dtype, values.grid, values.device)

    def axis_map(self, position: int) -> AxisMap:
        return (*range(self.ndim - 1), None)
