"""Nodes with arithmetic, so that the tables of formulas and gradients read as mathematics."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from lazyops.ir.node import Node
from lazyops.ops.rows import OPS, apply

Value: TypeAlias = "Term | float"


@dataclass(frozen=True)
class Term:
    """A node in a formula."""

    node: Node

    def __neg__(self) -> Term:
        return call("negative", self)

    def __abs__(self) -> Term:
        return call("abs", self)

    def __add__(self, other: Value) -> Term:
        return call("add", self, other)

    def __sub__(self, other: Value) -> Term:
        return call("subtract", self, other)

    def __rsub__(self, other: Value) -> Term:
        return call("subtract", other, self)

    def __mul__(self, other: Value) -> Term:
        return call("multiply", self, other)

    def __truediv__(self, other: Value) -> Term:
        return call("divide", self, other)

    def __lt__(self, other: Value) -> Term:
        return call("less", self, other)

    def __gt__(self, other: Value) -> Term:
        return call("greater", self, other)

    __radd__ = __add__
    __rmul__ = __mul__


def call(op: str, *operands: Value) -> Term:
    """Return a row of the table applied to terms and numbers."""
    return Term(apply(OPS[op], *[operand.node if isinstance(operand, Term) else operand for operand in operands]))


def where(condition: Term, chosen: Value, other: Value) -> Term:
    """Return a choice between two values."""
    return call("where", condition, chosen, other)


def nonzero(x: Term) -> Term:
    """Return x with its zeros replaced by ones, for use where a zero's result is multiplied away."""
    return where(call("equal", x, 0), 1, x)
