"""Lowering a sort: sorted runs, then as many levels of merging as cost least."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from lazyops.ir.node import Node
from lazyops.ir.view import ViewAxis, ViewParams
from lazyops.plan import memory
from lazyops.plan.cost_model import ADDITION, wanted_blocks
from lazyops.plan.lowering.fusion import unwrapped, viewed
from lazyops.plan.lowering.job_list import JobList
from lazyops.plan.outline import Job
from lazyops.primitives.scan import scanned
from lazyops_scheduler.geometry.grids import Cuts, Extents
from lazyops_scheduler.operators.arange import Arange
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.movement.reshape import Reshaped
from lazyops_scheduler.operators.ordering.extremes import Best, Candidates
from lazyops_scheduler.operators.ordering.sort import Level, Merged, Runs, SampleCounts

_LEAST_GAP = 4
"""Samples are sorted in their turn, so they have to be far fewer than the elements."""
_LEAST_RUN = 16
_COMPILED_BYTES = 96
"""The compiled order takes more memory than NumPy's, so it is used where a task has this for each element of a run."""
_MANY_LINES, _SHORT_LINE = 64, 4096
"""Runs are merged a line at a time, in Python. So many lines that are this short are sorted whole instead."""
_BLOCK_PER_CANDIDATE = 8
"""Merging the candidates of two blocks takes several times their memory."""
_LEAST_FOLDED = 1024
_RUN_BITS = 3
"""With several levels, a run's length has only this many significant bits. Then the samples of each merge can in their
turn be halved into runs, which never straddle two merges."""
_READ_COST = 4_000
"""How many elements can be sorted and stored in the time that it takes to fetch one slice of a spilled run."""
_READS_PER_BLOCK = 8
"""What looking up a block's slices, and writing it, are worth in such reads."""
_READS_PER_LEVEL = 400
"""What planning and starting the stages of one level are worth in such reads."""


def sort(node: Node, inputs: Sequence[Operator], job_list: JobList) -> Operator:
    """Return a stable sort along the last axis, or the positions that sort it."""
    return _sort_segments(inputs, Cuts.whole(node.extents[-1]), node.params.positions, job_list)


def sort_by(node: Node, inputs: Sequence[Operator], job_list: JobList) -> Operator:
    """Return one array in the order that stably sorts another along the last axis."""
    return _sort_segments(inputs, Cuts.whole(node.extents[-1]), True, job_list)


def extremes(node: Node, inputs: Sequence[Operator], job_list: JobList) -> Operator:
    """Return one end of a sort: by a fold if its candidates are few beside a block, and else by sorting."""
    (operand,), (axes, count, largest, descending, positions) = inputs, node.params
    if count * _BLOCK_PER_CANDIDATE <= max(_longest_run(operand, job_list), _LEAST_FOLDED):
        fold = Best(count, largest, descending, positions, operand.dtype, job_list.engine_for(operand))
        return job_list.folded(Candidates(operand, axes, fold))
    order = [*(axis for axis in range(len(operand.shape)) if axis not in axes), *axes]
    moved = viewed(operand, ViewParams((0,) * len(order), tuple(ViewAxis(at, 1, operand.shape[at]) for at in order)))
    lines: Operator = unwrapped(moved)
    if len(axes) > 1:
        lines = Reshaped(lines, (*moved.shape[: -len(axes)], math.prod(moved.shape[-len(axes) :])))
    length = lines.shape[-1]
    carried = [_along_lines(Arange(length, 0, lines.device), lines.shape)] if positions else []
    # A descending sort is the reverse of the ascending sort of the reversed line.
    inputs = [_strided_slice(each, length - 1, -1, length) if descending else each for each in (lines, *carried)]
    result = _sort_segments(inputs, Cuts.whole(length), positions, job_list)
    first = length - count if largest else 0
    return (
        _strided_slice(result, first + count - 1, -1, count) if descending else _strided_slice(result, first, 1, count)
    )


def _along_lines(vector: Operator, shape: Extents) -> Operator:
    """Return a vector broadcast to every line of a shape."""
    axes = (*(ViewAxis(None, 0, length) for length in shape[:-1]), ViewAxis(0, 1, shape[-1]))
    return viewed(vector, ViewParams((0,), axes))


def _strided_slice(operand: Operator, start: int, step: int, count: int) -> Operator:
    """Return evenly spaced positions along the last axis."""
    lines = ViewParams.identity(operand.shape[:-1])
    return viewed(operand, ViewParams((*lines.starts, start), (*lines.axes, ViewAxis(len(lines.axes), step, count))))


