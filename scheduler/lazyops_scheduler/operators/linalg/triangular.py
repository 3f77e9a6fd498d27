"""The two operators of a blocked Cholesky factorisation or triangular solve. They run on the host."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lazyops_scheduler.geometry.grids import Cuts, Extents, Region, extents
from lazyops_scheduler.kernels.substitution import substitute
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.operators.linalg.matmul import for_blas
from lazyops_scheduler.program import Block

MULTIPLY_ADD = 1 / 16
"""What one step of a matrix product costs in BLAS, in additions of a kernel that streams through memory."""
_BAND = 256
"""Rows that are multiplied at once on a diagonal: enough for BLAS's full speed."""


class Downdated(Operator):
    """A matrix minus a sum of products. The inputs are the matrix, and then the two factors of each product.

    If `lower`, what lies above the diagonal is left unspecified, which saves nearly half of the work.
    """

    uses_blas = True
    one_input_at_a_time = True

    def __init__(self, inputs: Sequence[Operator], lower: bool = False) -> None:
        self.lower = lower
        depths = [left.shape[1] for left in inputs[1::2]]
        self.depth = max(depths, default=0)
        self.cost = 1 + sum(depths) * MULTIPLY_ADD
        super().__init__(inputs[0].shape, inputs[0].dtype, inputs, [(0, 1), *[(0, None), (None, 1)] * len(depths)])

    @np.errstate(all="ignore")
    def compute(self, region: Region, context: Context) -> Block:
        result = np.array(context.pull(self.inputs[0], region), order="C")
        product = np.empty_like(result)
        for position in range(1, len(self.inputs), 2):
            left, right = (
                for_blas(context.pull(self.inputs[at], self.followed(at, region))) for at in (position, position + 1)
            )
            for rows, columns in self._bands(region):
                result[rows, columns] -= np.matmul(left[rows], right[:, columns], out=product[rows, columns])
            del left, right
        return result

    def _bands(self, region: Region) -> list[tuple[slice, slice]]:
        rows, columns = region
        if not self.lower:
            return [(slice(None), slice(None))]
        bands = [slice(top, top + _BAND) for top in range(0, len(rows), _BAND)]
        return [(band, slice(len(range(columns.start, rows[band][-1] + 1, columns.step)))) for band in bands]

    def scratch(self, block: Extents) -> int:
        # One factor is held while the other is pulled.
        return (2 * math.prod(block) + max(block) * self.depth) * self.dtype.itemsize


class Substituted(Operator):
    """The X with `triangle @ X == sides`, or if `from_right` with `X @ triangle == sides`."""

    uses_blas = True

    def __init__(self, inputs: Sequence[Operator], lower: bool, from_right: bool = False) -> None:
        triangle, sides = inputs
        self.lower, self.from_right = lower, from_right
        self.side = triangle.shape[0]
        self.cost = self.side * MULTIPLY_ADD
        grain = (None, Cuts.whole(self.side)) if from_right else (Cuts.whole(self.side), None)
        along = (0, None) if from_right else (None, 1)
        super().__init__(sides.shape, sides.dtype, inputs, [(None, None), along], grain)

    def compute(self, region: Region, context: Context) -> Block:
        sides = context.pull(self.inputs[1], self.followed(1, region))
        triangle = for_blas(context.pull(self.inputs[0], self.followed(0, region)))
        span = region[1 if self.from_right else 0]
        wanted = slice(span.start, span.stop, span.step)
        if self.from_right:
            solved = np.array(sides.T, order="C")
            substitute(triangle.T, solved, lower=not self.lower)
            return solved[wanted].T
        solved = np.array(sides, order="C")
        substitute(triangle, solved, lower=self.lower)
        return solved[wanted]

    def scratch(self, block: Extents) -> int:
        # The solution, and the product of one half of it.
        return math.prod(extents(self.followed(1, tuple(map(range, block))))) * self.dtype.itemsize * 3 // 2
