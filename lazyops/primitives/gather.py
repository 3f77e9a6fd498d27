"""Taking and putting elements by integer indices. Each is the gradient of the other."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from lazyops.ir import chunks, dims
from lazyops.ir.checks import same_device
from lazyops.ir.elementwise import as_index
from lazyops.ir.leaves import INDEX, full, iota, known_values, source, zeros_like
from lazyops.ir.marks import require
from lazyops.ir.node import GRADIENT_OP, AxisMap, Cotangents, Facts, Node, Planner
from lazyops.ir.view import broadcast_all, broadcast_to, expand, span
from lazyops.ops.terms import Term, call, where
from lazyops.primitives.reshape import reshape
from lazyops_scheduler.errors import IndexingError, ShapeError
from lazyops_scheduler.geometry.grids import cell_count
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.movement.gather import Gathered
from lazyops_scheduler.operators.movement.scatter import Scattered
from lazyops_scheduler.storage import MemoryReader

_MOST_INSPECTED = 2**16
"""Indices that are gone through in about the time that planning takes."""


class GatherParams(NamedTuple):
    axis: int


class Gather(Node):
    """`x[:, ..., i, j, ...]`: inputs are x and int64 indices of one shape, for the axes from `axis` on.

    Negative indices count from the end. One that is out of range raises when it is used.
    """

    __slots__ = ()
    params: GatherParams
    runs_unplanned = plan_is_reusable = True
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

    def gradient(self, g: Node) -> Cotangents:
        x, *indices = self.inputs
        return [scatter(GRADIENT_OP, zeros_like(x), indices, g, self.params.axis, "add"), *[None] * len(indices)]

    def lower(self, inputs: Sequence[Operator], planner: Planner) -> Operator:
        x, axis = inputs[0], self.params.axis
        indexed = slice(axis, axis + len(inputs) - 1)
        # A cell is read from its first index to its last, so a few indices get cells of one chunk each.
        own = zip(x.read_alignment[indexed], planner.lookup_cells(x)[indexed], strict=True)
        cells = tuple(cuts if cuts and cuts.widest < merged.widest else merged for cuts, merged in own)
        if math.prod(inputs[1].shape) >= cell_count(cells):
            x = planner.for_lookups(x, math.prod(self.extents))
            cells = planner.lookup_cells(x)[indexed]
        engine = planner.engine_for(max(inputs, key=lambda each: each.nbytes))
        return Gathered(self.extents, [x, *inputs[1:]], self.axis_maps(), axis, cells, engine)


class ScatterParams(NamedTuple):
    axis: int
    mode: Literal["set", "add"]


class Scatter(Node):
    """x with values put where a Gather would take them: inputs are x, the values and the indices.

    Of several values for one place, "set" keeps the last in C order and "add" adds them all.
    """

    __slots__ = ()
    params: ScatterParams
    runs_unplanned = plan_is_reusable = True
    fallible = True

    def infer(self) -> Facts:
        x = self.inputs[0]
        return Facts(x.shape, x.dtype, x.grid, x.device)

    def axis_map(self, position: int) -> AxisMap:
        first, count, rank = self.params.axis, len(self.inputs) - 2, self.inputs[2].ndim
        if position > 1:
            return (None,) * rank
        return (*range(first), *(None,) * (rank if position else count), *range(first + count, self.ndim))

    def gradient(self, g: Node) -> Cotangents:
        (x, values, *indices), (axis, mode) = self.inputs, self.params
        taken = gather(GRADIENT_OP, g, indices, axis)
        if mode == "add":
            return [g, taken, *[None] * len(indices)]
        # Of several values for one place, only the last reaches the result.
        turns = reshape(GRADIENT_OP, iota(indices[0].size, x.device), indices[0].shape)
        places = full(GRADIENT_OP, x.shape[axis : axis + len(indices)], 0, INDEX, x.device)
        winners = gather(GRADIENT_OP, scatter(GRADIENT_OP, places, indices, turns, 0), indices, 0)
        won = call("equal", Term(winners), Term(turns)).node
        won = expand(won, [*range(axis), *range(axis + won.ndim, values.ndim)])
        kept = scatter(GRADIENT_OP, g, indices, zeros_like(values), axis)
        return [kept, where(Term(won), Term(taken), 0).node, *[None] * len(indices)]

    def lower(self, inputs: Sequence[Operator], planner: Planner) -> Operator:
        axis, mode = self.params
        cells = planner.pieces_of(inputs[1])[axis : axis + len(inputs[2].shape)]
        if mode == "set" and len(cells) > 1:
            # The last value for a place wins, so the cells must follow each other in C order.
            volume = math.prod(cuts.widest for cuts in cells)
            cells = chunks.complete((None,) * len(cells), inputs[2].shape, 1, volume)
        return Scattered(inputs, self.axis_maps(), axis, cells, mode == "add")


def _indices(op: str, node: Node, indices: Sequence[Node], axis: int) -> tuple[Node, list[Node]]:
    same_device(op, (node, *indices))
    try:
        indices = broadcast_all(op, [as_index(index) for index in indices])
    except ShapeError as error:
        raise IndexingError(str(error)) from None
    for indexed in range(axis, axis + len(indices)):
        zero = dims.minimum(indices[0].size, 1) * dims.minimum(node.shape[indexed] - 1, 0)
        message = op + ": cannot index axis {} of shape {}, which is empty."
        node = require(node, zero, message, indexed, node.shape, error=IndexingError)
    return node, indices


def gather(op: str, node: Node, indices: Sequence[Node], axis: int) -> Node:
    """Return the array indexed, along the axes from `axis` on, by integer arrays that broadcast."""
    node, indices = _indices(op, node, indices, axis)
    return Gather.intern((node, *indices), GatherParams(axis))


def scatter(
    op: str, node: Node, indices: Sequence[Node], values: Node, axis: int, mode: Literal["set", "add"] = "set"
) -> Node:
    """Return the array with values, of its dtype, put where `gather` would take them."""
    same_device(op, (node, values))
    node, indices = _indices(op, node, indices, axis)
    values = broadcast_to(op, values, (*node.shape[:axis], *indices[0].shape, *node.shape[axis + len(indices) :]))
    return Scatter.intern((node, values, *indices), ScatterParams(axis, mode))


def on_least_slice(operands: Sequence[Node], first_axis: int) -> tuple[Node, ...] | None:
    """Return a gather's operands with x cut down to what known indices take, if that is at most half of some axis."""
    x, *indices = operands
    for position, vector in enumerate(indices):
        axis, known = first_axis + position, known_values(vector)
        length = x.extents[axis]
        if known is None or known.size > _MOST_INSPECTED or known.min() < -length or known.max() >= length:
            continue
        places = known % length
        start = int(places.min())
        step = int(np.gcd.reduce(places - start, axis=None)) or 1
        count = (int(places.max()) - start) // step + 1
        if 2 * count <= length:
            x = span(x, axis, start, count, step)
            indices[position] = source(MemoryReader(np.asarray((places - start) // step)))
    return None if x is operands[0] else (x, *indices)
