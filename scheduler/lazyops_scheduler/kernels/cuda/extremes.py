"""The few largest or smallest elements of each line, on a GPU. The kernel is in `extremes.cuh`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lazyops_scheduler.devices import Gpu
from lazyops_scheduler.kernels.cuda import launch
from lazyops_scheduler.kernels.cuda.launch import power_of_two, strides_of
from lazyops_scheduler.kernels.cuda.source import THREADS
from lazyops_scheduler.kernels.cuda.states import held
from lazyops_scheduler.kernels.cuda.templates import address, launch_template, loop_words, loops_over
from lazyops_scheduler.kernels.reducers.base import INDEX
from lazyops_scheduler.program import Block, DType

Ranked = tuple[Block, Block]
"""Values in ascending order along a last axis, and the integers that order equal ones. Both are in C order."""

_ROOM = 8
"""Candidates that shared memory holds for each thread. The best take at most half."""
_LEAST_PER_THREAD = 32
"""The fewest elements that a thread is given, so that most meet a bar that they do not pass."""


def compiles(dtype: DType, count: int) -> bool:
    """Return whether there is a kernel for so many elements of a dtype."""
    return dtype.kind in "biuf" and count <= THREADS * _ROOM // 2


def workspace(elements: int, itemsize: int) -> int:
    """Bound the bytes of the candidates that one launch leaves for the next."""
    candidates = min(elements * _ROOM // (2 * _LEAST_PER_THREAD), launch.ENOUGH_BLOCKS * THREADS * _ROOM)
    return candidates * (itemsize + INDEX.itemsize)


def best_of(
    device: Gpu, block: Block, axes: Sequence[int], count: int, largest: bool, tie: int, tie_steps: Sequence[int]
) -> Ranked:
    """Return the best along some axes of a block. Its first element has a `tie`, and each axis its step from there."""
    return _keep(device, block, axes, count, largest, (tie, tie_steps), None)


def merged(device: Gpu, earlier: Ranked | None, later: Ranked, count: int, largest: bool) -> Ranked:
    """Return the best of two sets of candidates. The later need not be in order."""
    return _keep(device, later[0], [later[0].ndim - 1], count, largest, later[1], earlier)


def _keep(
    device: Gpu,
    block: Block,
    axes: Sequence[int],
    count: int,
    largest: bool,
    ties: Block | tuple[int, Sequence[int]],
    seeds: Ranked | None,
) -> Ranked:
    dtype = device.dtype_of(block)
    others = [axis for axis in range(block.ndim) if axis not in axes]
    tie, tie_steps = ties if isinstance(ties, tuple) else (address(device, ties), strides_of(device, ties))
    strides = [strides_of(device, block), tie_steps]
    kept = loops_over(others, block.shape, strides, keep_order=True)
    reduced = loops_over(axes, block.shape, strides)
    lines, length = launch.positions(kept), launch.positions(reduced)
    seeded = seeds[0].shape[-1] if seeds else 0
    count = min(count, length + seeded)
    along = launch.runs_along(*(loops_over(each, block.shape, strides[:1]) for each in (others, axes)))
    lanes = max(launch.lanes_for(lines, length, along, _LEAST_PER_THREAD), power_of_two(-(-2 * count // _ROOM)))
    sharing = launch.teams(lines, length, lanes, along)
    if isinstance(ties, tuple):  # The splits' candidates should be no more than one split has to go through.
        sharing = sharing.split(min(length // (lanes * _LEAST_PER_THREAD), math.isqrt(length // count)))
    shape = (*(block.shape[axis] for axis in others), sharing.splits * count)
    best = device.empty(shape, dtype), device.empty(shape, INDEX)

    words = [*sharing, not isinstance(ties, tuple), *(address(device, part) for part in seeds or (None, None)), seeded]
    words += [*(address(device, part) for part in best), count, address(device, block), tie, *loop_words(kept, reduced)]
    parameters = [dtype, held(dtype), str(largest).lower(), _ROOM, len(kept), len(reduced)]
    launch_template(device, "KeepBest", parameters, sharing.blocks, words)
    return merged(device, None, best, count, largest) if sharing.splits > 1 else best
