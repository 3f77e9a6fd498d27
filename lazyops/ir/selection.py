"""Primitives in which data decide where elements go."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from lazyops.ir import chunks, dims
from lazyops.ir.node import AxisMap, Facts, Length, Node
from lazyops_scheduler.geometry.grids import Cuts
from lazyops_scheduler.program import Block


class GatherParams(NamedTuple):
    axis: int


class Gather(Node):
    """`x[:, ..., i, j, ...]`: inputs are x and int64 indices of one shape, for the axes from `axis` on.

    Negative indices count from the end. One that is out of range raises when it is used.
    """

    __slots__ = ()
    params: GatherParams
    fallible = True

    def infer(self) -> Facts:
        x, *indices = self.inputs
        first, last = self.params.axis, self.params.axis + len(indices)
        shape = (*x.shape[:first], *indices[0].shape, *x.shape[last:])
        grid = (*x.grid[:first], *chunks.unified([index.grid for index in indices]), *x.grid[last:])
        return Facts(shape, x.dtype, grid, x.device)

    def axis_map(self, position: int) -> AxisMap:
        first, rank = self.params.axis, self.inputs[1].ndim
        if position:
            return tuple(range(first, first + rank))
        return (*range(first), *(None,) * (len(self.inputs) - 1), *range(first + rank, self.ndim))


class ScatterParams(NamedTuple):
    axis: int
    mode: Literal["set", "add"]


class Scatter(Node):
    """x with values put where a Gather would take them: inputs are x, the values and the indices.

    Of several values for one place, "set" keeps the last in C order and "add" adds them all.
    """

    __slots__ = ()
    params: ScatterParams
    fallible = True

    def infer(self) -> Facts:
        x = self.inputs[0]
        return Facts(x.shape, x.dtype, x.grid, x.device)

    def axis_map(self, position: int) -> AxisMap:
        first, count, rank = self.params.axis, len(self.inputs) - 2, self.inputs[2].ndim
        if position > 1:
            return (None,) * rank
        return (*range(first), *(None,) * (rank if position else count), *range(first + count, self.ndim))


class Tally(NamedTuple):
    """What counting found: cell i of `counted` makes the positions of cell i of `made`."""

    counted: Cuts
    made: Cuts

    @staticmethod
    def of(counted: Cuts, sizes: Block) -> Tally:
        """Return the tally of cells that make so many positions each."""
        edges = (0, *np.cumsum(sizes).tolist())
        return Tally(counted, Cuts(edges[-1], max(int(sizes.max()), 1), 0, edges))


class RepeatParams(NamedTuple):
    axis: int
    tally: Tally | None = None


class Repeat(Node):
    """Each slice along an axis, as many times as a vector of counts says. Boolean counts are a mask."""

    __slots__ = ()
    params: RepeatParams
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
