"""Finding the bins of a histogram."""

from __future__ import annotations

from collections.abc import Sequence

from lazyops.ir.node import AxisMap, Facts, Node, Planner
from lazyops_scheduler.kernels.llvm.ordering.search import finds_bins
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.ordering.lookup import Searched
from lazyops_scheduler.operators.reduction.bins import Binned
from lazyops_scheduler.program import DType


class Bin(Node):
    """For each value, the bin between two of a vector's ascending edges that it lies in, or -1.

    A bin holds its lower edge, and the last holds its upper edge too. `params` is the dtype of the result.
    """

    __slots__ = ()
    params: tuple[DType]
    plan_is_reusable = True

    def infer(self) -> Facts:
        values = self.inputs[0]
        return Facts(values.shape, self.params[0], values.grid, values.device)

    def axis_map(self, position: int) -> AxisMap:
        return (None,) if position else tuple(range(self.ndim))

    def lower(self, inputs: Sequence[Operator], planner: Planner) -> Operator:
        (values, edges), engine = inputs, planner.engine_for(inputs[0])
        if engine == "llvm" and finds_bins(values.dtype, edges.dtype):
            return Searched(values, edges, "bin", self.dtype)
        return Binned(values, edges, self.dtype, engine)
