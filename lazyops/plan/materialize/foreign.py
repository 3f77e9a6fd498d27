"""The phase that stores the chunks of a dask array or of Delayeds as they come, where Dask would have to hold them."""

from __future__ import annotations

import math
from dataclasses import replace

from lazyops.plan import memory
from lazyops.plan.blocks.pipelines import choose_blocks
from lazyops.plan.lowering.rewriting import rewritten
from lazyops.plan.outline import Job, Outline, Placements
from lazyops.plan.sweeps.sharing import share_sweeps
from lazyops.plan.sweeps.tracks import tracks
from lazyops_scheduler.buffers import Buffer
from lazyops_scheduler.geometry.grids import Cuts, Region, cell_region, touched_cells, volume
from lazyops_scheduler.operators.base import Operator, operators_under, visits
from lazyops_scheduler.operators.read import Load
from lazyops_scheduler.plan.pipelines import Pipeline

_HELD_FRACTION = 1 / 8
"""The part of the room that such chunks may take while Dask holds them from one sweep to another."""


def keep_foreign(outline: Outline) -> Outline:
    """Copy foreign chunks into buffers, which are kept or spilled as any other, unless one sweep can stream them.

    Each is made once, so Dask would hold it from the first task that needs it to the last, whatever the budget.
    """
    settings = outline.settings
    most = settings.room * (settings.processes or 1) * _HELD_FRACTION
    foreign = {buffer for buffer, reader in outline.borrowed.items() if reader.opaque and not buffer.dtype.hasobject}
    if settings.exported or sum(buffer.nbytes for buffer in foreign) <= most:
        return outline
    trial = share_sweeps(choose_blocks(outline))
    held = _between_sweeps(trial, foreign)
    stored = {buffer for buffer in held if held[buffer]} if sum(held.values()) > most else set()
    for pipeline in trial.pipelines:
        if _gathered_bytes(pipeline, trial.placements, foreign) > max(
            memory.task_bytes(pipeline, trial.placements), settings.share
        ):
            stored |= foreign.intersection(pipeline.reads)
    if not stored:
        return outline
    reason = "Dask would hold too many of its chunks, which are made only once"
    copies: dict[Operator, Buffer] = {
        load: Buffer(load.shape, load.dtype, load.device, reason)
        for load in operators_under(job.operator for job in outline.jobs)
        if isinstance(load, Load) and load.buffer in stored
    }
    done: dict[Operator, Operator] = {load: Load(copy) for load, copy in copies.items()}
    jobs = [Job(load, (copy,)) for load, copy in copies.items()]
    jobs += [job._replace(operator=rewritten(job.operator, lambda _: None, done)) for job in outline.jobs]
    return replace(outline, jobs=tuple(jobs))


def _gathered_bytes(pipeline: Pipeline, placements: Placements, foreign: set[Buffer]) -> int:
    """Return the bytes of foreign chunks that one task of a pipeline gets, all before it starts."""
    cells = {
        (load.buffer, cell)
        for number, own in pipeline.within(pipeline.box(pipeline.share(pipeline.tasks // 2)))
        for load, part in visits([pipeline.sinks[number].operator], pipeline.sinks[number].covering(own))
        if isinstance(load, Load) and load.buffer in foreign
        for cell in touched_cells(placements[load.buffer].grid, load.located(part))
    }
    return sum(volume(cell_region(placements[buffer].grid, cell)) * buffer.dtype.itemsize for buffer, cell in cells)


def _between_sweeps(outline: Outline, foreign: set[Buffer]) -> dict[Buffer, int]:
    """Return about how many bytes of each buffer's chunks more than one pipeline loads."""
    loaded: dict[Buffer, list[Region]] = {}
    for pipeline in outline.pipelines:
        own: dict[Buffer, list[Region]] = {}
        for sink in pipeline.sinks:
            for array, track in tracks(sink.operator).items():
                if isinstance(array, Buffer) and array in foreign:
                    own.setdefault(array, []).append(tuple([trace.span for trace in track]))
        for buffer, regions in own.items():
            loaded.setdefault(buffer, []).append(_bounds(regions))
    held = {}
    for buffer, regions in loaded.items():
        grid = outline.placements[buffer].grid
        *each, together = (math.prod(map(Cuts.covered, grid, region)) for region in (*regions, _bounds(regions)))
        held[buffer] = max(sum(each) - together, 0) * buffer.dtype.itemsize
    return held


def _bounds(regions: list[Region]) -> Region:
    return tuple(range(min(s.start for s in spans), max(s.stop for s in spans)) for spans in zip(*regions, strict=True))
