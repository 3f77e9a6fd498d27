"""`x[key]`."""

from __future__ import annotations

import math
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from lazyops.array_object.arranging import flatten, with_length
from lazyops.array_object.subscripts.fields import names_fields, select_fields
from lazyops.array_object.subscripts.keys import OP, Index, as_node, fit_mask, integer_indices, parse
from lazyops.ir import dims
from lazyops.ir.node import Node
from lazyops.primitives import build

MOST_LISTED = 1 << 16
"""A concrete mask that selects no more than this becomes a list of positions, which needs no counting phase."""
_BASIC = (int, np.integer, slice, NoneType, EllipsisType)
_MOST_RUNS = 256
"""An index with more runs of consecutive positions is gathered, since each run would be a part of a concatenation."""
_LEAST_RUN = 1 << 15
"""The elements that a run must select, on average, to be worth a slice of its own."""


def is_basic(key: Any) -> bool:
    """Return whether NumPy would answer a key with a view."""
    entries = key if isinstance(key, tuple) else (key,)
    return all(isinstance(entry, _BASIC) and not isinstance(entry, bool) for entry in entries)


def select(node: Node, key: Any) -> Node:
    """Return `node[key]`."""
    if names_fields(node, key):
        return select_fields(node, key)
    subscript = parse(node, key)
    view = subscript.view(node)
    if not subscript.arrays:
        return view
    if (mask := subscript.lone_mask) is not None:
        return _masked(view, mask, subscript.axis)
    if len(subscript.arrays) == 1 and (runs := _long_runs(view, subscript.arrays[0], subscript.axis)):
        return build.concat(OP, [build.slice_axis(view, subscript.axis, *run) for run in runs], subscript.axis)
    view, indices = integer_indices(view, subscript)
    return build.gather(OP, view, indices, subscript.axis)


def _long_runs(view: Node, index: Index, axis: int) -> list[tuple[int, int]]:
    """Return a concrete vector as runs of consecutive positions, if slices of them would beat a gather."""
    if isinstance(index, Node) or index.ndim != 1 or not dims.is_static(view.shape) or 0 in view.shape:
        return []
    positions = index.astype(np.int64) % view.extents[axis]
    breaks = np.flatnonzero(np.diff(positions) != 1) + 1
    selected = index.size * math.prod(view.extents) // view.extents[axis]
    if len(breaks) >= min(_MOST_RUNS, selected // _LEAST_RUN, index.size // 4):
        return []
    return [(int(run[0]), int(run[-1]) + 1) for run in np.split(positions, breaks)]


def _masked(view: Node, mask: Index, axis: int) -> Node:
    view = fit_mask(view, mask, axis)
    count = None if isinstance(mask, Node) else int(np.count_nonzero(mask))
    if isinstance(mask, np.ndarray) and count is not None and count <= MOST_LISTED:
        return build.gather(OP, view, [as_node(positions, view.device) for positions in np.nonzero(mask)], axis)
    flat = flatten(OP, view, axis, axis + mask.ndim)
    if 0 in mask.shape:
        return flat
    selected = build.repeat(OP, flat, flatten(OP, as_node(mask, view.device)), axis)
    if count is None:
        return selected
    message = "a mask selects {} elements, and selected {} when it was given."
    return build.conform(selected, with_length(flat.shape, axis, count), message, selected.shape[axis], count)
