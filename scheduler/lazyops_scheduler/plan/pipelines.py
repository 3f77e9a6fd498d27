"""Pipelines: sinks that go through the blocks of one sweep together, and the tasks that share those blocks out."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import NamedTuple

from lazyops_scheduler.buffers import Buffer
from lazyops_scheduler.geometry.flat import unravel
from lazyops_scheduler.geometry.grids import Cell, Cuts, Extents, Grid, Region, cell_count, cell_region
from lazyops_scheduler.operators.base import Operator, operators_under
from lazyops_scheduler.operators.read import Load, Read
from lazyops_scheduler.storage.base import Reader, Writer

Target = Buffer | Writer
Cells = tuple[range, ...]
"""A box of a grid's cells, as a range of their indices along each axis."""


class Link(NamedTuple):
    """Where a sink lies along one axis of a sweep.

    Position p of the sink's `axis` is at `start + step * p`. With no `axis`, all of the sink is at `start`.
    """

    axis: int | None
    start: int = 0
    step: int = 1


@dataclass(frozen=True, eq=False)
class Sink:
    """An operator, where its results go, and the cells in which they are made.

    A cell is made in the block of the sweep that holds its first position.
    """

    operator: Operator
    targets: tuple[Target, ...]
    """One for each of the operator's arrays, and then one for each of its folds."""
    grid: Grid
    links: tuple[Link, ...]
    """One for each axis of the sweep."""

    @property
    def arrays(self) -> tuple[Target, ...]:
        return self.targets[: len(self.targets) - len(self.operator.folds)]

    @property
    def folded(self) -> tuple[Target, ...]:
        return self.targets[len(self.targets) - len(self.operator.folds) :]

    def cells(self, box: Region) -> Cells | None:
        """Return the cells that are made within a box of the sweep, or None if there are none."""
        found = [range(cuts.cells) for cuts in self.grid]
        for (axis, start, step), span in zip(self.links, box, strict=True):
            if axis is None:
                if start not in span:
                    return None
                continue
            cuts = self.grid[axis]
            found[axis] = range(
                _starting_before(cuts, -((start - span.start) // step)),
                _starting_before(cuts, -((start - span.stop) // step)),
            )
            if not found[axis]:
                return None
        return tuple(found)

    def covering(self, cells: Cells) -> Region:
        """Return the region of the operator that some cells make up."""
        return tuple(map(_covering, self.grid, cells))

    def completes(self, cells: Cells) -> bool:
        """Return whether some cells leave no fold unfinished."""
        return all(len(cells[axis]) == self.grid[axis].cells for axis in self.operator.axes if self.operator.folds)

    def kept(self, along: Sequence[object]) -> tuple[int, ...]:
        """Return the axes that a fold's result has, given something with an entry for each axis."""
        return tuple([axis for axis in range(len(along)) if axis not in self.operator.axes])

    def chunks(self, target: Target, cells: Cells) -> Iterator[Cell]:
        """Yield the chunks of a target to which some cells contribute."""
        own = cells if target in self.arrays else [cells[axis] for axis in self.kept(cells)]
        return itertools.product(*own, *[(0,)] * (len(target.shape) - len(own)))

    def target_grid(self, target: Target) -> Grid:
        """Return the chunks in which a target is written. Axes beyond the operator's own are whole."""
        own = self.grid if target in self.arrays else [self.grid[axis] for axis in self.kept(self.grid)]
        return (*own, *map(Cuts.whole, target.shape[len(own) :]))


def _starting_before(cuts: Cuts, position: int) -> int:
    """Return how many cells start before a position."""
    if position <= 0:
        return 0
    return cuts.cells if position >= cuts.length else cuts.locate(position - 1) + 1


def _covering(cuts: Cuts, cells: range) -> range:
    return cuts.covering(cells[0], cells[-1])


@dataclass(frozen=True, eq=False)
class Pipeline:
    """Sinks that take their turns in each block of a sweep. A sink may read what an earlier one made of the block."""

    sinks: tuple[Sink, ...]
    blocks: Grid
    shares: Grid
    """Cuts of the blocks' indices: each of its cells is the box of blocks that one task takes."""
    order: tuple[int, ...]
    """The axes as a task walks them, the slowest first."""
    cached: Mapping[Reader, Extents] = field(default_factory=dict)
    """The sources whose chunks a task keeps from one use to the next, each with the extents of those chunks."""
    cache_bytes: int = 0
    released_bytes: int = 0
    """What the cache lets go of before a block's function is called, to make room for that function's temporaries."""
    crew: Extents = ()
    """Along each axis, how many neighbouring tasks run at once in one process and decode their common chunks once."""
    common_bytes: int = 0
    """Each task's part of what its crew holds of those chunks."""
    fan_in: int = 16
    """The most states that one task combines. As long as it is a power of two, the bits do not depend on it."""
    merges_in_turn: bool = False
    """Whether a task starts only after the states of finished tasks are merged, so that few are held at once."""
    ahead_bytes: int = 0
    """What a task may hold of the reads that it asks for ahead, and of the writes that it leaves behind."""
    buffered: bool = False
    """Whether a block's results must all be computed before any is stored, because they overwrite its inputs."""
    seconds: float = 0
    """An estimate of its work on one thread."""
    decoded: float = 0
    """An estimate of the bytes that it decodes of its sources, short of repeats on the borders between tasks."""

    def __getstate__(self) -> dict[str, object]:
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    @property
    def tasks(self) -> int:
        return cell_count(self.shares)

    @property
    def crew_size(self) -> int:
        return math.prod(self.crew)

    @cached_property
    def crews(self) -> list[list[int]]:
        """The tasks of each crew."""
        found: dict[Cell, list[int]] = {}
        for task, cell in enumerate(itertools.product(*[range(cuts.cells) for cuts in self.shares])):
            place = tuple(map(int.__floordiv__, cell, self.crew)) if self.crew else cell
            found.setdefault(place, []).append(task)
        return list(found.values())

    @cached_property
    def operators(self) -> list[Operator]:
        return operators_under(sink.operator for sink in self.sinks)

    @cached_property
    def shared(self) -> frozenset[Operator]:
        """The operators that several others pull from, whose latest region is worth keeping during a block."""
        pulled = Counter(operand for operator in self.operators for operand in operator.inputs)
        return frozenset(operator for operator, count in pulled.items() if count > 1)

    @cached_property
    def holds_reads_briefly(self) -> bool:
        """Whether a task is soon done with each block that it reads.

        It is not if it calls the user's code, waits for a network or an unknown object, or writes over its own source.
        """
        writers = [target for sink in self.sinks for target in sink.targets if isinstance(target, Writer)]
        readers = [operator.reader for operator in self.operators if isinstance(operator, Read)]
        return not (
            any(operator.user_calls for operator in self.operators)
            or any(reader.opaque or reader.remote for reader in readers)
            or any(writer.opaque or writer.remote for writer in writers)
            or any(writer.disturbs(reader) for writer in writers for reader in readers)
        )

    @cached_property
    def writes(self) -> dict[Buffer, Sink]:
        return {target: sink for sink in self.sinks for target in sink.targets if isinstance(target, Buffer)}

    @cached_property
    def loads(self) -> list[Buffer]:
        """The buffers that it loads, its own included."""
        return list(dict.fromkeys(operator.buffer for operator in self.operators if isinstance(operator, Load)))

    @cached_property
    def forwarded(self) -> frozenset[Buffer]:
        """The buffers that one of its sinks writes and a later one reads, block by block."""
        return frozenset(buffer for buffer in self.loads if buffer in self.writes)

    @property
    def reads(self) -> list[Buffer]:
        """The buffers that must be complete before it starts."""
        return [buffer for buffer in self.loads if buffer not in self.writes]

    def share(self, task: int) -> Cells:
        """Return the blocks that a task takes."""
        return cell_region(self.shares, unravel(task, [cuts.cells for cuts in self.shares]))

    def box(self, blocks: Cells) -> Region:
        """Return the part of the sweep that some blocks make up."""
        return tuple(map(_covering, self.blocks, blocks))

    def within(self, box: Region, among: Iterable[int] | None = None) -> list[tuple[int, Cells]]:
        """Return the sinks that have cells in a box of the sweep, by their numbers, with those cells."""
        numbers = range(len(self.sinks)) if among is None else among
        return [(number, cells) for number in numbers if (cells := self.sinks[number].cells(box)) is not None]

    def walk(self, task: int) -> Iterator[list[tuple[int, Cells]]]:
        """Yield what a task does in each of its blocks, in order."""
        share = self.share(task)
        among = [number for number, _ in self.within(self.box(share))]
        if not among:
            return
        places = [self.order.index(axis) for axis in range(len(share))]
        for ordered in itertools.product(*[share[axis] for axis in self.order]):
            if work := self.within(cell_region(self.blocks, tuple([ordered[place] for place in places])), among):
                yield work

    @cached_property
    def unfinished(self) -> dict[tuple[int, ...], list[tuple[int, Cells]]]:
        """For each set of tasks whose states have to be combined, the sinks and cells that the first of them has."""
        folding = [number for number, sink in enumerate(self.sinks) if sink.operator.folds and self._splits(sink)]
        groups: dict[tuple[int, Cells], tuple[Cells, list[int]]] = {}
        for task in itertools.chain.from_iterable(self.crews if folding else ()):
            for number, cells in self.within(self.box(self.share(task)), folding):
                if not self.sinks[number].completes(cells):
                    kept = tuple([cells[axis] for axis in self.sinks[number].kept(cells)])
                    groups.setdefault((number, kept), (cells, []))[1].append(task)
        found: dict[tuple[int, ...], list[tuple[int, Cells]]] = {}
        for (number, _), (cells, tasks) in groups.items():
            found.setdefault(tuple(tasks), []).append((number, cells))
        return found

    def _splits(self, sink: Sink) -> bool:
        """Return whether tasks share an axis along which a sink reduces."""
        return any(
            link.axis in sink.operator.axes and cuts.cells > 1
            for link, cuts in zip(sink.links, self.shares, strict=True)
        )
