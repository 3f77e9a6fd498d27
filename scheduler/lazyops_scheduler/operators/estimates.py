"""What an operator tells the planner. Nothing here computes a block."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from lazyops_scheduler.geometry.grids import Cuts, Extents, Hints, Region, extents
from lazyops_scheduler.geometry.halos import Halo
from lazyops_scheduler.operators.reduction.folds import Fold
from lazyops_scheduler.program import DType

if TYPE_CHECKING:
    from lazyops_scheduler.operators.base import Operator

AxisMap = tuple[int | None, ...]


def same_axes(rank: int, but: Collection[int] = ()) -> AxisMap:
    """Return the map of an input whose axes are the operator's own, but for some along which it reads elsewhere."""
    return tuple(None if axis in but else axis for axis in range(rank))


class Follow(NamedTuple):
    """Where, along one axis of an input, an operator reads.

    Position p of the operator's `axis` reads at `start + step * p`, for `length` such positions: there alone if
    `exact`, and otherwise round about. With no `axis`, every position reads the `length` elements from `start`.
    """

    axis: int | None
    step: int
    start: int
    length: int
    exact: bool = True


class Estimates:
    """What a region of an operator reads, holds and costs. The defaults suit an elementwise operation."""

    shape: Extents
    dtype: DType
    inputs: list[Operator]
    maps: Sequence[AxisMap]
    """For each axis of each input, the own axis that runs along it, or None if all of it is needed."""
    grain: Hints
    """Cells of this operator's own, of which any part costs as much as the whole."""
    one_input_at_a_time = False
    """Whether it lets go of each input before it pulls the next."""
    fills = False
    """Whether its inputs `fill` parts of its result, so that it needs no memory of its own to fill another's."""
    uses_blas = False
    cost: float = 1
    """Work for each element of its shape, in additions."""
    user_calls = 0
    """How many calls of a user's function it makes, each of which may take any time."""
    folds: Sequence[Fold] = ()
    """The reductions that it makes, whose states `produce` returns."""
    axes: tuple[int, ...] = ()
    """The axes along which its folds reduce."""
    halos: Sequence[Halo] = ()
    """Axes of the first input that have no map, but along which a block reads only its own place and its neighbours."""
    requested: Hints | None = None
    """The user's chunks, where blocks have been told to follow them."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @cached_property
    def alignment(self) -> Hints:
        """The cells of this operator and of all that it pulls from: blocks should be made of whole ones."""
        if self.requested is not None:
            return tuple(own or asked for own, asked in zip(self.compute_alignment, self.requested, strict=True))
        return self.preferred(self.combined([operator.alignment for operator in self.inputs]))

    @cached_property
    def compute_alignment(self) -> Hints:
        """The same, leaving out cells that come from storage, which are the cheaper ones to cut through."""
        return self.combined([operator.compute_alignment for operator in self.inputs])

    @cached_property
    def read_alignment(self) -> Hints:
        """The same, leaving out the larger cells that operators merely prefer."""
        return self.combined([operator.read_alignment for operator in self.inputs]) if self.inputs else self.alignment

    def combined(self, alignments: Sequence[Hints]) -> Hints:
        """Return the grain, and along the other axes the widest cells that the inputs' alignments make."""
        combined = list(self.grain)
        for position, alignment in enumerate(alignments):
            if any(alignment):
                for axis, cuts in self.inherited(position, alignment):
                    if self.grain[axis] is None:
                        combined[axis] = coarser(combined[axis], cuts)
        return tuple(combined)

    def inherited(self, position: int, alignment: Hints) -> Iterable[tuple[int, Cuts | None]]:
        """Yield own axes, each with the cuts that an input's alignment makes along it."""
        return [(axis, cuts) for axis, cuts in zip(self.maps[position], alignment, strict=True) if axis is not None]

    def preferred(self, alignment: Hints) -> Hints:
        """Return the alignment, changed where this operator works better on other cells."""
        return alignment

    def followed(self, position: int, region: Region) -> Region:
        """Return the region of an input that its axis map gives."""
        lengths = self.inputs[position].shape
        return tuple(
            [range(n) if axis is None else region[axis] for axis, n in zip(self.maps[position], lengths, strict=True)]
        )

    def follows(self, position: int) -> Sequence[Follow]:
        """Return where it reads along each axis of an input, so that the planner can line up several sinks."""
        found = []
        for own, (axis, length) in enumerate(zip(self.maps[position], self.inputs[position].shape, strict=True)):
            if axis is not None:
                found.append(Follow(axis, 1, 0, length, self.grain[axis] is None))
            elif position == 0 and any(halo.axis == own for halo in self.halos):
                found.append(Follow(own, 1, 0, length, exact=False))
            else:
                found.append(Follow(None, 0, 0, length))
        return found

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        """Yield inputs, by position, with regions that hold everything that may be pulled from them."""
        return [(position, self.followed(position, region)) for position in range(len(self.inputs))]

    def piecewise(self, position: int) -> Hints | None:
        """Return the cells in which a demand on an input is pulled one at a time, or None if it is pulled at once."""
        return None

    def is_sparse(self, position: int) -> bool:
        """Return whether data decide how little of a demand on an input is pulled."""
        return False

    def share_pulled(self, position: int, region: Region) -> float:
        """Return about how much of what it `demands` of an input is pulled, where the data decide which part."""
        return 1.0

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        """Yield inputs with the largest extents pulled from them at once, wherever a block of these extents lies."""
        return [(position, extents(region)) for position, region in self.demands(tuple(map(range, block)))]

    def scratch(self, block: Extents) -> int:
        """Return the bytes that it holds for a block: its result is counted, its inputs and accumulators are not."""
        return math.prod(block) * self.dtype.itemsize

    def scratch_in_place(self, block: Extents) -> int:
        """Return `scratch` when `produce` is given memory for every result."""
        return self.scratch(block)

    def state_bytes(self, block: Extents) -> int:
        """Return the bytes of the states that it makes for a block."""
        if not self.folds:
            return 0
        kept = math.prod(length for axis, length in enumerate(block) if axis not in self.axes)
        return kept * sum(fold.state_itemsize for fold in self.folds)

    def bulk(self, block: Extents) -> int:
        """Return the elements that this operator goes through at once for a block."""
        return math.prod(block)

    def paid(self, region: Region) -> int:
        """Return how many elements are in effect computed for a region."""
        return math.prod(
            len(span) if cuts is None else cuts.covered(span) for cuts, span in zip(self.grain, region, strict=True)
        )

    def rounded(self, block: Extents) -> Extents:
        """Return the extents of a block, with each axis that has a grain set to one of its cells."""
        return tuple(n if cuts is None else cuts.widest for cuts, n in zip(self.grain, block, strict=True))


def coarser(one: Cuts | None, other: Cuts | None) -> Cuts | None:
    """Return the cuts with the wider cells."""
    return one if other is None or (one is not None and one.widest >= other.widest) else other
