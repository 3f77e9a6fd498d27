"""Reductions by group, each written once: the compiler runs these formulas on registers, the interpreter on arrays.

| kind                        | state of one group                                |
|-----------------------------|---------------------------------------------------|
| size, count                 | (how many elements, or how many that are not NaN) |
| sum                         | (total,), or for doubles (total, rounding error)  |
| mean                        | that of the sum, and then the count               |
| prod, min, max              | (value,)                                          |
| var                         | (count, mean, sum of squared deviations)          |
| var of 64-bit elements      | the same, and one element, which the mean is from |
| first, last, argmin, argmax | (value, position)                                 |

Positions are part of the state, so elements may be taken in any order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from lazyops_scheduler.devices import HOST, Device
from lazyops_scheduler.kernels.reducers import PLAIN_ADDITIONS
from lazyops_scheduler.program import Block, DType

INDEX, DOUBLE = np.dtype(np.int64), np.dtype(np.float64)
POSITIONAL = frozenset({"first", "last", "argmin", "argmax"})
_NOWHERE = np.iinfo(np.int64).max

Parts = Sequence[Any]
"""A state, as arrays or as registers. Both have Python's operators, and `x != x` for NaN and NaT."""


class Arithmetic(Protocol):
    """What the formulas need besides operators."""

    def constant(self, value: Any, dtype: DType) -> Any: ...

    def cast(self, x: Any, dtype: DType) -> Any: ...

    def where(self, condition: Any, x: Any, y: Any) -> Any: ...


class OnArrays(NamedTuple):
    """Arithmetic on a device's arrays."""

    device: Device

    def constant(self, value: Any, dtype: DType) -> Any:
        return np.asarray(value, dtype) if self.device is HOST else self.device.upload(np.asarray(value, dtype))

    def cast(self, x: Any, dtype: DType) -> Any:
        return self.device.cast(x, dtype)

    def where(self, condition: Any, x: Any, y: Any) -> Any:
        return self.device.xp.where(condition, x, y)


