"""Turning steps into passes: choosing blocks, and storing whatever those blocks would compute many times over."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lazyops.ir.errors import MemoryBudgetError
from lazyops.plan import costs
from lazyops.plan.blocks import choose_grid
from lazyops.plan.exchanges import halfway
from lazyops.plan.settings import Settings
from lazyops_scheduler.geometry.grids import Cuts, Extents, Grid, cell_count, extents, regular_grid, whole
from lazyops_scheduler.operators.assemble import Assembled
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.buffers import Buffer
from lazyops_scheduler.operators.calls import BlockCall, GufuncCall
from lazyops_scheduler.operators.fused import Fused
from lazyops_scheduler.operators.read import Load, Read
from lazyops_scheduler.operators.reduce import Folded
from lazyops_scheduler.operators.reshape import Reshaped
from lazyops_scheduler.program import DType
from lazyops_scheduler.stages import Job, Pass, Target
from lazyops_scheduler.storage import Writer

MOST_CHUNKS = 10**8
"""No pass may have more blocks, and no array that is computed more chunks."""

_MOST_REPEATS = 2.5
_MOST_PAGE_WASTE = 4
_STORING_COST = 8
"""Additions that storing an element and loading it again are worth."""
_TASKS_PER_WORKER = 64
_LEAST_TASKS_PER_WORKER = 4
_WORK_PER_TASK = 2**25
"""Additions beside which the wait between two tasks hardly counts."""
_WORK_PER_REMOTE_TASK = 2**27
_LONGEST_SWEEP = 64
_SAMPLES = 16
_MOST_HALVINGS = 6


def refuse_too_many(what: str, count: int) -> None:
    """Raise if a plan would be past the limit on chunks."""
    if count > MOST_CHUNKS:
        raise MemoryBudgetError(
            f"{what} has {count:,} chunks, and a plan may have at most {MOST_CHUNKS:,} chunks or tasks. "
            "Use larger chunks, or compute a part at a time."
        )


class Stager:
    """Collects the passes of one plan."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.passes: list[Pass] = []
        self._loads: dict[Operator, Load] = {}

    def stored(self, step: Operator) -> Load:
        """Give a step a pass of its own, and return the step that reads what that stores."""
        if step not in self._loads:
            (self._loads[step],) = self.stored_all(step, [(step.shape, step.dtype)])
        return self._loads[step]

    def stored_all(self, step: Operator, results: Sequence[tuple[Extents, DType]]) -> list[Load]:
        """Do the same for a step that makes several arrays."""
        buffers = [Buffer(shape, dtype) for shape, dtype in results]
        self.fill(step, buffers)
        return list(map(self.load, buffers))

    def load(self, buffer: Buffer) -> Load:
        """Return the step that reads a buffer. Where Dask moves its chunks, blocks had better follow them."""
        follows = not (self.settings.local and self.settings.block)
        return Load(buffer, alignment=buffer.grid if follows and buffer.grid else None)

    def fill(self, step: Operator, targets: Sequence[Target]) -> None:
        """Add a pass that stores a step. A fold is cut along its reduced axes too, if that keeps more threads busy."""
        self.add(
            [
                Job(
                    step.inputs[0] if isinstance(step, Folded) and isinstance(targets[0], Buffer) else step,
                    tuple(targets),
                )
            ]
        )

    def add(self, jobs: Sequence[Job]) -> None:
        """Add a pass."""
        self.commit(self.draft(jobs))

    def draft(self, jobs: Sequence[Job], grid: Grid | None = None) -> Pass:
        """Return the pass that some jobs would make, without adding it."""
        one = Pass(jobs, choose_grid(jobs, self.settings) if grid is None else grid)
        refuse_too_many(f"{jobs[0].step.label} over shape {jobs[0].step.shape}", cell_count(one.grid))
        if len(one.slots) == 1 and isinstance(one.slots[0].target, Writer) and one.slots[0].target.grain:
            one = self._assembling(one)
        self._cut_into_tasks(one)
        return one

    def _assembling(self, one: Pass) -> Pass:
        """Return a pass that makes each of its target's chunks in parts, if a whole one takes too much at once."""
        ((step, targets),), needed = one.jobs, task_bytes(one)
        block = list(block_of(one.grid))
        best = one
        for _ in range(_MOST_HALVINGS if needed > self.settings.share and step.inputs else 0):
            # Cutting through the alignment repeats work, so it is only for what would not run at all.
            least = [
                cuts.widest if cuts else 1
                for cuts in (step.compute_alignment if needed > self.settings.room else step.alignment)
            ]
            axis = next(
                (axis for axis, length in enumerate(block) if -(-length // 2) >= least[axis] and length > 1), None
            )
            if axis is None:
                break
            block[axis] = -(-block[axis] // 2)
            parted = Pass([Job(Assembled(step, regular_grid(step.shape, block)), targets)], one.grid)
            if (taken := task_bytes(parted)) < 0.9 * needed:
                best, needed = parted, taken
            if needed <= self.settings.share:
                break
        return best

    def fits(self, one: Pass) -> bool:
        """Return whether a pass fits the budget with every thread at work."""
        return task_bytes(one) * min(one.tasks, self.settings.threads) + partial_bytes(one) <= self.settings.room

    def commit(self, one: Pass) -> None:
        """Add a drafted pass, after passes for whatever it should not compute itself."""
        roots = [job.step for job in one.jobs]
        if (cell_count(one.grid) > 1 or isinstance(roots[0], Assembled)) and (loads := self._store_repeated(one)):
            # The blocks were sized for computing what is now only loaded.
            one = self._drafted_again(one)
            largest = costs.traffic([job.step for job in one.jobs], one.grid, _SAMPLES).largest
            for load in filter(largest.__contains__, loads):
                load.buffer.tile = extents(largest[load])
        if task_bytes(one) > self.settings.room and self._store_inputs([job.step for job in one.jobs]):
            one = self._drafted_again(one)
        for job in one.jobs:
            for target in job.targets:
                if isinstance(target, Buffer):
                    target.device = job.step.device
        for slot in one.slots:
            if isinstance(slot.target, Buffer):
                kept = [cuts for axis, cuts in enumerate(one.grid) if axis not in slot.axes]
                slot.target.grid = (*kept, *map(Cuts.whole, slot.target.shape[len(kept) :]))
        self.passes.append(one)

    def _drafted_again(self, one: Pass) -> Pass:
        jobs = [Job(step.inputs[0] if isinstance(step, Assembled) else step, to) for step, to in one.jobs]
        # The steps' alignment still comes from what is now stored, so it is not worth larger blocks.
        return self.draft(jobs, choose_grid(jobs, self.settings, stretch=1))

    def _store_repeated(self, one: Pass) -> list[Load]:
        """Store the steps that a pass would compute many times over. Return the loads that no other pass reads."""
        roots, grid = [job.step for job in one.jobs], one.grid
        steps = costs.steps_of(roots)
        if all(step in roots or not (step.inputs or any(step.grain)) for step in steps):
            return []
        used = costs.traffic(
            roots, grid, 2 if all(isinstance(step, (Fused, Read, Load)) for step in steps) else _SAMPLES
        )
        pending, seen, loads = list(roots), set(roots), []
        while pending:
            parent = pending.pop()
            for position, step in enumerate(parent.inputs):
                if self._is_wasted(step, used):
                    parent.inputs[position] = load = self._exchanged(step, one)
                    if load.buffer.tile is None:
                        load.buffer.tile = extents(used.largest[step])
                        loads.append(load)
                elif step not in seen:
                    seen.add(step)
                    pending.append(step)
        return loads

    def _exchanged(self, step: Operator, reader: Pass) -> Load:
        """Store a step for a pass that reads it, by way of blocks of another shape if that helps."""
        buffer = Buffer(step.shape, step.dtype)
        if step in self._loads or buffer.nbytes <= self.settings.room or self.settings.may_hold(buffer):
            return self.stored(step)
        grid = choose_grid(reader.jobs, self.settings, stretch=1)
        read = extents(
            costs.traffic([job.step for job in reader.jobs], grid, _SAMPLES).largest.get(step, whole(step.shape))
        )
        copies = not isinstance(step, Read) or step.reader.decodes
        written = block_of(choose_grid([Job(step, (buffer,))], self.settings))
        if (block := halfway(written, read, step.dtype.itemsize, copies)) is None:
            return self.stored(step)
        source = step
        if copies:
            source = self.stored(step)
            source.buffer.tile = block
        self.commit(self.draft([Job(source, (buffer,))], regular_grid(step.shape, block)))
        self._loads[step] = self.load(buffer)
        return self._loads[step]

    def _is_wasted(self, step: Operator, used: costs.Traffic) -> bool:
        size, paid = math.prod(step.shape), used.paid[step]
        if paid <= _MOST_REPEATS * size or step.folds or isinstance(step, GufuncCall):
            return False
        if isinstance(step, Reshaped) and paid <= _MOST_REPEATS * used.asked[step]:
            return False  # It only passes on what is asked for, so storing its input does as well.
        if isinstance(step, Read) and not step.reader.decodes:
            return paid > _MOST_PAGE_WASTE * max(used.asked[step], size, self.settings.block)
        saved = costs.work([step]) * (paid / size - 1)
        storable = bool(step.inputs) or isinstance(step, Read) or any(step.grain)
        return storable and saved > _STORING_COST * size + 2 * self.settings.block

    def _store_inputs(self, roots: Sequence[Operator]) -> bool:
        """Store what a pass pulls from, so that it no longer has to hold their scratch beside its own."""
        changed = False
        for parent in roots:
            for position, step in enumerate(parent.inputs):
                if step.folds or isinstance(step, (GufuncCall, Reshaped)):
                    changed |= self._store_inputs([step])
                elif step.inputs or (isinstance(step, Read) and step.reader.decodes):
                    parent.inputs[position] = self.stored(step)
                    changed = True
        return changed

    def _tasks_per_worker(self, roots: Sequence[Operator]) -> int:
        """Return few for light work, unless users' functions or storage may take any time."""
        if any(
            isinstance(step, GufuncCall | BlockCall) or (isinstance(step, Read) and step.reader.decodes)
            for step in costs.steps_of(roots)
        ):
            return _TASKS_PER_WORKER
        least = _WORK_PER_TASK if self.settings.local else _WORK_PER_REMOTE_TASK
        worth = costs.work(roots) // (least * self.settings.workers)
        return min(max(worth, _LEAST_TASKS_PER_WORKER), _TASKS_PER_WORKER)

    def _cut_into_tasks(self, one: Pass) -> None:
        settings = self.settings
        # Dask brings all of a task's chunks together before it starts, so such a task takes one block.
        chunked = any(
            isinstance(step, Load) and step.buffer.nbytes > settings.share // 4 and settings.may_hold(step.buffer)
            for step in costs.steps_of(job.step for job in one.jobs)
        )
        each = self._tasks_per_worker([job.step for job in one.jobs])
        if one.inner_cells > 1:
            states = one.outer_cells * sum(job.step.state_bytes(block_of(one.grid)) for job in one.jobs)
            small = states * 64 < math.prod(block_of(one.grid)) * one.outer_cells
            # Each task allocates a set of partial results, which light work does not repay if they are large.
            per_worker = min(each, 8) if small else 1 if each < _TASKS_PER_WORKER else 2
            wanted = -(-settings.workers * per_worker // one.outer_cells)
            if one.outer_cells < 4 * settings.workers and settings.workers > 1:
                one.spans = max(wanted, min(one.inner_cells // _LONGEST_SWEEP, _TASKS_PER_WORKER * settings.workers))
            affordable = max(
                settings.room * (settings.processes or 1) // 8 // max(states, 1),
                -(-settings.workers // one.outer_cells),
            )
            one.spans = (
                one.inner_cells if chunked or not settings.block else min(one.spans, affordable, one.inner_cells)
            )
        to_dask = any(isinstance(slot.target, Buffer) and settings.may_hold(slot.target) for slot in one.slots)
        if settings.block and not (chunked or to_dask) and all(map(one.completes, one.slots)):
            one.runs = min(one.outer_cells, each * settings.workers)


def block_of(grid: Grid) -> Extents:
    """Return the extents of a grid's largest block."""
    return tuple([cuts.widest for cuts in grid])


def task_bytes(one: Pass) -> int:
    """Return the most memory that one task of a pass holds."""
    return costs.burden(one.jobs, block_of(one.grid), one.buffered).memory


def partial_bytes(one: Pass) -> int:
    """Return the bytes of the partial reductions that a pass hands to Dask, all of which may be held at once."""
    if all(map(one.completes, one.slots)):
        return 0
    return one.tasks * sum(job.step.state_bytes(block_of(one.grid)) for job in one.jobs)
