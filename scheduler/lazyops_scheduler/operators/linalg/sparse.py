"""The operator that multiplies an array by a SciPy sparse matrix. It runs on the host."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from lazyops_scheduler.geometry.grids import Cuts, Extents, Hints, Region, extents, with_axis
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.operators.estimates import same_axes
from lazyops_scheduler.program import Block

_ENTRY_BYTES = 16
"""What a stored entry takes beside its value: its column, in the matrix and while its cell is found."""


class Weighted(Operator):
    """Along one axis, position i is the sum of the input's positions j, each times entry (i, j) of a CSR matrix.

    The input is pulled in `cells` along that axis, and only where the matrix has entries.
    """

    label = "sparse matmul"

    def __init__(self, operand: Operator, weights: Any, axis: int, cells: Cuts) -> None:
        self.weights, self.axis, self.cells = weights, axis, cells
        count = weights.shape[0]
        self.cost = 2 + 2 * weights.nnz / max(count, 1)
        self.longest_row = int(np.diff(weights.indptr).max(initial=0))
        along = same_axes(len(operand.shape), but=[axis])
        super().__init__(with_axis(operand.shape, axis, count), operand.dtype, [operand], [along])

    def _columns(self, rows: range) -> Block:
        """Return the column of each entry from the first of some rows to the last."""
        columns: Block = self.weights.indices[self.weights.indptr[rows[0]] : self.weights.indptr[rows[-1] + 1]]
        return columns

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        columns = self._columns(region[self.axis])
        return [(0, with_axis(region, self.axis, range(columns.min(), columns.max() + 1)))] if columns.size else []

    def piecewise(self, position: int) -> Hints | None:
        return tuple(self.cells if axis == self.axis else None for axis in range(len(self.shape)))

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        return [(0, with_axis(block, self.axis, self.cells.widest))]

    def scratch(self, block: Extents) -> int:
        ((_, pulled),), itemsize = self.pulls(block), self.weights.dtype.itemsize
        entries = min(block[self.axis] * self.longest_row, int(self.weights.nnz))
        # The sum and one term of it, SciPy's copy of the input, and the block's rows of the matrix, whole and cut.
        return int((2 * math.prod(block) + math.prod(pulled)) * itemsize + 2 * entries * (itemsize + _ENTRY_BYTES))

    @np.errstate(all="ignore")
    def compute(self, region: Region, context: Context) -> Block:
        rows, axis = region[self.axis], self.axis
        weights = self.weights if len(rows) == self.shape[axis] else self.weights[rows.start : rows.stop : rows.step]
        others = extents((*region[:axis], *region[axis + 1 :]))
        total = np.zeros((len(rows), math.prod(others)), weights.dtype)
        for span in self._spans(weights.indices):
            block = np.moveaxis(context.pull(self.inputs[0], with_axis(region, axis, span)), axis, 0)
            part = weights if len(span) == weights.shape[1] else weights[:, span.start : span.stop]
            total += part @ np.ascontiguousarray(block, weights.dtype).reshape(len(span), -1)
            del block, part
        return np.moveaxis(total.astype(self.dtype, copy=False).reshape(len(rows), *others), 0, axis)

    def _spans(self, columns: Block) -> list[range]:
        """Return the cells that hold any of the columns, cut to what lies between the first and the last."""
        if not columns.size:
            return []
        first, last = int(columns.min()), int(columns.max())
        spans = [self.cells.span(cell) for cell in self.cells.touched(range(first, last + 1))]
        starts = [span.start for span in spans]
        used = np.bincount(np.searchsorted(starts, columns, side="right") - 1) if len(spans) > 1 else [1]
        return [
            range(max(span.start, first), min(span.stop, last + 1))
            for span, count in zip(spans, used, strict=True)
            if count
        ]
