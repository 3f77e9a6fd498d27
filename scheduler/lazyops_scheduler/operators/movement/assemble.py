"""The operator that makes a large block in parts."""

from __future__ import annotations

from collections.abc import Iterable

from lazyops_scheduler.geometry.grids import Extents, Grid, Region, portions, subscript
from lazyops_scheduler.operators.base import Operator, Placing
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.program import Block


class Assembled(Placing):
    """An operator made one cell at a time, for blocks that must be larger than memory lets it compute at once."""

    def __init__(self, operand: Operator, cells: Grid) -> None:
        self.cells = cells
        self.label = operand.label
        super().__init__(operand.shape, operand.dtype, [operand], [tuple(range(len(cells)))])

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        return [(0, part) for part, _ in portions(self.cells, region)]

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        return [(0, tuple(min(length, cuts.widest) for length, cuts in zip(block, self.cells, strict=True)))]

    def make(self, region: Region, context: Context, out: Block | None) -> Block:
        result = self.room_for(region, out)
        for part, at in portions(self.cells, region):
            self.inputs[0].fill(part, context, result[subscript(at)])
        return result
