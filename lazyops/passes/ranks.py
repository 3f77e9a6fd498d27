"""Replacing a sort of which only a few places are used, as by `topk` and `quantile`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lazyops.ir.node import Node
from lazyops.ir.rewrite import Forms, rewrite
from lazyops.ir.view import View, ViewAxis, ViewParams
from lazyops.ir.walk import topological
from lazyops.ops.terms import Term, where
from lazyops.primitives import build
from lazyops.primitives.extremes import Extremes, ExtremesParams
from lazyops.primitives.gather import Gather
from lazyops.primitives.repeat import Repeat
from lazyops.primitives.reshape import Reshape
from lazyops.primitives.select import Select, SelectParams, is_selectable
from lazyops.primitives.sort import Sort

MOST_RANKS = 256
"""Selection compares each element with every rank's digits so far. With more ranks, sorting is faster."""
_LEAST_SAVING = 4
"""An end of a sort is found by itself if the line is this many times as long."""
_OP = "sort"


def select_from_sorts(roots: Sequence[Node]) -> list[Node]:
    """Return the roots without the sorts of which they take only a short end or a few ranks."""
    order = topological(roots)
    users: dict[Node, list[Node]] = {node: [] for node in order if type(node) is Sort and node not in roots}
    if not users:
        return list(roots)
    for node in order:
        for needed in users.keys() & node.needs:
            users[needed].append(node)
    sparse = {sort: ranks for sort, own in users.items() if (ranks := _ranks_to_select(sort, own)) is not None}

    def take_without_sorting(node: Node, forms: Forms) -> Node | None:
        is_user = node.inputs and node.inputs[0] in sparse
        return _without_sort(node, forms, sparse[node.inputs[0]] > 0) if is_user else None

    return rewrite(order, take_without_sorting).of(roots)


