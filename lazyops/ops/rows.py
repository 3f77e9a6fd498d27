"""What a row of the op table is, and how one is applied."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from lazyops.ir import build
from lazyops.ir.compute import Elementwise, ElementwiseParams
from lazyops.ir.node import CPU, Node
from lazyops.ops.promotion import FLOAT64, Kind, Operand, ScalarOverflowError, as_dtype
from lazyops.ops.rules import Rule
from lazyops_scheduler.program import DType

COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})


@dataclass(frozen=True)
class Op:
    """An elementwise op."""

    number: int
    """Never changes, and is never reused."""
    name: str
    arity: int
    rule: Rule = field(repr=False)
    cost: int = field(repr=False)
    """Time for one element, in additions."""
    doc: str = field(repr=False)
    compose: Callable[..., Node] | None = field(default=None, repr=False)
    """Builds the op from others, given operands cast by the rule. None if the kernels know the op by its name."""

    def __hash__(self) -> int:
        return self.number


@functools.lru_cache(maxsize=4096)
def _resolved(op: Op, *kinds: Kind) -> tuple[tuple[DType, ...], ElementwiseParams]:
    dtypes, result = op.rule(op.name, kinds)
    return dtypes, ElementwiseParams(op.name, result)


def apply(op: Op, *operands: Operand, name: str | None = None) -> Node:
    """Return an op of arrays and scalars, promoted and broadcast. `name` stands for the op in errors."""
    name = name or op.name
    device = CPU
    arrays = 0
    kinds: list[Kind] = []
    for operand in operands:
        if isinstance(operand, Node):
            device = operand.device
            arrays += 1
            kinds.append(operand.dtype)
        else:
            kinds.append(type(operand))
    dtypes, params = _resolved(op, *kinds)
    nodes: list[Any] = list(operands)
    try:
        for place, dtype in enumerate(dtypes):
            if kinds[place] is not dtype:
                nodes[place] = as_dtype(name, operands[place], dtype, device)
    except ScalarOverflowError:
        if op.name not in COMPARISONS or dtypes[0].kind not in "iu" or not arrays:
            raise
        nodes = _beyond_every_integer(name, operands, device)
    if op.compose is not None:
        return op.compose(*nodes)
    if arrays <= 1:  # no shapes or devices to reconcile
        return Elementwise.intern(tuple(nodes), params)
    return build.elementwise(op.name, nodes, params.dtype, name)


def _beyond_every_integer(name: str, operands: Sequence[Operand], device: str) -> list[Node]:
    """Return the operands of a comparison with an integer outside the dtype, which compares as an infinity does."""
    limits = [(math.inf if x > 0 else -math.inf) if isinstance(x, int) else x for x in operands]
    return [as_dtype(name, operand, FLOAT64, device) for operand in limits]
