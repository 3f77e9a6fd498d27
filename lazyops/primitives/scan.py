"""Running folds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from lazyops.ir.node import AxisMap, Cotangents, Facts, Narrowing, Node, Planner
from lazyops.ir.view import span
from lazyops_scheduler.geometry.grids import Cuts, Region, with_axis
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.reduction.scan import Scanned, Totals

ScanKind = Literal["sum", "prod", "max", "min", "last"]

_LEAST_SEGMENT = 8
_LEAST_SCANNED_ROW = 64


class ScanParams(NamedTuple):
    kind: ScanKind
    """With "last", it gives the latest value that is not NaN or NaT."""
    axis: int
    whole_lines: bool = False
    """Whether one of the user's chunks spans most of the axis. What else needs whole lines then shares its exchange."""


class Scan(Node):
    """An inclusive running fold along an axis, in the input's dtype."""

    __slots__ = ()
    params: ScanParams
    runs_unplanned = plan_is_reusable = True
    costly = True

    @classmethod
    def of(cls, operand: Node, kind: ScanKind, axis: int) -> Node:
        """Return the scan of an array as the user has chunked it."""
        cuts = operand.grid[axis]
        return cls.intern((operand,), ScanParams(kind, axis, cuts is not None and 2 * cuts.widest > cuts.length))

    def infer(self) -> Facts:
        (operand,) = self.inputs
        return Facts(operand.shape, operand.dtype, operand.grid, operand.device)

    def axis_map(self, position: int) -> AxisMap:
        return tuple(None if axis == self.params.axis else axis for axis in range(self.ndim))

    @property
    def label(self) -> str:
        return f"cumulative_{self.params.kind}"

    def narrow(self, wanted: Region) -> Narrowing:
        axis = self.params.axis
        cover = with_axis(wanted, axis, range(wanted[axis][-1] + 1))
        return Narrowing(cover, [cover], self.params)

    def gradient(self, g: Node) -> Cotangents:
        if self.params.kind != "sum":
            return None
        axis = self.params.axis
        backward = axis, self.shape[axis] - 1, self.shape[axis], -1
        return [span(Scan.intern((span(g, *backward),), self.params), *backward)]

    def lower(self, inputs: Sequence[Operator], planner: Planner) -> Operator:
        return scanned(inputs[0], self.params.kind, self.params.axis, planner, self.params.whole_lines)


def scanned(operand: Operator, kind: str, axis: int, planner: Planner, whole_lines: bool = False) -> Operator:
    """Return a running fold: in one pass if whole lines fit a block, else from the running fold of segments' totals."""
    length, piece = operand.shape[axis], planner.piece_elements(operand)
    others = [cuts.widest for other, cuts in enumerate(operand.alignment) if other != axis and cuts and not whole_lines]
    across = max(math.prod(others), min(math.prod(operand.shape[axis + 1 :]), _LEAST_SCANNED_ROW))
    segments, engine = Cuts.whole(length), planner.engine_for(operand)
    if length * across > piece:
        segments = planner.pieces_of(operand)[axis]
        least = _LEAST_SEGMENT if piece else 2
        while segments.cells > 1 and segments.cells * least > length + least:
            segments = segments.merged(2)
        if segments.cells >= length:
            segments = Cuts.regular(length, 2)
    if segments.cells == 1 or (kind not in ("sum", "prod") and 0 in segments.sizes()):
        return Scanned([operand], kind, axis, Cuts.whole(length), engine)
    reason = "each segment of a long scan starts from the totals of those before it"
    totals = planner.stored(Totals(operand, kind, axis, segments, engine), reason)
    carries = planner.stored(scanned(totals, kind, axis, planner), reason)
    return Scanned([operand, carries], kind, axis, segments, engine)
