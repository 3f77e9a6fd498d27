"""The memory model: where each buffer is kept, how many tasks run at once, and the peak that results."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from dask.utils import format_bytes

from lazyops.ir.errors import MemoryBudgetError
from lazyops.plan.holding import place_on_workers
from lazyops.plan.ordering import steps_in
from lazyops.plan.settings import Settings, padded
from lazyops.plan.staging import block_of, partial_bytes, task_bytes
from lazyops_scheduler.operators.buffers import Buffer
from lazyops_scheduler.operators.calls import GufuncCall
from lazyops_scheduler.stages import Stage

_WORTH_WATCHING = 2**22


def _stage_bytes(stage: Stage, settings: Settings, resident: int = 0) -> int:
    """Return what a stage's tasks and the resident buffers hold, limiting how many tasks run at once if need be."""
    task = stage.task_bytes = max(map(task_bytes, stage.passes))
    partials = sum(map(partial_bytes, stage.passes)) // (settings.processes or 1)
    possible = min(settings.threads, stage.tasks)
    lanes = max(1, min(possible, (settings.room - partials - resident) // max(task, 1)))
    stage.lanes = lanes if lanes < possible else None
    return lanes * task + partials + resident


def _lifetimes(stages: Sequence[Stage]) -> dict[Buffer, range]:
    """Return the stages during which each buffer of the plan exists, and note which stage frees it."""
    spans: dict[Buffer, range] = {}
    for number, stage in enumerate(stages):
        for slot in (slot for one in stage.passes for slot in one.slots):
            if isinstance(slot.target, Buffer):
                spans[slot.target] = range(number, len(stages) if slot.target.kept else number + 1)
        for buffer in stage.reads:
            if buffer in spans and not buffer.kept:
                spans[buffer] = range(spans[buffer].start, number + 1)
    for buffer, span in spans.items():
        if not buffer.kept:
            stages[span[-1]].frees.append(buffer)
    return spans


def place(stages: Sequence[Stage], settings: Settings) -> list[int]:
    """Place the buffers that have no place yet, and return each stage's peak, apart from what is reserved."""
    spans = {
        buffer: span for buffer, span in _lifetimes(stages).items() if buffer.place == "spill" and not buffer.pinned
    }
    resident = np.zeros(len(stages), dtype=object)
    if settings.local:
        # Tasks are sized as if every buffer were spilled, which is when reading and writing it takes most.
        free = np.array([settings.room - _stage_bytes(stage, settings) for stage in stages], dtype=object)
        for buffer, span in sorted(spans.items(), key=lambda item: item[0].nbytes):
            during = slice(span.start, span.stop)
            # What outlives the plan leaves room for the plans after it.
            room = min((free[during] - resident[during]).min(), settings.room // 4 if buffer.kept else math.inf)
            if buffer.nbytes <= room or buffer.dtype.hasobject:
                buffer.place = "memory"
                resident[during] += buffer.nbytes
    elif settings.exported:
        for buffer in spans:
            buffer.place = "workers"
    else:
        free = np.array([settings.room - _stage_bytes(stage, settings) for stage in stages], dtype=object)
        resident += place_on_workers(stages, spans, settings, free)
    peaks = [padded(_stage_bytes(stage, settings, int(held))) for stage, held in zip(stages, resident, strict=True)]
    promised = max(peaks, default=0)
    for number, (stage, peak) in enumerate(zip(stages, peaks, strict=True), 1):
        if settings.local and peak >= _WORTH_WATCHING:
            binds = 4 * peak > settings.memory - settings.reserved
            # A small stage may leave freed memory lying, up to what the plan's largest is promised.
            stage.headroom = 0 if binds else settings.reserved + max(peak // 3, promised - peak)
        if peak + settings.reserved > settings.memory:
            beside = f" beside {format_bytes(settings.reserved)} of results" if settings.reserved else ""
            # A call needs whole lines or matrices, however they are chunked.
            whole = any(isinstance(step, GufuncCall) for one in stage.passes for step in steps_in(one))
            raise MemoryBudgetError(
                f"stage {number} ({stage.label}) needs {format_bytes(peak)}{beside} for one block of shape "
                f"{block_of(stage.passes[0].grid)}, and memory is {format_bytes(settings.memory)}. "
                f"Raise memory={'' if whole else ', or use smaller chunks'}."
            )
    return peaks
