"""What a row of the op table is, and how one is applied."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lazyops.ir import build
from lazyops.ir.node import CPU, Node
from lazyops.ops.promotion import FLOAT64, Kind, Operand, ScalarOverflowError, as_dtype
from lazyops.ops.rules import Rule, Signature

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
def signature(op: Op, kinds: tuple[Kind, ...]) -> Signature:
    """Return the dtypes in which an op reads such operands, and that of its result."""
    return op.rule(op.name, kinds)


def apply(op: Op, *operands: Operand, name: str | None = None) -> Node:
    """Return an op of arrays and scalars, promoted and broadcast. `name` stands for the op in errors."""
    name = name or op.name
    device = CPU
    kinds: list[Kind] = []
    for operand in operands:
        if isinstance(operand, Node):
            device = operand.device
            kinds.append(operand.dtype)
        else:
            kinds.append(type(operand))
    dtypes, result = signature(op, tuple(kinds))
    nodes = []
    try:
        for operand, dtype in zip(operands, dtypes, strict=True):
            ready = isinstance(operand, Node) and operand.dtype is dtype
            nodes.append(operand if ready else as_dtype(name, operand, dtype, device))
    except ScalarOverflowError:
        if op.name not in COMPARISONS or dtypes[0].kind not in "iu" or not any(isinstance(x, Node) for x in operands):
            raise
        nodes = _beyond_every_integer(name, operands, device)
    if op.compose is not None:
        return op.compose(*nodes)
    return build.elementwise(op.name, nodes, result, name)  # type: ignore[arg-type]


def _beyond_every_integer(name: str, operands: Sequence[Operand], device: str) -> list[Node | Operand]:
    """Return the operands of a comparison with an integer outside the dtype, which compares as an infinity does."""
    limits = [(math.inf if x > 0 else -math.inf) if isinstance(x, int) else x for x in operands]
    return [as_dtype(name, operand, FLOAT64, device) for operand in limits]
