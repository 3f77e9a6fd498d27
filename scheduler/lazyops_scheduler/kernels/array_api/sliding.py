"""Moving reductions by array operations, on any device. `llvm.sliding` compiles the same method.

The axis is cut into segments as long as the window, so that a window is the end of one segment and the start of the
next. A backward and a forward scan of each segment give the states of those two parts, and one merge gives the window's
(van Herk, Gil and Werman). That is three merges an element whatever the window. Nothing is ever subtracted, so sums do
not drift, and an infinity leaves the window with its element.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lazyops_scheduler.devices import Device
from lazyops_scheduler.kernels.reducers.base import DOUBLE, INDEX, OnArrays, Parts, Reducer
from lazyops_scheduler.kernels.reducers.kinds import window_result
from lazyops_scheduler.program import Block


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
    device: Device, reducer: Reducer, block: Block, slides: Sequence[Slide], min_count: int, correction: float
) -> Block:
    """Return the reduction of every window of a block, by array operations."""
    on = OnArrays(device)
    state = reducer.start(on, block)
    for slide in slides:
        state = _slid(device, reducer, state, slide)
    result: Block = window_result(on, reducer, state, on.constant(min_count, INDEX), on.constant(correction, DOUBLE))
    return result


def _slid(device: Device, reducer: Reducer, state: Parts, slide: Slide) -> Parts:
    """Return the state of each window along one axis."""
    xp, on = device.xp, OnArrays(device)
    axis, first, count, width, boundary = slide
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


def _scanned(device: Device, reducer: Reducer, state: Parts, reverse: bool) -> Parts:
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
