"""The nodes that one plan of a run should leave computed for the plans after it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lazyops.ir.foreign import is_foreign
from lazyops.ir.leaves import Source
from lazyops.ir.node import CPU, AxisMap, Node
from lazyops.ir.walk import topological
from lazyops.passes.slices import demands_of
from lazyops.plan import cost_model
from lazyops.plan.materialize.decision import Saving, decide
from lazyops.plan.materialize.nodes import small_parts
from lazyops.plan.settings import Settings
from lazyops.primitives.apply import Apply
from lazyops.primitives.blockwise import Blockwise
from lazyops.primitives.distinct import Fallback
from lazyops.primitives.repeat import Repeat
from lazyops_scheduler.geometry.grids import whole

_LONGEST_KEPT = 2**16


def worth_keeping(roots: Sequence[Node], counted: Sequence[Node]) -> list[Node]:
    """Return what counting computes and later plans would compute again, slowly and perhaps with other rounding."""
    parts = small_parts(topological(roots), roots, lambda node: node.costly)
    order = topological(counted)
    costly = {node for node in order if node.costly or node in parts or _is_short_selection(node)}
    foreign = [node for node in order if is_foreign(node) and not node.dtype.hasobject]
    costly.update(_used_in_full(foreign, counted, order))
    costly = {node for node in costly if 0 not in node.shape}
    used = topological(roots, lambda node: node not in costly and type(node) is not Fallback)
    return [node for node in used if node in costly]


def worth_keeping_decoded(masks: Sequence[Node], settings: Settings) -> list[Node]:
    """Return the sources that counting some masks decodes whole, where keeping them beats decoding them to select."""
    if not settings.local:
        return []
    order = topological(masks)
    sources = [node for node in order if isinstance(node, Source) and node.params.reader.decodes and node.device == CPU]
    found: list[Node] = []
    taken = 0
    for node in _used_in_full(sources, masks, order):
        nbytes = math.prod(node.extents) * node.dtype.itemsize
        again = Saving("it would be decoded again", nbytes * cost_model.read_byte(node.params.reader))
        # What is selected may be as large, and needs room too.
        if decide(nbytes, settings.beside(2 * (taken + nbytes)), again).choice == "keep":
            found.append(node)
            taken += nbytes
    return found


def _used_in_full(nodes: Sequence[Node], roots: Sequence[Node], order: Sequence[Node]) -> list[Node]:
    """Return those of some nodes of which the roots need every element. To keep another would compute the rest."""
    demands = demands_of(roots, order) if nodes else {}
    return [node for node in nodes if node in demands and demands[node] in (None, whole(node.extents))]


def _is_short_selection(node: Node) -> bool:
    """Return whether a node is a selection that is cheap to keep. Each mask of a chain would make it again."""
    return isinstance(node, Repeat) and math.prod(node.extents) <= _LONGEST_KEPT


def made_alongside(roots: Sequence[Node], counted: Sequence[Node], settings: Settings) -> list[Node]:
    """Return the small results that wait for no count, and would later sweep a source that counting sweeps now."""
    swept: set[Node] = {
        node
        for node in topological(counted)
        if isinstance(node, Source) and (node.params.reader.decodes or math.prod(node.extents) > settings.block)
    }
    folding: set[Node] = set()
    for node in topological(roots) if swept else ():
        if not swept.isdisjoint(node.inputs):
            swept.add(node)
            if node.is_fold or not folding.isdisjoint(node.inputs):
                folding.add(node)
    small = {node for node in folding if not node.symbolic and 0 < math.prod(node.extents) <= settings.piece}
    small = {node for node in small if not isinstance(node, Apply)}
    return [node for node in topological(roots, lambda node: node not in small) if node in small] if small else []


def _axis_map(node: Node, position: int) -> AxisMap:
    if isinstance(node, Blockwise):
        return tuple(reach.axis for reach in node.params.reaches[position])
    return node.axis_map(position)


def needed_whole(roots: Sequence[Node], axis: int) -> list[Node]:
    """Return the costly nodes that every slice along an axis would compute again, such as the mean in `x - mean(x)`."""
    found: dict[Node, None] = {}
    pending: list[tuple[Node, int | None]] = [(root, axis) for root in roots]
    seen = set(pending)
    while pending:
        node, along = pending.pop()
        maps = [_axis_map(node, position) for position in range(len(node.inputs))]
        followed = [own.index(along) if along is not None and along in own else None for own in maps]
        sliced = any(one is not None for one in followed) or (isinstance(node, Blockwise) and along is not None)
        if node.costly and not sliced and 0 not in node.shape:
            found[node] = None
            continue
        fresh = [pair for pair in zip(node.inputs, followed, strict=True) if pair not in seen]
        seen.update(fresh)
        pending += fresh
    return list(found)
