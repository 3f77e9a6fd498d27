"""The rows that are composed from others, and so need no kernel of their own on any back end."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from lazyops.ir.node import Node
from lazyops.ops.terms import Term, call, where

NORMAL_TAIL = 40.0
"""Beyond this many deviations, the normal density is zero in every dtype."""


def _formula(define: Callable[..., Term]) -> Callable[..., Node]:
    @functools.wraps(define)
    def compose(*operands: Node) -> Node:
        return define(*map(Term, operands)).node

    return compose


def reversed_form(op: str) -> Callable[..., Node]:
    """Return the composition of a binary op with its operands swapped."""
    return _formula(lambda x1, x2: call(op, x2, x1))


def normal_distribution(x: Term) -> Term:
    """Return the probability that a standard normal variable is below x."""
    return 0.5 * call("erfc", x * -math.sqrt(0.5))


@_formula
def clip(x: Term, low: Term, high: Term) -> Term:
    return call("minimum", high, call("maximum", low, x))


@_formula
def cube(x: Term) -> Term:
    return x * x * x


@_formula
def one_minus(x: Term) -> Term:
    return 1 - x


@_formula
def relu(x: Term) -> Term:
    return where(call("less_equal", x, 0), 0, x)


@_formula
def leaky_relu(x: Term, slope: Term) -> Term:
    return where(x > 0, x, x * slope)


@_formula
def sigmoid(x: Term) -> Term:
    small = call("exp", -abs(x))
    return where(x < 0, small, 1) / (1 + small)


@_formula
def softplus(x: Term) -> Term:
    return call("maximum", x, 0) + call("log1p", call("exp", -abs(x)))


@_formula
def gelu(x: Term) -> Term:
    return call("maximum", x, -NORMAL_TAIL) * normal_distribution(x)  # Bounded, or -inf would give NaN.
