"""The loops of one launch, and the threads that share them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lazyops_scheduler.devices import Gpu
from lazyops_scheduler.kernels.cuda.source import THREADS
from lazyops_scheduler.program import Block

WARP = 32
ENOUGH_BLOCKS = 1024
"""Blocks that keep a large GPU busy. It is fixed, so that a sum has the same bits on every GPU."""
_MOST_BLOCKS = 2**16
_LEAST_PER_THREAD = 4
MOST_PARTIALS = ENOUGH_BLOCKS * WARP
"""The most partial states of one reduction that a launch leaves for a second one to merge."""


class Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]
    """One for each array."""


def strides_of(device: Gpu, array: Block) -> tuple[int, ...]:
    """Return an array's strides in bytes, with zero along the axes that can broadcast."""
    strides = device.span(array).strides
    return tuple(stride if length > 1 else 0 for length, stride in zip(array.shape, strides, strict=True))


def positions(loops: Sequence[Axis]) -> int:
    """Return how many turns some loops take."""
    return math.prod(axis.length for axis in loops)


def loop_axes(axes: Sequence[Axis], keep_order: bool = False) -> list[Axis]:
    """Return loops over some axes, with the shortest strides innermost and joined wherever every array allows."""
    moving = [axis for axis in axes if axis.length > 1]
    loops: list[Axis] = []
    for axis in moving if keep_order else sorted(moving, key=_reach, reverse=True):
        if loops and loops[-1].strides == tuple(stride * axis.length for stride in axis.strides):
            axis = axis._replace(length=axis.length * loops.pop().length)
        loops.append(axis)
    return loops


def _reach(axis: Axis) -> int:
    return sum(map(abs, axis.strides))


def map_blocks(size: int) -> int:
    """Return the blocks for a kernel with no reduction."""
    return min(-(-size // THREADS), _MOST_BLOCKS)


class Sharing(NamedTuple):
    """How threads share a reduction. See `source.CONTROLS`."""

    kept: int
    reduced: int
    lanes: int
    apart: int
    splits: int

    @property
    def blocks(self) -> int:
        return -(-self.kept * self.lanes // THREADS) * self.splits

    def split(self, most: int) -> Sharing:
        """Return this sharing with enough splits to keep a GPU busy, or else with the `most` that are allowed."""
        return self._replace(splits=max(min(ENOUGH_BLOCKS // self.blocks, most), 1))

    def evened(self) -> tuple[Sharing, int]:
        """Return this sharing with no empty split, for splits that are consecutive stretches, and their length."""
        length = -(-self.reduced // self.splits)
        return self._replace(splits=-(-self.reduced // length)), length


def runs_along(kept: Sequence[Axis], reduced: Sequence[Axis]) -> bool:
    """Return whether neighbours in memory lie along the reduced loops."""
    return positions(kept) == 1 or (positions(reduced) > 1 and _reach(reduced[-1]) < _reach(kept[-1]))


def lanes_for(kept: int, reduced: int, along_reduced: bool, per_lane: int = _LEAST_PER_THREAD) -> int:
    """Return the most lanes with `per_lane` elements each, and that leave a warp its neighbours to read."""
    columns = 1 if along_reduced else min(power_of_two(kept), WARP)
    return min(THREADS // columns, power_of_two(-(-reduced // per_lane)))


def teams(kept: int, reduced: int, lanes: int, along_reduced: bool) -> Sharing:
    """Return the sharing in which so many lanes take each kept position whole."""
    return Sharing(kept, reduced, lanes, 1 if along_reduced else THREADS // lanes, 1)


def merging(kept: int, layers: int) -> Sharing:
    """Return the sharing of a launch that merges a stack of partial states."""
    return teams(kept, layers, lanes_for(kept, layers, False), False)


def share(kept: Sequence[Axis], reduced: Sequence[Axis]) -> Sharing:
    """Return a sharing in which neighbouring threads read neighbouring elements."""
    columns, rows, along_reduced = positions(kept), positions(reduced), runs_along(kept, reduced)
    lanes = lanes_for(columns, rows, along_reduced)
    most = min(MOST_PARTIALS // columns, rows // (lanes * _LEAST_PER_THREAD))
    return teams(columns, rows, lanes, along_reduced).split(most)


def power_of_two(least: int) -> int:
    """Return the first power of two that reaches a number."""
    return 1 << max(least - 1, 0).bit_length()
