"""Pushing slices down: each node is narrowed to the smallest region that holds all that its consumers take."""

from __future__ import annotations

from collections.abc import Sequence

from lazyops.ir.node import Narrowing, Node
from lazyops.ir.rewrite import Forms, rewrite
from lazyops.ir.view import View, ViewParams
from lazyops.ir.walk import remade, topological
from lazyops.primitives.apply import Pick
from lazyops.primitives.concat import Concat
from lazyops.primitives.gather import Gather, on_least_slice
from lazyops.primitives.repeat import Repeat
from lazyops_scheduler.geometry.grids import Region, extents, joined, whole

Wanted = Region | None
"""A region of a node, or None for all of it."""


def push_down_slices(roots: Sequence[Node]) -> list[Node]:
    """Return the roots with nothing computed, or read, outside what their slices need."""
    order = topological(roots)
    if View not in map(type, order):
        return list(roots)
    demanded, narrowings = _demands(roots, order)
    covers: dict[Node, Region] = {}

    def part(x: Node, region: Region, forms: Forms) -> Node:
        held = covers.get(x) or whole(x.extents)
        return forms[x] if region == held else View.make((forms[x],), ViewParams.selecting(region).within(held))

    def narrow(node: Node, forms: Forms) -> Node | None:
        if node not in narrowings:
            return None
        covers[node], regions, params, adapt = narrowings[node]
        if isinstance(node, Pick):
            # A call cannot be sliced, so its results cover whatever it has been narrowed to for all of them.
            (call,) = node.inputs
            covers[node] = (*(covers.get(call) or whole(call.extents)), *covers[node][call.ndim :])
            return None
        parts = [part(x, region, forms) for x, region in zip(node.inputs, regions, strict=True) if region is not None]
        return remade(node, adapt(parts), node.params if params == node.params else params)

    return rewrite(filter(demanded.__contains__, order), narrow).of(roots)


def slice_one_part(view: Node) -> Node:
    """Take a view that lies within one part of a concatenation from that part. Many such would each plan for all."""
    while type(view) is View and type(parts := view.inputs[0]) is Concat and not view.symbolic:
        if (found := parts.part_under(view.params)) is None:
            break
        view = View.make(found[:1], found[1])
    return view


def narrow_gathers(roots: Sequence[Node]) -> list[Node]:
    """Return the roots with each gather from something costly made from the slice that its known indices span."""
    order = topological(roots)
    if Gather not in map(type, order):
        return list(roots)
    costly: set[Node] = set()
    for node in order:
        if node.costly or not costly.isdisjoint(node.inputs):
            costly.add(node)

    def gather_from_slice(node: Node, forms: Forms) -> Node | None:
        if type(node) is not Gather or node.symbolic or node.inputs[0] not in costly:
            return None
        operands = on_least_slice(forms.of(node.inputs), node.params.axis)
        return None if operands is None else remade(node, operands, node.params)

    forms = rewrite(order, gather_from_slice)
    # The new slices may narrow the indices of gathers further up. Each round at least halves an axis.
    return narrow_gathers(push_down_slices(forms.of(roots))) if forms else list(roots)


def demands_of(roots: Sequence[Node], order: Sequence[Node], least: bool = False) -> dict[Node, Wanted]:
    """Return the region that the roots need of each node in a topological order. One that is not needed is left out.

    Indices and masks are taken to select everything, or if `least` only the first position.
    """
    return _demands(roots, order, least)[0]


def _demands(
    roots: Sequence[Node], order: Sequence[Node], least: bool = False
) -> tuple[dict[Node, Wanted], dict[Node, Narrowing]]:
    demanded: dict[Node, Wanted] = dict.fromkeys(roots)
    narrowings: dict[Node, Narrowing] = {}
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
        narrowings[node] = node.narrow(whole(node.extents) if wanted is None else wanted)
        for operand, region in zip(node.inputs, narrowings[node].regions, strict=True):
            if region is not None:
                demanded[operand] = _union(demanded.get(operand, region), region, operand)
    return demanded, narrowings


def _union(first: Wanted, second: Region, node: Node) -> Wanted:
    if first is None or 0 in node.shape:
        return None
    spans = joined(first, second)
    return None if extents(spans) == node.shape else spans
