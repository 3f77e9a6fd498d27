"""The nodes that one plan of a run should leave computed for the plans after it."""

from __future__ import annotations

from collections.abc import Sequence

from lazyops.ir.calls import Blockwise
from lazyops.ir.node import AxisMap, Node
from lazyops.ir.walk import topological


def worth_keeping(roots: Sequence[Node], counted: Sequence[Node]) -> list[Node]:
    """Return what counting computes and later plans would compute again, slowly and perhaps with other rounding."""
    costly = {node for node in topological(counted) if node.costly and 0 not in node.shape}
    return [node for node in topological(roots, lambda node: node not in costly) if node in costly]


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
