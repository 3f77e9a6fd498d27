"""Pushing slices down: each node is narrowed to the smallest region that holds all that its consumers take."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from lazyops.ir import dims
from lazyops.ir.calls import Pick
from lazyops.ir.leaves import Source
from lazyops.ir.movement import Concat, Reshape, ReshapeParams, View, ViewAxis, ViewParams
from lazyops.ir.node import Node
from lazyops.ir.selection import Gather, Repeat
from lazyops.ir.walk import rebuilt, remade, topological
from lazyops_scheduler.geometry.flat import enclosing_box, flat_span, unravel
from lazyops_scheduler.geometry.grids import Region, extents, overlap, shifted, volume, whole, with_axis
from lazyops_scheduler.operators.read import through
from lazyops_scheduler.operators.strided_input import StridedInput

Wanted = Region | None
"""A region of a node, or None for all of it."""


def push_down_slices(roots: Sequence[Node]) -> list[Node]:
    """Return the roots with nothing computed, or read, outside what their slices need."""
    order = topological(roots)
    if View not in map(type, order):
        return list(roots)
    demanded, narrowed = _demands(roots, order)
    done: dict[Node, Node] = {}
    covers: dict[Node, Region] = {}
    for node in order:
        if node in narrowed:
            done[node], covers[node] = _rebuild(node, *narrowed[node], done, covers)
        elif node in demanded and node.needs:
            done[node] = rebuilt(node, done)
    return [done.get(root, root) for root in roots]


def demands_of(roots: Sequence[Node], order: Sequence[Node], least: bool = False) -> dict[Node, Wanted]:
    """Return the region that the roots need of each node in a topological order. One that is not needed is left out.

    Indices and masks are taken to select everything, or if `least` only the first position.
    """
    return _demands(roots, order, least)[0]


def _demands(
    roots: Sequence[Node], order: Sequence[Node], least: bool = False
) -> tuple[dict[Node, Wanted], dict[Node, tuple[Region, list[Region]]]]:
    demanded: dict[Node, Wanted] = dict.fromkeys(roots)
    narrowed: dict[Node, tuple[Region, list[Region]]] = {}
    for node in reversed(order):
        if node not in demanded:
            continue
        wanted = demanded[node]
        if least and isinstance(node, Gather | Repeat) and not (x := node.inputs[0]).symbolic:
            pairs = zip(node.axis_map(0), x.extents, strict=True)
            first = tuple(range(1 if axis is None or wanted else length) for axis, length in pairs)
            demanded[x] = _union(demanded.get(x, first), first, x)
            demanded.update(dict.fromkeys(node.needs[1:]))
            continue
        if node.symbolic or 0 in node.shape or (wanted is None and type(node) is not View):
            demanded.update(dict.fromkeys(node.needs))
            continue
        narrowed[node] = _narrow(node, whole(node.extents) if wanted is None else wanted)
        for operand, region in zip(node.inputs, narrowed[node][1], strict=True):
            if volume(region) or 0 in operand.shape:
                demanded[operand] = _union(demanded.get(operand, region), region, operand)
    return demanded, narrowed


def _union(first: Wanted, second: Region, node: Node) -> Wanted:
    if first is None or 0 in node.shape:
        return None
    spans = []
    for one, other in zip(first, second, strict=True):
        step = math.gcd(*(span.step for span in (one, other) if len(span) > 1), one.start - other.start)
        spans.append(range(min(one.start, other.start), max(one[-1], other[-1]) + 1, step or 1))
    return None if extents(tuple(spans)) == node.shape else tuple(spans)


def _narrow(node: Node, wanted: Region) -> tuple[Region, list[Region]]:
    """Return the region that a node can be narrowed to, and the region of each input that it then needs."""
    if isinstance(node, Source):
        return wanted, []
    if isinstance(node, View):
        return wanted, [feed_of(node.params).hull(wanted)]
    if isinstance(node, Reshape):
        return _narrow_reshape(node, wanted)
    if isinstance(node, Concat):
        axis = node.params.axis
        edges = itertools.accumulate((part.extents[axis] for part in node.inputs), initial=0)
        shares = [
            shifted(overlap(wanted[axis], range(start, stop)), -start) for start, stop in itertools.pairwise(edges)
        ]
        return wanted, [with_axis(wanted, axis, share) for share in shares]
    maps = [node.axis_map(position) for position in range(len(node.inputs))]
    followed = set().union(*maps)
    cover = tuple(span if axis in followed else range(node.extents[axis]) for axis, span in enumerate(wanted))
    return cover, [
        tuple(
            range(length) if axis is None else cover[axis] for axis, length in zip(axes, operand.extents, strict=True)
        )
        for axes, operand in zip(maps, node.inputs, strict=True)
    ]


def feed_of(params: ViewParams) -> StridedInput:
    """Return a view of known dimensions as the tasks' affine map."""
    steps = dims.static(tuple([axis.step for axis in params.axes]))
    return StridedInput(
        tuple([(axis.source, step) for axis, step in zip(params.axes, steps, strict=True)]),
        (dims.static(params.starts),),
    )


