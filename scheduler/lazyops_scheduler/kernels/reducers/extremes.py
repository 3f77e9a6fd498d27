"""Reducers that choose one element: the least, the greatest, the first or the last."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazyops_scheduler.kernels.reducers.base import INDEX, Arithmetic, Parts, Reducer, missing_value

_NOWHERE = np.iinfo(np.int64).max


class Bound(Reducer):
    """The least or greatest number. It skips NaN by taking it as the worst number, so all NaN gives an infinity."""

    def identity(self) -> tuple[Any, ...]:
        dtype, seeks_least = self.reads, self.kind.endswith("min")
        if dtype.kind == "b":
            return (int(seeks_least),)
        if dtype.kind == "f":
            return (np.inf if seeks_least else -np.inf,)
        if dtype.kind in "mM":
            return (np.asarray(_NOWHERE if seeks_least else -_NOWHERE).view(dtype)[()],)
        return (np.iinfo(dtype).max if seeks_least else np.iinfo(dtype).min,)

    def merge(self, on: Arithmetic, a: Parts, b: Parts) -> Parts:
        return [on.where(self._beats(on, a[0], b[0]), a[0], b[0])]

    def _beats(self, on: Arithmetic, x: Any, y: Any) -> Any:
        return on.less(x, y) if self.kind.endswith("min") else on.less(y, x)


class Extreme(Bound):
    """The least or greatest element, or NaN if any is NaN. If NaN is skipped, it gives NaN only if all are."""

    def identity(self) -> tuple[Any, ...]:
        return (missing_value(self.reads),) if self.skips_nan else super().identity()

    def single(self, on: Arithmetic, x: Any, position: Any = None) -> Parts:
        return [on.cast(x, self.parts[0])]

    def merge(self, on: Arithmetic, a: Parts, b: Parts) -> Parts:
        (x,), (y,) = a, b
        (best,) = super().merge(on, a, b)  # A comparison with NaN has chosen y.
        if self.reads.kind in "biu":
            return [best]
        keeps_x = y != y if self.skips_nan else x != x
        return [on.where(keeps_x, x, best)]

    def update(self, on: Arithmetic, state: Parts, x: Any, position: Any = None) -> Parts:
        """Merge in the order that tests the new element for NaN, so that the test does not wait for the state."""
        new = self.single(on, x)
        return self.merge(on, state, new) if self.skips_nan else self.merge(on, new, state)


class Latest(Reducer):
    """The last element that is not NaN, for an engine that merges neighbours in order."""

    def identity(self) -> tuple[Any, ...]:
        return (missing_value(self.reads),)

    def single(self, on: Arithmetic, x: Any, position: Any = None) -> Parts:
        return [x]

    def merge(self, on: Arithmetic, a: Parts, b: Parts) -> Parts:
        return [on.where(b[0] == b[0], b[0], a[0])]


class Position(Bound):
    """Where the first NaN is, or else the first extreme, or -1. The state is (value, position), so any order serves."""

    needs_positions = True

    def identity(self) -> tuple[Any, ...]:
        return *super().identity(), _NOWHERE

    def single(self, on: Arithmetic, x: Any, position: Any = None) -> Parts:
        if self.skips_nan:
            position = on.where(x == x, position, on.constant(_NOWHERE, INDEX))
        return [self._value(on, x), position]

    def merge(self, on: Arithmetic, a: Parts, b: Parts) -> Parts:
        wins = self._wins(on, a, b)
        return [on.where(wins, later, earlier) for earlier, later in zip(a, b, strict=True)]

    def _wins(self, on: Arithmetic, a: Parts, b: Parts) -> Any:
        x, y = a[0], b[0]
        tied = (x == y) | ((x != x) & (y != y))
        return self._beats(on, y, x) | ((y != y) & (x == x)) | (tied & (b[1] < a[1]))

    def finish(self, on: Arithmetic, state: Parts, correction: Any = None) -> Any:
        return on.where(state[1] == on.constant(_NOWHERE, INDEX), on.constant(-1, INDEX), state[1])


class PlainPosition(Position):
    """A `Position` among elements that are numbered from zero, of which none is left out."""

    def identity(self) -> tuple[Any, ...]:
        # If no value beats the identity then all are equal to it, and the first is the answer.
        return super().identity()[0], 0

    def update(self, on: Arithmetic, state: Parts, x: Any, position: Any = None) -> Parts:
        best, x = state[0], self._value(on, x)
        wins = ~(best <= x if self.kind == "argmin" else x <= best) & (best == best)
        return [on.where(wins, x, best), on.where(wins, position, state[1])]

    def finish(self, on: Arithmetic, state: Parts, correction: Any = None) -> Any:
        return state[1]


class End(Position):
    """The first or the last element. For the last, positions are negated, so that the least always wins."""

    def identity(self) -> tuple[Any, ...]:
        return missing_value(self.parts[0]), _NOWHERE

    def single(self, on: Arithmetic, x: Any, position: Any = None) -> Parts:
        return super().single(on, x, -position if self.kind == "last" else position)

    def _wins(self, on: Arithmetic, a: Parts, b: Parts) -> Any:
        return b[1] < a[1]

    def finish(self, on: Arithmetic, state: Parts, correction: Any = None) -> Any:
        return state[0]
