"""Laying groups of about one size side by side, padded to the longest, so that one expression serves them all."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lazyops.array_object.array import Array
from lazyops.array_object.operands import node_of
from lazyops.array_object.subscripts.selection import select
from lazyops.primitives import build
from lazyops_scheduler.program import Block

_MOST_PADDED = 1.25
"""How many elements a set may have for each one of its groups' own."""


class PaddedSet(NamedTuple):
    """Some groups, as the rows of a table."""

    groups: Block
    widths: Block
    """A column with the size of each."""
    places: Block
    """A row for each: the positions of its elements in order, and then its last one again."""


def padded_sets(labels: Block, may_share: Callable[[int], bool] = bool) -> Iterator[PaddedSet]:
    """Yield the groups of a vector of labels, in sets that need little padding. Negative labels are left out.

    A group is alone unless one of its size `may_share` a set.
    """
    order = np.argsort(labels, kind="stable")[np.count_nonzero(labels < 0) :]
    sizes = np.bincount(labels[order])
    starts, left = np.cumsum(sizes) - sizes, np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    while len(left):
        widest, count = int(sizes[left[0]]), 1
        if may_share(widest):
            count = int(np.count_nonzero(widest * np.arange(1, len(left) + 1) <= _MOST_PADDED * sizes[left].cumsum()))
        groups, left = np.sort(left[:count]), left[count:]
        widths = sizes[groups, None]
        yield PaddedSet(groups, widths, order[starts[groups, None] + np.minimum(np.arange(widest), widths - 1)])


def scan_by(op: str, x: Array, labels: Block, axis: int, scan: Callable[[Array, int], Array]) -> Array:
    """Return a scan of each group along an axis, with every result in its element's place. No label is negative."""
    node, before = node_of(op, x), (slice(None),) * axis
    parts, found, length = [], np.empty(len(labels), np.intp), 0
    for _, widths, places in padded_sets(labels):
        scanned = node_of(op, scan(Array(select(node, (*before, places))), axis + 1))
        parts.append(build.reshape(op, scanned, (*node.shape[:axis], places.size, *node.shape[axis + 1 :])))
        is_own = np.arange(places.shape[1]) < widths
        found[places[is_own]] = length + np.flatnonzero(is_own)
        length += places.size
    return Array(select(build.concat(op, parts, axis), (*before, found)))
