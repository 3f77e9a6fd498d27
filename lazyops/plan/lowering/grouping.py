"""Lowering reductions by label."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeGuard

import numpy as np

from lazyops.ir import dims
from lazyops.ir.node import Node
from lazyops.ir.view import View
from lazyops.plan import cost_model
from lazyops.plan.lowering.engines import engine_for_elements
from lazyops.plan.lowering.job_list import JobList
from lazyops.plan.settings import Settings
from lazyops.primitives.bin import Bin
from lazyops.primitives.group_reduce import GroupReduce
from lazyops_scheduler.geometry.grids import Cuts
from lazyops_scheduler.kernels.reducers.kinds import group_reducer
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.reduction.group import Grouped, GroupFold
from lazyops_scheduler.operators.reduction.group_runs import GroupedByRuns, LabelRuns
from lazyops_scheduler.program import Engine

_STATE_SHARE = 0.7
"""The part of a task's memory that its state may take. The rest is for the block that it reads."""
_NARROWEST_COLUMN = 256
"""Elements across the kept axes below which a block is mostly overhead, so that the groups are cut instead."""
_NEGLIGIBLE_REREADING = 1.05
_MOST_JOINED_CHUNKS = 8


def grouped(node: GroupReduce, inputs: Sequence[Operator], job_list: JobList) -> Operator:
    """Return a reduction's fold, which is cut by label or else by space."""
    return _by_label(node, inputs, job_list) or by_space(node, inputs, job_list.settings)


