"""Running the many equal parts of a concatenation as one expression, with a leading axis that numbers them.

A stack of a loop's results applies one formula to many selections from the same arrays. Planning each part by itself
would take longer than computing it. `groups.py` has gone first, and taken the parts that share out an array.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lazyops.ir.elementwise import Elementwise
from lazyops.ir.leaves import Const
from lazyops.ir.node import Node
from lazyops.ir.rewrite import Forms, rewrite
from lazyops.ir.view import View, ViewAxis, ViewParams
from lazyops.ir.walk import remade, topological
from lazyops.passes.selections import in_memory, values_in_memory
from lazyops.primitives import build
from lazyops.primitives.apply import Apply, Pick, is_pure
from lazyops.primitives.concat import Concat
from lazyops.primitives.gather import Gather
from lazyops.primitives.reduce import Reduce
from lazyops.primitives.reshape import Reshape
from lazyops.primitives.scan import Scan
from lazyops.primitives.sort import Sort
from lazyops_scheduler.program import Block

OP = "concat"
_LEAST_PARTS = 24
MOST_PART_ELEMENTS = 2**22
"""Elements of an array that is selected for one part. A larger one takes longer to compute than to plan."""
_MOST_STACKED = 2**10
"""Elements of an array in memory that may differ from part to part. The parts' arrays are stacked into one."""

Alike = tuple[Node, ...]
"""The nodes that have one place in the formula, one for each part."""


def batch_equal_parts(roots: Sequence[Node]) -> list[Node]:
    """Return the roots with the parts of concatenations that share a formula computed together."""
    order = topological(roots)
    if not any(map(has_many_parts, order)):
        return list(roots)
    users: dict[Node, set[Node | None]] = defaultdict(set, {root: {None} for root in roots})
    for node in order:
        for needed in node.needs:
            users[needed].add(node)
    selections = Counter(node.inputs[0] for node in order if _selects(node))
    leaves = {node for node in order if _selects(node) and selections[node.inputs[0]] >= _LEAST_PARTS}
    formulas = _formulas(order, leaves)

    def batch(node: Node, forms: Forms) -> Node | None:
        if not has_many_parts(node):
            return None
        places: dict[int, list[int]] = defaultdict(list)
        for place, part in enumerate(node.inputs):
            places[formulas[part]].append(place)
        batches = []
        for own in places.values():
            parts = tuple(node.inputs[place] for place in own)
            if len(own) >= _LEAST_PARTS and (steps := _steps(parts, node, leaves, users)):
                batches.append((own, _batched(steps, leaves, forms)))
        return rejoined(node, batches, forms) if batches else None

    return rewrite(order, batch).of(roots)


def has_many_parts(node: Node) -> bool:
    """Return whether a node joins enough parts for batching to pay."""
    return type(node) is Concat and len(node.inputs) >= _LEAST_PARTS and not node.symbolic


def _selects(node: Node) -> bool:
    """Return whether a node is a small view, or takes a vector of positions that are in memory."""
    if type(node) not in (View, Gather) or node.symbolic or math.prod(node.extents) > MOST_PART_ELEMENTS:
        return False
    if type(node) is View:
        return True
    return len(node.inputs) == 2 and node.inputs[1].ndim == 1 and values_in_memory(node.inputs[1]) is not None


def _formulas(order: Sequence[Node], leaves: set[Node]) -> dict[Node, int]:
    """Number the nodes, so that those which differ only in their constants and in what they select are equal."""
    numbers: dict[object, int] = {}
    formulas: dict[Node, int] = {}
    for node in order:
        key: object = node
        if node in leaves:
            key = type(node), node.inputs[0], node.shape, node.params.axes if type(node) is View else node.params
        elif small_value(node) is not None:
            key = type(node), node.dtype, node.shape
        elif batched_params(node, 1) is not None:
            # Some constant exponents are computed in ways of their own.
            exponent = node.inputs[1] if type(node) is Elementwise and node.params.op == "pow" else None
            key = type(node), node.params, tuple([formulas[operand] for operand in node.inputs]), exponent
        formulas[node] = numbers.setdefault(key, len(numbers))
    return formulas


def small_value(node: Node) -> Block | None:
    """Return the numbers of a constant, or of a small array in memory."""
    if node.inputs or node.symbolic or node.dtype.kind not in "biufcmM" or math.prod(node.extents) > _MOST_STACKED:
        return None
    return node.value if type(node) is Const else values_in_memory(node)


def batched_params(node: Node, count: int) -> Any:
    """Return the parameters of the same operation on inputs that have one more leading axis, or None."""
    kind, params = type(node), node.params
    if node.symbolic or node.annotations:
        return None
    if kind in (Elementwise, Pick) or (kind is Apply and is_pure(params.function.value)):
        return params
    if kind in (Concat, Scan, Sort):
        return params._replace(axis=params.axis + 1)
    if kind is Reduce:
        return params._replace(axes=tuple(axis + 1 for axis in params.axes))
    if kind is Reshape:
        return params._replace(shape=(count, *params.shape))
    return batched_view(params, count) if kind is View else None


def batched_view(view: ViewParams, count: int) -> ViewParams:
    """Return the same view of each of some arrays along a leading axis."""
    axes = (axis if axis.source is None else axis._replace(source=axis.source + 1) for axis in view.axes)
    return ViewParams((0, *view.starts), (ViewAxis(0, 1, count), *axes))