def fan_in(runs: int, block: int) -> int:
    """Return how many runs each level should merge into one, if it does so `block` elements at a time.

    A block reads a slice of each run that it merges, so the reads of a single level grow with the square of the runs.
    More levels make fewer reads, but each sorts and stores all the elements again. With several levels the answer is a
    power of two.
    """

    def cost(width: int, levels: int) -> int:
        return levels * (runs * (block + (width + _READS_PER_BLOCK) * _READ_COST) + _READS_PER_LEVEL * _READ_COST)

    doublings = (runs - 1).bit_length()
    choices = [(runs, 1), *((2**bits, -(-doublings // bits)) for bits in range(1, doublings))]
    return min(choices, key=lambda choice: cost(*choice))[0]


def _longest_run(operand: Operator, job_list: JobList) -> int:
    length, settings, alignment = operand.shape[-1], job_list.settings, operand.alignment[-1]
    longest = job_list.piece_elements(operand) or (alignment.widest if alignment else length)
    if settings.block and math.prod(operand.shape[:-1]) < settings.workers:
        shared_out = -(-length // wanted_blocks(length * Runs.cost * ADDITION, settings))
        longest = max(longest // 8, min(longest, shared_out))
    is_many = math.prod(operand.shape[:-1]) >= _MANY_LINES
    return max(longest, _SHORT_LINE if is_many and length <= _SHORT_LINE else _LEAST_RUN)


def _fitting_run(inputs: Sequence[Operator], segments: Cuts, carries: bool, job_list: JobList) -> int:
    """Return the length of a run: a piece, or a part of one if what it carries and pulls would not fit the budget."""
    longest = _longest_run(inputs[0], job_list)
    if min(longest, segments.widest) <= _SHORT_LINE:
        return longest
    for length in (longest, longest // 2, longest // 4):
        runs = Runs(inputs, Cuts.regular(segments.length, length), True, carries, "interpreter")
        block = (*[1] * (len(runs.shape) - 1), min(length, segments.widest))
        written = block[-1] * sum(dtype.itemsize for dtype in runs.dtypes)
        if memory.block_cost(Job(runs, ()), block, job_list.placements).memory + written <= job_list.settings.room:
            return length
    return longest


def _first_level(segments: Cuts, longest: int) -> Level:
    """Return the runs that are sorted first, how many of them a merge takes, and how they are sampled."""
    count = -(-segments.widest // longest)
    width, block = fan_in(count, longest), longest
    if segments.cells > 1:
        block = segments.step >> (count - 1).bit_length()
        width = fan_in(segments.step // block, block)
    elif width < count:
        dropped = longest.bit_length() - _RUN_BITS
        block = longest >> dropped << dropped
    # Each end of a block is uncertain by one gap for every run. Keep the two under a quarter of the block.
    gap = 1 << (max(block // (8 * width), _LEAST_GAP).bit_length() - 1)
    if segments.cells > 1 or width < count:
        gap = math.gcd(gap, block)
        return Level(Cuts.regular(segments.length, block), width, gap, block)
    # Rounding down alone could leave a scrap over, which would cost every merge as much as a whole run.
    runs = Cuts.regular(segments.length, max(block // gap, -(-segments.length // (count * gap))) * gap)
    return Level(runs, runs.cells, gap, runs.step)


def _sort_segments(inputs: Sequence[Operator], segments: Cuts, carries: bool, job_list: JobList) -> Operator:
    """Return each segment sorted by itself, or if the values carry anything then that, as `Runs` defines it."""
    longest, engine = _fitting_run(inputs, segments, carries, job_list), job_list.engine_for(inputs[0])
    if min(longest, segments.widest) * _COMPILED_BYTES > job_list.settings.share:
        engine = "interpreter"
    if segments.widest <= longest:
        return Runs(inputs, segments, not carries, carries, engine)
    level = _first_level(segments, longest)
    runs: Runs | Merged = Runs(inputs, level.runs, True, carries, engine)
    while (left := -(-segments.widest // level.runs.step)) > level.fan_in:
        runs = Merged(_merge_inputs(runs, level, job_list), level, True, engine)
        level = level._replace(runs=level.merged)
    level = level._replace(fan_in=left)
    return Merged(_merge_inputs(runs, level, job_list), level, not carries, engine)


def _merge_inputs(runs: Runs | Merged, level: Level, job_list: JobList) -> list[Operator]:
    """Store sorted runs, and what tells a block of their merge which slices of them it needs."""
    stored = functools.partial(
        job_list.stored, reason="it tells each block of a merge which slices of the runs it needs"
    )
    shapes = [(runs.shape, dtype) for dtype in runs.dtypes]
    values, *carried = job_list.stored_all(runs, shapes, "each block of a merge takes a slice of every sorted run")
    count = runs.shape[-1] // level.gap
    samples = stored(_strided_slice(values, level.gap - 1, level.gap, count))
    by_merge = Cuts.regular(count, level.fan_in * level.samples_per_run)
    order = stored(_sort_segments([samples], by_merge, True, job_list))
    counts = stored(SampleCounts(order, level))
    return [values, order, stored(scanned(counts, "sum", len(runs.shape) - 1, job_list)), *carried]