@dataclass(frozen=True)
class GroupReducer:
    """The formulas of one reduction. It holds no size, so that one kernel serves many arrays."""

    kind: str
    skips_nan: bool
    reads: DType
    """The dtype of the elements."""
    parts: tuple[DType, ...]
    """The dtypes of a state."""

    @staticmethod
    def of(kind: str, skips_nan: bool, reads: DType, result: DType, largest_group: int) -> GroupReducer:
        """Return the reducer with the smallest state that serves groups of up to `largest_group` elements."""
        counter = np.min_scalar_type(largest_group) if largest_group < 2**32 else INDEX
        value = np.dtype(np.uint8) if reads.kind == "b" else reads
        total = np.promote_types(result, DOUBLE) if result.kind in "fc" else result
        compensated = reads == DOUBLE and total == DOUBLE and largest_group > PLAIN_ADDITIONS
        totals = (total, total) if compensated else (total,)
        parts = {
            "size": (counter,),
            "count": (counter,),
            "sum": totals,
            "mean": (*totals, counter),
            "prod": (result,),
            "min": (value,),
            "max": (value,),
            "var": (total,) * (4 if reads.itemsize == 8 else 3),
        }.get(kind, (value, INDEX))
        return GroupReducer(kind, skips_nan and reads.kind in "fcmMO", reads, parts)

    def empty(self) -> tuple[Any, ...]:
        """Return the state of a group with no elements, as scalars."""
        kind, dtype = self.kind, self.parts[0]
        if kind in ("first", "last"):
            return missing_value(dtype), _NOWHERE
        if kind in ("min", "max") and self.skips_nan:
            return (missing_value(dtype),)
        if kind.endswith(("min", "max")):
            worst = _extreme(self.reads, greatest=kind.endswith("min"))
            return (worst, _NOWHERE) if kind in POSITIONAL else (worst,)
        return (int(kind == "prod"),) * len(self.parts)

    @np.errstate(all="ignore")
    def of_nothing(self) -> Block:
        """Return the result of a group with no elements."""
        state = [np.asarray(value, dtype) for value, dtype in zip(self.empty(), self.parts, strict=True)]
        return np.asarray(self.finish(OnArrays(HOST), state, 0))

    def single(self, on: Arithmetic, x: Any, position: Any) -> Parts:
        """Return the state of one element. Some of its parts may be constants."""
        kind, parts = self.kind, self.parts
        empty = [on.constant(value, dtype) for value, dtype in zip(self.empty(), parts, strict=True)]
        if kind in ("size", "count"):
            return [on.cast(x == x, parts[0]) if self.skips_nan else on.constant(1, parts[0])]
        value = on.cast(x, parts[0])
        if kind in ("min", "max"):
            return [value]
        if kind in POSITIONAL:
            state = [value, -position if kind == "last" else position]
        elif kind == "var":
            one, squares = on.constant(1, parts[0]), value - value  # An infinity makes that NaN.
            state = [one, value, squares] if len(parts) == 3 else [one, empty[1], squares, value]
        elif kind == "mean":
            state = [value, *empty[1:-1], on.constant(1, parts[-1])]
        else:
            state = [value, *empty[1:]]
        if not self.skips_nan:
            return state
        present = x == x
        return [
            part if part is other else on.where(present, part, other) for part, other in zip(state, empty, strict=True)
        ]

    def merge(self, on: Arithmetic, a: Parts, b: Parts) -> Parts:
        """Return the state of two parts of a group."""
        kind = self.kind
        if kind in ("size", "count", "sum"):
            return _add(a, b)
        if kind == "mean":
            return [*_add(a[:-1], b[:-1]), a[-1] + b[-1]]
        if kind == "prod":
            return [a[0] * b[0]]
        if kind == "var":
            return self._pooled(on, a, b)
        wins = self._wins(a, b)
        return [on.where(wins, later, earlier) for earlier, later in zip(a, b, strict=True)]

    def _pooled(self, on: Arithmetic, a: Parts, b: Parts) -> Parts:
        """Chan's update, ordered so that a part with no elements contributes exactly nothing."""
        count, gap, one = a[0] + b[0], b[1] - a[1], on.constant(1, self.parts[0])
        origins = []
        if len(a) == 4:  # Measured from an element, the mean keeps the digits of a spread that is small beside it.
            origins = [on.where(a[0] < one, b[3], a[3])]
            gap = gap + (b[3] - origins[0])
        shift = gap * (b[0] / on.where(count < one, one, count))
        return [count, a[1] + shift, a[2] + b[2] + gap * (shift * a[0]), *origins]

    def _wins(self, a: Parts, b: Parts) -> Any:
        """Return whether b's element is chosen over a's."""
        if self.kind in ("first", "last"):
            return b[1] < a[1]
        x, y = a[0], b[0]
        better = y < x if self.kind.endswith("min") else x < y
        if self.kind not in POSITIONAL:
            return better | ((x != x) if self.skips_nan else (y != y))
        tied = (x == y) | ((x != x) & (y != y))
        return better | ((y != y) & (x == x)) | (tied & (b[1] < a[1]))

    def finish(self, on: Arithmetic, state: Parts, correction: float) -> Any:
        """Return the result of a complete state, in the state's precision."""
        kind, dtype = self.kind, self.parts[0]
        if kind in ("argmin", "argmax"):
            return on.where(state[1] == on.constant(_NOWHERE, INDEX), on.constant(-1, INDEX), state[1])
        if kind == "var":
            freedom = state[0] - on.constant(correction, dtype)
            zero = on.constant(0, dtype)
            return state[2] / on.where((zero < freedom) & (zero < state[0]), freedom, on.constant(np.nan, dtype))
        if kind not in ("sum", "mean"):
            return state[0]
        total, *errors = state[:-1] if kind == "mean" else state
        for error in errors:  # It is NaN once the total has been infinite.
            total = on.where(error == error, total + error, total)
        return total / on.cast(state[-1], dtype) if kind == "mean" else total


def _add(a: Parts, b: Parts) -> Parts:
    total = a[0] + b[0]
    if len(a) == 1:
        return [total]
    added = total - a[0]  # Knuth's two-sum gives the exact rounding error.
    return [total, a[1] + (((a[0] - (total - added)) + (b[0] - added)) + b[1])]


def missing_value(dtype: DType) -> Any:
    """Return NaN or NaT if a dtype has one, and otherwise its zero."""
    if dtype.kind in "mM":
        return np.asarray("NaT", dtype)[()]
    return np.nan if dtype.kind in "fcO" else np.zeros((), dtype)[()]


def _extreme(dtype: DType, greatest: bool) -> Any:
    if dtype.kind == "b":
        return int(greatest)
    if dtype.kind == "f":
        return np.inf if greatest else -np.inf
    if dtype.kind in "mM":
        return np.asarray(_NOWHERE if greatest else -_NOWHERE).view(dtype)[()]
    return np.iinfo(dtype).max if greatest else np.iinfo(dtype).min
