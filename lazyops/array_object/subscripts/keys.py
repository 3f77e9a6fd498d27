"""Taking a key apart into a basic index and the arrays that then index a run of the view's axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lazyops.array_object.arranging import true_positions
from lazyops.array_object.operands import Handle, holds_lazy, in_memory, is_dask_array, nested, node_of, wrap
from lazyops.array_object.snapshots import snapshot
from lazyops.ir.errors import IndexingError, ShapeError
from lazyops.ir.node import Node
from lazyops.ir.transfer import transfer
from lazyops.primitives import build
from lazyops_scheduler.program import Block

OP = "indexing"
Index = Node | Block
"""An array of integers or booleans, lazy or concrete."""


class Subscript(NamedTuple):
    """`x[key]` is `x[basic]`, with its axes put in `order`, and then indexed by `arrays` from `axis` on."""

    basic: tuple[Any, ...]
    order: tuple[int, ...] | None = None
    axis: int = 0
    arrays: tuple[Index, ...] = ()

    def view(self, node: Node) -> Node:
        """Return the array that `arrays` index."""
        view = build.index(node, self.basic)
        return view if self.order is None else build.permute(view, self.order)

    @property
    def lone_mask(self) -> Index | None:
        return self.arrays[0] if len(self.arrays) == 1 and _is_mask(self.arrays[0]) else None


def parse(node: Node, key: Any) -> Subscript:
    """Return what a key means for an array. Concrete arrays are copied, and checked as far as the shape is known."""
    items = [_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    if not any(map(_is_array, items)):
        return Subscript(tuple(items))
    used = sum(map(_axes_used, items))
    if used > node.ndim:
        raise IndexingError(f"{OP}: too many indices: {used} for shape {node.shape}.")
    if sum(item is Ellipsis for item in items) > 1:
        raise IndexingError(f"{OP}: an index may hold only one ellipsis.")
    # Beside an array, NumPy counts an integer as an array too when it decides where the new axes go.
    advanced = [place for place, item in enumerate(items) if not _is_separator(item)]
    adjacent = advanced[-1] - advanced[0] == len(advanced) - 1
    alone = sum(map(_is_array, items)) == 1

    basic: list[Any] = []
    arrays: list[Index] = []
    indexed: list[int] = []
    axis = rank = destination = 0
    for place, item in enumerate(items):
        if place == advanced[0] and adjacent:
            destination = rank
        taken = node.ndim - used if item is Ellipsis else _axes_used(item)
        if item is Ellipsis:
            entries: list[Any] = [slice(None)] * taken
        elif not _is_array(item):
            entries = [item]
        else:
            _check(item, node, axis)
            run = _as_slice(item, node.shape[axis]) if alone and taken == 1 else None
            if run is not None:
                entries = [run]
            elif taken:
                entries = [slice(None)] * taken
                arrays.append(item)
            else:
                entries = [None]
                arrays.append(build.expand(item, (0,)) if isinstance(item, Node) else item[np.newaxis])
            indexed.extend(range(rank, rank + len(entries)))
        basic.extend(entries)
        axis += taken
        rank += sum(entry is None or isinstance(entry, slice) for entry in entries)
    others = [kept for kept in range(rank + node.ndim - axis) if kept not in indexed]
    return Subscript(tuple(basic), (*others[:destination], *indexed, *others[destination:]), destination, tuple(arrays))


def fit_mask(view: Node, mask: Index, axis: int) -> Node:
    """Return the array, on condition that the mask covers its axes from `axis` on. An empty axis covers any."""
    shown = mask.shape, axis, view.shape
    for covered, length in enumerate(mask.shape, axis):
        if length == 0:
            view = build.slice_axis(view, covered, 0, 0)
    shape = (*view.shape[:axis], *mask.shape, *view.shape[axis + mask.ndim :])
    message = OP + ": a mask of shape {} does not match the axes from {} on of shape {}."
    return build.conform(view, shape, message, *shown, error=IndexingError)


def integer_indices(view: Node, subscript: Subscript) -> tuple[Node, list[Node]]:
    """Return the array, on condition that the masks fit it, and one array of integers for each indexed axis."""
    indices: list[Node] = []
    for array in subscript.arrays:
        if not _is_mask(array):
            indices.append(as_node(array, view.device))
            continue
        if 0 not in array.shape:
            view = fit_mask(view, array, subscript.axis + len(indices))
        positions = true_positions(OP, array) if isinstance(array, Node) else np.nonzero(array)
        indices.extend(as_node(index, view.device) for index in positions)
    return view, indices


def as_node(index: Index, device: str) -> Node:
    """Return an index as a lazy array."""
    return index if isinstance(index, Node) else transfer(OP, wrap(index), device)


def _item(item: Any) -> Any:
    array: Index
    if isinstance(item, Handle) or is_dask_array(item):
        array = node_of(OP, item)
    elif isinstance(item, (list, tuple)) and holds_lazy(item):
        array = nested(OP, item)
    elif isinstance(item, (bool, np.bool_, list, tuple, range, np.ndarray)) or getattr(item, "ndim", 0) != 0:
        array = _concrete(item)
    else:
        return item
    if array.dtype.kind not in "biu":
        raise IndexingError(f"{OP}: an array that indexes must hold integers or booleans, not {array.dtype}.")
    return int(array) if isinstance(array, np.ndarray) and not array.ndim and not _is_mask(array) else array


def _concrete(item: Any) -> Block:
    try:
        array = snapshot(in_memory("cannot read the index as an array", item))
    except ShapeError as error:
        raise IndexingError(str(error)) from None
    return array.astype(np.int64) if isinstance(item, Sequence) and not array.size else array


def _is_array(item: Any) -> bool:
    return isinstance(item, (Node, np.ndarray))


def _is_mask(array: Index) -> bool:
    return array.dtype.kind == "b"


def _is_separator(item: Any) -> bool:
    return item is None or item is Ellipsis or isinstance(item, slice)


def _axes_used(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if _is_array(item) and _is_mask(item) else 1


def _check(array: Index, node: Node, axis: int) -> None:
    """Refuse an index that provably does not fit."""
    if _is_mask(array):
        fit_mask(node, array, axis)
    elif isinstance(array, np.ndarray) and array.size:
        for extreme in (array.min(), array.max()):
            build.locate(node, (*[slice(None)] * axis, int(extreme)))


def _as_slice(array: Index, length: Any) -> slice | None:
    """Return the slice that selects the same as a concrete vector, if there is one."""
    if isinstance(array, Node) or array.ndim != 1 or not isinstance(length, int):
        return None
    positions = np.flatnonzero(array) if _is_mask(array) else array.astype(np.int64) % max(length, 1)
    if not positions.size:
        return slice(0, 0)
    first, last = int(positions[0]), int(positions[-1])
    step = int(positions[1]) - first if positions.size > 1 else 1
    if not step or (np.diff(positions) != step).any():
        return None
    return slice(first, last + step if last + step >= 0 else None, step)
