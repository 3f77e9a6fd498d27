"""Slices, gathers by known indices and concatenations of those, as the positions that they take along one axis."""

from __future__ import annotations

from typing import NamedTuple, cast

import numpy as np

from lazyops.ir.leaves import known_values, source
from lazyops.ir.marks import Rechunk, Tag
from lazyops.ir.node import Node
from lazyops.ir.transfer import Transfer, transfer
from lazyops.ir.view import View, ViewAxis, ViewParams
from lazyops.primitives import build
from lazyops.primitives.concat import Concat
from lazyops.primitives.gather import Gather
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage import MemoryReader


class Selection(NamedTuple):
    """The `positions` that are taken, along some axis, from the array `whole`."""

    whole: Node
    positions: Block


def unmarked(node: Node) -> Node:
    """Return a node without the chunk requests and gradient tags on top of it."""
    while type(node) in (Rechunk, Tag):
        node = node.inputs[0]
    return node


def in_memory(values: Block, device: str) -> Node:
    """Return a NumPy array as a node on a device."""
    return transfer("take", source(MemoryReader(values)), device)


def values_in_memory(node: Node) -> Block | None:
    """Return the NumPy array that a node is, or that it moves to a GPU, if there is one."""
    return known_values(node.inputs[0] if type(node) is Transfer else node)


def selection_along(node: Node, axis: int) -> Selection:
    """Return the array from which a node selects along an axis, and where. Any node selects all of itself."""
    if type(node) is Concat and node.params.axis == axis:
        parts = [_of_part(unmarked(part), axis) for part in node.inputs]
        if all(part.whole is parts[0].whole for part in parts):
            return Selection(parts[0].whole, np.concatenate([part.positions for part in parts]))
    return _of_part(node, axis)


def _of_part(node: Node, axis: int) -> Selection:
    if type(node) is Gather and node.params.axis == axis and len(node.inputs) == 2:
        x, index = node.inputs
        known, length = values_in_memory(unmarked(index)), x.extents[axis]
        if known is not None and known.ndim == 1 and ((-length <= known) & (known < length)).all():
            whole, positions = _of_slice(x, axis)
            return Selection(whole, positions[known])
    return _of_slice(node, axis)


def _of_slice(node: Node, axis: int) -> Selection:
    length = node.extents[axis]
    if type(node) is View:
        (x,), (starts, axes) = node.inputs, node.params
        along, step, _ = axes[axis]
        others = {each.source for at, each in enumerate(axes) if at != axis}
        if length == 1:  # Such an axis does not say which it was sliced from.
            unused = [at for at in range(x.ndim) if at not in others and x.shape[at] != 1]
            along = unused[0] if len(unused) == 1 else None
        if along is not None and along not in others:
            every = (*axes[:axis], ViewAxis(along, 1, x.shape[along]), *axes[axis + 1 :])
            whole = View.make((x,), ViewParams((*starts[:along], 0, *starts[along + 1 :]), every))
            return Selection(whole, cast(int, starts[along]) + cast(int, step) * np.arange(length))
    return Selection(node, np.arange(length))


def taken(node: Node, axis: int, positions: Block) -> Node:
    """Return some positions along an axis: as a view, if they are evenly spaced."""
    if len(steps := np.unique(np.diff(positions))) <= 1:
        return build.span(node, axis, int(positions[0]), len(positions), int(steps.sum()))
    return build.gather("take", node, [in_memory(positions, node.device)], axis)
