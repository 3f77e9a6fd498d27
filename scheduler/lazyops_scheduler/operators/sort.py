"""Operators of a sort along the last axis.

Lines that fit a block are sorted whole. Longer ones get a sample sort with regular sampling: sort runs, sort every
`gap`-th element of the runs, and use the order of those samples to find which slice of each run can hold a given
range of ranks. Ties are broken by position throughout, so equal values cannot make one slice large.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from lazyops_scheduler.devices import HOST, Device
from lazyops_scheduler.geometry.grids import Cuts, Extents, Hints, Region, overlap, shifted, slices, volume
from lazyops_scheduler.operators import array_api
from lazyops_scheduler.operators.base import Context, Operator
from lazyops_scheduler.operators.scan import across
from lazyops_scheduler.program import Block, State

_INDEX = np.dtype(np.int64)


def _order(device: Device, data: Block) -> Block:
    return (
        np.argsort(data, kind="stable").astype(_INDEX, copy=False)
        if device is HOST
        else array_api.argsort(device, data)
    )


def _tally(device: Device, numbers: Block, length: int) -> Block:
    return np.bincount(numbers, minlength=length) if device is HOST else array_api.bincount(device, numbers, length)


def sorted_values(device: Device, data: Block) -> Block:
    """Return the values stably sorted along the last axis."""
    if device is not HOST:
        return array_api.sort(device, data)
    if data.dtype.kind not in "biuf":
        return np.sort(data, kind="stable")
    # The unstable sort is many times faster, and only zeros of different signs can show the difference.
    result = np.sort(data)
    if data.dtype.kind == "f" and (zeros := result == 0).any():
        result[zeros] = data[data == 0]
    return result


class Runs(Operator):
    """Each run along the last axis, sorted. It makes the values, their original positions, or both in that order."""

    label = "sort"
    cost = 30

    def __init__(self, operand: Operator, runs: Cuts, values: bool, positions: bool) -> None:
        self.runs, self.values, self.positions = runs, values, positions
        rank = len(operand.shape)
        grain, self.near = (*(None,) * (rank - 1), runs), (rank - 1,)
        super().__init__(operand.shape, operand.dtype if values else _INDEX, [operand], [across(rank, rank - 1)], grain)

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        return [(0, (*region[:-1], self.runs.span(run))) for run in self.runs.touched(region[-1])]

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        return [(0, self.rounded(block))]

    def scratch(self, block: Extents) -> int:
        itemsize = self.inputs[0].dtype.itemsize
        made = self.values * itemsize + self.positions * 8
        joined = 2 * math.prod(block) * made if block[-1] > self.runs.widest else 0
        runs = math.prod(self.rounded(block))
        extra = array_api.workspace(self.device, runs, itemsize)
        return joined + runs * (made + (itemsize + 4 if self.positions else 2)) + extra

    def produce(
        self, region: Region, context: Context, into: Sequence[Block | None]
    ) -> tuple[list[Block], list[State]]:
        parts = []
        for _, run in self.demands(region):
            data, start = context.pull(self.inputs[0], run), run[-1].start
            if self.positions:
                order = _order(self.device, data)
                made = [self.device.xp.take_along_axis(data, order, axis=-1), order] if self.values else [order]
                order += start
            else:
                made = [sorted_values(self.device, data)]
            (wanted,) = slices((shifted(overlap(region[-1], run[-1]), -start),))
            parts.append([block[..., wanted] for block in made])
        if len(parts) == 1:
            return parts[0], []
        return [self.device.concat(blocks, -1) for blocks in zip(*parts, strict=True)], []


class SampleCounts(Operator):
    """For each line, how many samples each run has in each group of `per_run` sorted samples: (..., group, run)."""

    label = "sample counts"

    def __init__(self, order: Operator, per_run: int, runs: int) -> None:
        self.groups = Cuts.regular(order.shape[-1], per_run)
        self.per_run = per_run
        rank = len(order.shape)
        grain = (*(None,) * rank, Cuts.whole(runs))
        super().__init__((*order.shape[:-1], self.groups.cells, runs), _INDEX, [order], [across(rank, rank - 1)], grain)

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        return [
            (0, (*region[:-2], range(self.groups.span(region[-2][0]).start, self.groups.span(region[-2][-1]).stop)))
        ]

    def compute(self, region: Region, context: Context) -> Block:
        ((_, needed),) = self.demands(region)
        owners = context.pull(self.inputs[0], needed) // self.per_run
        device, samples = self.device, len(needed[-1])
        groups = device.arange(0, samples) // self.per_run
        shape = (*owners.shape[:-1], -(-samples // self.per_run), self.shape[-1])
        lines = device.reshape(device.arange(0, math.prod(shape[:-2])), (*shape[:-2], 1))
        numbers = device.reshape((lines * shape[-2] + groups) * shape[-1] + owners, (-1,))
        counts = device.reshape(_tally(device, numbers, math.prod(shape)), shape)
        return device.cast(counts[..., :: region[-2].step, slices(region)[-1]], _INDEX)

    def scratch(self, block: Extents) -> int:
        lines = math.prod(block[:-1])
        extra = array_api.workspace(self.device, lines * (self.shape[-1] + self.per_run), 8)
        return lines * (self.shape[-1] + 4 * self.per_run) * 8 + extra


class Merged(Operator):
    """Any range of ranks of sorted runs.

    Its inputs are the runs' values, the samples' order, the running sum of `SampleCounts`, and, for an argsort, the
    runs' positions.
    """

    label = "merge of sorted runs"
    cost = 30

    def __init__(self, inputs: Sequence[Operator], runs: Cuts, gap: int) -> None:
        self.runs, self.gap = runs, gap
        self.per_run = runs.step // gap
        self.slack = 2 * (runs.cells + 1) * gap
        """The most elements, besides those asked for, that the slices can hold."""
        rank = len(inputs[0].shape)
        maps = [(*range(rank - 1), *(None,) * (len(operator.shape) - rank + 1)) for operator in inputs]
        super().__init__(inputs[0].shape, _INDEX if len(inputs) > 3 else inputs[0].dtype, inputs, maps)

    def preferred(self, alignment: Hints) -> Hints:
        return (*alignment[:-1], self.runs)

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        line = (1,) * (len(block) - 1)
        piece = (*line, min(self.runs.widest, block[-1] + self.slack))
        return list(enumerate([piece, (*line, self.per_run), (*line, 1, self.runs.cells), piece]))[: len(self.inputs)]

    def scratch(self, block: Extents) -> int:
        itemsize = self.inputs[0].dtype.itemsize
        length = min(block[-1] + self.slack, self.shape[-1])
        window = length * (itemsize + (20 if len(self.inputs) > 3 else itemsize + 2))
        return window + math.prod(block) * self.dtype.itemsize + array_api.workspace(self.device, length, itemsize)

    def compute(self, region: Region, context: Context) -> Block:
        result = self.device.empty([len(span) for span in region], self.dtype)
        ranks = region[-1]
        # Strided ranks are made a stretch at a time, so that the slices stay as short as the block.
        batch = max(1, len(ranks) // ranks.step)
        for at in np.ndindex(result.shape[:-1]):
            line = tuple(span[index : index + 1] for span, index in zip(region, at, strict=False))
            for first in range(0, len(ranks), batch):
                stretch = ranks[first : first + batch]
                result[(*at, slice(first, first + len(stretch)))] = self._ranks(line, stretch, context)
        return result

    def _ranks(self, line: Region, ranks: range, context: Context) -> Block:
        gap, count = self.gap, self.runs.cells
        # The t-th sample has between t * gap and t * gap + count * (gap - 1) elements at or before it.
        lows = self._samples_by_run(line, max(0, (ranks[0] - count * (gap - 1)) // gap), context) * gap
        highs = (self._samples_by_run(line, ranks[-1] // gap + 1, context) + 1) * gap
        spans = [
            self.runs.span(run)[low:high]
            for run, (low, high) in enumerate(zip(lows.tolist(), highs.tolist(), strict=True))
        ]
        (wanted,) = slices((shifted(ranks, -int(lows.sum())),))
        values = self._joined(0, line, spans, context)
        if len(self.inputs) == 3:
            return sorted_values(self.device, values)[wanted]
        order = _order(self.device, values)[wanted]
        return self._joined(3, line, spans, context)[order]

    def _joined(self, position: int, line: Region, spans: Sequence[range], context: Context) -> Block:
        result = self.device.empty((sum(map(len, spans)),), self.inputs[position].dtype)
        filled = 0
        for span in filter(None, spans):
            result[filled : filled + len(span)] = self._line(self.inputs[position], (*line, span), context)
            filled += len(span)
        return result

    def _line(self, operator: Operator, region: Region, context: Context) -> Block:
        return self.device.reshape(context.pull(operator, region), (volume(region),))

    def _samples_by_run(self, line: Region, taken: int, context: Context) -> Block:
        """Return how many of the first `taken` sorted samples come from each run, as a NumPy array."""
        _, order, sums = self.inputs[:3]
        taken = min(taken, order.shape[-1])
        groups = taken // self.per_run
        rest = self._line(order, (*line, range(groups * self.per_run, taken)), context)
        counts = _tally(self.device, rest // self.per_run, self.runs.cells)
        if groups:
            counts += self._line(sums, (*line, range(groups - 1, groups), range(self.runs.cells)), context)
        return self.device.download(counts)
