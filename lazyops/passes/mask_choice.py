"""Choosing the selections that are better folded in place than gathered.

A gather reads only the chunks that it selects from, and a fold in place reads them all. So a selection stays in place
only where they would be read anyway: for its mask, or for other selections from the same array.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from lazyops.ir.leaves import Source, known_values
from lazyops.ir.node import Node
from lazyops.ir.view import View
from lazyops.primitives import build
from lazyops.primitives.gather import Gather
from lazyops.primitives.repeat import Repeat, Tally
from lazyops_scheduler.geometry.grids import Cuts, whole
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage import MemoryReader

_SMALL = 2**16
"""So many elements are gone through in about the time that planning a count takes."""
_LEAST_REPEATS = 2
"""How many times over the selections from one array have to span it."""


class Known(NamedTuple):
    """A mask that is in memory, and its counts. Selections of the same positions have the same one."""

    mask: Node
    tally: Tally


def masked_in_place(order: Sequence[Node]) -> dict[Node, Known | None]:
    """Return the selections to fold in place, each with its mask if that is not simply its second input."""
    selections = [node for node in order if _is_masking(node) or _ascending_indices(node) is not None]
    if not selections:
        return {}
    read = _elements_read(order)
    chosen: dict[Node, Known | None] = {}
    alike: dict[tuple[Node, int], list[Node]] = {}
    for node in selections:
        x, key = node.inputs
        if type(node) is Repeat and read[x] <= max(2 * read[key], _SMALL):
            chosen[node] = None
        if not node.symbolic and read[x] > _SMALL:
            alike.setdefault((x, node.params.axis), []).append(node)
    masks: dict[Hashable, Known] = {}
    for (x, axis), several in alike.items():
        selected, spanned = sum(node.extents[axis] for node in several), sum(map(_spanned, several))
        if 2 * selected >= x.extents[axis] and spanned >= _LEAST_REPEATS * x.extents[axis]:
            chosen.update({node: _known(node, masks) for node in several})
    return chosen


def _is_masking(node: Node) -> bool:
    return type(node) is Repeat and node.inputs[1].dtype.kind == "b"


def _ascending_indices(node: Node) -> Block | None:
    """Return the indices of a gather that a mask could stand for: they are at hand, in range and ascending."""
    if type(node) is not Gather or len(node.inputs) != 2 or node.symbolic or node.inputs[1].ndim != 1:
        return None
    indices, length = known_values(node.inputs[1]), node.inputs[0].extents[node.params.axis]
    if indices is None or not 2 <= indices.size <= length or indices[0] < 0 or indices[-1] >= length:
        return None
    return indices if (indices[1:] > indices[:-1]).all() else None


def _elements_read(order: Sequence[Node]) -> dict[Node, float]:
    """Return, for each node, the most elements that it takes from any one source."""
    read: dict[Node, float] = {}
    for node in order:
        below = max((read[operand] for operand in node.inputs), default=0)
        size = node.size if isinstance(node.size, int) else math.inf
        if type(node) is View and type(source := node.inputs[0]) is Source and not node.symbolic and size:
            spans = node.params.strided().hull(whole(node.extents))
            grain = source.params.reader.grain if source.params.reader.decodes else None
            size = math.prod(map(max, map(len, spans), grain)) if grain else size
        if not node.inputs:
            read[node] = size
        else:
            read[node] = min(size, below) if type(node) is View else below
    return read


def _spanned(node: Node) -> int:
    """Return about how much of its axis a selection is spread over."""
    if (indices := _ascending_indices(node)) is not None:
        return int(indices[-1] - indices[0]) + 1
    counted, made = node.params.tally
    return sum(length for length, count in zip(counted.sizes(), made.sizes(), strict=True) if count)


def _known(node: Node, masks: dict[Hashable, Known]) -> Known | None:
    """Return the mask that stands for a selection's indices or mask, if those are in memory."""
    length = node.inputs[0].extents[node.params.axis]
    if (values := known_values(node.inputs[1])) is None:
        return None
    mask = np.zeros(length, bool)
    mask[values] = True
    if (key := (length, np.packbits(mask).tobytes())) not in masks:
        counted = Cuts.regular(length, _SMALL)
        tally = Tally.of(counted, np.add.reduceat(mask, np.arange(0, length, _SMALL), dtype=np.int64))
        masks[key] = Known(build.source(MemoryReader(mask)), tally)
    return masks[key]
