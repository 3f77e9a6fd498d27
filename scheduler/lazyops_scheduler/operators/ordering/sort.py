"""Operators of a sort along the last axis.

Lines that fit a block are sorted whole. Longer ones get a merge sort: runs are sorted, and each level merges a few
neighbouring runs into one. To cut a merge into blocks, every `gap`-th element of its runs is sorted too, and the order
of those samples tells which slice of each run can hold a given range of ranks. Ties are broken by position throughout,
so equal values cannot make one slice large.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from lazyops_scheduler.devices import HOST, Device
from lazyops_scheduler.geometry.grids import (
    Cuts,
    Extents,
    Hints,
    Region,
    extents,
    overlap,
    placed,
    shifted,
    slices,
    volume,
)
from lazyops_scheduler.geometry.halos import Halo
from lazyops_scheduler.kernels.llvm.ordering import lines as compiled
from lazyops_scheduler.kernels.llvm.ordering import merges
from lazyops_scheduler.kernels.reducers.base import INDEX
from lazyops_scheduler.operators import array_api
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.operators.estimates import Follow, same_axes
from lazyops_scheduler.operators.ordering.lines import (
    along_lines,
    engine_of,
    order_bytes,
    sorted_values,
    stable_order,
    tile_bytes,
)
from lazyops_scheduler.program import Block, Engine, State


def _bincount(device: Device, numbers: Block, length: int) -> Block:
    return np.bincount(numbers, minlength=length) if device is HOST else array_api.bincount(device, numbers, length)


class Runs(Operator):
    """Each run along the last axis, sorted. It makes the values, what they carry, or both in that order.

    They carry the elements of a second input, or else their own original positions.
    """

    label = "sort"
    cost = 30

    def __init__(self, inputs: Sequence[Operator], runs: Cuts, values: bool, carries: bool, engine: Engine) -> None:
        self.engine = engine_of(inputs[0].dtype, engine)
        self.runs, self.values, self.carries = runs, values, carries
        self.dtypes = [inputs[0].dtype] if values else []
        if carries:
            self.dtypes.append(inputs[1].dtype if len(inputs) > 1 else INDEX)
        shape, rank = inputs[0].shape, len(inputs[0].shape)
        super().__init__(
            shape,
            self.dtypes[0],
            inputs,
            [same_axes(rank, but=[rank - 1])] * len(inputs),
            (*(None,) * (rank - 1), runs),
        )
        self.halos = [Halo(rank - 1, runs.widest - 1, runs.widest - 1)]

    def _whole_runs(self, region: Region) -> list[Region]:
        return [(*region[:-1], self.runs.span(run)) for run in self.runs.touched(region[-1])]

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        return [(position, run) for position in range(len(self.inputs)) for run in self._whole_runs(region)]

    def follows(self, position: int) -> Sequence[Follow]:
        return super().follows(0)

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        return [(position, self.rounded(block)) for position in range(len(self.inputs))]

    def scratch(self, block: Extents) -> int:
        itemsize, made = self.inputs[0].dtype.itemsize, sum(dtype.itemsize for dtype in self.dtypes)
        joined = 2 * math.prod(block) * made if block[-1] > self.runs.widest else 0
        runs = math.prod(self.rounded(block))
        ordering = order_bytes(self.inputs[0].dtype, self.engine) + 8 * len(self.inputs[1:]) if self.carries else 2
        tiles = tile_bytes(self.rounded(block), self.engine)
        return joined + tiles + runs * (made + ordering) + array_api.workspace(self.device, runs, itemsize)

    def produce(
        self, region: Region, context: Context, into: Sequence[Block | None]
    ) -> tuple[list[Block], list[State]]:
        parts, runs = [], self._whole_runs(region)
        out = into[0] if into and len(self.dtypes) == len(self.inputs) == 1 and runs == [region] else None
        for run in runs:
            data, start = context.pull(self.inputs[0], run), run[-1].start
            if self.carries:
                order = stable_order(self.device, data, self.engine, out)
                made = [along_lines(self.device, data, order, self.engine)] if self.values else []
                if self.inputs[1:]:
                    made.append(along_lines(self.device, context.pull(self.inputs[1], run), order, self.engine))
                else:
                    if start:
                        order += start
                    made.append(order)
            else:
                made = [sorted_values(self.device, data, self.engine, out)]
            if run == region:
                return made, []
            (wanted,) = slices((shifted(overlap(region[-1], run[-1]), -start),))
            parts.append([block[..., wanted] for block in made])
        if len(parts) == 1:
            return parts[0], []
        return [self.device.concat(blocks, -1) for blocks in zip(*parts, strict=True)], []


class Level(NamedTuple):
    """One level of a merge sort, which makes one sorted run of every `fan_in`."""

    runs: Cuts
    fan_in: int
    gap: int
    """The distance between samples. It divides the length of a run, and `block`."""
    block: int
    """How many elements to merge at once."""

    @property
    def merged(self) -> Cuts:
        return self.runs.merged(self.fan_in)

    @property
    def samples_per_run(self) -> int:
        return self.runs.step // self.gap

    @property
    def samples_per_block(self) -> int:
        return self.block // self.gap

    def owners(self, order: Block) -> Block:
        """Return which of the runs of its merge each sample comes from."""
        runs: Block = order // self.samples_per_run % self.fan_in
        return runs


class SampleCounts(Operator):
    """For each line, how many of each block's worth of sorted samples come from each run: (..., block, run)."""

    label = "sample counts"

    def __init__(self, order: Operator, level: Level) -> None:
        self.level = level
        self.blocks = Cuts.regular(order.shape[-1], level.samples_per_block)
        rank = len(order.shape)
        shape, grain = (*order.shape[:-1], self.blocks.cells, level.fan_in), (*(None,) * rank, Cuts.whole(level.fan_in))
        super().__init__(shape, INDEX, [order], [same_axes(rank, but=[rank - 1])], grain)

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        return [(0, (*region[:-2], self.blocks.covering(region[-2][0], region[-2][-1])))]

    def compute(self, region: Region, context: Context) -> Block:
        ((_, needed),) = self.demands(region)
        owners = self.level.owners(context.pull(self.inputs[0], needed))
        device, samples, per_block = self.device, len(needed[-1]), self.level.samples_per_block
        blocks = device.arange(0, samples) // per_block
        shape = (*owners.shape[:-1], -(-samples // per_block), self.shape[-1])
        lines = device.reshape(device.arange(0, math.prod(shape[:-2])), (*shape[:-2], 1))
        numbers = device.reshape((lines * shape[-2] + blocks) * shape[-1] + owners, (-1,))
        counts = device.reshape(_bincount(device, numbers, math.prod(shape)), shape)
        return device.cast(counts[..., :: region[-2].step, slices(region)[-1]], INDEX)

    def scratch(self, block: Extents) -> int:
        lines, per_block = math.prod(block[:-1]), self.level.samples_per_block
        extra = array_api.workspace(self.device, lines * (self.shape[-1] + per_block), 8)
        return lines * (self.shape[-1] + 4 * per_block) * 8 + extra


class Merged(Operator):
    """Any range of ranks of the runs that one level makes: the values, what they carry, or both in that order.

    Its inputs are the runs' values, the samples' order, the running sum of `SampleCounts`, and whatever the runs
    carry.
    """

    label = "merge of sorted runs"
    cost = 30

    def __init__(self, inputs: Sequence[Operator], level: Level, values: bool, engine: Engine) -> None:
        self.engine = engine_of(inputs[0].dtype, engine)
        self.level, self.values, self.carries = level, values, len(inputs) > 3
        self.dtypes = [inputs[0].dtype] if values else []
        self.dtypes += [carried.dtype for carried in inputs[3:]]
        self.slack = 2 * (level.fan_in + 1) * level.gap
        """The most elements, besides those asked for, that the slices can hold."""
        rank = len(inputs[0].shape)
        maps = [(*range(rank - 1), *(None,) * (len(operator.shape) - rank + 1)) for operator in inputs]
        super().__init__(inputs[0].shape, self.dtypes[0], inputs, maps)

    def preferred(self, alignment: Hints) -> Hints:
        return (*alignment[:-1], Cuts.regular(self.shape[-1], self.level.block))

    def _stretch(self, length: int) -> int:
        """Return how many neighbouring ranks to merge at once for a block. Each merge pays for the slack anew."""
        return max(length, min(self.level.block, self.slack))

    def _batch(self, ranks: range) -> int:
        """Return how many ranks to make at once. Strided ones go a stretch at a time, so that the slices stay short."""
        return max(1, self._stretch(len(ranks)) // ranks.step)

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        level, lines = self.level, region[:-1]
        runs = level.merged.covering(level.merged.locate(region[-1][0]), level.merged.locate(region[-1][-1]))
        first, last = (edge // level.block for edge in (runs.start, runs.stop))
        samples = range(first * level.samples_per_block, runs.stop // level.gap)
        sums = (*lines, range(max(first - 1, 0), last), range(level.fan_in))
        return list(enumerate([(*lines, runs), (*lines, samples), sums, (*lines, runs)]))[: len(self.inputs)]

    def share_pulled(self, position: int, region: Region) -> float:
        if position in (1, 2):
            return 1.0
        ranks, runs = region[-1], dict(self.demands(region))[0][-1]
        batch = min(self._batch(ranks), len(ranks))
        window = min((batch - 1) * ranks.step + 1 + self.slack, len(runs))
        return -(-len(ranks) // batch) * window / len(runs)

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        level, line = self.level, (1,) * (len(block) - 1)
        piece = (*line, min(level.runs.widest, self._stretch(block[-1]) + self.slack))
        pulled = [piece, (*line, level.samples_per_block), (*line, 1, level.fan_in), piece]
        return list(enumerate(pulled))[: len(self.inputs)]

    def scratch(self, block: Extents) -> int:
        itemsize = self.inputs[0].dtype.itemsize
        length = min(self._stretch(block[-1]) + self.slack, self.shape[-1])
        ordering = max(20 + itemsize * self.values, 8 + order_bytes(self.inputs[0].dtype, self.engine))
        window = length * (itemsize + (ordering if self.carries else itemsize + 2))
        made = math.prod(block) * sum(dtype.itemsize for dtype in self.dtypes)
        return window + made + array_api.workspace(self.device, length, itemsize)

    def produce(
        self, region: Region, context: Context, into: Sequence[Block | None]
    ) -> tuple[list[Block], list[State]]:
        offered = [*into, None, None] if self.device is HOST else [None, None]
        results = [
            self.device.empty(extents(region), dtype) if memory is None else memory
            for dtype, memory in zip(self.dtypes, offered, strict=False)
        ]
        ranks, merged = region[-1], self.level.merged
        batch = self._batch(ranks)
        within_runs = [overlap(ranks, merged.span(run)) for run in merged.touched(ranks)]
        stretches = [part[first : first + batch] for part in within_runs for first in range(0, len(part), batch)]
        for at in np.ndindex(extents(region[:-1])):
            line = tuple(span[index : index + 1] for span, index in zip(region, at, strict=False))
            for stretch in stretches:
                key = (*at, *slices((placed(stretch, ranks),)))
                out = results[0][key] if self.device is HOST else None
                for result, made in zip(results, self._ranks(line, stretch, context, out), strict=True):
                    if made is not out:
                        result[key] = made
        return results, []

    def _ranks(self, line: Region, ranks: range, context: Context, out: Block | None) -> list[Block]:
        """Return some ranks of one line, all within one merged run, from just the slices of runs that can hold them."""
        level, gap = self.level, self.level.gap
        merge = level.merged.locate(ranks[0])
        span = level.merged.span(merge)
        runs, ranks = level.runs.touched(span), shifted(ranks, -span.start)
        # The t-th sample has between t * gap and t * gap + len(runs) * (gap - 1) elements at or before it.
        lows = self._samples_by_run(line, merge, max(0, (ranks[0] - len(runs) * (gap - 1)) // gap), context) * gap
        highs = (self._samples_by_run(line, merge, ranks[-1] // gap + 1, context) + 1) * gap
        spans = [
            level.runs.span(run)[low:high] for run, low, high in zip(runs, lows.tolist(), highs.tolist(), strict=False)
        ]
        (wanted,) = slices((shifted(ranks, -int(lows.sum())),))
        spans, dtype = list(filter(None, spans)), self.inputs[0].dtype
        edges = list(itertools.accumulate(map(len, spans), initial=0))
        is_merged = self.engine == "llvm" and merges.suits(dtype, len(spans))
        if is_merged and not self.carries:
            merging = merges.Merge(dtype, edges[-1])
            if all(merging.add(self._line(self.inputs[0], (*line, span), context)) for span in spans):
                return [merging.values(wanted, out)]
            del merging
        values = self._joined(0, line, spans, context)
        if not self.carries:
            return [sorted_values(self.device, values, self.engine, values)[wanted]]
        order = compiled.stable_order(values, edges) if is_merged else stable_order(self.device, values, self.engine)
        order = order[wanted]
        carried = self._joined(3, line, spans, context)[order]
        return [values[order], carried] if self.values else [carried]

    def _joined(self, position: int, line: Region, spans: Sequence[range], context: Context) -> Block:
        """Return some slices of one line of an input, end to end."""
        result = self.device.empty((sum(map(len, spans)),), self.inputs[position].dtype)
        filled = 0
        for span in spans:
            result[filled : filled + len(span)] = self._line(self.inputs[position], (*line, span), context)
            filled += len(span)
        return result

    def _line(self, operator: Operator, region: Region, context: Context) -> Block:
        return self.device.reshape(context.pull(operator, region), (volume(region),))

    def _samples_by_run(self, line: Region, merge: int, taken: int, context: Context) -> Block:
        """Return how many of the first `taken` sorted samples of a merge come from each run, as a NumPy array."""
        level, (_, order, sums) = self.level, self.inputs[:3]
        span = level.merged.span(merge)
        stop = min(span.start // level.gap + taken, span.stop // level.gap)
        blocks = stop // level.samples_per_block
        rest = self._line(order, (*line, range(blocks * level.samples_per_block, stop)), context)
        counts = _bincount(self.device, level.owners(rest), level.fan_in)
        if blocks:
            counts += self._line(sums, (*line, range(blocks - 1, blocks), range(level.fan_in)), context)
        # The sums run along the whole line, and each earlier merge has added all the samples of a run to each.
        return self.device.download(counts) - merge * level.samples_per_run
