"""The step that puts values at indices."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from lazyops_scheduler.devices import HOST
from lazyops_scheduler.grids import (
    Cell,
    Extents,
    Grid,
    Region,
    cell_region,
    overlap,
    touched_cells,
    whole,
)
from lazyops_scheduler.program import Block
from lazyops_scheduler.tasks import portable
from lazyops_scheduler.tasks.selection import along, checked
from lazyops_scheduler.tasks.step import AxisMap, Step, Task


class Scattered(Step):
    """x with values put at indices. It goes through the indices one cell of `cells` at a time, in C order."""

    label = "assignment"
    cost = 10

    def __init__(self, inputs: Sequence[Step], maps: Sequence[AxisMap], axis: int, cells: Grid, add: bool) -> None:
        self.axis, self.cells, self.add = axis, cells, add
        self.end = axis + len(inputs) - 2
        self.reaches: dict[Cell, Region] = {}
        """What each cell of the indices has been seen to span, so that other blocks can pass over it unread."""
        super().__init__(inputs[0].shape, inputs[0].dtype, inputs, maps)

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        piece = tuple(cuts.widest for cuts in self.cells)
        values = (*block[: self.axis], *piece, *block[self.end :])
        return [(0, block), (1, values), *((position, piece) for position in range(2, len(self.inputs)))]

    def scratch(self, block: Extents) -> int:
        _, (_, values), (_, piece), *_ = self.pulls(block)
        itemsize = self.dtype.itemsize
        own = (math.prod(block) + 2 * math.prod(values)) * itemsize + math.prod(piece) * 24 * (self.end - self.axis)
        return own + portable.workspace(self.device, math.prod(block) + math.prod(values), itemsize)

    def compute(self, region: Region, task: Task) -> Block:
        device = self.device
        result = device.copy(task.pull(self.inputs[0], region))
        targets = region[self.axis : self.end]
        for cell in touched_cells(self.cells, whole(self.inputs[2].shape)):
            if cell in self.reaches and not all(map(overlap, targets, self.reaches[cell])):
                continue
            part = cell_region(self.cells, cell)
            found = [
                checked(device, task.pull(step, part), axis, self.shape[axis])
                for axis, step in enumerate(self.inputs[2:], self.axis)
            ]
            self.reaches[cell] = tuple(span for _, span in found)
            hits = device.xp.ones_like(found[0][0], dtype=device.xp.bool)
            for (index, _), span in zip(found, targets, strict=True):
                hits &= (index >= span.start) & (index <= span[-1])
                if span.step > 1:
                    hits &= (index - span.start) % span.step == 0
            if not device.xp.any(hits):
                continue
            places = [(index[hits] - span.start) // span.step for (index, _), span in zip(found, targets, strict=True)]
            values = task.pull(self.inputs[1], (*region[: self.axis], *part, *region[self.end :]))
            values = device.reshape(values, (*result.shape[: self.axis], -1, *result.shape[self.end :]))
            if device is not HOST:
                values = portable.take(device, values, self.axis, device.xp.nonzero(hits))
                result = portable.put(device, result, self.axis, places, values, self.add)
                continue
            values = values[along(self.axis, hits)]
            if self.add:
                with np.errstate(all="ignore"):
                    np.add.at(result, along(self.axis, *places), values)
            else:
                result[along(self.axis, *places)] = values
        return result
