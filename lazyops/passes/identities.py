"""Removing ops that change nothing. Every rule holds for NaN, infinities and both zeros."""

from __future__ import annotations

import math
from typing import cast

from lazyops.ir.leaves import Const
from lazyops.ir.node import Node
from lazyops.primitives import build

_INVOLUTIONS = frozenset({"negative", "logical_not", "bitwise_invert", "conj"})
_NEUTRAL = {"add": -0.0, "subtract": 0.0, "multiply": 1.0, "divide": 1.0, "pow": 1.0}
"""The right operand that leaves the left as it is. Adding 0.0 does not: it turns -0.0 into 0.0."""


def drop_identities(node: Node) -> Node:
    """Return the operand of an op that leaves it unchanged, or simpler ops for some constant exponents and divisors."""
    op, operands = node.params.op, node.inputs
    kept = None
    if op in _NEUTRAL and node.dtype.kind in "iuf":
        left, right = operands
        if _is_constant(right, _NEUTRAL[op]):
            kept = left
        elif op in ("add", "multiply") and _is_constant(left, _NEUTRAL[op]):
            kept = right
        elif op == "pow" and _is_constant(right, 2.0):
            return build.elementwise("multiply", (left, left), node.dtype)
        elif op == "pow" and node.dtype.itemsize >= 4 and (_is_constant(right, 3.0) or _is_constant(right, 4.0)):
            # The two products are within 3 ULP of the power.
            square = build.elementwise("multiply", (left, left), node.dtype)
            return build.elementwise("multiply", (square, left if _is_constant(right, 3.0) else square), node.dtype)
    elif op in ("floor_divide", "remainder") and node.dtype.kind in "iu" and isinstance(operands[1], Const):
        return _by_bits(node)
    elif op in ("positive", "astype"):
        kept = operands[0]
    elif op in _INVOLUTIONS and operands[0].params == node.params:
        kept = operands[0].inputs[0]
    elif op == "where" and isinstance(operands[0], Const):
        kept = operands[1] if operands[0].value else operands[2]
    return kept if kept is not None and (kept.shape, kept.dtype) == (node.shape, node.dtype) else node


def _by_bits(node: Node) -> Node:
    """Return a division of integers by a power of two as a shift, or its remainder as a mask."""
    left, right = node.inputs
    if not (left.dtype == right.dtype == node.dtype and left.shape == node.shape):  # Timedeltas too give integers.
        return node
    divisor = int(cast(Const, right).value)
    if divisor < 1 or divisor.bit_count() != 1:
        return node
    is_remainder = node.params.op == "remainder"
    bits = build.constant(divisor - 1 if is_remainder else divisor.bit_length() - 1, node.dtype, node.device)
    return build.elementwise("bitwise_and" if is_remainder else "bitwise_right_shift", (left, bits), node.dtype)


def _is_constant(node: Node, number: float) -> bool:
    if not isinstance(node, Const) or node.dtype.kind not in "iuf":
        return False
    value = node.value.item()
    return bool(value == number) and (node.dtype.kind != "f" or math.copysign(1, value) == math.copysign(1, number))
