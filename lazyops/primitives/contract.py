"""Matrix products, and searches of a sorted vector. They are lowered in `lazyops.plan.lowering.products`."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from lazyops.ir import chunks
from lazyops.ir.checks import same_device
from lazyops.ir.leaves import INDEX
from lazyops.ir.node import GRADIENT_OP, AxisMap, Cotangents, Facts, Node
from lazyops.ir.view import broadcast_all, conform, move_axis
from lazyops_scheduler.program import Block


class ContractParams(NamedTuple):
    kind: Literal["matmul", "searchsorted_left", "searchsorted_right", "isin"]


class Contract(Node):
    """A fold over pairs of elements from two inputs of one dtype.

    "matmul" takes (..., m, k) and (..., k, n) with equal leading axes, and perhaps a mask of the k terms to add.
    The other kinds take values of any shape and a sorted vector in which to look for them.
    """

    __slots__ = ()
    params: ContractParams
    runs_unplanned = plan_is_reusable = True
    costly = is_fold = True

    def infer(self) -> Facts:
        left, right = self.inputs[:2]
        if self.params.kind != "matmul":
            return Facts(left.shape, np.dtype(bool) if self.params.kind == "isin" else INDEX, left.grid, left.device)
        batch = chunks.unified([left.grid[:-2], right.grid[:-2]])
        grid = (*batch, left.grid[-2], right.grid[-1])
        return Facts((*left.shape[:-1], right.shape[-1]), left.dtype, grid, left.device)

    def axis_map(self, position: int) -> AxisMap:
        if self.params.kind != "matmul":
            return (None,) if position else tuple(range(self.ndim))
        *batch, rows, columns = range(self.ndim)
        return ((*batch, rows, None), (*batch, None, columns), (None,))[position]

    def of_nothing(self) -> Block | None:
        return np.zeros((), self.dtype) if 0 in self.inputs[1].shape else None

    def gradient(self, g: Node) -> Cotangents:
        left, right = (move_axis(operand, self.ndim - 1, self.ndim - 2) for operand in self.inputs)
        return [matmul(GRADIENT_OP, g, right), matmul(GRADIENT_OP, left, g)]


def matmul(op: str, left: Node, right: Node) -> Node:
    """Return the product of two stacks of matrices of one dtype."""
    same_device(op, (left, right))
    message = op + ": cannot multiply {} by {}: the contracted axes have lengths {} and {}."
    shown = left.shape, right.shape, left.shape[-1], right.shape[-2]
    right = conform(right, (*right.shape[:-2], left.shape[-1], right.shape[-1]), message, *shown)
    return Contract.intern(tuple(broadcast_all(op, (left, right), (2, 2))), ContractParams("matmul"))