def _narrow_reshape(node: Reshape, wanted: Region) -> tuple[Region, list[Region]]:
    cover: list[range] = []
    needed: list[range] = []
    for before_axes, after_axes in node.groups():
        before = node.inputs[0].extents[before_axes.start : before_axes.stop]
        after, part = node.extents[after_axes.start : after_axes.stop], wanted[after_axes.start : after_axes.stop]
        run = flat_span(part, after)
        if len(before) == len(after) == 1:
            inner, outer = part, part
        elif len(after) == 1 and before:
            inner = enclosing_box(run, before)
            outer = (flat_span(inner, before),)
        elif len(before) == 1 and after:
            outer = enclosing_box(run, after)
            inner = (flat_span(outer, after),)
        elif len(run) == 1:
            inner, outer = tuple(range(at, at + 1) for at in unravel(run.start, before)), part
        else:
            inner, outer = whole(before), whole(after)
        cover += outer
        needed += inner
    return tuple(cover), [tuple(needed)]


def _rebuild(
    node: Node, cover: Region, regions: list[Region], done: dict[Node, Node], covers: dict[Node, Region]
) -> tuple[Node, Region]:
    def seen(operand: Node, params: ViewParams) -> Node:
        """Return a view of the operand as it was, taken from the operand as it has been narrowed."""
        spans = covers.get(operand) or whole(operand.extents)
        starts = tuple((start - span.start) // span.step for start, span in zip(params.starts, spans, strict=True))
        axes = [
            axis if axis.source is None else axis._replace(step=axis.step // spans[axis.source].step)
            for axis in params.axes
        ]
        return View.make((done.get(operand, operand),), ViewParams(starts, tuple(axes)))

    if isinstance(node, Source):
        window = node.params.window
        return remade(node, (), node.params._replace(window=through(window, cover) if window else cover)), cover
    if isinstance(node, View):
        return seen(node.inputs[0], _selecting(cover).after(node.params)), cover
    if isinstance(node, Pick):
        # A call cannot be sliced, so its results cover whatever it has been narrowed to for all of them.
        (call,) = node.inputs
        return rebuilt(node, done), (*(covers.get(call) or whole(call.extents)), *cover[call.ndim :])
    operands = tuple(
        seen(operand, _selecting(region))
        for operand, region in zip(node.inputs, regions, strict=True)
        if volume(region) or 0 in operand.shape
    )
    return remade(node, operands, ReshapeParams(extents(cover)) if isinstance(node, Reshape) else node.params), cover


def _selecting(region: Region) -> ViewParams:
    axes = [ViewAxis(axis, span.step if len(span) > 1 else 0, len(span)) for axis, span in enumerate(region)]
    return ViewParams(tuple([span.start for span in region]), tuple(axes))
