"""Moving reductions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lazyops.ir.elementwise import cast
from lazyops.ir.leaves import full
from lazyops.ir.node import GRADIENT_OP, AxisMap, Cotangents, Facts, Narrowing, Node, Planner
from lazyops.ir.view import expand, windows
from lazyops.ops.terms import Term, call, where
from lazyops.primitives.concat import padded
from lazyops.primitives.reduce import reduce
from lazyops_scheduler.geometry.grids import Region
from lazyops_scheduler.geometry.halos import Halo, with_halos
from lazyops_scheduler.kernels.reducers.kinds import WindowKind
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.reduction.window import Windowed


class MovingParams(NamedTuple):
    kind: WindowKind
    reaches: tuple[Halo, ...]
    """One for each axis of the window, ascending."""
    min_count: int = 0
    correction: float = 0.0
    """What a variance takes from the count for its degrees of freedom. It is less than `min_count`."""


class Moving(Node):
    """A reduction of the window around each element, in the input's dtype. Windows stop at the ends of the array.

    The input holds integers, or floats of at least single precision. Those skip NaN, and give NaN for a window with
    fewer than `min_count` other elements.
    """

    __slots__ = ()
    params: MovingParams

    def infer(self) -> Facts:
        (operand,) = self.inputs
        return Facts(operand.shape, operand.dtype, operand.grid, operand.device)

    def axis_map(self, position: int) -> AxisMap:
        along = {reach.axis for reach in self.params.reaches}
        return tuple(None if axis in along else axis for axis in range(self.ndim))

    def narrow(self, wanted: Region) -> Narrowing:
        cover = with_halos(wanted, self.params.reaches, self.extents)
        return Narrowing(cover, [cover], self.params)

    def gradient(self, g: Node) -> Cotangents:
        """Return the cotangent of a `Moving`'s input, which is zero for NaN and for windows that give NaN."""
        (operand,), (kind, reaches, _, correction) = self.inputs, self.params
        mirrored = tuple(Halo(axis, after, before) for axis, before, after in reaches)
        x, y = Term(operand), Term(self)
        valid, defined = call("equal", x, x), call("equal", y, y)
        count = Term(Moving.intern((cast(valid.node, self.dtype),), MovingParams("sum", reaches)))

        def gathered(share: Term) -> Term:
            return Term(Moving.intern((where(defined, share, 0).node,), MovingParams("sum", mirrored)))

        if kind == "sum":
            result = gathered(Term(g))
        elif kind == "mean":
            result = gathered(Term(g) / count)
        elif kind == "var":
            share = 2 * Term(g) / (count - correction)
            mean = Term(Moving.intern((operand,), MovingParams("mean", reaches)))
            result = x * gathered(share) - gathered(share * mean)
        elif kind in ("min", "max"):
            ones = Term(full(GRADIENT_OP, self.shape, 1, self.dtype, self.device))
            share = where(defined, Term(g) / _where_equal(x, y, ones, reaches), 0)
            result = _where_equal(y, x, share, mirrored)
        else:
            return None
        return [where(valid, result, 0).node]

    def lower(self, inputs: Sequence[Operator], planner: Planner) -> Operator:
        (operand,), (kind, reaches, min_count, correction) = inputs, self.params
        halos = [
            Halo(axis, min(before, operand.shape[axis] - 1), min(after, operand.shape[axis] - 1))
            for axis, before, after in reaches
        ]
        return Windowed(operand, kind, halos, min_count, correction, planner.engine_for(operand))


def _where_equal(neighbours: Term, own: Term, amounts: Term, reaches: Sequence[Halo]) -> Term:
    """Return, for each element, the sum of the amounts of those neighbours that equal it."""

    def around(term: Term) -> Term:
        node = term.node
        for axis, before, after in reaches:
            node = padded(node, axis, before, after)
        for reach in reaches:
            node = windows(GRADIENT_OP, node, reach.axis, reach.width)
        return Term(node)

    within = range(own.node.ndim, own.node.ndim + len(reaches))
    hits = call("equal", around(neighbours), Term(expand(own.node, within)))
    return Term(reduce(GRADIENT_OP, "sum", where(hits, around(amounts), 0).node, within, own.node.dtype))
