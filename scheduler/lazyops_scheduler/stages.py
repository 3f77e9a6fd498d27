"""The plain data that the planner hands over: stages, and the order in which they run."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from lazyops_scheduler.geometry.flat import exact_boxes, unravel
from lazyops_scheduler.geometry.grids import Cell, Cuts, Grid, Region, cell_count, cell_region, volume
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.buffers import Buffer
from lazyops_scheduler.operators.folds import Fold
from lazyops_scheduler.storage.base import Writer

Target = Buffer | Writer
_FEW_BLOCKS = 4


def _covered(cuts: Cuts, cells: range) -> range:
    return range(cuts.span(cells[0]).start, cuts.span(cells[-1]).stop)


class Job(NamedTuple):
    """A step, and where each of its arrays and then each of its reductions goes."""

    step: Operator
    targets: tuple[Target, ...]

    @property
    def stored(self) -> tuple[Target, ...]:
        return self.targets[: len(self.targets) - len(self.step.folds)]


class Slot(NamedTuple):
    """One result of a pass. `fold` is None if it is stored block by block."""

    target: Target
    fold: Fold | None
    axes: tuple[int, ...]


@dataclass(eq=False)
class Pass:
    """Jobs that go together through the blocks of one grid.

    Blocks are numbered with the `inner` axes, which every reduction folds, varying fastest. A task takes either one of
    `runs` equal shares of the other axes' cells in full, or one of `spans` parts of one such cell.
    """

    jobs: Sequence[Job]
    grid: Grid
    runs: int | None = None
    """None for as many as there are cells."""
    spans: int = 1
    buffered: bool = False
    """Whether a block's results must all be computed before any is stored, because they overwrite its inputs."""

    @cached_property
    def slots(self) -> list[Slot]:
        return [
            Slot(target, fold, job.step.axes if fold else ())
            for job in self.jobs
            for target, fold in zip(job.targets, [*[None] * len(job.stored), *job.step.folds], strict=True)
        ]

    @cached_property
    def inner(self) -> tuple[int, ...]:
        reduced = [set(job.step.axes) for job in self.jobs if job.step.folds]
        return tuple(sorted(set.intersection(*reduced))) if reduced else ()

    @cached_property
    def _order(self) -> list[int]:
        return [axis for axis in range(len(self.grid)) if axis not in self.inner] + list(self.inner)

    @cached_property
    def inner_cells(self) -> int:
        return math.prod(self.grid[axis].cells for axis in self.inner)

    @cached_property
    def outer_cells(self) -> int:
        return cell_count(self.grid) // self.inner_cells

    @property
    def tasks(self) -> int:
        return (self.runs or self.outer_cells) * self.spans

    def completes(self, slot: Slot) -> bool:
        """Return whether each task finishes its part of a result, so that nothing is left to combine."""
        return slot.fold is None or (
            self.spans == 1 and all(axis in self.inner or self.grid[axis].cells == 1 for axis in slot.axes)
        )

    def cell(self, number: int) -> Cell:
        """Return the cell of a block."""
        ordered = unravel(number, [self.grid[axis].cells for axis in self._order])
        return tuple([index for _, index in sorted(zip(self._order, ordered, strict=True))])

    def sweeps(self, task: int) -> Iterator[range]:
        """Yield the numbers of a task's blocks, as one range for each cell of the outer axes."""
        group, span = divmod(task, self.spans)
        first, stop = (self.inner_cells * edge // self.spans for edge in (span, span + 1))
        runs = self.runs or self.outer_cells
        for outer in range(self.outer_cells * group // runs, self.outer_cells * (group + 1) // runs):
            yield range(outer * self.inner_cells + first, outer * self.inner_cells + stop)

    def regions(self, numbers: Iterable[int]) -> Iterator[Region]:
        """Yield the regions of blocks, leaving out empty ones."""
        return filter(volume, (cell_region(self.grid, self.cell(number)) for number in numbers))

    def outlines(self, task: int) -> Iterable[Region]:
        """Return a few regions that together are a task's blocks, however many those are."""
        sweeps = list(self.sweeps(task))
        first, stop = sweeps[0].start, sweeps[-1].stop
        if stop - first <= _FEW_BLOCKS:
            return self.regions(range(first, stop))
        boxes = exact_boxes(range(first, stop), tuple([self.grid[axis].cells for axis in self._order]))
        cells = ([span for _, span in sorted(zip(self._order, box, strict=True))] for box in boxes)
        return filter(volume, (tuple(map(_covered, self.grid, box)) for box in cells))

    def target_cell(self, slot: Slot, cell: Cell) -> Cell:
        """Return the cell of a result to which a block contributes."""
        kept = tuple([index for axis, index in enumerate(cell) if axis not in slot.axes])
        return kept + (0,) * (len(slot.target.shape) - len(kept))


@dataclass(eq=False)
class Stage:
    """What runs between two barriers: one pass cut into tasks, or many one-task passes shared out among tasks."""

    label: str
    """A few words that also name the stage's tasks."""
    description: str
    groups: Sequence[Sequence[Pass]]
    """A single pass, or for each task the passes that it runs."""
    reads: Sequence[Buffer] = ()
    frees: list[Buffer] = field(default_factory=list)
    """The buffers that no later stage reads."""
    lanes: int | None = None
    """How many tasks may run at once in one process, if fewer than there are threads."""
    uses_blas: bool = False
    task_bytes: int = 0
    """The most memory that one task holds."""
    headroom: int | None = None
    """What the run may add to this process before freed memory must be given back. None if that cannot matter."""
    before_block: Callable[[], None] | None = None
    """Set by a run in this process, to look after that."""
    annotations: dict[str, Any] | None = None
    """What `dask.annotate` asked for its operations."""

    @property
    def passes(self) -> list[Pass]:
        return [one for group in self.groups for one in group]

    @property
    def tasks(self) -> int:
        return len(self.groups) if len(self.groups) > 1 else self.groups[0][0].tasks

    def share(self, task: int) -> tuple[Sequence[Pass], int]:
        """Return the passes that a task runs, and which task of theirs it is."""
        return (self.groups[task], 0) if len(self.groups) > 1 else (self.groups[0], task)


class Delivery(NamedTuple):
    """A result that workers hand to the client, because only the client can write its target."""

    buffer: Buffer
    writer: Writer
    last: bool
    """Whether to write only once everything has arrived, because the run also reads the target."""


@dataclass
class Schedule:
    """Stages in rounds. A round starts when the one before is over for good, so a retry never goes back past it."""

    rounds: list[list[Stage]]
    deliveries: list[Delivery]

    @property
    def stages(self) -> list[Stage]:
        return [stage for stages in self.rounds for stage in stages]
