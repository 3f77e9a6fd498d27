"""Calls of a generalised ufunc, and their results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from lazyops.ir import chunks, dims
from lazyops.ir.checks import same_device
from lazyops.ir.dims import Shape
from lazyops.ir.node import AxisMap, Facts, Node, Opaque, Planner
from lazyops.ir.view import broadcast_all
from lazyops_scheduler.geometry.grids import Cuts, cell_count
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.calls import GufuncCall, Picked
from lazyops_scheduler.program import DType

F = TypeVar("F")


def pure(function: F) -> F:
    """Mark a function, or a class of callables, whose results follow from its arguments and so may be remembered."""
    function.lazyops_pure = True  # type: ignore[attr-defined]
    return function


def is_pure(function: Any) -> bool:
    """Return whether a function has that mark. A user's has not: it may read a file or a clock, or count its calls."""
    return getattr(function.func if isinstance(function, functools.partial) else function, "lazyops_pure", None) is True


class UserFunction:
    """The base of those functions of an `Apply` that call a user's, which may take any time."""


class ApplyParams(NamedTuple):
    label: str
    function: Opaque
    """Takes one chunk for each input, and returns one chunk or a tuple of them."""
    cores: tuple[int, ...]
    """For each input, how many trailing axes the function needs whole. The leading axes of all inputs are equal."""
    results: tuple[tuple[Shape, DType], ...]
    """For each result, its trailing axes and its dtype."""
    workspace: float = 1.0
    """The function's temporary memory, as a multiple of its inputs and results together."""
    cost: float | None = None
    """The additions for each element of its largest core, if a guess from the shapes will not do."""


class Apply(Node):
    """A call of a generalised ufunc. Its shape is that of the loop; only a Pick uses it."""

    __slots__ = ()
    params: ApplyParams
    runs_unplanned = True
    holds_dims = True
    fallible = True

    def infer(self) -> Facts:
        first = self.inputs[0]
        rank = first.ndim - self.params.cores[0]
        grid = chunks.unified([operand.grid[:rank] for operand in self.inputs])
        return Facts(first.shape[:rank], self.params.results[0][1], grid, first.device)

    def axis_map(self, position: int) -> AxisMap:
        return (*range(self.ndim), *(None,) * self.params.cores[position])

    @property
    def label(self) -> str:
        return self.params.label

    def is_repeatable(self) -> bool:
        return is_pure(self.params.function.value)

    @property
    def plan_is_reusable(self) -> bool:  # type: ignore[override]
        # A partial function is new in each expression.
        return self.is_repeatable() and not isinstance(self.params.function.value, functools.partial)

    def depends_on_rounding(self) -> bool:
        return True

    def call(self, inputs: Sequence[Operator], wanted: Sequence[int], planner: Planner) -> GufuncCall:
        """Return the operator that makes some of the results."""
        label, function, _, results, workspace, cost = self.params
        known = [(dims.static(core), dtype) for core, dtype in results]
        called = function.value
        if getattr(called, "lazyops_takes_engine", None) is True:
            called = functools.partial(called, engine=planner.engine_for(max(inputs, key=lambda each: each.nbytes)))
        operator = GufuncCall(called, self.extents, inputs, known, wanted, workspace)
        operator.cost = operator.cost if cost is None else cost * operator.core_size
        operator.label, operator.origin = label, self.origin
        if isinstance(function.value, UserFunction):
            operator.user_calls = cell_count(filter(None, self.grid))
        return operator


class PickParams(NamedTuple):
    result: int


class Pick(Node):
    """One result of an Apply."""

    __slots__ = ()
    inputs: tuple[Apply]
    params: PickParams
    runs_unplanned = plan_is_reusable = True
    costly = True

    def infer(self) -> Facts:
        (call,) = self.inputs
        core, dtype = call.params.results[self.params.result]
        # Core axes that the function keeps are chunked as they were, so that outputs do not get one huge chunk.
        first = call.inputs[0]
        before = dict(zip(first.shape[call.ndim :], first.grid[call.ndim :], strict=True))
        grid: tuple[Cuts | None, ...] = (*call.grid, *map(before.get, core))
        return Facts(call.shape + core, dtype, grid, call.device)

    def axis_map(self, position: int) -> AxisMap:
        return tuple(range(self.inputs[0].ndim))

    @property
    def label(self) -> str:
        return self.inputs[0].label

    @property
    def operands(self) -> tuple[Node, ...]:
        return self.inputs[0].inputs

    def depends_on_rounding(self) -> bool:
        return False  # It is the call that rounds.

    def lower(self, inputs: Sequence[Operator], planner: Planner) -> Operator:
        return Picked(self.inputs[0].call(inputs, [self.params.result], planner))


def apply(
    op: str,
    function: Callable[..., Any],
    operands: Sequence[Node],
    cores: Sequence[int],
    results: Sequence[tuple[Shape, DType]],
    workspace: float = 1.0,
    cost: float | None = None,
) -> list[Node]:
    """Return the results of a generalised ufunc, whose operands broadcast over all but their last `cores` axes."""
    same_device(op, operands)
    params = ApplyParams(op, Opaque(function), tuple(cores), tuple(results), workspace, cost)
    call = Apply.intern(tuple(broadcast_all(op, operands, cores)), params)
    return [Pick.intern((call,), PickParams(result)) for result in range(len(results))]
