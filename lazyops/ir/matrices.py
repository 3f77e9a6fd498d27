"""The primitive from which blocked factorisations are composed, once a run's budget is known."""

from __future__ import annotations

from typing import Any, NamedTuple

from lazyops.ir.node import Facts, Node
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
