"""Primitives that call a function of chunks."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple, TypeVar

from lazyops.ir import chunks
from lazyops.ir.dims import Shape
from lazyops.ir.node import AxisMap, Facts, Node, Opaque
from lazyops_scheduler.geometry.grids import Cuts, Grid
from lazyops_scheduler.operators.calls import Reach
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


class Apply(Node):
    """A call of a generalised ufunc. Its shape is that of the loop; only a Pick uses it."""

    __slots__ = ()
    params: ApplyParams
    holds_dims = True
    fallible = True

    def infer(self) -> Facts:
        first = self.inputs[0]
        rank = first.ndim - self.params.cores[0]
        grid = chunks.unified([operand.grid[:rank] for operand in self.inputs])
        return Facts(first.shape[:rank], self.params.results[0][1], grid, first.device)

    def axis_map(self, position: int) -> AxisMap:
        return (*range(self.ndim), *(None,) * self.params.cores[position])


class PickParams(NamedTuple):
    result: int


class Pick(Node):
    """One result of an Apply."""

    __slots__ = ()
    params: PickParams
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


class BlockwiseParams(NamedTuple):
    label: str
    function: Opaque
    """Takes a list with one chunk for each input, and the cell of the output's grid; returns that cell's chunk."""
    reaches: tuple[tuple[Reach, ...], ...]
    """For each axis of each input, which part an output cell sees."""
    grid: Grid
    dtype: DType


class Blockwise(Node):
    """A function called once for each non-empty cell of a fixed grid. Its inputs have static shapes."""

    __slots__ = ()
    params: BlockwiseParams
    costly = True
    fallible = True

    def infer(self) -> Facts:
        grid = self.params.grid
        return Facts(tuple([cuts.length for cuts in grid]), self.params.dtype, grid, self.inputs[0].device)
