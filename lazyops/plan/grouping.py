"""Lowering reductions by label, and the binning that makes labels."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lazyops.ir import dims
from lazyops.ir.groups import GroupReduce, SortedGroupReduce
from lazyops.ir.leaves import Source
from lazyops.ir.movement import View
from lazyops.ir.node import Node
from lazyops.plan import algorithms
from lazyops.plan.engines import LEAST_COMPILED_ELEMENTS
from lazyops.plan.job_list import JobList
from lazyops.plan.settings import Settings
from lazyops_scheduler.devices import HOST
from lazyops_scheduler.geometry.grids import Cuts, whole
from lazyops_scheduler.kernels.groups import GroupReducer
from lazyops_scheduler.operators.base import Context, Operator
from lazyops_scheduler.operators.bins import Binned
from lazyops_scheduler.operators.group import Grouped, GroupFold, SortedGroups
from lazyops_scheduler.program import Block, Engine
from lazyops_scheduler.storage import MemoryReader

_STATE_SHARE = 0.7
"""The part of a task's memory that its state may take. The rest is for the block that it reads."""
_MOST_JOINED_CHUNKS = 8


def binned(node: Node, inputs: Sequence[Operator], settings: Settings) -> Operator:
    """Return the operator of a `Bin`."""
    return Binned(inputs[0], inputs[1], node.dtype, _engine(inputs[0], settings))


def grouped(node: GroupReduce, inputs: Sequence[Operator], job_list: JobList) -> Operator:
    """Return the operator that gives a reduction's result."""
    if isinstance(node, SortedGroupReduce):
        return _sorted(node, inputs, job_list)
    return algorithms.folded(partial(node, inputs, job_list.settings), job_list)


def partial(node: GroupReduce, inputs: Sequence[Operator], settings: Settings) -> Grouped:
    """Return the operator with the fold. Its groups are cut so that the state for one chunk of values fits a task."""
    fold, values, (size,) = _fold(node), inputs[-1], dims.static((node.params.size,))
    row = fold.state_itemsize * _kept_cells(values, node.params.axes)
    cells = -(-size // max(int(settings.share * _STATE_SHARE) // row, 1))
    groups = Cuts.regular(size, -(-size // cells))
    known = _in_memory(node.inputs[0], inputs[0], settings) if cells > 1 else None
    return Grouped(inputs, fold, node.params.axes, groups, _engine(values, settings), known)


def _fold(node: GroupReduce) -> GroupFold:
    labels, values, params = node.inputs[0], node.inputs[-1], node.params
    largest = math.prod(values.extents[axis] for axis in params.axes)
    if params.most_labels is not None:
        largest = params.most_labels * largest // math.prod(labels.extents[axis] for axis in params.axes)
    reducer = GroupReducer.of(params.kind, params.skips_nan, values.dtype, node.dtype, largest)
    # Elements that share a label are merged as vectors if their cells are neighbours, so then the groups go first.
    shares_labels = all(length == 1 or axis in params.axes for axis, length in enumerate(labels.shape))
    return GroupFold(reducer, node.dtype, params.correction, params.axes[0], 0 if shares_labels else params.axes[0])


def _engine(values: Operator, settings: Settings) -> Engine:
    is_large = math.prod(values.shape) >= LEAST_COMPILED_ELEMENTS
    compiles = settings.kernel == "llvm" or (settings.kernel == "auto" and is_large)
    return "llvm" if compiles and values.device is HOST else "interpreter"


def _kept_cells(values: Operator, axes: Sequence[int]) -> int:
    """Return how many cells of each group's state one chunk of the values reaches."""
    return math.prod(cuts.widest for axis, cuts in enumerate(values.alignment) if cuts and axis not in axes)


def _in_memory(node: Node, labels: Operator, settings: Settings) -> Block | None:
    """Return labels that can be looked at without computing anything."""
    source = node.inputs[0] if isinstance(node, View) else node
    if not (settings.local and isinstance(source, Source) and isinstance(source.params.reader, MemoryReader)):
        return None
    return Context().pull(labels, whole(labels.shape))


def _sorted(node: GroupReduce, inputs: Sequence[Operator], job_list: JobList) -> SortedGroups:
    settings, values, axes = job_list.settings, inputs[-1], node.params.axes
    starts = np.frombuffer(node.params.starts, np.int64)
    size = len(starts) - 1
    operator = Grouped(inputs, _fold(node), axes, Cuts.regular(size, 1), _engine(values, settings))
    pieces = algorithms.pieces_of(values, job_list)
    chunks = values.alignment[axes[0]] or pieces[axes[0]]
    edges = np.cumsum(chunks.sizes()[:-1], dtype=np.int64)
    if values.alignment[axes[0]] and not np.isin(edges, starts).all():
        # A chunk that holds the end of one block's groups and the start of the next's is read for both. So join
        # chunks, for as long as the state is no larger than one of them.
        joined = min(int(starts[-1] - starts[0]) // size // 2, _MOST_JOINED_CHUNKS)
        edges = edges[max(joined, 1) - 1 :: max(joined, 1)]
    bounds = np.unique([0, *np.searchsorted(starts[:-1], edges), size])
    return SortedGroups(operator, starts, [pieces[axis] for axis in axes], Cuts.of_sizes(np.diff(bounds).tolist()))
