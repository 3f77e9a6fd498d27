"""The gradient of a reduction by label."""

from __future__ import annotations

from lazyops.ir import build
from lazyops.ir.groups import GroupReduce
from lazyops.ir.leaves import INDEX
from lazyops.ir.node import Node
from lazyops.ops.terms import Term, call, where
from lazyops.passes.gradients.products import product_of_others
from lazyops.passes.gradients.views import OP


def by_group(node: Node, g: Node) -> list[Node | None]:
    """Return the cotangents of the labels, which have none, and of the values."""
    (labels, values), params = node.inputs, node.params
    x, spread = Term(values), _at_elements(node, g)
    counted = call("greater_equal", Term(labels), 0)
    if params.skips_nan:
        counted = call("logical_and", counted, call("equal", x, x))

    def total(term: Term, kind: str = "sum") -> Term:
        operand = build.broadcast_to(OP, term.node, values.shape)
        changed = params._replace(kind=kind, skips_nan=False, dtype=operand.dtype, correction=0)
        return _at_elements(node, node.intern((labels, operand), changed))

    def count(truths: Term) -> Term:
        return Term(build.cast(call("maximum", total(Term(build.cast(truths.node, INDEX))), 1).node, values.dtype))

    if params.kind == "sum":
        result = spread
    elif params.kind == "mean":
        result = spread / count(counted)
    elif params.kind == "prod":
        result = spread * product_of_others(where(counted, x, 1), total)
    elif params.kind == "var":
        x = where(counted, x, 0)
        result = 2 * spread * (x - total(x) / count(counted)) / (count(counted) - params.correction)
    elif params.kind in ("min", "max"):
        hit = call(
            "logical_and", counted, call("logical_or", call("equal", x, _at_elements(node, node)), call("isnan", x))
        )
        result = where(hit, spread / count(hit), 0)
    else:
        turn = _turns(values, params.axes) * (1 if params.kind == "first" else -1)
        result = where(call("equal", turn, total(where(counted, turn, 2**63 - 1), "min")), spread, 0)
    return [None, build.broadcast_to(OP, build.cast(where(counted, result, 0).node, values.dtype), values.shape)]


def _along(values: Node, axis: int) -> Node:
    """Return the positions along one axis, as an array that broadcasts against the values."""
    others = [other for other in range(values.ndim) if other != axis]
    return build.expand(build.iota(values.shape[axis], values.device), others)


def _turns(values: Node, axes: tuple[int, ...]) -> Term:
    """Return each element's position, in C order, among the reduced axes."""
    turn = Term(_along(values, axes[0]))
    for axis in axes[1:]:
        turn = turn * Term(build.dim_value(values.shape[axis], values.device)) + Term(_along(values, axis))
    return turn


def _at_elements(node: Node, table: Node) -> Term:
    """Return, for each element, its group's entry in an array that is shaped like the reduction's result."""
    assert isinstance(node, GroupReduce)
    labels, axes = node.inputs[0], node.params.axes
    varying = [axis for axis, length in enumerate(labels.shape) if length != 1]
    kept = [axis for axis in range(labels.ndim) if axis not in axes[1:]]
    indexed = [axis for axis in kept if axis in varying or axis == axes[0]]
    others = [axis for axis in kept if axis not in indexed]
    squeeze = [slice(None) if axis in varying else 0 for axis in range(labels.ndim)]
    indices = [call("maximum", Term(labels), 0).node if axis == axes[0] else _along(labels, axis) for axis in indexed]
    table = build.permute(table, [kept.index(axis) for axis in (*indexed, *others)])
    taken = build.gather(OP, table, [build.index(index, squeeze) for index in indices], 0)
    order = [*varying, *others]
    taken = build.permute(taken, sorted(range(len(order)), key=order.__getitem__))
    return Term(build.expand(taken, [axis for axis in range(labels.ndim) if axis not in order]))
