"""What a tree of steps costs: memory for a block of given extents, and work over a whole grid."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lazyops_scheduler.geometry.flat import unravel
from lazyops_scheduler.geometry.grids import Extents, Grid, Region, cell_count, cell_region, volume
from lazyops_scheduler.operators.base import Operator, visits
from lazyops_scheduler.operators.buffers import Buffer
from lazyops_scheduler.stages import Job, Target
from lazyops_scheduler.storage import MemoryWriter

_GOLDEN = (math.sqrt(5) - 1) / 2


class Burden(NamedTuple):
    """What one block asks of a task."""

    memory: int
    bulk: int
    """The most elements that any step goes through at once."""


def steps_of(roots: Iterable[Operator]) -> list[Operator]:
    """Return every step under the roots, once each."""
    found = dict.fromkeys(roots)
    pending = list(found)
    while pending:
        for step in pending.pop().inputs:
            if step not in found:
                found[step] = None
                pending.append(step)
    return list(found)


def _step_burden(step: Operator, block: Extents, in_place: bool = False) -> Burden:
    if 0 in block:
        return Burden(0, 0)
    below = [_step_burden(step.inputs[position], pulled) for position, pulled in step.pulls(block)]
    held = [burden.memory for burden in below]
    memory = max(held, default=0) if step.one_input_at_a_time else sum(held)
    own = step.scratch_in_place(block) if in_place else step.scratch(block)
    return Burden(own + memory, max([step.bulk(block), *(burden.bulk for burden in below)]))


def _offers_memory(target: Target) -> bool:
    return target.place == "memory" if isinstance(target, Buffer) else isinstance(target, MemoryWriter)


def _write_bytes(target: Target, block: Extents) -> int:
    block = (*block, *target.shape[len(block) :])
    if isinstance(target, Buffer):
        return 0 if target.place == "memory" else math.prod(block) * target.dtype.itemsize
    return target.footprint(block)


def burden(jobs: Sequence[Job], block: Extents, buffered: bool = False) -> Burden:
    """Return what one block of a pass needs at most. Everything that it touches is counted as held at once."""
    memory = bulk = 0
    for job in jobs:
        own = _step_burden(job.step, block, not buffered and all(map(_offers_memory, job.stored)))
        memory += (
            job.step.state_bytes(block)
            + own.memory
            + max((_write_bytes(target, block) for target in job.stored), default=0)
        )
        if buffered:
            memory += sum(math.prod(block) * target.dtype.itemsize for target in job.stored)
        bulk = max(bulk, own.bulk)
    return Burden(memory, bulk)


def work(roots: Iterable[Operator]) -> int:
    """Return the additions that computing each step once would take."""
    steps = steps_of(roots)
    # Only as much is read of a leaf as some other step goes through.
    most = max((step.bulk(step.shape) for step in steps if step.inputs), default=None)
    return sum(
        int(step.cost * (math.prod(step.shape) if step.inputs or most is None else min(math.prod(step.shape), most)))
        for step in steps
    )


def sample(grid: Grid, most: int) -> tuple[list[Region], float]:
    """Return the regions of up to `most` cells spread over a grid, and how many cells each stands for."""
    count, counts = cell_count(grid), [cuts.cells for cuts in grid]
    # Even steps would keep landing on the same column of the grid.
    numbers = range(count) if count <= most else [int((0.5 + index * _GOLDEN) % 1 * count) for index in range(most)]
    return [cell_region(grid, unravel(number, counts)) for number in numbers], count / len(numbers)


class Traffic(NamedTuple):
    """Estimates, for each step under a pass, of its use over the whole grid."""

    asked: Counter[Operator]
    paid: Counter[Operator]
    largest: dict[Operator, Region]


def traffic(roots: Sequence[Operator], grid: Grid, samples: int) -> Traffic:
    """Return how many elements of each step a pass asks for, and how many are computed to serve them."""
    result = Traffic(Counter(), Counter(), {})
    regions, weight = sample(grid, samples)
    for region in regions:
        for step, part in visits(roots, region):
            result.asked[step] += int(volume(part) * weight)
            result.paid[step] += int(step.paid(part) * weight)
            if step not in result.largest or volume(part) > volume(result.largest[step]):
                result.largest[step] = part
    return result
