"""Moving reductions, each written once: the compiler runs these formulas on registers, the interpreter on arrays.

The axis is cut into segments as long as the window, so that a window is the end of one segment and the start of the
next. A backward and a forward scan of each segment give the states of those two parts, and one merge gives the window's
(van Herk, Gil and Werman). That is three merges an element whatever the window. Nothing is ever subtracted, so sums do
not drift, and an infinity leaves the window with its element.

| kind                | state, which for floats ends with the count of elements that are not NaN |
|---------------------|--------------------------------------------------------------------------|
| sum, mean, prod     | the total, for floats as a double                                        |
| min, max, last      | the value                                                                |
| var                 | one of the elements, and the sums of the distances from it and their squares |
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from lazyops_scheduler.devices import Device
from lazyops_scheduler.kernels.groups import DOUBLE, INDEX, Arithmetic, OnArrays, Parts
from lazyops_scheduler.program import Block, DType

WindowKind = Literal["sum", "mean", "prod", "min", "max", "var", "last"]


class WindowReducer(NamedTuple):
    """The formulas of one moving reduction. It holds no size, so that one kernel serves many windows."""

    kind: WindowKind
    dtype: DType
    """Of the elements and of the result: integers for sum, prod, min and max only."""
    counter: DType

    @staticmethod
    def of(kind: WindowKind, dtype: DType, elements: int) -> WindowReducer:
        """Return the reducer for windows of so many elements."""
        return WindowReducer(kind, dtype, np.dtype(np.int32) if elements < 2**31 else INDEX)

    @property
    def counts(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def parts(self) -> tuple[DType, ...]:
        """The dtypes of a state."""
        if not self.counts:
            return (self.dtype,)
        value = self.dtype if self.kind in ("min", "max", "last") else np.promote_types(self.dtype, DOUBLE)
        return (*[value] * (3 if self.kind == "var" else 1), self.counter)

    def empty(self, on: Arithmetic) -> Parts:
        """Return the state of no elements."""
        first: float = int(self.kind == "prod")
        if self.kind in ("min", "max"):
            least, most = (-math.inf, math.inf) if self.counts else (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
            first = most if self.kind == "min" else least
        return [on.constant(0 if at else first, dtype) for at, dtype in enumerate(self.parts)]

    def single(self, on: Arithmetic, x: Any) -> Parts:
        """Return the state of one element."""
        if not self.counts:
            return [x]
        valid = x == x
        value = on.cast(on.where(valid, x, on.cast(self.empty(on)[0], self.dtype)), self.parts[0])
        # The distance of an infinity from itself is NaN, as its variance should be.
        distances = [value - value] * 2 if self.kind == "var" else []
        return [value, *distances, on.cast(valid, self.counter)]

    def merge(self, on: Arithmetic, earlier: Parts, later: Parts) -> Parts:
        """Return the state of two neighbouring stretches."""
        a, b = earlier[0], later[0]
        count = [earlier[-1] + later[-1]] if self.counts else []
        if self.kind in ("sum", "mean"):
            return [a + b, *count]
        if self.kind == "prod":
            return [a * b, *count]
        if self.kind in ("min", "max"):
            return [on.where(b < a if self.kind == "min" else a < b, b, a), *count]
        none = on.constant(0, self.counter)
        if self.kind == "last":
            return [on.where(none < later[-1], b, a), *count]
        centre = on.where(none < earlier[-1], a, b)
        distance = b - centre
        moved = later[1] + on.cast(later[-1], self.parts[0]) * distance
        return [centre, earlier[1] + moved, earlier[2] + (later[2] + distance * (later[1] + moved)), *count]

    def finish(self, on: Arithmetic, state: Parts, min_count: Any, correction: Any) -> Any:
        """Return the result for a window: NaN if it has too few elements that are not."""
        if not self.counts:
            return state[0]
        value, count = state[0], state[-1]
        if self.kind == "sum":
            value = value + on.constant(0, self.parts[0])  # A sum starts from 0.0, so it is never -0.0.
        elif self.kind == "mean":
            value = value / on.cast(count, self.parts[0])
        elif self.kind == "var":
            number, zero = on.cast(count, self.parts[0]), on.constant(0, self.parts[0])
            deviations = state[2] - state[1] * (state[1] / number)
            value = on.where(deviations < zero, zero, deviations) / (number - on.cast(correction, self.parts[0]))
        return on.where(count < min_count, on.constant(math.nan, self.dtype), on.cast(value, self.dtype))


class Slide(NamedTuple):
    """The windows along one axis of a block. What lies outside the block counts as nothing."""

    axis: int
    first: int
    """Where the first window starts."""
    windows: int
    width: int
    boundary: int
    """The first start of a segment at or after `first`."""


@np.errstate(all="ignore")
def moving(
    device: Device, reducer: WindowReducer, block: Block, slides: Sequence[Slide], min_count: int, correction: float
) -> Block:
    """Return the reduction of every window of a block, by array operations."""
    on = OnArrays(device)
    state = reducer.single(on, block)
    for slide in slides:
        state = _slid(device, reducer, state, slide)
    result: Block = reducer.finish(on, state, on.constant(min_count, reducer.counter), on.constant(correction, DOUBLE))
    return result


def _slid(device: Device, reducer: WindowReducer, state: Parts, slide: Slide) -> Parts:
    xp, on, (axis, first, count, width, boundary) = device.xp, OnArrays(device), slide
    start, length = boundary - width, state[0].shape[axis]
    segments = -(-(first + count - 1 + width - start) // width)
    backwards, forwards = [], []
    for part, nothing, dtype in zip(state, reducer.empty(on), reducer.parts, strict=True):
        part = xp.moveaxis(part, axis, 0)
        padded = device.empty((segments * width, *part.shape[1:]), dtype)
        padded[...] = nothing
        low, high = max(start, 0), min(start + segments * width, length)
        padded[low - start : high - start, ...] = part[low:high, ...]
        folded = xp.moveaxis(device.reshape(padded, (segments, width, *part.shape[1:])), 1, 0)
        forwards.append(folded[:, 1:, ...])
        # The end of one segment meets the start of the next one place on, and nothing meets the whole of it.
        ends = xp.concat([xp.broadcast_to(nothing, folded[:1, :-1, ...].shape), xp.flip(folded[:, :-1, ...], axis=0)])
        backwards.append(ends[:-1, ...])
    ends = [xp.flip(part, axis=0) for part in _scanned(device, reducer, backwards, reverse=True)]
    windows = reducer.merge(on, ends, _scanned(device, reducer, forwards, reverse=False))
    lines = [device.reshape(xp.moveaxis(part, 0, 1), (-1, *part.shape[2:])) for part in windows]
    return [xp.moveaxis(part[first - start - 1 : first - start - 1 + count, ...], 0, axis) for part in lines]


def _scanned(device: Device, reducer: WindowReducer, state: Parts, reverse: bool) -> Parts:
    """Return the running merge along the first axis, by scanning the merges of pairs: two merges an element in all."""

    def merged(seen: Parts, new: Parts) -> Parts:
        return reducer.merge(OnArrays(device), *((new, seen) if reverse else (seen, new)))

    def every_other(parts: Parts, start: int, stop: int) -> Parts:
        return [part[start:stop:2, ...] for part in parts]

    length = state[0].shape[0]
    if length == 1:
        return state
    odd = _scanned(device, reducer, merged(every_other(state, 0, length - 1), every_other(state, 1, length)), reverse)
    result = [device.copy(part) for part in state]
    for target, part in zip(result, odd, strict=True):
        target[1::2, ...] = part
    if length > 2:
        even = merged(every_other(result, 1, length - 1), every_other(state, 2, length))
        for target, part in zip(result, even, strict=True):
            target[2::2, ...] = part
    return result
