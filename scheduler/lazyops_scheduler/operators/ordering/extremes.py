"""The fold that keeps the few largest or smallest elements of each line."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from lazyops_scheduler.devices import HOST, Device, Gpu, holding
from lazyops_scheduler.geometry.flat import numbering
from lazyops_scheduler.geometry.grids import Cuts, Extents, Hints, Region
from lazyops_scheduler.kernels.cuda import extremes as cuda
from lazyops_scheduler.kernels.llvm.ordering import lanes
from lazyops_scheduler.kernels.llvm.ordering import lines as compiled
from lazyops_scheduler.kernels.reducers.base import INDEX
from lazyops_scheduler.operators import array_api
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.operators.ordering.lines import along_lines, engine_of, order_bytes, stable_order, tile_bytes
from lazyops_scheduler.operators.reduction.folds import Fold
from lazyops_scheduler.program import Block, DType, Engine, State

_GROUPS_PER_CANDIDATE = 4
"""With this many groups for each element that is wanted, few of the wanted share a group, so the bound is tight."""
_LEAST_GROUP = 4
_LONG_ROW = 1024
"""NumPy reduces rows of this length at full speed."""
_MOST_CANDIDATES = 1 / 16
"""The share of a block past which sorting its candidates is slower than partitioning it."""
_MOST_INSERTED = 16
"""Inserting an element among the best so far may move them all."""
_LENGTH_PER_INSERTED = 128
"""Inserting beats a network if a contiguous line has so many elements for each that is wanted."""


class Best(Fold):
    """One end of a stable sort.

    A state has the values, in ascending order along a last axis; their positions, negated for a descending sort so that
    ties go the other way; and which places of the result are wanted.
    """

    def __init__(
        self, count: int, largest: bool, descending: bool, positions: bool, reads: DType, engine: Engine
    ) -> None:
        on_gpu: Engine = "cuda" if cuda.compiles(reads, count) else "interpreter"
        self.engine = on_gpu if engine == "cuda" else engine_of(reads, engine)
        self.count, self.largest, self.descending, self.positions = count, largest, descending, positions
        self.dtype = INDEX if positions else reads
        self.state_itemsize = reads.itemsize + INDEX.itemsize

    def kept(self, device: Device, values: Block, ties: Block) -> tuple[Block, Block]:
        """Return the best of some candidates that are in the order of their `ties`."""
        order = stable_order(device, values, self.engine)
        count = min(self.count, order.shape[-1])
        order = order[..., order.shape[-1] - count :] if self.largest else order[..., :count]
        return along_lines(device, values, order, self.engine), along_lines(device, ties, order, self.engine)

    def merge(self, earlier: State, later: State, overwrite: bool) -> State:
        device = holding(earlier[1])
        if self.engine == "cuda":
            pairs = (earlier[0], earlier[1]), (later[0], later[1])
            return *cuda.merged(cast("Gpu", device), *pairs, self.count, self.largest), earlier[2]
        with device.current():
            values, ties = (device.concat([earlier[part], later[part]], -1) for part in (0, 1))
            order = stable_order(device, ties, self.engine)
            return *self.kept(device, *(along_lines(device, x, order, self.engine) for x in (values, ties))), earlier[2]

    def finish(self, state: State, axes: Sequence[int]) -> Block:
        values, ties, wanted = state
        device = holding(ties)
        with device.current():
            places = self.count - 1 - wanted if self.descending else wanted
            result: Block = device.xp.take(abs(ties) if self.positions else values, places, axis=-1)
        return result


class Candidates(Operator):
    """The best elements of each block of a line. Its domain is the input's axes, and then the places of the result."""

    folds: Sequence[Best]

    def __init__(self, operand: Operator, axes: tuple[int, ...], fold: Best) -> None:
        self.axes, self.folds = axes, [fold]
        self.label = f"the {fold.count} {'largest' if fold.largest else 'smallest'}"
        self.partitions = operand.device is HOST and operand.dtype.kind in "biufmM"
        self.cost = (4 if self.partitions or fold.engine == "cuda" else 30) / fold.count
        rank = len(operand.shape)
        grain = (*(None,) * rank, Cuts.whole(fold.count))
        super().__init__((*operand.shape, fold.count), fold.dtype, [operand], [tuple(range(rank))], grain)

    def preferred(self, alignment: Hints) -> Hints:
        # Merging two blocks' candidates costs far more than passing over elements, so short lines stay whole.
        is_short = math.prod(self.shape[axis] for axis in self.axes) <= _LONG_ROW
        return tuple(
            Cuts.whole(self.shape[axis]) if is_short and axis in self.axes and cuts is None else cuts
            for axis, cuts in enumerate(alignment)
        )

    def bulk(self, block: Extents) -> int:
        return math.prod(block[:-1])

    def scratch(self, block: Extents) -> int:
        elements, itemsize = self.bulk(block), self.inputs[0].dtype.itemsize
        if self.folds[0].engine == "cuda":
            return cuda.workspace(elements, itemsize) + 3 * self.state_bytes(self.rounded(block))
        length = math.prod(block[axis] for axis in self.axes)
        is_sorted = not self.partitions or length <= 2 * self.shape[-1]
        ordering = max(order_bytes(self.inputs[0].dtype, self.folds[0].engine), 8) if is_sorted else 2
        own = elements * (2 * itemsize + 8 + ordering) + 8 * self.state_bytes(self.rounded(block))
        own += tile_bytes((elements // max(length, 1), length), self.folds[0].engine)
        return own + array_api.workspace(self.device, elements, itemsize)

    def produce(
        self, region: Region, context: Context, into: Sequence[Block | None]
    ) -> tuple[list[Block], list[State]]:
        device, (fold,), (*spans, wanted) = self.device, self.folds, region
        places = device.arange(wanted.start, wanted.stop, wanted.step)
        if fold.engine == "cuda":
            return [], [(*self._by_kernel(context.pull(self.inputs[0], region[:-1]), region), places)]
        kept = [axis for axis in range(len(spans)) if axis not in self.axes]
        shape = [len(spans[axis]) for axis in kept]
        block = device.xp.permute_dims(context.pull(self.inputs[0], region[:-1]), (*kept, *self.axes))
        lines = device.reshape(block, (math.prod(shape), -1))
        if fold.engine == "llvm" and (chosen := _compiled(lines, fold)) is not None:
            values = along_lines(device, lines, chosen, fold.engine)
        else:
            if self.partitions and lines.shape[-1] > 2 * fold.count:
                bounded = _above_a_bound(lines, fold)
                chosen = _partitioned(lines, fold) if bounded is None else bounded
            else:
                chosen = device.xp.broadcast_to(device.arange(0, lines.shape[-1]), lines.shape)
            chosen = device.xp.flip(chosen, axis=-1) if fold.descending else chosen
            values, chosen = fold.kept(device, along_lines(device, lines, chosen, fold.engine), chosen)
        lengths = [self.shape[axis] for axis in self.axes]
        positions = array_api.positions_in_array(device, chosen, [region[axis] for axis in self.axes], lengths)
        state = [device.reshape(part, (*shape, -1)) for part in (values, -positions if fold.descending else positions)]
        return [], [(*state, places)]

    def _by_kernel(self, block: Block, region: Region) -> cuda.Ranked:
        (fold,), (first, steps) = self.folds, numbering(region[:-1], self.shape, self.axes)
        ties = (-first, [-step for step in steps]) if fold.descending else (first, steps)
        return cuda.best_of(cast("Gpu", self.device), block, self.axes, fold.count, fold.largest, *ties)


def _compiled(lines: Block, fold: Best) -> Block | None:
    """Return the positions of each line's best, in the order of a state, unless NumPy would be quicker."""
    length, later_wins = lines.shape[-1], fold.largest != fold.descending
    count = min(fold.count, length)
    suits_insertion = (
        count <= _MOST_INSERTED and lines.strides[-1] == lines.itemsize and length >= _LENGTH_PER_INSERTED * count
    )
    if not suits_insertion and lanes.suits(lines, positions=True):
        return lanes.order(lines, range(length - count, length) if fold.largest else range(count), fold.descending)
    if count > _MOST_INSERTED:
        return None
    chosen = compiled.first_in_order(lines[:, ::-1] if later_wins else lines, count, fold.largest)
    chosen = length - 1 - chosen if later_wins else chosen
    return chosen[:, ::-1] if fold.largest else chosen


def _above_a_bound(lines: Block, fold: Best) -> Block | None:
    """Return the ascending positions of each line's best, in two quick passes, or None if that would not be quick.

    Deal a line into groups and take the best of each. The k-th of those is no better than the line's own k-th, and
    few other elements are better.
    """
    count, (rows, length) = fold.count, lines.shape
    groups = max(_GROUPS_PER_CANDIDATE * count, min(_LONG_ROW, length // 64))
    if length < groups * _LEAST_GROUP:
        return None
    dealt = lines[:, : length // groups * groups].reshape(rows, -1, groups)
    place = groups - count if fold.largest else count - 1
    bound = np.partition((np.maximum if fold.largest else np.fmin).reduce(dealt, axis=1), place)[:, place, None]
    # NaN is the largest value, and compares with nothing.
    if not fold.largest:
        mask = (lines <= bound) | (bound != bound) if (bound != bound).any() else lines <= bound
    elif (bound != bound).any():
        mask = (lines != lines) | (lines >= bound)
    else:
        mask = lines < bound
        np.logical_not(mask, out=mask)
    if length >= _LONG_ROW and np.count_nonzero(mask) > rows * groups:
        _drop_late_ties(mask, lines, bound, fold)
    if np.count_nonzero(mask) > _MOST_CANDIDATES * mask.size:
        return None
    if mask.flags.c_contiguous:
        line, position = np.divmod(np.flatnonzero(mask), length)
    else:
        position, line = np.divmod(np.flatnonzero(mask.T), rows)
    order = np.lexsort((-position if fold.descending else position, lines[line, position], line))
    found = np.bincount(line, minlength=rows)
    firsts = np.cumsum(found) - (count if fold.largest else found)
    chosen: Block = np.sort(position[order[firsts[:, None] + np.arange(count)]])
    return chosen


def _drop_late_ties(mask: Block, lines: Block, bound: Block, fold: Best) -> None:
    """Of each line's elements that equal its bound, leave in a mask only the k that a stable sort would choose."""
    ties = lines == bound
    if (bound != bound).any():
        ties |= (lines != lines) & (bound != bound)
    mask ^= ties
    for chosen, tied in zip(mask, ties, strict=True):
        places = np.flatnonzero(tied)
        chosen[places[-fold.count :] if fold.largest != fold.descending else places[: fold.count]] = True


def _partitioned(lines: Block, fold: Best) -> Block:
    """Return the ascending positions of each line's best: those past its k-th value, and the right ones equal to it."""
    count, (rows, length) = fold.count, lines.shape
    lines = np.ascontiguousarray(lines)
    place = length - count if fold.largest else count - 1
    bound = np.partition(lines, place)[:, place, None].copy()
    keep = lines > bound if fold.largest else lines < bound
    ties = lines == bound
    if lines.dtype.kind in "fmM":
        gaps, at_a_gap = lines != lines, bound != bound
        keep |= (gaps & ~at_a_gap) if fold.largest else (~gaps & at_a_gap)
        ties |= gaps & at_a_gap
    missing = count - np.count_nonzero(keep, axis=1, keepdims=True)
    if np.count_nonzero(ties) > missing.sum():
        in_turn = ties[:, ::-1] if fold.largest != fold.descending else ties
        in_turn &= np.cumsum(in_turn, axis=1, dtype=np.min_scalar_type(length)) <= missing
    keep |= ties
    chosen: Block = np.flatnonzero(keep).reshape(rows, count) % length
    return chosen
