"""One end of a sort, as for `topk`. It is lowered in `lazyops.plan.lowering.sorting`."""

from __future__ import annotations

from typing import NamedTuple

from lazyops.ir.leaves import INDEX
from lazyops.ir.node import AxisMap, Facts, Node, without_axes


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
    plan_is_reusable = True
    costly = is_fold = True

    def infer(self) -> Facts:
        (operand,) = self.inputs
        kept = [axis for axis in range(operand.ndim) if axis not in self.params.axes]
        shape = (*(operand.shape[axis] for axis in kept), self.params.length)
        dtype = INDEX if self.params.positions else operand.dtype
        return Facts(shape, dtype, (*(operand.grid[axis] for axis in kept), None), operand.device)

    def axis_map(self, position: int) -> AxisMap:
        return without_axes(self.inputs[0].ndim, self.params.axes)
