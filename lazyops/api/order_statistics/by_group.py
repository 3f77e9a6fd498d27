"""Medians and quantiles for each of some labels that are in memory.

Groups of about one size are laid side by side, padded to the longest, and sorted as the lines of one array. So the
graph does not grow with the number of groups, and a block goes only to the chunks that hold its own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lazyops.api.grouped.side_by_side import padded_sets
from lazyops.api.order_statistics.quantiles import Quantiles, are_short, quantiles_for, unweighted
from lazyops.array_object.arranging import flatten
from lazyops.array_object.array import Array
from lazyops.array_object.operands import ArrayLike, node_of, operand_beside, wrap
from lazyops.array_object.subscripts.selection import select
from lazyops.ir.node import Node
from lazyops.ops import OPS, apply
from lazyops.primitives import build
from lazyops_scheduler.program import Block, DType


def quantiles_by(
    op: str, x: Array, labels: Block, size: int, axes: Sequence[int], q: ArrayLike, method: str, fill_value: Any
) -> Array:
    """Return the kept axes, then the groups, then the quantiles. `op` is "median" or "quantile", or either with "nan".

    The labels have the shape of the first of the reduced `axes`, which may come in any order. Negative ones are left
    out, and a group that has no elements gets the `fill_value`. The shape of x must be known.
    """
    node = node_of(op, x)
    quantiles, kept = quantiles_for(op, node.dtype, q, method), [at for at in range(node.ndim) if at not in axes]
    across = math.prod(node.extents[axis] for axis in axes[labels.ndim :])

    def is_sorted_whole(width: int) -> bool:
        return are_short(width * across, node) and not node.dtype.hasobject

    parts, members = [], []
    for groups, widths, places in padded_sets(labels.reshape(-1), is_sorted_whole) if across else ():
        lines = _side_by_side(op, node, axes, np.unravel_index(places, labels.shape))
        parts.append(_of_padded(op, lines, len(kept), widths, quantiles))
        members.append(groups)
    if not across or sum(map(len, members)) < size:
        nothing = build.full(
            op, (*(node.shape[at] for at in kept), 1, len(quantiles.fractions)), False, np.dtype(bool), node.device
        )
        fill = operand_beside(op, fill_value, quantiles.dtype)
        parts.append(apply(OPS["where"], nothing, build.cast(nothing, quantiles.dtype), fill, name=op))
        parts = [build.cast(part, parts[-1].dtype) for part in parts]
    joined, found = build.concat(op, parts, len(kept)), np.concatenate([np.empty(0, int), *members])
    if np.array_equal(found, np.arange(size)):
        return Array(joined)
    places = np.full(size, len(found))
    places[found] = np.arange(len(found))
    return Array(select(joined, (..., places, slice(None))))


def _side_by_side(op: str, node: Node, axes: Sequence[int], places: Sequence[Block]) -> Node:
    """Return the kept axes, then the two of some places along the labelled axes, then the other reduced axes."""
    # The elements are taken where the first labelled axis lies, since rows of the source then stay rows.
    labelled, others = axes[: len(places)], [axis for axis in range(node.ndim) if axis not in axes[: len(places)]]
    at = sum(axis < min(labelled) for axis in others)
    moved = build.permute(node, (*others[:at], *labelled, *others[at:]))
    if len(places[0]) == 1:  # As a vector, long runs of places become slices.
        taken = build.expand(select(moved, (*[slice(None)] * at, *(each[0] for each in places))), (at,))
    else:
        taken = select(moved, (*[slice(None)] * at, *places))
    now = {axis: position + 2 * (position >= at) for position, axis in enumerate(others)}
    kept = [now[axis] for axis in others if axis not in axes]
    reduced = [now[axis] for axis in others if axis in axes]
    return build.permute(taken, (*kept, at, at + 1, *reduced))


def _of_padded(op: str, padded: Node, axis: int, widths: Block, quantiles: Quantiles) -> Node:
    """Return the quantiles of the groups along an axis, of which each fills only its width of the next axis."""
    longest = padded.extents[axis + 1]
    if (widths == longest).all():
        return unweighted(op, padded, range(axis + 1, padded.ndim), quantiles)
    is_own = build.expand(wrap(np.arange(longest) < widths), range(2, padded.ndim - axis))
    lines = flatten(op, apply(OPS["where"], is_own, padded, _last_in_order(padded.dtype), name=op), axis + 1)
    sizes = wrap(widths * math.prod(padded.extents[axis + 2 :]))
    return build.apply(op, quantiles, [lines, sizes], [1, 1], [((len(quantiles.fractions),), quantiles.dtype)], 4)[0]


def _last_in_order(dtype: DType) -> Node:
    if dtype.kind in "iu":
        return build.constant(np.iinfo(dtype).max, dtype)
    return build.constant("NaT" if dtype.kind in "mM" else math.nan, dtype)
