"""The operator, and the context in which one task evaluates steps."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from lazyops_scheduler.devices import HOST, Device
from lazyops_scheduler.geometry.grids import Cell, Cuts, Extents, Hints, Region, extents, volume
from lazyops_scheduler.program import Block, DType, State

AxisMap = tuple[int | None, ...]


class Fold(NamedTuple):
    """A reduction of which an operator makes partial states."""

    kind: str
    dtype: DType
    state_itemsize: int


class Operator:
    """An array of which any region can be computed on demand.

    Most operators make one array, and define `compute`. One that makes several, or partial reductions over its `axes`,
    defines `produce`. The other methods tell the planner what a region costs without computing it.
    """

    label = ""
    origin: str | None = None
    """The line of the user's code that made the operation."""
    shared = False
    """Whether several operators pull from this one, so that a task should remember what it last made."""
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
        inputs: Sequence[Operator] = (),
        maps: Sequence[AxisMap] = (),
        grain: Hints | None = None,
    ) -> None:
        """`maps` has, for each axis of each input, the own axis that runs along it, or None if all of it is needed."""
        self.shape = shape
        self.dtype = dtype
        self.inputs = list(inputs)
        if inputs and inputs[0].device is not HOST:
            self.device = inputs[0].device
        self.maps = maps
        self.grain: Hints = grain or (None,) * len(shape)
        """Cells of this operator's own, of which any part costs as much as the whole."""
        self.alignment: Hints = self._combined([operator.alignment for operator in inputs])
        """The cells of this operator and of all that it pulls from: blocks should be made of whole ones."""
        self.compute_alignment: Hints = self._combined([operator.compute_alignment for operator in inputs])
        """The same, leaving out cells that come from storage, which are the cheaper ones to cut through."""

    def _combined(self, grains: Sequence[Hints]) -> Hints:
        combined = list(self.grain)
        for position, alignment in enumerate(grains):
            if any(alignment):
                for axis, cuts in self.inherited(position, alignment):
                    if self.grain[axis] is None:
                        combined[axis] = coarser(combined[axis], cuts)
        return tuple(combined)

    def inherited(self, position: int, alignment: Hints) -> Iterable[tuple[int, Cuts | None]]:
        """Yield own axes, each with the cuts that an input's alignment makes along it."""
        return [(axis, cuts) for axis, cuts in zip(self.maps[position], alignment, strict=True) if axis is not None]

    def compute(self, region: Region, context: Context) -> Block:
        """Return a non-empty region. The caller must not write to it."""
        return self.produce(region, context, (None,))[0][0]

    def produce(
        self, region: Region, context: Context, into: Sequence[Block | None]
    ) -> tuple[list[Block], list[State]]:
        """Return a region's arrays and partial reductions.

        `into` may offer memory for each, in that order: to make an array in, or a running total to merge a reduction
        into. An operator that takes up the offer returns that very memory.
        """
        return [self.compute(region, context)], []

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
        """Return the bytes that this operator holds for a block, its result included and its inputs not."""
        return math.prod(block) * self.dtype.itemsize

    def scratch_in_place(self, block: Extents) -> int:
        """Return `scratch` when `produce` is given memory for every result."""
        return self.scratch(block)

    def bulk(self, block: Extents) -> int:
        """Return the elements that this operator goes through at once for a block."""
        return math.prod(block)

    def paid(self, region: Region) -> int:
        """Return how many elements are in effect computed for a region."""
        return math.prod(
            len(span) if cuts is None else cuts.covered(span) for cuts, span in zip(self.grain, region, strict=True)
        )

    def rounded(self, block: Extents) -> Extents:
        """Return the extents of a block with each axis that has units set to one grain."""
        return tuple(n if cuts is None else cuts.widest for cuts, n in zip(self.grain, block, strict=True))


def coarser(one: Cuts | None, other: Cuts | None) -> Cuts | None:
    """Return the cuts with the wider cells."""
    return one if other is None or (one is not None and one.widest >= other.widest) else other


def visits(roots: Iterable[Operator], region: Region) -> Iterator[tuple[Operator, Region]]:
    """Yield each operator, with each region of it, that one block may pull."""
    pending = [(root, region) for root in roots]
    seen = set(pending)
    while pending:
        operator, part = pending.pop()
        if volume(part):
            yield operator, part
            for position, demanded in operator.demands(part):
                if (visit := (operator.inputs[position], demanded)) not in seen:
                    seen.add(visit)
                    pending.append(visit)


class Context:
    """The evaluation of one task: the chunks that Dask handed it, and what it has just computed."""

    def __init__(self, chunks: Mapping[tuple[str, Cell], Block]) -> None:
        self.chunks = chunks
        self.recent: dict[Operator, tuple[Region, Block]] = {}

    def pull(self, operator: Operator, region: Region) -> Block:
        """Return a region of an operator."""
        if not volume(region):
            return operator.device.empty(extents(region), operator.dtype)
        if operator in self.recent:
            if self.recent[operator][0] == region:
                return self.recent[operator][1]
            del self.recent[operator]
        try:
            if operator.device is HOST:
                block = operator.compute(region, self)
            else:
                with operator.device.current():
                    block = operator.compute(region, self)
        except Exception as error:
            blame(error, operator, region)
            raise
        if operator.shared:
            self.recent[operator] = region, block
        return block

    def produce(
        self, operator: Operator, region: Region, into: Sequence[Block | None]
    ) -> tuple[list[Block], list[State]]:
        """Return a region's arrays and partial reductions."""
        try:
            if operator.device is HOST:
                return operator.produce(region, self, into)
            with operator.device.current():
                return operator.produce(region, self, into)
        except Exception as error:
            blame(error, operator, region)
            raise


def describe(region: Region) -> str:
    """Return a region as the index that selects it."""
    return "[" + ", ".join(f"{r.start}:{r.stop}" + (f":{r.step}" if r.step > 1 else "") for r in region) + "]"


def blame(error: BaseException, operator: Operator, region: Region) -> None:
    """Say on an error which chunk of which operation raised it, unless an inner operator has."""
    if not any(note.startswith("lazyops:") for note in getattr(error, "__notes__", ())):
        made = f", made at {operator.origin}" if operator.origin else ""
        error.add_note(f"lazyops: in chunk {describe(region)} of {operator.label}{made}")
