"""Applying the factored panels of an LU or QR factorisation to other columns. It runs on the host.

A task holds one strip, which is all the rows of a few columns, and streams the panels past it a tile at a time. So
rows can be swapped between any two chunks, and a strip is written once however many panels it meets.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import numpy as np

from lazyops_scheduler.geometry.grids import Cuts, Extents, Hints, Region, extents, whole
from lazyops_scheduler.kernels.substitution import substitute
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.operators.linalg.matmul import for_blas
from lazyops_scheduler.operators.linalg.triangular import MULTIPLY_ADD
from lazyops_scheduler.program import Block

Action = Literal["swap", "eliminate", "reflect", "reflect back"]

_TILES_DOWN = 8
"""How many tiles a panel is pulled in: few, for the sake of BLAS, but so many that one is small beside a strip."""


class Transformed(Operator):
    """A matrix after some panels have acted on it in turn, each on as many of the last rows as it has itself.

    The inputs are the matrix, and then each panel as LAPACK packs it, followed by its companion. That is the new order
    of the rows for an LU, whose panels `swap` rows or also `eliminate`. For a QR it is the triangular factor of the
    block reflector, and the panels `reflect` by Qᴴ or `reflect back` by Q.
    """

    uses_blas = True
    one_input_at_a_time = True

    def __init__(self, inputs: Sequence[Operator], action: Action, width: int) -> None:
        rows, columns = inputs[0].shape
        self.action, self.height = action, max(width, -(-rows // _TILES_DOWN))
        chunks = inputs[0].alignment[0] or Cuts.regular(rows, 1)
        self.bands = chunks.merged(max(self.height // chunks.widest, 1))
        """The rows of the matrix that are pulled at once."""
        self.depth = max(panel.shape[1] for panel in inputs[1::2])
        self.cost = 1 if action == "swap" else 1 + sum(panel.shape[1] for panel in inputs[1::2]) * MULTIPLY_ADD
        maps = [(None, 1), *((None,) * len(operator.shape) for operator in inputs[1:])]
        super().__init__(
            (rows, columns), inputs[0].dtype, inputs, maps, (Cuts.whole(rows), Cuts.regular(columns, width))
        )

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        return [(at, part) for at, part in super().demands(region) if not (self.action == "swap" and at % 2)]

    def piecewise(self, position: int) -> Hints | None:
        if position == 0:
            return self.bands, None
        is_panel = position % 2 == 1
        return (Cuts.regular(self.inputs[position].shape[0], self.height), None) if is_panel else None

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        for position, part in self.demands(whole(block)):
            rows, *others = extents(part)
            cuts = (self.piecewise(position) or (None,))[0]
            yield position, (cuts.widest if cuts else rows, *others)

    def scratch(self, block: Extents) -> int:
        columns, depth = block[1], self.depth
        temporaries = (self.height + 3 * depth) * columns + 2 * depth**2
        return (self.shape[0] * columns + temporaries) * self.dtype.itemsize

    @np.errstate(all="ignore")
    def compute(self, region: Region, context: Context) -> Block:
        rows, columns = region
        strip = np.empty((self.shape[0], len(columns)), self.dtype)
        for span in map(self.bands.span, range(self.bands.cells)):
            strip[span.start : span.stop] = context.pull(self.inputs[0], (span, columns))
        for position in range(1, len(self.inputs), 2):
            panel, companion = self.inputs[position : position + 2]
            act = self._eliminate if self.action in ("swap", "eliminate") else self._reflect
            act(strip[-panel.shape[0] :], panel, context.pull(companion, whole(companion.shape)), context)
        return strip[rows.start : rows.stop : rows.step]

    def _tiles(self, panel: Operator, context: Context) -> Iterator[tuple[slice, Block]]:
        """Yield what lies under the square at the top of a panel."""
        rows, depth = panel.shape
        for top in range(0, rows, self.height):
            if span := range(max(top, depth), min(top + self.height, rows)):
                yield slice(span.start, span.stop), for_blas(context.pull(panel, (span, range(depth))))

    def _subtract(self, strip: Block, panel: Operator, weights: Block, context: Context) -> None:
        product = np.empty_like(strip[: self.height])
        for rows, tile in self._tiles(panel, context):
            strip[rows] -= np.matmul(tile, weights, out=product[: len(tile)])
            del tile

    def _eliminate(self, strip: Block, panel: Operator, order: Block, context: Context) -> None:
        moved = np.flatnonzero(order != np.arange(len(order)))
        strip[moved] = strip[order[moved]]
        if self.action == "swap":
            return
        head = strip[: panel.shape[1]]
        substitute(context.pull(panel, whole((len(head),) * 2)), head, lower=True, unit=True)
        self._subtract(strip, panel, head, context)

    def _reflect(self, strip: Block, panel: Operator, factor: Block, context: Context) -> None:
        """Apply I - V T Vᴴ, or its adjoint."""
        depth = panel.shape[1]
        if not (strip[:depth].any() or strip.any()):  # As most of the identity is, while it is turned into Q.
            return
        top = np.tril(context.pull(panel, whole((depth, depth))), -1)
        np.fill_diagonal(top, 1)
        weights = top.conj().T @ strip[:depth]
        for rows, tile in self._tiles(panel, context):
            weights += tile.conj().T @ strip[rows]
            del tile
        weights = (factor.conj().T if self.action == "reflect" else factor) @ weights
        strip[:depth] -= top @ weights
        self._subtract(strip, panel, weights, context)
