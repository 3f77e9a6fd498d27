"""Choosing the blocks of a pass.

Start from the cells that its inputs and targets come in. Cut through them if a block is too large,
and otherwise join cells, last axis first, until a block reaches its target size or the task's share of memory.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from lazyops.plan import costs
from lazyops.plan.costs import Burden
from lazyops.plan.settings import Settings
from lazyops_scheduler.geometry.grids import Cuts, Grid, Hints, cell_count
from lazyops_scheduler.operators.base import Operator, coarser
from lazyops_scheduler.operators.buffers import Buffer
from lazyops_scheduler.operators.fused import Fused
from lazyops_scheduler.operators.matmul import MatrixProducts
from lazyops_scheduler.operators.read import Load, Read
from lazyops_scheduler.stages import Job

LEAST_TASK_WORK = 2**19
"""Additions that repay the cost of a task."""
_BLOCKS_PER_WORKER = 4
_STRETCH = 4
_LEAST_MAPPED = 2**18
_LEAST_MAPPED_FOLD = 8
_LEAST_ROW = 4096
_LEAST_FOLDED = 64
"""A block should fold many elements into each of its partial results, or merging those costs more than the fold."""


def _coarsest(rank: int, hints: Sequence[Hints]) -> list[Cuts | None]:
    return [functools.reduce(coarser, (hint[axis] for hint in hints), None) for axis in range(rank)]


def _floors(jobs: Sequence[Job]) -> list[Cuts | None]:
    """Return the cells that no block may cut: a target's chunks, or else what a step can only make whole."""
    shape = jobs[0].step.shape
    floors = _coarsest(len(shape), [job.step.grain for job in jobs if not isinstance(job.step, Read)])
    for target in (target for job in jobs for target in job.stored):
        if not isinstance(target, Buffer) and target.grain is not None:
            floors = [Cuts.regular(length, *cell) for length, cell in zip(shape, target.grain, strict=True)]
    return floors


