"""Bringing the two sides of a product or a search to one dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazyops.array_object.operands import node_of, operand_beside
from lazyops.ir.node import Node
from lazyops.ops.promotion import as_dtype, promote, promote_alike
from lazyops.primitives import build


def promoted(op: str, left: Node, right: Node) -> tuple[Node, Node]:
    """Return two arrays on one device, cast to their common dtype."""
    build.same_device(op, (left, right))
    dtype = promote_alike(op, (left.dtype, right.dtype))
    return build.cast(left, dtype), build.cast(right, dtype)


def search_values(op: str, value: Any, among: Node) -> Node:
    """Return what is looked for in an array. A Python scalar takes the array's dtype, unless that is too narrow."""
    operand = operand_beside(op, value, among.dtype)
    if isinstance(operand, Node):
        return operand
    if isinstance(operand, int) and among.dtype.kind in "iu":
        limits = np.iinfo(among.dtype)
        if not limits.min <= operand <= limits.max:
            return node_of(op, np.uint64(operand) if 2**63 <= operand < 2**64 else operand)
    return as_dtype(op, operand, promote(op, (among.dtype, type(operand))), among.device)
