"""Type promotion: the standard's, and NumPy 2's where the standard is silent."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from lazyops.ir.dims import Expr
from lazyops.ir.elementwise import cast
from lazyops.ir.errors import DTypeError
from lazyops.ir.leaves import constant, dim_value
from lazyops.ir.node import Node
from lazyops_scheduler.program import DType

Scalar: TypeAlias = bool | int | float | complex | Expr
"""A Python number or a dimension. It is weak: it takes on the dtype of the arrays that it meets."""
Operand: TypeAlias = Node | Scalar
Kind: TypeAlias = DType | type
"""An array's dtype, or a scalar's type."""

BOOL = np.dtype(np.bool_)
FLOAT64 = np.dtype(np.float64)
_SAMPLES: dict[type, Any] = {bool: False, int: 0, Expr: 0, float: 0.0, complex: 0j}
SCALAR_TYPES = frozenset(_SAMPLES)


class ScalarOverflowError(DTypeError, OverflowError):
    """A Python integer that the dtype cannot hold."""


def kind_of(operand: Operand) -> Kind:
    """Return what promotion needs to know of an operand."""
    return operand.dtype if isinstance(operand, Node) else type(operand)


def describe(kinds: Iterable[Kind]) -> str:
    """Name the operands' types for an error."""
    return " and ".join(f"Python {kind.__name__}" if isinstance(kind, type) else str(kind) for kind in kinds)


def default_dtype(kind: Kind) -> DType:
    """Return the dtype that an operand has on its own."""
    return np.result_type(_SAMPLES[kind]) if isinstance(kind, type) else kind


def promote(op: str, kinds: Sequence[Kind]) -> DType:
    """Return the dtype that holds all the operands."""
    distinct = list(dict.fromkeys(kinds))
    try:
        return np.result_type(*(_SAMPLES[kind] if isinstance(kind, type) else kind for kind in distinct))
    except TypeError:
        raise DTypeError(f"{op}: {describe(distinct)} have no common dtype.") from None


def promote_alike(op: str, kinds: Sequence[Kind]) -> DType:
    """Return the dtype for operands that are joined or compared. NumPy promotes a date with a duration only to add."""
    if {"m", "M"} <= {default_dtype(kind).kind for kind in kinds}:
        raise DTypeError(f"{op}: {describe(dict.fromkeys(kinds))} do not mix: one is a date, one a duration.")
    return promote(op, kinds)


def as_dtype(op: str, operand: Operand, dtype: DType, device: str) -> Node:
    """Return an operand as a node of this dtype. A scalar is placed on the device."""
    if isinstance(operand, Node):
        return cast(operand, dtype)
    if isinstance(operand, Expr):
        return cast(dim_value(operand, device), dtype)
    try:
        # Zeros of either sign are equal as keys, and so are complex numbers that hold them.
        if operand and not isinstance(operand, complex):
            return _remembered_constant(operand, dtype, device)
        return constant(operand, dtype, device)
    except OverflowError:
        raise ScalarOverflowError(f"{op}: {dtype} cannot hold {operand!r}.") from None
    except (TypeError, ValueError):
        raise DTypeError(f"{op}: {dtype} cannot hold {operand!r}.") from None


_remembered_constant = functools.lru_cache(maxsize=1024, typed=True)(constant)
