"""Operators that find where each element of a masked or repeated array comes from."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from lazyops_scheduler.devices import HOST
from lazyops_scheduler.errors import ShapeError
from lazyops_scheduler.geometry.grids import (
    Cuts,
    Extents,
    Hints,
    Region,
    overlap,
    placed,
    shifted,
    slices,
)
from lazyops_scheduler.kernels.llvm.ordering import compaction
from lazyops_scheduler.operators import array_api
from lazyops_scheduler.operators.base import Operator, Placing
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.program import Block


class Positions(Placing):
    """For each element that a mask selects or a repeat makes, the position that it comes from."""

    label = "selection"
    cost = 4

    def __init__(self, counts: Operator, counted: Cuts, made: Cuts) -> None:
        """Each cell of `counted` is a stretch of the counts, and gives rise to the same cell of `made`."""
        self.counted, self.made = counted, made
        super().__init__((made.length,), np.dtype(np.int64), [counts], [(None,)])

    def preferred(self, alignment: Hints) -> Hints:
        # Any part of a cell goes through all of that cell's counts.
        return (Cuts.of_sizes(list(filter(None, self.made.sizes()))),)

    def piecewise(self, position: int) -> Hints:
        return (self.counted,)

    def reach(self, positions: range) -> range:
        """Return a range that holds the values at these positions."""
        return self.counted.covering(self.made.locate(positions[0]), self.made.locate(positions[-1]))

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        return [(0, (self.reach(region[0]),))]

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        return [(0, (self.counted.widest,))]

    def bulk(self, block: Extents) -> int:
        return max(block[0], block[0] * self.counted.length // max(self.made.length, 1))

    def scratch(self, block: Extents) -> int:
        running = self.counted.widest
        if self.inputs[0].dtype == bool:  # Only the true ones are listed.
            running = min(running, self.made.widest)
        return array_api.workspace(self.device, self.counted.widest, 0) + 8 * (2 * block[0] + running)

    def make(self, region: Region, context: Context, out: Block | None) -> Block:
        device, masking, result = self.device, self.inputs[0].dtype == bool, self.room_for(region, out)
        for cell in self.made.touched(region[0]):
            source, made = self.counted.span(cell), self.made.span(cell)
            wanted = overlap(region[0], made)
            first, stop = wanted.start - made.start, wanted[-1] + 1 - made.start
            counts = context.pull(self.inputs[0], (source,))
            running = device.xp.nonzero(counts)[0] if masking else device.xp.cumulative_sum(counts)
            _require_count(running.shape[0] if masking else int(running[-1]), made)
            if masking:
                found = running[first : stop : wanted.step]
            else:
                found = device.xp.searchsorted(running, device.arange(first, stop, wanted.step), side="right")
            at = slices((placed(wanted, region[0]),))
            if device is HOST:
                np.add(found, source.start, out=result[at])
            else:
                result[at] = device.cast(found, self.dtype) + source.start
        return result


class Compacted(Positions):
    """The compiled form for a mask: the positions that it selects, or those elements of a vector of its length."""

    cost = 2

    def __init__(self, mask: Operator, counted: Cuts, made: Cuts, vector: Operator | None = None) -> None:
        super().__init__(mask, counted, made)
        if vector is not None:
            self.dtype, self.inputs, self.maps = vector.dtype, [mask, vector], [(None,)] * 2

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        return [(position, (self.reach(region[0]),)) for position in range(len(self.inputs))]

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        return [(position, (self.counted.widest,)) for position in range(len(self.inputs))]

    def scratch(self, block: Extents) -> int:
        copies = sum(operator.dtype.itemsize for operator in self.inputs) * self.counted.widest
        return copies + (block[0] + self.made.widest) * self.dtype.itemsize

    def make(self, region: Region, context: Context, out: Block | None) -> Block:
        result = self.room_for(region, out)
        for cell in self.made.touched(region[0]):
            source, made = self.counted.span(cell), self.made.span(cell)
            wanted = overlap(region[0], made)
            place = result[slices((placed(wanted, region[0]),))]
            kept = place if wanted == made and place.flags.c_contiguous else np.empty(len(made), self.dtype)
            mask, *values = (context.pull(operator, (source,)) for operator in self.inputs)
            _require_count(compaction.compact(mask, values[0] if values else source.start, kept), made)
            if kept is not place:
                place[...] = kept[slices((shifted(wanted, -made.start),))]
        return result


def _require_count(count: int, made: range) -> None:
    if count != len(made):
        raise ShapeError(
            "a mask or its counts changed between being counted and being used: "
            "a source changed during the run, or a function gave two answers."
        )
