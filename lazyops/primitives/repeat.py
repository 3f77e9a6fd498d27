"""Repeating slices by counts, and selecting them by a mask."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lazyops.ir import dims
from lazyops.ir.checks import same_device
from lazyops.ir.elementwise import cast
from lazyops.ir.leaves import INDEX, iota, zeros_like
from lazyops.ir.node import GRADIENT_OP, AxisMap, Cotangents, Facts, Length, Narrowing, Node, Planner
from lazyops.ir.view import conform, expand
from lazyops.ops.terms import Term, where
from lazyops.primitives.concat import padded
from lazyops.primitives.gather import gather, scatter
from lazyops.primitives.scan import Scan, ScanParams
from lazyops_scheduler.errors import IndexingError, ShapeError
from lazyops_scheduler.geometry.grids import Cuts, Region, with_axis
from lazyops_scheduler.kernels.llvm.ordering import compaction
from lazyops_scheduler.operators.base import Operator, operators_under
from lazyops_scheduler.operators.movement.gather import Gathered
from lazyops_scheduler.operators.movement.positions import Compacted, Positions
from lazyops_scheduler.program import Block

_DENSE = 16
"""A mask that selects so many elements of each cell, or one element in so many, is likely to need every chunk."""


class Tally(NamedTuple):
    """What counting found: cell i of `counted` makes the positions of cell i of `made`."""

    counted: Cuts
    made: Cuts

    @staticmethod
    def of(counted: Cuts, sizes: Block) -> Tally:
        """Return the tally of cells that make so many positions each."""
        edges = (0, *np.cumsum(sizes).tolist())
        return Tally(counted, Cuts(edges[-1], max(int(sizes.max()), 1), 0, edges))


def _reads_all_anyway(x: Operator, mask: Operator, tally: Tally) -> bool:
    """Return whether a gather would spare no reads, as the mask is dense or is made from all of x's sources."""
    if tally.made.length >= min(tally.counted.cells * _DENSE, tally.counted.length / _DENSE):
        return True
    return {each for each in operators_under([x]) if not each.inputs} <= set(operators_under([mask]))


class RepeatParams(NamedTuple):
    axis: int
    tally: Tally | None = None


class Repeat(Node):
    """Each slice along an axis, as many times as a vector of counts says. Boolean counts are a mask."""

    __slots__ = ()
    params: RepeatParams
    runs_unplanned = plan_is_reusable = True
    fallible = True

    def infer(self) -> Facts:
        (x, counts), (axis, tally) = self.inputs, self.params
        shape, grid = list(x.shape), list(x.grid)
        shape[axis] = dims.from_atom(Length(counts)) if tally is None else tally.made.length
        grid[axis] = None
        return Facts(tuple(shape), x.dtype, tuple(grid), x.device)

    def pending(self) -> bool:
        return self.params.tally is None

    def axis_map(self, position: int) -> AxisMap:
        return (None,) if position else tuple(None if axis == self.params.axis else axis for axis in range(self.ndim))

    def narrow(self, wanted: Region) -> Narrowing:
        """Keep the cells of the counts that make the wanted positions."""
        axis, tally = self.params
        assert tally is not None
        cells = range(tally.made.locate(wanted[axis][0]), tally.made.locate(wanted[axis][-1]) + 1)
        counted, made = (range(cuts.span(cells[0]).start, cuts.span(cells[-1]).stop) for cuts in tally)
        if len(cells) < tally.made.cells:
            sizes = np.array([len(tally.made.span(cell)) for cell in cells])
            tally = Tally.of(tally.counted.select(counted), sizes)
        regions = [with_axis(wanted, axis, counted), (counted,)]
        return Narrowing(with_axis(wanted, axis, made), regions, RepeatParams(axis, tally))

    def gradient(self, g: Node) -> Cotangents:
        (x, counts), axis = self.inputs, self.params.axis
        if counts.dtype.kind != "b":
            positions = repeat(GRADIENT_OP, iota(counts.shape[0], x.device), counts, 0)
            return [scatter(GRADIENT_OP, zeros_like(x), [positions], g, axis, "add"), None]
        turns = Scan.intern((cast(counts, INDEX),), ScanParams("sum", 0))
        mask = expand(counts, [other for other in range(x.ndim) if other != axis])
        return [where(Term(mask), Term(gather(GRADIENT_OP, padded(g, axis, 1, 0), [turns], axis)), 0).node, None]

    def lower(self, inputs: Sequence[Operator], planner: Planner) -> Operator:
        (x, counts), (axis, tally) = inputs, self.params
        assert tally is not None
        compiles = counts.dtype.kind == "b" and planner.engine_for(counts) == "llvm"
        positions = Compacted(counts, *tally) if compiles else Positions(counts, *tally)
        if self.inputs[0] is iota(counts.shape[0], self.device):
            return positions
        if compiles and self.ndim == 1 and compaction.compiles(x.dtype) and _reads_all_anyway(x, counts, tally):
            return Compacted(counts, *tally, x)
        cells = planner.lookup_cells(x)[axis : axis + 1]
        return Gathered(self.extents, [x, positions], [self.axis_map(0), (axis,)], axis, cells, planner.engine_for(x))


def repeat(op: str, node: Node, counts: Node, axis: int) -> Node:
    """Return each slice along an axis as often as a vector of booleans or int64 counts says."""
    same_device(op, (node, counts))
    masking = counts.dtype.kind == "b"
    message = f"{op}: the {'mask' if masking else 'counts'} of shape {{}} must match axis {{}} of shape {{}}."
    # It is the array that conforms, so that one mask gives one symbol whatever it selects from.
    shape = (*node.shape[:axis], counts.shape[0], *node.shape[axis + 1 :])
    node = conform(node, shape, message, counts.shape, axis, node.shape, error=IndexingError if masking else ShapeError)
    return Repeat.intern((node, counts), RepeatParams(axis))