class _Search:
    """Blocks as a number of base cells along each axis."""

    def __init__(self, jobs: Sequence[Job], settings: Settings) -> None:
        self.jobs = jobs
        self.shape = jobs[0].step.shape
        self.floors = _floors(jobs)
        self.compute_alignment = _coarsest(len(self.shape), [job.step.compute_alignment for job in jobs])
        self.grid: list[Cuts] = []
        for length, floor, alignment in zip(
            self.shape, self.floors, _coarsest(len(self.shape), [job.step.alignment for job in jobs]), strict=True
        ):
            if floor is None:
                self.grid.append(alignment or Cuts.regular(length, 1 if settings.block else length))
            else:
                self.grid.append(floor.merged(-(-alignment.widest // floor.widest)) if alignment else floor)

    def burden(self, axis: int | None = None, cuts: Cuts | None = None) -> Burden:
        """Return the burden of a block, with one axis cut otherwise if that is given."""
        return costs.burden(
            self.jobs, tuple([(cuts if at == axis and cuts else own).widest for at, own in enumerate(self.grid)])
        )

    def least(self) -> Burden:
        return costs.burden(self.jobs, tuple([floor.widest if floor else 1 for floor in self.floors]))

    def shrink(self, limit: Burden) -> None:
        floors = [floor or Cuts.regular(length, 1) for floor, length in zip(self.floors, self.shape, strict=True)]
        while not _within(self.burden(), limit):
            axes = [axis for axis, floor in enumerate(floors) if self.grid[axis].widest > floor.widest]
            if not axes:
                return
            axis = min(axes, key=self._turn)
            floor, widest = floors[axis], self.grid[axis].widest
            halved = floor.merged(-(-widest // (2 * floor.widest)))
            self.grid[axis] = halved if halved.widest < widest else floor

    def _turn(self, axis: int) -> tuple[int, int]:
        """Order the axes to cut: leading ones first, to keep rows whole, but in a matrix product the longest side."""
        is_side = isinstance(self.jobs[0].step, MatrixProducts) and axis >= len(self.shape) - 3
        return (2, -self.grid[axis].widest) if is_side else (self.compute_alignment[axis] is not None, axis)

    def widened(self, axis: int, limit: Burden, most: int | None = None) -> int:
        """Return how many cells along an axis can be joined, to a length of `most` at most."""
        base = self.grid[axis]
        low, high = 1, base.cells if most is None else min(base.cells, most // base.widest)
        factor = high
        while high - low > low // 16:
            burden, was_all = self.burden(axis, base.merged(factor)), factor == base.cells
            if _within(burden, limit):
                low = factor
            else:
                # A burden grows at most in proportion to the cells, and often exactly so.
                high = min(
                    factor - 1,
                    *(factor * allowed // max(taken, 1) for allowed, taken in zip(limit, burden, strict=True)),
                )
            factor = high if was_all else max(low + 1, math.isqrt(low * high))
        return low

    def grow(self, limit: Burden, workers: int) -> None:
        rank, base = len(self.shape), list(self.grid)
        reduced = sorted({axis for job in self.jobs for axis in job.step.axes} - {rank - 1}, reverse=True)
        caps: list[tuple[int, int | None]] = (
            [(rank - 1, _LEAST_ROW), *((axis, _LEAST_FOLDED) for axis in reduced)] if reduced else []
        )
        factors = [1] * rank
        for axis, most in [*caps, *((axis, None) for axis in reversed(range(rank)))]:
            self.grid[axis] = base[axis]
            factors[axis] = max(factors[axis], self.widened(axis, limit, most))
            self.grid[axis] = base[axis].merged(factors[axis])
        for axis in range(rank):
            cells, others = self.grid[axis].cells, cell_count(self.grid) // self.grid[axis].cells
            if factors[axis] > 1 and cells > 1:
                # Even out the cells, and make their number one that the threads share equally.
                multiple = workers // math.gcd(workers, others)
                cells = -(-cells // multiple) * multiple if cells * others < _BLOCKS_PER_WORKER * 4 * workers else cells
                self.grid[axis] = base[axis].merged(-(-base[axis].cells // cells))


def _within(burden: Burden, limit: Burden) -> bool:
    return burden.memory <= limit.memory and burden.bulk <= limit.bulk


def _maps_chunks(steps: Sequence[Operator], grid: Sequence[Cuts]) -> bool:
    """Return whether blocks are large uncompressed chunks, which joining would turn from mappings into copies."""
    if any(math.prod(grid[axis].widest for axis in step.axes) < _LEAST_MAPPED_FOLD for step in steps[:1] if step.axes):
        return False
    mapped = [step for step in steps if isinstance(step, Read) and step.reader.chunks and not step.reader.decodes]
    return any(math.prod(cuts.widest for cuts in step.alignment if cuts) >= _LEAST_MAPPED for step in mapped) and (
        math.prod(cuts.widest for cuts in grid) >= _LEAST_MAPPED
        and all(isinstance(step, (Fused, Read, Load)) for step in steps)
    )


def _tiles_every_worker(step: Operator, settings: Settings) -> bool:
    """Return whether a matrix product's tiles keep all workers busy, so that BLAS may as well sum each in one call."""
    return isinstance(step, MatrixProducts) and cell_count(filter(None, step.alignment[-3:-1])) >= settings.workers


def wanted_blocks(work: int, workers: int) -> int:
    """Return how many blocks some work should be cut into for the threads' sake."""
    if workers == 1 or work < 2 * LEAST_TASK_WORK:
        return 1
    return min(
        work // LEAST_TASK_WORK, workers * min(_BLOCKS_PER_WORKER, max(1, work // (LEAST_TASK_WORK * 64 * workers)))
    )


def choose_grid(jobs: Sequence[Job], settings: Settings, elements: int | None = None, stretch: int = _STRETCH) -> Grid:
    """Return the blocks for a pass. They aim for `elements`, by default the block size, and stay within memory.

    They may be `stretch` times as large rather than cut through the alignment.
    """
    shape = jobs[0].step.shape
    target = settings.block if elements is None else elements
    steps = costs.steps_of(job.step for job in jobs)
    wanted = wanted_blocks(costs.work(job.step for job in jobs), settings.workers)
    entire = costs.burden(jobs, shape)
    target = min(target, -(-entire.bulk // wanted))
    if _within(entire, Burden(settings.share, target)):
        return tuple(map(Cuts.whole, shape))

    search = _Search(jobs, settings)
    least = search.least()
    # When fixed costs, such as decoding one chunk, take most of a share, fewer tasks at once beat tiny blocks.
    memory = max(settings.share, min(least.memory * 3 // 2, settings.room))
    natural = max(math.prod(cuts.widest for cuts in step.grain if cuts) for step in steps)
    search.shrink(Burden(memory, max(stretch * target, 2 * natural, least.bulk) if settings.block else entire.bulk))
    if settings.block and _tiles_every_worker(jobs[0].step, settings):
        search.grid[-1] = search.grid[-1].merged(search.widened(len(shape) - 1, Burden(memory, 4 * settings.block)))
    if settings.block and not _maps_chunks(steps, search.grid):
        search.grow(Burden(memory, max(target, search.burden().bulk)), settings.workers if wanted > 1 else 1)
    return tuple(search.grid)
