"""Folding an array before it is reshaped rather than after, so that its elements need not be put in another order."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lazyops.ir.elementwise import Elementwise
from lazyops.ir.leaves import Iota, Source
from lazyops.ir.marks import Rechunk, Tag
from lazyops.ir.node import Node
from lazyops.ir.rewrite import Forms, rewrite
from lazyops.ir.view import View, ViewAxis, ViewParams
from lazyops.ir.walk import remade, topological
from lazyops.primitives import build
from lazyops.primitives.bin import Bin
from lazyops.primitives.extremes import Extremes
from lazyops.primitives.group_reduce import GroupReduce
from lazyops.primitives.reduce import Reduce
from lazyops.primitives.reshape import Reshape, ReshapeParams
from lazyops.primitives.select import Select
from lazyops_scheduler.geometry.grids import Extents

_POINTWISE = (Elementwise, Bin, Rechunk, Tag)
_FOLDS = (Reduce, GroupReduce, Extremes, Select)


def fold_before_reshaping(roots: Sequence[Node]) -> list[Node]:
    """Return the roots with each reshape under a fold moved after the pointwise ops between them, and then the fold."""
    order = topological(roots)
    if Reshape not in map(type, order):
        return list(roots)
    reshapes: dict[Node, Reshape] = {}
    for node in order:
        if type(node) is Reshape and node.groups() and not (node.symbolic or node.dtype.hasobject):
            reshapes[node] = node
        elif type(node) in _POINTWISE and not node.symbolic:
            found = [reshapes[operand] for operand in _pointwise_inputs(node) if operand in reshapes]
            if found:
                reshapes[node] = found[0]
    folds, below = set(), set[Node]()
    for node in reversed(order):
        if type(node) in _FOLDS and not node.symbolic and (flat := reshapes.get(_values(node))):
            if _axes_before(flat, node.params.axes):
                folds.add(node)
                below.update(node.inputs)
        elif node in below and type(node) in _POINTWISE and node in reshapes:
            below.update(_pointwise_inputs(node))

    def delay_reshape(given: Node, forms: Forms) -> Node | None:
        if given in folds and type(given) in (Reduce, GroupReduce):
            return _folded(forms.rebuilt(given))
        return _hoisted(forms.rebuilt(given)) if given in below and type(given) in _POINTWISE else None

    return rewrite(order, delay_reshape).of(roots) if folds else list(roots)


def _pointwise_inputs(node: Node) -> Sequence[Node]:
    return [operand for operand in node.inputs if operand.shape] if type(node) is Elementwise else node.inputs[:1]


def _values(fold: Node) -> Node:
    return fold.inputs[-1 if type(fold) is GroupReduce else 0]


def _axes_before(reshape: Reshape, axes: Sequence[int]) -> tuple[int, ...]:
    """Return the axes of a reshape's input that hold the same elements as some of its own, if any do."""
    found: list[int] = []
    for before, after in reshape.groups():
        reduced = [axis in axes for axis in after]
        if any(reduced) and not (all(reduced) and before):
            return ()
        found += before if any(reduced) else ()
    return tuple(found)


def _hoisted(node: Node) -> Node | None:
    """Return a pointwise op of reshaped arrays as a reshape of the op."""
    pointwise = _pointwise_inputs(node)
    flat = next((operand for operand in pointwise if type(operand) is Reshape), None)
    if flat is None or type(node) in (Rechunk, Tag):
        return flat
    moved = {operand: _unreshaped(operand, flat, flat.inputs[0].extents) for operand in pointwise}
    if not all(moved.values()):
        return None
    operands = tuple([moved.get(operand) or operand for operand in node.inputs])
    return Reshape.make((remade(node, operands, node.params),), flat.params)


def _unreshaped(node: Node, flat: Reshape, shape: Extents) -> Node | None:
    """Return an array under the shape that another had before its reshape, if that moves nothing large."""
    if type(node) is Reshape and node.inputs[0].shape == shape:
        return node.inputs[0]
    if type(node) is View and node.shape == flat.shape:
        axes: list[ViewAxis] = []
        for before, after in flat.groups():
            own = node.params.axes[after.start : after.stop]
            if len(before) == len(after) == 1:
                axes += own
            elif all(axis.source is None for axis in own):
                axes += [ViewAxis(None, 0, shape[axis]) for axis in before]
        if len(axes) == len(shape):
            return View.make(node.inputs, ViewParams(node.params.starts, tuple(axes)))
    is_at_hand = type(node) is Iota or (type(node) is Source and not node.params.reader.chunks)
    is_small = 2 * math.prod(shape) <= math.prod(flat.extents)
    return Reshape.make((node,), ReshapeParams(shape)) if is_at_hand or is_small else None


def _folded(node: Node) -> Node | None:
    """Return a fold of a reshaped array as a reshape of the fold."""
    flat = _values(node)
    if type(flat) is not Reshape or not (axes := _axes_before(flat, node.params.axes)):
        return None
    (base,), kind = flat.inputs, node.params.kind
    if kind.startswith("arg") and not (len(axes) == 1 or (type(node) is Reduce and len(axes) == base.ndim)):
        return None
    operands, params = [base], node.params._replace(axes=axes)
    if len(node.inputs) > 1:
        if (labels := _labels_before(node.inputs[0], flat)) is None:
            return None
        operands.insert(0, labels)
        if labels.size != labels.shape[axes[0]]:  # Runs describe labels that vary along one axis.
            params = params._replace(runs=b"")
    return build.reshape("reshape", remade(node, tuple(operands), params), node.shape)


def _labels_before(labels: Node, flat: Reshape) -> Node | None:
    """Return labels for the values as they were before their reshape. Along an axis they may have a length of one."""
    shape: list[int] = []
    for before, after in flat.groups():
        own = labels.extents[after.start : after.stop]
        if own == flat.shape[after.start : after.stop]:
            shape += flat.inputs[0].extents[before.start : before.stop]
        elif math.prod(own) == 1:
            shape += [1] * len(before)
        else:
            return None
    return _unreshaped(labels, flat, tuple(shape))
