"""The step, and the context in which one task evaluates steps."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from lazyops_scheduler.devices import HOST, Device
from lazyops_scheduler.grids import Cell, Cuts, Extents, Hints, Region, extents, volume
from lazyops_scheduler.program import Block, DType, State

AxisMap = tuple[int | None, ...]


class Fold(NamedTuple):
    """A reduction of which a step makes partial states."""

    kind: str
    dtype: DType
    state_itemsize: int


class Step:
    """An array of which any region can be computed on demand.

    Most steps make one array, and define `compute`. One that makes several, or partial reductions over its `axes`,
    defines `produce`. The other methods tell the planner what a region costs without computing it.
    """

    label = ""
    origin: str | None = None
    """The line of the user's code that made the operation."""
    shared = False
    """Whether several steps pull from this one, so that a task should remember what it last made."""
    one_input_at_a_time = False
    uses_blas = False
    cost = 1
    """Work for each element, in additions."""
    folds: Sequence[Fold] = ()
    axes: tuple[int, ...] = ()
    device: Device = HOST
    """Whose arrays it makes: by default, those of its first input."""

    def __init__(
        self,
        shape: Extents,
        dtype: DType,
        inputs: Sequence[Step] = (),
        maps: Sequence[AxisMap] = (),
        unit: Hints | None = None,
    ) -> None:
        """`maps` has, for each axis of each input, the own axis that runs along it, or None if all of it is needed."""
        self.shape = shape
        self.dtype = dtype
        self.inputs = list(inputs)
        if inputs and inputs[0].device is not HOST:
            self.device = inputs[0].device
        self.maps = maps
        self.unit: Hints = unit or (None,) * len(shape)
        """Cells of this step's own, of which any part costs as much as the whole."""
        self.grain: Hints = self._combined([step.grain for step in inputs])
        """The cells of this step and of all that it pulls from: blocks should be made of whole ones."""
        self.firm: Hints = self._combined([step.firm for step in inputs])
        """The same, leaving out cells that come from storage, which are the cheaper ones to cut through."""

    def _combined(self, grains: Sequence[Hints]) -> Hints:
        combined = list(self.unit)
        for position, grain in enumerate(grains):
            if any(grain):
                for axis, cuts in self.inherited(position, grain):
                    if self.unit[axis] is None:
                        combined[axis] = coarser(combined[axis], cuts)
        return tuple(combined)

    def inherited(self, position: int, grain: Hints) -> Iterable[tuple[int, Cuts | None]]:
        """Yield own axes, each with the cuts that an input's grain makes along it."""
        return [(axis, cuts) for axis, cuts in zip(self.maps[position], grain, strict=True) if axis is not None]

    def compute(self, region: Region, task: Task) -> Block:
        """Return a non-empty region. The caller must not write to it."""
        return self.produce(region, task, (None,))[0][0]

    def produce(self, region: Region, task: Task, into: Sequence[Block | None]) -> tuple[list[Block], list[State]]:
        """Return a region's arrays and partial reductions.

        `into` may offer memory for each, in that order: to make an array in, or a running total to merge a reduction
        into. A step that takes up the offer returns that very memory.
        """
        return [self.compute(region, task)], []

    def followed(self, position: int, region: Region) -> Region:
        """Return the region of an input that its axis map gives."""
        lengths = self.inputs[position].shape
        return tuple(
            [range(n) if axis is None else region[axis] for axis, n in zip(self.maps[position], lengths, strict=True)]
        )

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        """Yield inputs, by position, with regions that hold everything that may be pulled from them."""
        return [(position, self.followed(position, region)) for position in range(len(self.inputs))]

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        """Yield inputs with the largest extents pulled from them at once, wherever a block of these extents lies."""
        return [(position, extents(region)) for position, region in self.demands(tuple(map(range, block)))]

    def scratch(self, block: Extents) -> int:
        """Return the bytes that this step holds for a block, its result included and its inputs not."""
        return math.prod(block) * self.dtype.itemsize

    def scratch_in_place(self, block: Extents) -> int:
        """Return `scratch` when `produce` is given memory for every result."""
        return self.scratch(block)

    def bulk(self, block: Extents) -> int:
        """Return the elements that this step goes through at once for a block."""
        return math.prod(block)

    def paid(self, region: Region) -> int:
        """Return how many elements are in effect computed for a region."""
        return math.prod(
            len(span) if cuts is None else cuts.covered(span) for cuts, span in zip(self.unit, region, strict=True)
        )

    def rounded(self, block: Extents) -> Extents:
        """Return the extents of a block with each axis that has units set to one unit."""
        return tuple(n if cuts is None else cuts.widest for cuts, n in zip(self.unit, block, strict=True))


def coarser(one: Cuts | None, other: Cuts | None) -> Cuts | None:
    """Return the cuts with the wider cells."""
    return one if other is None or (one is not None and one.widest >= other.widest) else other


def visits(roots: Iterable[Step], region: Region) -> Iterator[tuple[Step, Region]]:
    """Yield each step, with each region of it, that one block may pull."""
    pending = [(root, region) for root in roots]
    seen = set(pending)
    while pending:
        step, part = pending.pop()
        if volume(part):
            yield step, part
            for position, demanded in step.demands(part):
                if (visit := (step.inputs[position], demanded)) not in seen:
                    seen.add(visit)
                    pending.append(visit)


class Task:
    """The evaluation of one task: the chunks that Dask handed it, and what it has just computed."""

    def __init__(self, chunks: Mapping[tuple[str, Cell], Block]) -> None:
        self.chunks = chunks
        self.recent: dict[Step, tuple[Region, Block]] = {}

    def pull(self, step: Step, region: Region) -> Block:
        """Return a region of a step."""
        if not volume(region):
            return step.device.empty(extents(region), step.dtype)
        if step in self.recent:
            if self.recent[step][0] == region:
                return self.recent[step][1]
            del self.recent[step]
        try:
            if step.device is HOST:
                block = step.compute(region, self)
            else:
                with step.device.current():
                    block = step.compute(region, self)
        except Exception as error:
            blame(error, step, region)
            raise
        if step.shared:
            self.recent[step] = region, block
        return block

    def produce(self, step: Step, region: Region, into: Sequence[Block | None]) -> tuple[list[Block], list[State]]:
        """Return a region's arrays and partial reductions."""
        try:
            if step.device is HOST:
                return step.produce(region, self, into)
            with step.device.current():
                return step.produce(region, self, into)
        except Exception as error:
            blame(error, step, region)
            raise


def describe(region: Region) -> str:
    """Return a region as the index that selects it."""
    return "[" + ", ".join(f"{r.start}:{r.stop}" + (f":{r.step}" if r.step > 1 else "") for r in region) + "]"


def blame(error: BaseException, step: Step, region: Region) -> None:
    """Say on an error which chunk of which operation raised it, unless an inner step has."""
    if not any(note.startswith("lazyops:") for note in getattr(error, "__notes__", ())):
        made = f", made at {step.origin}" if step.origin else ""
        error.add_note(f"lazyops: in chunk {describe(region)} of {step.label}{made}")