def by_space(node: GroupReduce, inputs: Sequence[Operator], settings: Settings) -> Grouped:
    """Return the fold whose blocks hold every group, unless not even a narrow column of their states fits a task."""
    values, axes, (size,) = inputs[-1], node.params.axes, dims.static((node.params.size,))
    fold = _fold(node, engine_for_elements(values, settings))
    column = fold.state_itemsize * min(_kept_cells(values, axes), _NARROWEST_COLUMN)
    cells = -(-size // _fitting_groups(column, settings))
    return Grouped(inputs, fold, axes, size, _may_overflow(node), Cuts.regular(size, -(-size // cells)))


def _by_label(node: GroupReduce, inputs: Sequence[Operator], job_list: JobList) -> GroupedByRuns | None:
    """Return the fold whose blocks each go to their own groups' elements, if that takes less time than `by_space`."""
    settings, values, axes = job_list.settings, inputs[-1], node.params.axes
    fold = _fold(node, job_list.engine_for(values))
    workers = cost_model.useful_workers(cost_model.seconds([values]), settings)
    if not node.params.runs or math.prod(node.extents) <= settings.piece // workers or 0 in values.shape:
        return None
    # Reductions of the same groups share a sweep, so they all choose as one with all their states would.
    others = (other for other in job_list.folds_of.get(node.inputs[-1], ()) if _has_groups_of(other, node))
    itemsize = sum(_fold(each, fold.engine).state_itemsize for each in {node, *others})
    (size,) = dims.static((node.params.size,))
    column = itemsize * _kept_cells(values, axes)
    chunks, pieces = values.alignment[axes[0]], job_list.pieces_of(values)
    runs, fitting = LabelRuns(node.params.runs, chunks, pieces[axes[0]]), _fitting_groups(column, settings)
    cells = (
        _along_chunks(runs, size, chunks or runs.pieces) if runs.ascends else _wide_enough(runs, size, fitting, workers)
    )
    if not (runs.ascends and math.prod(node.extents) > settings.piece):
        spans, rereading = runs.visits(cells)
        # Other results of the same values could share a plain sweep, so leaving it counts as one more.
        by_label = rereading * cost_model.seconds([values]) + int(spans.sum()) * cost_model.PIECE
        if by_label >= _seconds_by_space(node, values, itemsize, size <= fitting, settings):
            return None
    return GroupedByRuns(Grouped(inputs, fold, axes, size, _may_overflow(node)), runs, cells, pieces)


def _has_groups_of(other: Node, node: GroupReduce) -> TypeGuard[GroupReduce]:
    return type(other) is GroupReduce and other.shape == node.shape and other.params.runs == node.params.runs


def _seconds_by_space(node: Node, values: Operator, itemsize: int, fits: bool, settings: Settings) -> float:
    """Return what a state for every group costs: merging its copies, or storing the values to cut their chunks."""
    if not fits:
        return cost_model.seconds([values]) + cost_model.storing_seconds(values.nbytes, settings)
    columns = math.prod(node.extents) // (node.params.size * _kept_cells(values, node.params.axes))
    copies = cost_model.useful_workers(cost_model.seconds([values]), settings) // columns
    return cost_model.merging_seconds(copies * math.prod(node.extents) * itemsize)


def _along_chunks(runs: LabelRuns, size: int, chunks: Cuts) -> Cuts:
    """Return cells of ascending groups that end where chunks do."""
    edges = np.cumsum(chunks.sizes()[:-1], dtype=np.int64)
    (firsts,) = np.nonzero(np.diff(runs.labels, prepend=-1))
    starts = runs.starts[firsts]
    if not np.isin(edges, starts).all():
        # A chunk that holds the end of one cell and the start of the next is read for both. So join chunks, for as
        # long as the state is no larger than one of them.
        joined = min(max(chunks.length // size // 2, 1), _MOST_JOINED_CHUNKS)
        edges = edges[joined - 1 :: joined]
    bounds = np.unique([0, *np.r_[runs.labels[firsts], size][starts.searchsorted(edges)], size])
    return Cuts.of_sizes(np.diff(bounds).tolist())


def _wide_enough(runs: LabelRuns, size: int, fitting: int, workers: int) -> Cuts:
    """Return the narrowest cells of groups that have few chunks in common, or else the widest that fit."""
    width = 1
    while width < min(size, fitting) and runs.visits(Cuts.regular(size, width))[1] > _NEGLIGIBLE_REREADING:
        width *= 2
    cells = -(-size // min(width, fitting))
    if cells >= workers:
        cells = -(-cells // workers) * workers
    return Cuts.regular(size, -(-size // cells))


def _fitting_groups(column: int, settings: Settings) -> int:
    """Return how many groups a task has room for, if the state of each takes so many bytes."""
    return max(int(settings.share * _STATE_SHARE) // column, 1)


def _kept_cells(values: Operator, axes: Sequence[int]) -> int:
    """Return how many cells of each group's state one chunk of the values reaches."""
    return math.prod(cuts.widest for axis, cuts in enumerate(values.alignment) if cuts and axis not in axes)


def _may_overflow(node: GroupReduce) -> bool:
    """Return whether a label could be too large. Bins cannot, and known labels were checked as the node was built."""
    labels, params = node.inputs[0], node.params
    while type(labels) is View:
        (labels,) = labels.inputs
    is_binned = type(labels) is Bin and labels.inputs[1].shape[0] - 1 == params.size
    return not (is_binned or params.runs or params.most_labels is not None)


def _fold(node: GroupReduce, engine: Engine) -> GroupFold:
    labels, values, params = node.inputs[0], node.inputs[-1], node.params
    largest = math.prod(values.extents[axis] for axis in params.axes)
    if params.most_labels is not None:
        largest = params.most_labels * largest // math.prod(labels.extents[axis] for axis in params.axes)
    if engine == "cuda" and params.kind == "size":
        largest = np.iinfo(np.int64).max  # A GPU counts by atomic additions, which narrow integers lack.
    reducer = group_reducer(params.kind, params.skips_nan, values.dtype, node.dtype, largest)
    # Elements that share a label are merged as vectors if their cells are neighbours, so then the groups go first.
    shares_labels = all(length == 1 or axis in params.axes for axis, length in enumerate(labels.shape))
    return GroupFold(
        reducer, node.dtype, params.correction, params.axes[0], 0 if shares_labels else params.axes[0], engine
    )
