"""Reductions by label, behind groupby and histograms. They are lowered in `lazyops.plan.lowering.grouping`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lazyops.ir import chunks
from lazyops.ir.dims import Dim
from lazyops.ir.elementwise import cast
from lazyops.ir.leaves import INDEX, dim_value, iota, source
from lazyops.ir.node import CPU, GRADIENT_OP, AxisMap, Cotangents, Facts, Narrowing, Node
from lazyops.ir.view import broadcast_to, expand, index, permute
from lazyops.ops.terms import Term, call, where
from lazyops.primitives.gather import gather
from lazyops.primitives.product_gradient import product_of_others
from lazyops_scheduler.geometry.grids import Region, with_axis
from lazyops_scheduler.kernels.reducers.kinds import empty_result, group_reducer
from lazyops_scheduler.operators.reduction.group_runs import encode_runs
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.storage import MemoryReader


class GroupParams(NamedTuple):
    kind: str
    """One of the kinds that `group_reducer` takes."""
    skips_nan: bool
    axes: tuple[int, ...]
    """Ascending, and at least one. The axis of the groups takes the place of the first, and the others are dropped."""
    size: Dim
    dtype: DType
    correction: float = 0
    most_labels: int | None = None
    """How many of the labels name the largest group, if that is known."""
    runs: bytes = b""
    """The labels as `encode_runs` gives them, if they are known and vary only along the first of the axes."""


class GroupReduce(Node):
    """A reduction for each label below `size`. Negative labels are left out, and larger ones raise.

    The inputs are integer labels and, unless the kind is "size", values. The labels have the values' rank, and along
    each axis their length or one. A group with no elements gets the reduction's identity, or NaN, or a position of -1.
    """

    __slots__ = ()
    params: GroupParams
    plan_is_reusable = True  # What it knows of its labels is in its parameters.
    holds_dims = fallible = costly = is_fold = True

    def infer(self) -> Facts:
        labels, values, axes = self.inputs[0], self.inputs[-1], self.params.axes
        kept = [axis for axis in range(values.ndim) if axis not in axes[1:]]
        grid = values.grid if labels.shape != values.shape else chunks.unified([values.grid, labels.grid])
        return Facts(
            tuple([self.params.size if axis == axes[0] else values.shape[axis] for axis in kept]),
            self.params.dtype,
            tuple([None if axis == axes[0] else grid[axis] for axis in kept]),
            values.device,
        )

    def axis_map(self, position: int) -> AxisMap:
        own, shape, axes = self.inputs[position].shape, self.inputs[-1].shape, self.params.axes
        kept = [axis for axis in range(len(shape)) if axis not in axes[1:]]
        return tuple(None if axis in axes or own[axis] != shape[axis] else kept.index(axis) for axis in range(len(own)))

    def narrow(self, wanted: Region) -> Narrowing:
        """If the labels are known, keep only the wanted groups and their elements."""
        plain, params, axis = super().narrow(wanted), self.params, self.params.axes[0]
        groups, labels = wanted[axis], self.inputs[0]
        # Positions count from the start of the axis, and a size has no values to spare.
        if (
            not params.runs
            or params.kind.startswith(("arg", "size"))
            or len(groups) == params.size
            or self.device != CPU
        ):
            return plain
        renumbered = _renumbered(params.runs, groups)
        (places,) = np.nonzero(renumbered >= 0)
        if not len(places) or not len(renumbered) == labels.extents[axis] == labels.size:
            return plain
        stretch = range(int(places[0]), int(places[-1]) + 1)
        is_sparse = 2 * len(places) <= len(stretch)
        kept = renumbered[places] if is_sparse else renumbered[stretch.start : stretch.stop].copy()

        def adapt(parts: Sequence[Node]) -> tuple[Node, ...]:
            (values,) = parts
            if is_sparse:
                values = gather(self.label, values, [source(MemoryReader(places - stretch.start))], axis)
            return source(MemoryReader(kept.reshape([-1 if at == axis else 1 for at in range(labels.ndim)]))), values

        region = plain.regions[1]
        assert region is not None
        most = params.most_labels and min(params.most_labels, len(kept))
        params = params._replace(size=len(groups), most_labels=most, runs=encode_runs(kept))
        return Narrowing(wanted, [None, with_axis(region, axis, stretch)], params, adapt)

    def of_nothing(self) -> Block | None:
        values = self.inputs[-1]
        if 0 not in values.shape:
            return None
        reducer = group_reducer(self.params.kind, self.params.skips_nan, values.dtype, self.dtype, 0)
        return empty_result(reducer).astype(self.dtype)

    def gradient(self, g: Node) -> Cotangents:
        """Return the cotangents of the labels, which have none, and of the values."""
        (labels, values), params = self.inputs, self.params
        x, spread = Term(values), _at_elements(self, g)
        counted = call("greater_equal", Term(labels), 0)
        if params.skips_nan:
            counted = call("logical_and", counted, call("equal", x, x))

        def total(term: Term, kind: str = "sum") -> Term:
            return _total(params, Term(labels), Term(broadcast_to(GRADIENT_OP, term.node, values.shape)), kind)

        def count(truths: Term) -> Term:
            return Term(cast(call("maximum", total(Term(cast(truths.node, INDEX))), 1).node, values.dtype))

        if params.kind == "sum":
            result = spread
        elif params.kind == "mean":
            result = spread / count(counted)
        elif params.kind == "prod":
            result = spread * product_of_others(where(counted, x, 1), functools.partial(_total, params), Term(labels))
        elif params.kind == "var":
            x = where(counted, x, 0)
            result = 2 * spread * (x - total(x) / count(counted)) / (count(counted) - params.correction)
        elif params.kind in ("min", "max"):
            hit = call(
                "logical_and", counted, call("logical_or", call("equal", x, _at_elements(self, self)), call("isnan", x))
            )
            result = where(hit, spread / count(hit), 0)
        else:
            turn = _flat_positions(values, params.axes) * (1 if params.kind == "first" else -1)
            result = where(call("equal", turn, total(where(counted, turn, 2**63 - 1), "min")), spread, 0)
        return [None, broadcast_to(GRADIENT_OP, cast(where(counted, result, 0).node, values.dtype), values.shape)]


def _total(params: GroupParams, labels: Term, term: Term, kind: str = "sum") -> Term:
    """Return, for each element, a reduction of its group."""
    changed = params._replace(kind=kind, skips_nan=False, dtype=term.node.dtype, correction=0)
    table = GroupReduce.intern((labels.node, term.node), changed)
    return _at_elements(table, table)


def _renumbered(runs: bytes, groups: range) -> Block:
    """Return encoded labels as their places among some groups, or -1."""
    edges, labels = np.frombuffer(runs, np.int64).reshape(-1, 2).T
    places, rest = np.divmod(labels[:-1] - groups.start, groups.step)
    return np.repeat(np.where((places >= 0) & (places < len(groups)) & (rest == 0), places, -1), np.diff(edges))


def _along(values: Node, axis: int) -> Node:
    """Return the positions along one axis, as an array that broadcasts against the values."""
    others = [other for other in range(values.ndim) if other != axis]
    return expand(iota(values.shape[axis], values.device), others)


def _flat_positions(values: Node, axes: tuple[int, ...]) -> Term:
    """Return each element's position, in C order, among the reduced axes."""
    turn = Term(_along(values, axes[0]))
    for axis in axes[1:]:
        turn = turn * Term(dim_value(values.shape[axis], values.device)) + Term(_along(values, axis))
    return turn


def _at_elements(node: Node, table: Node) -> Term:
    """Return, for each element, its group's entry in an array that is shaped like the reduction's result."""
    labels, axes = node.inputs[0], node.params.axes
    varying = [axis for axis, length in enumerate(labels.shape) if length != 1]
    kept = [axis for axis in range(labels.ndim) if axis not in axes[1:]]
    indexed = [axis for axis in kept if axis in varying or axis == axes[0]]
    others = [axis for axis in kept if axis not in indexed]
    squeeze = [slice(None) if axis in varying else 0 for axis in range(labels.ndim)]
    indices = [call("maximum", Term(labels), 0).node if axis == axes[0] else _along(labels, axis) for axis in indexed]
    table = permute(table, [kept.index(axis) for axis in (*indexed, *others)])
    taken = gather(GRADIENT_OP, table, [index(each, squeeze) for each in indices], 0)
    order = [*varying, *others]
    taken = permute(taken, sorted(range(len(order)), key=order.__getitem__))
    return Term(expand(taken, [axis for axis in range(labels.ndim) if axis not in order]))
