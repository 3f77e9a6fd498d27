"""Lowering a sort."""

from __future__ import annotations

import math

from lazyops.ir.movement import ViewAxis, ViewParams
from lazyops.plan.algorithms import piece_elements, scan
from lazyops.plan.blocks import wanted_blocks
from lazyops.plan.fusion import viewed
from lazyops.plan.staging import Stager
from lazyops_scheduler.geometry.grids import Cuts
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.sort import Merged, Runs, SampleCounts

_LEAST_GAP = 4
_LEAST_RUN = 16


def sort(operand: Operator, positions: bool, stager: Stager) -> Operator:
    """Return a stable sort along the last axis, or the positions that sort it."""
    length, settings = operand.shape[-1], stager.settings
    alignment = operand.alignment[-1]
    longest = piece_elements(operand, stager) or (alignment.widest if alignment else length)
    if settings.block and math.prod(operand.shape[:-1]) < settings.workers:
        longest = max(
            longest // 8, min(longest, -(-length // wanted_blocks(int(length * Runs.cost), settings.workers)))
        )
    longest = max(longest, _LEAST_RUN)
    if length <= longest:
        return Runs(operand, Cuts.whole(length), not positions, positions)

    # Each end of a range of ranks is uncertain by one gap for every run; keep that under a quarter of a run.
    gap = max(longest // (4 * -(-length // longest)), min(math.isqrt(longest) // 4, longest // _LEAST_GAP), _LEAST_GAP)
    runs = Cuts.regular(length, longest // gap * gap)
    dtypes = [operand.dtype, *[Runs(operand, runs, False, True).dtype][:positions]]
    values, *origins = stager.stored_all(
        Runs(operand, runs, True, positions), [(operand.shape, dtype) for dtype in dtypes]
    )
    lines = ViewParams.identity(operand.shape[:-1])
    every_gap = ViewParams((*lines.starts, gap - 1), (*lines.axes, ViewAxis(len(lines.axes), gap, length // gap)))
    order = stager.stored(sort(stager.stored(viewed(values, every_gap)), True, stager))
    counts = stager.stored(SampleCounts(order, runs.step // gap, runs.cells))
    sums = stager.stored(scan(counts, "sum", len(lines.axes), stager))
    return Merged([values, order, sums, *origins], runs, gap)
