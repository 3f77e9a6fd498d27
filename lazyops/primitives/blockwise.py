"""A function of whole chunks, as `map_blocks` and `map_overlap` call it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from lazyops.ir.node import Facts, Narrowing, Node, Opaque, Planner
from lazyops.primitives.apply import is_pure
from lazyops_scheduler.geometry.grids import Cuts, Grid, Region, volume
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.calls import BlockCall, Reach
from lazyops_scheduler.program import BOXED, DType


class BlockwiseParams(NamedTuple):
    label: str
    function: Opaque
    """Takes a list with one chunk for each input, and the cell of the output's grid; returns that cell's chunk."""
    reaches: tuple[tuple[Reach, ...], ...]
    """For each axis of each input, which part an output cell sees."""
    grid: Grid
    dtype: DType
    corner: tuple[tuple[int, int], ...] = ()
    """Along each axis, the cell and the position at which a narrowed grid starts in the one that the function knows."""


class Blockwise(Node):
    """A function called once for each non-empty cell of a fixed grid. Its inputs have static shapes."""

    __slots__ = ()
    params: BlockwiseParams
    costly = True
    fallible = True

    def infer(self) -> Facts:
        grid = self.params.grid
        return Facts(tuple([cuts.length for cuts in grid]), self.params.dtype, grid, self.inputs[0].device)

    @property
    def label(self) -> str:
        return self.params.label

    def narrow(self, wanted: Region) -> Narrowing:
        """Keep the cells from the first that is wanted to the last, and what those see of each input."""
        params = self.params
        cells = [
            range(cuts.locate(span[0]), cuts.locate(span[-1]) + 1)
            for cuts, span in zip(params.grid, wanted, strict=True)
        ]
        made = [_seen_by_cells(Reach(axis, cuts), cells, cuts.length) for axis, cuts in enumerate(params.grid)]
        seen = [
            [_seen_by_cells(reach, cells, length) for reach, length in zip(reaches, x.extents, strict=True)]
            for reaches, x in zip(params.reaches, self.inputs, strict=True)
        ]
        regions = [tuple(span for span, _ in axes) for axes in seen]
        if any(not volume(region) and x.size for region, x in zip(regions, self.inputs, strict=True)):
            return super().narrow(wanted)
        cover = tuple(span for span, _ in made)
        starts = zip(params.corner or [(0, 0)] * self.ndim, cells, cover, strict=True)
        params = params._replace(
            grid=tuple(reach.cuts for _, reach in made),
            reaches=tuple(tuple(reach for _, reach in axes) for axes in seen),
            corner=tuple((cell + own.start, position + span.start) for (cell, position), own, span in starts),
        )
        return Narrowing(cover, regions, params)

    def reason_to_store(self) -> str | None:
        opens_boxes = self.dtype == object and any(x.dtype == BOXED for x in self.inputs)
        return "whatever joins its results would hold all their boxes" if opens_boxes else None

    def is_repeatable(self) -> bool:
        return is_pure(self.params.function.value)

    def depends_on_rounding(self) -> bool:
        return False

    def lower(self, inputs: Sequence[Operator], planner: Planner) -> Operator:
        operator = BlockCall(
            self.params.function.value, self.params.grid, self.dtype, inputs, self.params.reaches, self.params.corner
        )
        operator.label = self.label
        if self.is_repeatable():  # It is one of ours, whose time follows from its elements.
            operator.user_calls = 0
            operator.is_compiled = (
                hasattr(operator.function, "compiled_fill") and planner.engine_for(operator) == "llvm"
            )
        return operator


def _seen_by_cells(reach: Reach, cells: Sequence[range], length: int) -> tuple[range, Reach]:
    """Return what some cells see of an axis, and their reach within just that. The outer halos join their cells."""
    if reach.axis is None or len(cells[reach.axis]) == reach.cuts.cells:
        return range(length), reach
    spans = [reach.cuts.span(cell) for cell in cells[reach.axis]]
    start, stop = max(spans[0].start - reach.before, 0), min(spans[-1].stop + reach.after, length)
    edges = [start, *(span.start for span in spans[1:]), stop]
    return range(start, stop), reach._replace(
        cuts=Cuts.of_sizes([high - low for low, high in itertools.pairwise(edges)])
    )
