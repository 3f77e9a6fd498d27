"""Reading bits as another dtype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lazyops.ir.node import AxisMap, Facts, Node, Planner
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.movement.reinterpret import Reinterpreted
from lazyops_scheduler.program import DType


class ReinterpretParams(NamedTuple):
    dtype: DType
    sweep: int = 0
    """Keeps the keys of a selection's sweeps apart, so that each makes its own and none are stored."""


class Reinterpret(Node):
    """The same bits as a dtype of the same size."""

    __slots__ = ()
    params: ReinterpretParams
    runs_unplanned = plan_is_reusable = True

    def infer(self) -> Facts:
        (operand,) = self.inputs
        return Facts(operand.shape, self.params.dtype, operand.grid, operand.device)

    def axis_map(self, position: int) -> AxisMap:
        return tuple(range(self.ndim))

    def lower(self, inputs: Sequence[Operator], planner: Planner) -> Operator:
        return Reinterpreted(inputs[0], self.dtype)
