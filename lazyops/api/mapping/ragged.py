"""Block functions whose results have lengths that depend on data, which `chunks` marks with NaN.

The function is called twice on each block. The first calls give the lengths. In the second, each result is padded to
the longest, and a mask then takes the padding out. So no result is held while the others are measured.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazyops.ir import build, dims
from lazyops.ir.calls import Blockwise, BlockwiseParams
from lazyops.ir.errors import ShapeError
from lazyops.ir.leaves import INDEX
from lazyops.ir.node import Length, Node, Opaque
from lazyops.ops import OPS, apply, reductions
from lazyops_scheduler.geometry.grids import Cell, Cuts
from lazyops_scheduler.operators.calls import Reach
from lazyops_scheduler.program import Block


@dataclass(frozen=True, eq=False)
class _Calls:
    """A Blockwise node's call, in whose grid the blocks along `axes` have placeholders for sizes."""

    plain: BlockwiseParams
    axes: tuple[int, ...]

    def _result(self, chunks: Sequence[Block], cell: Cell) -> Any:
        result = np.asanyarray(self.plain.function.value(chunks, cell))
        if result.ndim != len(cell):
            raise ShapeError(
                f"{self.plain.label}: the function returned shape {result.shape} for chunk {cell}, "
                f"which has {len(cell)} axes."
            )
        return result

    def lengths(self, chunks: Sequence[Block], cell: Cell) -> Block:
        """Return the shape of one result, along a last axis."""
        return np.array(self._result(chunks, cell).shape, INDEX).reshape(*(1,) * len(cell), -1)

    def padded(self, chunks: Sequence[Block], cell: Cell) -> Any:
        """Return one result, filled out. The lengths along each of `axes` follow the function's own chunks."""
        count = len(chunks) - len(self.axes)
        result = self._result(chunks[:count], cell)
        shape = list(result.shape)
        for axis, lengths in zip(self.axes, chunks[count:], strict=True):
            if shape[axis] != lengths[cell[axis]]:
                raise ShapeError(
                    f"{self.plain.label}: the function returned shape {result.shape} for chunk {cell}, and "
                    f"{lengths[cell[axis]]} was counted along axis {axis}. Blocks that lie side by side must be "
                    "equally long, and the function must give the same answer twice."
                )
            shape[axis] = max(int(lengths.max()), 1)
        padded = np.zeros_like(result, shape=shape)
        padded[tuple(map(slice, result.shape))] = result
        return padded


def _padded(*operands: Any) -> Node:
    """Return the padded results. The inputs are followed by the boxed calls and the longest length along each axis."""
    place = next(place for place, operand in enumerate(operands) if isinstance(operand, Opaque))
    inputs, calls, widths = operands[:place], operands[place].value, operands[place + 1 :]
    grid = list(calls.plain.grid)
    for axis, width in zip(calls.axes, widths, strict=True):
        grid[axis] = Cuts.regular(width * grid[axis].cells, width)
    wholes = [(Reach(None, Cuts.whole(grid[axis].cells)),) for axis in calls.axes]
    reaches = (*calls.plain.reaches, *wholes)
    return Blockwise.intern(
        inputs, calls.plain._replace(function=Opaque(calls.padded), reaches=reaches, grid=tuple(grid))
    )


def ragged(plain: Node, axes: tuple[int, ...]) -> Node:
    """Return what a Blockwise node's function makes, if the sizes that its grid gives along `axes` mean nothing."""
    calls, op = _Calls(plain.params, axes), plain.params.label
    cells = (*(Cuts.regular(cuts.cells, 1) for cuts in plain.params.grid), Cuts.whole(plain.ndim))
    measure = Opaque(lambda chunks, cell: calls.lengths(chunks, cell[:-1]))
    shapes = Blockwise.intern(plain.inputs, plain.params._replace(function=measure, grid=cells, dtype=INDEX))
    lengths = [
        build.index(shapes, (*(slice(None) if other == axis else 0 for other in range(plain.ndim)), axis))
        for axis in axes
    ]
    longest = [apply(OPS["maximum"], reductions.reduce(op, "max", own, (0,), keepdims=True), 1) for own in lengths]
    widths = [dims.from_atom(Length(vector)) for vector in longest]
    shape = list(plain.shape)
    for axis, own, width in zip(axes, lengths, widths, strict=True):
        shape[axis] = own.shape[0] * width
    result = build.deferred(_padded, [*plain.inputs, *lengths], (Opaque(calls), *widths), tuple(shape), plain.dtype)
    for axis, own, width in zip(axes, lengths, widths, strict=True):
        filled = apply(OPS["less"], build.iota(width), build.expand(own, (1,)))
        result = build.repeat(op, result, build.reshape(op, filled, (shape[axis],)), axis)
    return result
