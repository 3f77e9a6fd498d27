"""Sums, products, counts and means."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from lazyops_scheduler.kernels.reducers.base import Arithmetic, Parts, Reducer
from lazyops_scheduler.program import DType

PLAIN_ADDITIONS = 16
"""How many roundings in a row a sum of doubles may take uncompensated. NumPy's pairwise sum takes as many."""


class Sum(Reducer):
    """The state is the total and, if it has a second part, the total's rounding error."""

    def single(self, on: Arithmetic, x: Any, position: Any = None) -> Parts:
        return [self._value(on, x), *self.empty(on)[1:]]

    def start(self, on: Arithmetic, x: Any, position: Any = None) -> Parts:
        zero, *error = self.empty(on)  # A sum starts from 0.0, so it is never -0.0.
        return [zero + self._value(on, x), *error]

    def merge(self, on: Arithmetic, a: Parts, b: Parts) -> Parts:
        total = a[0] + b[0]
        if len(a) == 1:
            return [total]
        # Knuth's two-sum gives the exact rounding error. It works in place, so that few arrays are held at once.
        added = total - a[0]
        error = added - total
        error += a[0]
        added -= b[0]
        error -= added
        error += b[1]
        error += a[1]
        return [total, error]

    def finish(self, on: Arithmetic, state: Parts, correction: Any = None) -> Any:
        if len(state) == 1:
            return state[0]
        total, error = state  # The error is NaN once the total has been infinite.
        return on.where(error == error, total + error, total)


class RunningSum(Sum):
    """A sum that starts from its first element, as NumPy's running sum does, and so can be -0.0."""

    def identity(self) -> tuple[Any, ...]:
        return (-0.0,)

    def start(self, on: Arithmetic, x: Any, position: Any = None) -> Parts:
        return self.single(on, x)


class Count(Sum):
    """The number of elements, or of those that are not NaN."""

    def _value(self, on: Arithmetic, x: Any) -> Any:
        return self._count(on, x, self.parts[0])


class Product(Reducer):
    def identity(self) -> tuple[Any, ...]:
        return (1,)

    def merge(self, on: Arithmetic, a: Parts, b: Parts) -> Parts:
        return [a[0] * b[0]]


@dataclass(frozen=True, kw_only=True)
class Counted(Reducer):
    """Another reducer's state, and then the count of its elements. The kind "mean" divides by that."""

    inner: Reducer

    @staticmethod
    def of(inner: Reducer, counter: DType) -> Counted:
        return Counted(inner.kind, inner.reads, (*inner.parts, counter), inner.skips_nan, inner=inner)

    def identity(self) -> tuple[Any, ...]:
        return *self.inner.identity(), 0

    def single(self, on: Arithmetic, x: Any, position: Any = None) -> Parts:
        return [*self.inner.single(on, x), self._count(on, x, self.parts[-1])]

    def start(self, on: Arithmetic, x: Any, position: Any = None) -> Parts:
        return [*self.inner.start(on, x), self._count(on, x, self.parts[-1])]

    def merge(self, on: Arithmetic, a: Parts, b: Parts) -> Parts:
        return [*self.inner.merge(on, a[:-1], b[:-1]), a[-1] + b[-1]]

    def finish(self, on: Arithmetic, state: Parts, correction: Any = None) -> Any:
        result = self.inner.finish(on, state[:-1])
        return result / on.cast(state[-1], self.parts[0]) if self.kind == "mean" else result