def _operands(nodes: Alike, leaves: set[Node]) -> list[Alike]:
    is_leaf = nodes[0] in leaves or len(set(nodes)) == 1
    return [] if is_leaf else list(zip(*(node.inputs for node in nodes), strict=True))


def _steps(parts: Alike, joined: Node, leaves: set[Node], users: Mapping[Node, set[Node | None]]) -> list[Alike]:
    """Return the places in the parts' formula, inputs first. There are none if batching would not pay.

    It does not if the parts only select, or if a step is needed elsewhere too and so would be computed twice. And their
    views must move along one axis only.
    """
    steps: dict[Alike, None] = {}
    pending = [parts]
    while pending:
        if missing := [operand for operand in _operands(pending[-1], leaves) if operand not in steps]:
            pending += missing
        else:
            steps[pending.pop()] = None
    computed = [step for step in steps if _operands(step, leaves)]
    own = {node for step in computed for node in step}
    is_private = sum(map(len, computed)) == len(own) and all(users[node] - own <= {joined} for node in own)
    computes = any(type(step[0]) not in (View, Concat, Reshape) for step in computed)
    views = [step for step in steps if step[0] in leaves and type(step[0]) is View and len(set(step)) > 1]
    move_along_one_axis = all(len(moving_axes(step)) == 1 for step in views)
    return list(steps) if is_private and computes and move_along_one_axis else []


def moving_axes(views: Alike) -> list[int]:
    """Return the axes of their inputs along which some views start at different places."""
    starts = zip(*(view.params.starts for view in views), strict=True)
    return [axis for axis, along in enumerate(starts) if len(set(along)) > 1]


def _batched(steps: Sequence[Alike], leaves: set[Node], forms: Forms) -> Node:
    """Return the value of the last step for all the parts, along a leading axis."""
    made: dict[Alike, Node] = {}
    for step in steps:
        first, count = step[0], len(step)
        if len(set(step)) == 1:
            made[step] = build.broadcast_to(OP, forms[first], (count, *first.shape))
        elif not first.inputs:
            made[step] = in_memory(np.array(list(map(small_value, step)), first.dtype), first.device)
        elif first in leaves:
            made[step] = _selected(step, forms[first.inputs[0]])
        else:
            made[step] = applied(first, [made[operand] for operand in _operands(step, leaves)], count)
    return made[steps[-1]]


def applied(node: Node, operands: Sequence[Node], count: int) -> Node:
    """Return a node's operation on operands that have one more leading axis."""
    if type(node) is Elementwise:
        operands = [_stretched(operand, node) for operand in operands]
    return remade(node, tuple(operands), batched_params(node, count))


def _stretched(operand: Node, op: Node) -> Node:
    """Return a batched operand in the shape of a batched op. One that stands for equal scalars stays a scalar."""
    if operand.ndim > op.ndim:
        return operand
    if type(operand) is View and not operand.inputs[0].ndim:
        return operand.inputs[0]
    return build.broadcast_to(OP, build.expand(operand, range(1, op.ndim + 1)), (operand.shape[0], *op.shape))


def _selected(step: Alike, x: Node) -> Node:
    """Return the parts' selections from an array, one after another along a new first axis."""
    first = step[0]
    if type(first) is Gather:
        table = np.stack([np.asarray(values_in_memory(node.inputs[1])) for node in step])
        return build.move_axis(
            build.gather(OP, x, [in_memory(table, x.device)], first.params.axis), first.params.axis, 0
        )
    (axis,), (starts, axes) = moving_axes(step), first.params
    firsts = np.array([view.params.starts[axis] for view in step])
    if len(strides := np.unique(np.diff(firsts))) == 1:
        return View.make((x,), ViewParams(starts, (ViewAxis(axis, int(strides[0]), len(step)), *axes)))
    # Take each part's stretch of the axis, and view that as the part did the whole.
    span = first.params.strided().hull(tuple(map(range, first.extents)))[axis]
    table = firsts[:, None] - starts[axis] + np.arange(span[0], span[-1] + 1)
    taken = build.move_axis(build.gather(OP, x, [in_memory(table, x.device)], axis), axis, 0)
    own, moved = batched_params(first, len(step))
    return View.make((taken,), ViewParams((*own[: axis + 1], starts[axis] - span[0], *own[axis + 2 :]), moved))


def rejoined(joined: Node, batches: Sequence[tuple[Sequence[int], Node]], forms: Forms) -> Node:
    """Return a concatenation's value, from the batches of the parts at some places and from its other parts."""
    axis, lengths = joined.params.axis, [part.extents[joined.params.axis] for part in joined.inputs]
    pieces: dict[int, tuple[Sequence[int], Node]] = {}
    for places, batch in batches:
        shape = (*joined.shape[:axis], len(places) * lengths[places[0]], *joined.shape[axis + 1 :])
        pieces[places[0]] = places, build.reshape(OP, build.move_axis(batch, 0, axis), shape)
    batched = {place for places, _ in batches for place in places}
    pieces.update({place: ([place], forms[part]) for place, part in enumerate(joined.inputs) if place not in batched})
    owners, parts = zip(*(pieces[place] for place in sorted(pieces)), strict=True)
    result, turns = Concat.make(parts, joined.params), np.concatenate(owners)
    if (np.diff(turns) > 0).all():
        return result
    order = np.argsort(np.repeat(turns, np.take(lengths, turns)), kind="stable")
    return build.gather(OP, result, [in_memory(order, result.device)], axis)