def _ranks_to_select(sort: Node, users: Sequence[Node]) -> int | None:
    """Return how many ranks are taken from a sort besides its short ends, or None if it is better made."""
    if sort.symbolic or 0 in sort.shape or any(user.symbolic or 0 in user.shape for user in users):
        return None
    ranks = 0
    for user in users:
        if type(user) is View and (places := _places(user)) is not None:
            ranks += 0 if _end(sort, places) else len(places)
        elif type(user) is Gather and user.inputs[0] is sort and sort not in user.inputs[1:] and _takes_ranks(user):
            ranks += user.extents[sort.params.axis]
        else:
            return None
    selects = not sort.params.positions and is_selectable(sort.dtype)
    most = min(MOST_RANKS, sort.extents[sort.params.axis] // _LEAST_SAVING) if selects else 0
    return ranks if ranks <= most else None


def _places(view: Node) -> range | None:
    """Return the places along a sort's axis that a view of it takes, unless it makes windows of them."""
    axis = view.inputs[0].params.axis
    along = [(step, length) for source, step, length in view.params.axes if source == axis] or [(1, 1)]
    (step, length), start = along[0], view.params.starts[axis]
    return range(start, start + step * length, step) if len(along) == 1 else None


def _end(sort: Node, places: range) -> range | None:
    """Return the short end of a sort that holds some places, if there is one."""
    length, (low, high) = sort.extents[sort.params.axis], sorted((places[0], places[-1]))
    end = min(range(high + 1), range(low, length), key=len)
    is_dense = len(end) <= MOST_RANKS * len(places) or sort.params.positions or not is_selectable(sort.dtype)
    return end if is_dense and len(end) * _LEAST_SAVING <= length else None


def _takes_ranks(gather: Node) -> bool:
    """Return whether a gather is `take` with a vector, or `take_along_axis`, along the axis of the sort."""
    sort, *indices = gather.inputs
    axis = sort.params.axis
    if len(indices) == 1:
        return bool(gather.params.axis == axis and indices[0].ndim == 1)
    if not len(indices) == sort.ndim == gather.ndim:
        return False
    for other, index in enumerate(indices):
        own = build.expand(build.iota(sort.shape[other], sort.device), [at for at in range(sort.ndim) if at != other])
        if other != axis and (
            gather.shape[other] != sort.shape[other] or index is not build.broadcast_to(_OP, own, gather.shape)
        ):
            return False
    return True


def _without_sort(user: Node, forms: Forms, selects: bool) -> Node:
    """Return a user's value. If the sort `selects` ranks anyway, a single place at an end joins them."""
    sort = user.inputs[0]
    (axis, descending, positions), length = sort.params, sort.extents[sort.params.axis]
    x, last = forms[sort.inputs[0]], sort.ndim - 1
    lines = (*sort.shape[:axis], *sort.shape[axis + 1 :])

    def select(ranks: Node) -> Node:
        ranks = (length - 1 - Term(ranks)).node if descending else ranks
        ranks = build.broadcast_to(_OP, ranks, (*lines, ranks.shape[-1]))
        return build.move_axis(Select.intern((x, ranks), SelectParams((axis,))), last, axis)

    if type(user) is Gather:
        index = forms[user.inputs[1 + axis if len(user.inputs) > 2 else 1]]
        ranks = build.move_axis(index, axis, last) if index.ndim > 1 else index
        # Looking ranks up in a range counts the negative ones from the end, and raises for those that are past it.
        checked = build.gather(_OP, build.iota(length, x.device), [ranks], 0)
        checked.origin = user.origin
        return select(checked)

    places, (starts, axes) = _places(user), user.params
    assert places is not None
    if (end := _end(sort, places)) and not (selects and len(places) == 1):
        params = ExtremesParams((axis,), len(end), (end.start > 0) != descending, descending, positions)
        found, start = build.move_axis(Extremes.intern((x,), params), last, axis), places.start - end.start
    else:
        found = select(build.span(build.iota(length, x.device), 0, places.start, len(places), places.step))
        start, axes = 0, tuple(ViewAxis(axis, 1, own.length) if own.source == axis else own for own in axes)
    return View.make((found,), ViewParams((*starts[:axis], start, *starts[axis + 1 :]), axes))


def rank_in_place(node: Node) -> Node:
    """Take lines that a mask or a reshape made from where their elements lie, so that nothing has to be moved."""
    while not node.symbolic:
        moved = _before_merging_axes(_before_masking(node))
        if moved is node:
            break
        node = moved
    return node


def _before_masking(node: Node) -> Node:
    """Return a ranking of `x[mask]` as one of x that leaves the other elements out, or else the node."""
    picked = node.inputs[0]
    if type(picked) is not Repeat or picked.inputs[1].dtype.kind != "b" or picked.params.axis not in node.params.axes:
        return node
    x, vector = picked.inputs
    mask = build.expand(vector, [axis for axis in range(x.ndim) if axis != picked.params.axis])
    mask = build.broadcast_to(_OP, mask, x.shape)
    if type(node) is Select:
        return node if node.inputs[2:] else Select.intern((x, node.inputs[1], mask), node.params)
    if node.params.positions or x.dtype.kind not in "iuf":
        return node
    least, most = (-math.inf, math.nan) if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    worst = Term(build.constant(least if node.params.largest else most, x.dtype, x.device))
    return Extremes.intern((where(Term(mask), Term(x), worst).node,), node.params)


def _before_merging_axes(node: Node) -> Node:
    """Return a ranking along axes that a reshape has merged as one along the axes before it, or else the node."""
    if type(flat := node.inputs[0]) is not Reshape:
        return node
    (base,) = flat.inputs
    axes: list[int] = []
    for before, after in flat.groups():
        reduced = [axis in node.params.axes for axis in after]
        if all(reduced):
            axes += before
        elif any(reduced):
            return node
    if [length for axis, length in enumerate(base.shape) if axis not in axes] != list(node.shape[:-1]):
        return node
    weights = [build.reshape(_OP, operand, base.shape) for operand in node.inputs[2:]]
    return node.intern((base, *node.inputs[1:2], *weights), node.params._replace(axes=tuple(axes)))
