"""Some places of a sort, as for `quantile`, without the rest."""

from __future__ import annotations

from typing import NamedTuple

from lazyops.ir.node import AxisMap, Facts, Node, without_axes
from lazyops_scheduler.program import DType


class SelectParams(NamedTuple):
    axes: tuple[int, ...]


class Select(Node):
    """For each line, the elements that sorting it would put at some places. NaN is greatest, and -0.0 below 0.0.

    The inputs are real numbers or times; the places, which have the other axes and a last one, as the result does; and
    perhaps weights of the first's shape. An integer place is a rank, among the elements whose boolean weight is true. A
    floating one is a share of the total weight, and finds the first element at which the running total reaches it.

    It never reaches the planner: `plan.algorithms.selection` writes it out once the budget is known.
    """

    __slots__ = ()
    params: SelectParams
    plan_is_reusable = True
    costly = True

    def infer(self) -> Facts:
        operand, places = self.inputs[:2]
        kept = [cuts for axis, cuts in enumerate(operand.grid) if axis not in self.params.axes]
        return Facts(places.shape, operand.dtype, (*kept, None), operand.device)

    def axis_map(self, position: int) -> AxisMap:
        return tuple(range(self.ndim)) if position == 1 else without_axes(self.inputs[0].ndim, self.params.axes)


def is_selectable(dtype: DType) -> bool:
    """Return whether values can be put in order by their bits."""
    return dtype.isnative and (dtype.kind in "biumM" or dtype.char in "efd")
