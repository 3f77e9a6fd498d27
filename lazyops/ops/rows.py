"""What a row of the op table is, and how one is applied."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lazyops.ir.elementwise import Elementwise, ElementwiseParams, aligned, elementwise
from lazyops.ir.marks import Tag, TagParams
from lazyops.ir.node import CPU, Node, Opaque
from lazyops.ops.promotion import FLOAT64, Kind, Operand, ScalarOverflowError, as_dtype
from lazyops.ops.rules import Rule
from lazyops.ops.scalars import frozen
from lazyops_scheduler.program import DType

COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})


OPS: dict[str, Op] = {}
"""The built-in rows by name. `lazyops.ops.elementwise` fills it."""


class Parameter(NamedTuple):
    """An extra argument of an op, which follows its operands."""

    name: str
    default: Any
    doc: str


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """A row of the op table: an elementwise op. Rows can be copied, hashed and pickled."""

    number: int
    """Never changes, and is never reused."""
    name: str
    arity: int
    """How many operands it takes, parameters apart."""
    rule: Rule
    """Gives the dtypes in which operands are read, and that of the result."""
    cost: int
    """Time for one element, in additions."""
    doc: str
    compose: Callable[..., Node] | None = None
    """Builds the op from others, given operands cast by the rule. None if the kernels know the op by its name."""
    parameters: tuple[Parameter, ...] = ()
    gradient: Callable[..., Sequence[Any]] | None = None
    """The rule for its gradient. A composed op that has none is differentiated through its composition."""
    bound: tuple[Any, ...] = ()
    """The values that `bind` has stored."""
    token: str = ""
    """Empty for a built-in row. It tells apart two registrations of one name."""

    def bind(self, *values: Any) -> Op:
        """Return the row with `values` stored in it: its scalar, or its parameters.

        >>> import lazyops as xp
        >>> xp.scalar_op(xp.get_op("multiply").bind(2.5), xp.arange(3.0)).compute()
        array([0. , 2.5, 5. ])
        """
        room = self.arity - 1 + len(self.parameters)
        if len(values) > room:
            raise TypeError(f"{self.signature} has room for {room} bound values, and was given {len(values)}.")
        return dataclasses.replace(self, bound=tuple(frozen(self.name, value) for value in values))

    @property
    def signature(self) -> str:
        """The op as a call, such as `leaky_relu(x, slope=0.01)`."""
        operands = ["x"] if self.arity == 1 else [f"x{place + 1}" for place in range(self.arity)]
        if self.name == "where":
            operands = ["condition", "x1", "x2"]
        return f"{self.name}({', '.join([*operands, *(f'{name}={value!r}' for name, value, _ in self.parameters)])})"

    def _key(self) -> tuple[Any, ...]:
        # By their text, so that NaN equals itself, and 0.0 and -0.0 or 1 and True differ.
        return self.number, self.token, [value if isinstance(value, Node) else repr(value) for value in self.bound]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Op) and self._key() == other._key()

    def __hash__(self) -> int:
        return self.number

    def __repr__(self) -> str:
        bound = f" bound to {', '.join(map(repr, self.bound))}" if self.bound else ""
        return f"<Op {self.number}: {self.signature}{bound}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self.token:
            return Op, tuple(getattr(self, field.name) for field in dataclasses.fields(self))
        return _built_in, (self.name, self.bound)


def _built_in(name: str, bound: tuple[Any, ...]) -> Op:
    return OPS[name].bind(*bound) if bound else OPS[name]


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
        nodes = _compared_as_infinity(name, operands, device)
    if op.compose is not None:
        return _composed(op, op.compose, nodes, name)
    if arrays <= 1:  # no shapes or devices to reconcile
        return Elementwise.intern(tuple(nodes), params)
    return elementwise(op.name, nodes, params.dtype, name)


def _composed(op: Op, compose: Callable[..., Node], operands: Sequence[Node], name: str) -> Node:
    operands = aligned(name, operands)
    result = compose(*operands)
    if op.gradient is None:
        return result
    return Tag.intern((result, *operands), TagParams(op.name, Opaque(op.gradient)))


def _compared_as_infinity(name: str, operands: Sequence[Operand], device: str) -> list[Node]:
    """Return the operands of a comparison with an integer outside the dtype, which compares as an infinity does."""
    limits = [(math.inf if x > 0 else -math.inf) if isinstance(x, int) else x for x in operands]
    return [as_dtype(name, operand, FLOAT64, device) for operand in limits]
