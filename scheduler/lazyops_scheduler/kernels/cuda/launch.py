"""The loops of one launch, and the threads that share them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lazyops_scheduler.kernels.cuda.source import THREADS

_WARP = 32
_ENOUGH_BLOCKS = 1024
"""Blocks that keep a large GPU busy. It is fixed, so that a sum has the same bits on every GPU."""
_MOST_BLOCKS = 2**16
_LEAST_SWEEP = 4
MOST_PARTIALS = _ENOUGH_BLOCKS * _WARP
"""The most partial states of one reduction that a launch leaves for a second one to merge."""


class Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]
    """One for each array."""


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

    def merging(self) -> Sharing:
        """Return the sharing of the launch that merges this one's partial states."""
        return _shared(self.kept, self.splits, False)._replace(splits=1)


def share(kept: Sequence[Axis], reduced: Sequence[Axis]) -> Sharing:
    """Return a sharing in which neighbouring threads read neighbouring elements."""
    along_reduced = not kept or (bool(reduced) and _reach(reduced[-1]) < _reach(kept[-1]))
    return _shared(math.prod(axis.length for axis in kept), math.prod(axis.length for axis in reduced), along_reduced)


def _shared(kept: int, reduced: int, along_reduced: bool) -> Sharing:
    columns = 1 if along_reduced else min(_power_of_two(kept), _WARP)
    lanes = min(THREADS // columns, _power_of_two(-(-reduced // _LEAST_SWEEP)))
    one = Sharing(kept, reduced, lanes, 1 if along_reduced else THREADS // lanes, 1)
    splits = min(_ENOUGH_BLOCKS // one.blocks, MOST_PARTIALS // kept, reduced // (lanes * _LEAST_SWEEP))
    return one._replace(splits=max(splits, 1))


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
