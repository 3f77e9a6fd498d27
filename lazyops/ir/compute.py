"""Primitives that compute new values."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from lazyops.ir import chunks
from lazyops.ir.leaves import INDEX
from lazyops.ir.node import AxisMap, Facts, Node
from lazyops_scheduler.program import DType


class ElementwiseParams(NamedTuple):
    op: str
    dtype: DType


class Elementwise(Node):
    """One op of the kernels. Each input has the result's shape or no axes, and is cast as the op needs."""

    __slots__ = ()
    params: ElementwiseParams

    def infer(self) -> Facts:
        widest = self.inputs[0]
        grid = widest.grid
        for operand in self.inputs:
            if not widest.shape:
                widest, grid = operand, operand.grid
            elif operand.shape and operand.grid != grid:
                grid = chunks.unified([grid, operand.grid])
        return Facts(widest.shape, self.params.dtype, grid, widest.device)

    def axis_map(self, position: int) -> AxisMap:
        return tuple(range(self.inputs[position].ndim))


def can_raise(node: Elementwise) -> bool:
    """Return whether an op may fail for some values, so that it must not be applied to more than were asked for."""
    if node.params.op == "pow" and node.dtype.kind == "i":
        return True
    return any(operand.dtype.kind not in "biufcmM" for operand in (node, *node.inputs))


def can_overflow(node: Elementwise) -> bool:
    """Return whether an op makes times, which NumPy may refuse to take out of the range of their unit.

    It is apart from `can_raise`, since such an op is safe on any element that has been set to zero.
    """
    return node.dtype.kind in "mM" and node.params.op in ("astype", "add", "subtract", "multiply")


class ReduceParams(NamedTuple):
    kind: str
    """One of the kernels' reducers."""
    axes: tuple[int, ...]
    """Ascending. They are dropped from the result."""
    dtype: DType


class Reduce(Node):
    """A fold over some axes."""

    __slots__ = ()
    params: ReduceParams
    costly = is_fold = True

    def infer(self) -> Facts:
        (operand,) = self.inputs
        kept = [axis for axis in range(operand.ndim) if axis not in self.params.axes]
        shape, grid = tuple([operand.shape[axis] for axis in kept]), tuple([operand.grid[axis] for axis in kept])
        return Facts(shape, self.params.dtype, grid, operand.device)

    def axis_map(self, position: int) -> AxisMap:
        kept = iter(range(self.ndim))
        return tuple(None if axis in self.params.axes else next(kept) for axis in range(self.inputs[0].ndim))


class ScanParams(NamedTuple):
    kind: Literal["sum", "prod", "max", "min", "last"]
    """With "last", it gives the latest value that is not NaN or NaT."""
    axis: int


class Scan(Node):
    """An inclusive running fold along an axis, in the input's dtype."""

    __slots__ = ()
    params: ScanParams
    costly = True

    def infer(self) -> Facts:
        (operand,) = self.inputs
        return Facts(operand.shape, operand.dtype, operand.grid, operand.device)

    def axis_map(self, position: int) -> AxisMap:
        return tuple(None if axis == self.params.axis else axis for axis in range(self.ndim))


class SortParams(NamedTuple):
    axis: int
    descending: bool
    positions: bool
    """Whether the result is the sorting positions rather than the sorted values."""


class Sort(Node):
    """A stable sort along an axis. NaN counts as the greatest value."""

    __slots__ = ()
    params: SortParams
    costly = True

    def infer(self) -> Facts:
        (operand,) = self.inputs
        return Facts(operand.shape, INDEX if self.params.positions else operand.dtype, operand.grid, operand.device)

    def axis_map(self, position: int) -> AxisMap:
        return tuple(None if axis == self.params.axis else axis for axis in range(self.ndim))


class ContractParams(NamedTuple):
    kind: Literal["matmul", "searchsorted_left", "searchsorted_right", "isin"]


class Contract(Node):
    """Every part of one input met with every part of another of the same dtype, and folded.

    "matmul" takes (..., m, k) and (..., k, n) with equal leading axes, and perhaps a mask of the k terms to add.
    The other kinds take values of any shape and a sorted vector in which to look for them.
    """

    __slots__ = ()
    params: ContractParams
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
