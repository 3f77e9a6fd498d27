"""The operator that puts values at indices."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from lazyops_scheduler.devices import HOST
from lazyops_scheduler.geometry.grids import (
    Extents,
    Grid,
    Hints,
    Region,
    cell_region,
    overlap,
    touched_cells,
    whole,
)
from lazyops_scheduler.operators import array_api
from lazyops_scheduler.operators.base import Operator, Placing
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.operators.estimates import AxisMap
from lazyops_scheduler.operators.movement.gather import along, checked_indices
from lazyops_scheduler.program import Block


class Scattered(Placing):
    """x with values put at indices. It goes through the indices one cell of `cells` at a time, in C order."""

    label = "assignment"
    cost = 10

    def __init__(self, inputs: Sequence[Operator], maps: Sequence[AxisMap], axis: int, cells: Grid, add: bool) -> None:
        self.axis, self.cells, self.add = axis, cells, add
        self.end = axis + len(inputs) - 2
        super().__init__(inputs[0].shape, inputs[0].dtype, inputs, maps)

    def piecewise(self, position: int) -> Hints | None:
        if position != 1:
            return self.cells if position else None
        return (*(None,) * self.axis, *self.cells, *(None,) * (len(self.shape) - self.end))

    def is_sparse(self, position: int) -> bool:
        return position > 0

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        piece = tuple(cuts.widest for cuts in self.cells)
        values = (*block[: self.axis], *piece, *block[self.end :])
        return [(0, block), (1, values), *((position, piece) for position in range(2, len(self.inputs)))]

    def scratch(self, block: Extents) -> int:
        _, (_, values), (_, piece), *_ = self.pulls(block)
        itemsize = self.dtype.itemsize
        own = (math.prod(block) + 2 * math.prod(values)) * itemsize + math.prod(piece) * 24 * (self.end - self.axis)
        return own + array_api.workspace(self.device, math.prod(block) + math.prod(values), itemsize)

    def make(self, region: Region, context: Context, out: Block | None) -> Block:
        device, result = self.device, self.room_for(region, out)
        self.inputs[0].fill(region, context, result)
        targets = region[self.axis : self.end]
        # What each cell of the indices has been seen to span, so that other blocks can pass over it unread.
        spanned = context.notes(self)
        for cell in touched_cells(self.cells, whole(self.inputs[2].shape)):
            if cell in spanned and not all(map(overlap, targets, spanned[cell])):
                continue
            part = cell_region(self.cells, cell)
            found = [
                checked_indices(device, context.pull(operator, part), axis, self.shape[axis])
                for axis, operator in enumerate(self.inputs[2:], self.axis)
            ]
            spanned[cell] = tuple(span for _, span in found)
            hits = device.xp.ones_like(found[0][0], dtype=device.xp.bool)
            for (index, _), span in zip(found, targets, strict=True):
                hits &= (index >= span.start) & (index <= span[-1])
                if span.step > 1:
                    hits &= (index - span.start) % span.step == 0
            if not device.xp.any(hits):
                continue
            places = [(index[hits] - span.start) // span.step for (index, _), span in zip(found, targets, strict=True)]
            values = context.pull(self.inputs[1], (*region[: self.axis], *part, *region[self.end :]))
            values = device.reshape(values, (*result.shape[: self.axis], -1, *result.shape[self.end :]))
            if device is not HOST:
                values = array_api.take(device, values, self.axis, device.xp.nonzero(hits))
                result = array_api.put(device, result, self.axis, places, values, self.add)
                continue
            values = values[along(self.axis, hits)]
            if self.add:
                with np.errstate(all="ignore"):
                    np.add.at(result, along(self.axis, *places), values)
            else:
                result[along(self.axis, *places)] = values
        return result
