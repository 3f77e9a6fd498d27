"""Primitives for matrices: the steps of blocked factorisations, and products with a sparse matrix."""

from __future__ import annotations

from typing import Any, NamedTuple

from lazyops.ir.node import AxisMap, Facts, Node, Opaque
from lazyops_scheduler.geometry.grids import Extents


class MatrixStepParams(NamedTuple):
    label: str
    operator: Any
    """The operator's class, which takes the inputs and then the arguments."""
    arguments: tuple[Any, ...]
    shape: Extents
    stored: bool
    """Whether it is stored even if it has only one consumer."""


class MatrixStep(Node):
    """One operator of a blocked algorithm on matrices of known shapes."""

    __slots__ = ()
    params: MatrixStepParams
    costly = True
    fallible = True

    def infer(self) -> Facts:
        first = self.inputs[0]
        return Facts(self.params.shape, first.dtype, (None, None), first.device)


class SparseProductParams(NamedTuple):
    weights: Opaque
    """A SciPy CSR array that nothing changes."""
    axis: int


class SparseProduct(Node):
    """Each line along an axis, as a column, multiplied by a sparse matrix."""

    __slots__ = ()
    params: SparseProductParams
    costly = True

    def infer(self) -> Facts:
        (operand,), (weights, axis) = self.inputs, self.params
        shape = (*operand.shape[:axis], int(weights.value.shape[0]), *operand.shape[axis + 1 :])
        return Facts(shape, operand.dtype, (*operand.grid[:axis], None, *operand.grid[axis + 1 :]), operand.device)

    def axis_map(self, position: int) -> AxisMap:
        return tuple(None if axis == self.params.axis else axis for axis in range(self.ndim))
