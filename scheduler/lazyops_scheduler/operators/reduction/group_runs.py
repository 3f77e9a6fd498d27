"""Reducing by labels that are known beforehand: each block goes only to where its own groups lie.

A climatology by day of the year thus holds one day's state, and visits one chunk of each year.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazyops_scheduler.geometry.grids import Cuts, Extents, Grid, Hints, Region, with_axis
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.operators.estimates import Follow, same_axes
from lazyops_scheduler.operators.reduction.group import Grouped, GroupFold
from lazyops_scheduler.program import Block, State

Integers = NDArray[np.int64]


def encode_runs(labels: Block) -> bytes:
    """Return a vector of labels as pairs of where a run of equal ones starts and its label. The last pair ends it."""
    starts = np.flatnonzero(np.r_[True, labels[1:] != labels[:-1]])
    return np.column_stack([np.r_[starts, len(labels)], np.r_[labels[starts], -1]]).astype(np.int64).tobytes()


def _edges(cuts: Cuts) -> Integers:
    return np.cumsum(cuts.sizes(), dtype=np.int64)


class LabelRuns:
    """The runs of equal labels along an axis, in the order of their labels.

    The values come in `chunks`, or can be cut anywhere, and are pulled in `pieces`. No run crosses the edge of either.
    """

    def __init__(self, encoded: bytes, chunks: Cuts | None, pieces: Cuts) -> None:
        self.encoded, self.pieces = encoded, pieces
        edges, labels = np.frombuffer(encoded, np.int64).reshape(-1, 2).T
        split = np.unique(np.r_[edges, _edges(pieces), _edges(chunks or pieces)])
        labels = labels[edges.searchsorted(split[:-1], "right") - 1]
        order = np.argsort(labels, kind="stable")[np.count_nonzero(labels < 0) :]
        self.labels, self.starts, self.stops = labels[order], split[order], split[order + 1]
        self._piece = _edges(pieces).searchsorted(self.starts, "right")
        self._chunk = None if chunks is None else _edges(chunks).searchsorted(self.starts, "right")
        self.ascends = bool((np.diff(order) > 0).all())

    def spans(self, groups: range) -> list[range]:
        """Return, in order, the stretches to pull for some groups. Each lies in one piece, and skips no chunk."""
        low, high = self.labels.searchsorted([groups[0], groups[-1] + 1])
        runs = low + np.argsort(self.starts[low:high])
        if not len(runs):
            return []
        (breaks,) = np.nonzero(self._breaks(runs))
        starts, stops = self.starts[runs[np.r_[0, breaks + 1]]], self.stops[runs[np.r_[breaks, -1]]]
        return list(map(range, starts.tolist(), stops.tolist()))

    def _breaks(self, runs: NDArray[Any]) -> NDArray[np.bool_]:
        """Return whether each of some runs, but the first, is pulled apart from the one before it."""
        apart = self.starts[runs[1:]] > self.stops[runs[:-1]] if self._chunk is None else np.diff(self._chunk[runs]) > 1
        breaks: NDArray[np.bool_] = apart | (np.diff(self._piece[runs]) != 0)
        return breaks

    def visits(self, cells: Cuts) -> tuple[Integers, float]:
        """Return the spans of each cell of groups, and how many of those cells need a chunk on average."""
        cell = _edges(cells).searchsorted(self.labels, "right")
        runs = np.lexsort((self.starts, cell))
        is_new = np.diff(cell[runs]) > 0
        spans = np.bincount(cell[runs][np.r_[True, is_new | self._breaks(runs)]])
        if self._chunk is None:
            return spans, 1
        return spans, (1 + np.count_nonzero(is_new | (np.diff(self._chunk[runs]) != 0))) / len(np.unique(self._chunk))

    def regular_width(self, groups: int) -> int | None:
        """Return the length of each group, if they follow each other and all but the last are equally long."""
        first = np.flatnonzero(np.diff(self.labels, prepend=-1))
        widths = np.diff(self.starts[first])
        is_regular = self.ascends and len(first) == groups > 1 and (widths == widths[0]).all()
        return int(widths[0]) if is_regular else None


class GroupedByRuns(Operator):
    """The fold of a `Grouped` whose labels vary only along its first reduced axis.

    In place of that axis its domain has one of *parts*. The spans of a block's groups are dealt out evenly among the
    parts, so every block has work, and tasks share a long group as they would any reduced axis.
    """

    cost = 0
    folds: Sequence[GroupFold]

    def __init__(self, partial: Grouped, runs: LabelRuns, cells: Cuts, pieces: Grid) -> None:
        """Blocks are best made of `cells` along the axis of the groups, and across the values of their `pieces`."""
        self.runs, self.cells, self.pieces, self.label = runs, cells, pieces, partial.label
        self.folds, self.axes = partial.folds, partial.axes
        self.group_axis, self.part_axis = partial.group_axis, partial.axes[0]
        width = runs.regular_width(cells.length)
        self._step = width if width and width <= runs.pieces.widest else None
        """How far a sweep of the values moves from one group to the next, if it can keep pace with the groups."""
        shape = list(partial.shape)
        shape[self.part_axis] = int(runs.visits(cells)[0].max())
        axes = same_axes(len(shape), but=[self.part_axis])
        super().__init__(tuple(shape), partial.dtype, [partial], [axes])

    @property
    def route(self) -> bytes | None:
        """What decides the order in which it reads, unless that is the order of the values themselves."""
        return None if self._step else self.runs.encoded

    def preferred(self, alignment: Hints) -> Hints:
        # A span's length is fixed, so a block that is narrower than a piece would pull many small ones.
        at, parts = self.group_axis, Cuts.regular(self.shape[self.part_axis], 1)
        before, after = (
            zip(alignment, self.pieces[:at], strict=False),
            zip(alignment[at + 2 :], self.pieces[at + 1 :], strict=True),
        )
        return (*(own or piece for own, piece in before), self.cells, parts, *(own or piece for own, piece in after))

    def _spans(self, region: Region) -> list[range]:
        spans, parts = self.runs.spans(region[self.group_axis]), self.shape[self.part_axis]
        own = region[self.part_axis]
        return spans[own.start * len(spans) // parts : own.stop * len(spans) // parts]

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        joined: list[range] = []
        for span in self._spans(region):
            start = joined.pop().start if joined and joined[-1].stop == span.start else span.start
            joined.append(range(start, span.stop))
        return [(0, with_axis(region, self.part_axis, span)) for span in joined]

    def piecewise(self, position: int) -> Hints:
        return tuple(self.runs.pieces if axis == self.part_axis else None for axis in range(len(self.shape)))

    def follows(self, position: int) -> Sequence[Follow]:
        found = list(super().follows(position))
        if self._step:
            start = int(self.runs.starts[0])
            found[self.part_axis] = Follow(self.group_axis, self._step, start, self.cells.length, exact=False)
        return found

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        return [(0, with_axis(block, self.part_axis, self.runs.pieces.widest))]

    def bulk(self, block: Extents) -> int:
        # All of a block's spans count, since whatever other reductions share with it has to stay decoded meanwhile.
        ((_, piece),) = self.pulls(block)
        cells = max(block[self.group_axis] // self.cells.widest, 1)
        return math.prod(piece) // piece[self.group_axis] * block[self.part_axis] * cells

    def scratch(self, block: Extents) -> int:
        return 0

    def produce(self, region: Region, context: Context, into: Sequence[Any]) -> tuple[list[Block], list[State]]:
        (partial,), (fold,) = self.inputs, self.folds
        total = into[0] if into else None
        for span in self._spans(region):
            (total,) = context.produce(partial, with_axis(region, self.part_axis, span), [total])[1]
        lengths = tuple(1 if axis in self.axes else len(span) for axis, span in enumerate(region))
        return [], [total or fold.empty(self.device, lengths)]
