"""The phase that keeps a source in memory, decoded, if it fits and several sweeps in turn would read it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from lazyops.plan import cost_model
from lazyops.plan.outline import Job, Outline
from lazyops.plan.rewriting import rewritten
from lazyops.plan.tracks import Stored, Track, chunk_of, tracks
from lazyops_scheduler.buffers import Buffer, Placement
from lazyops_scheduler.geometry.grids import Region, extents, shifted, volume, whole
from lazyops_scheduler.operators.base import Operator, operators_under
from lazyops_scheduler.operators.read import Load, Read
from lazyops_scheduler.storage import Reader


def keep_sources(outline: Outline) -> Outline:
    """Decode such sources once, into buffers that the jobs load instead."""
    if len(outline.jobs) < 2 or outline.settings.exported:
        return outline
    reads = [
        op for op in operators_under(job.operator for job in outline.jobs) if isinstance(op, Read) and op.reader.decodes
    ]
    if not reads:
        return outline
    windows: dict[Reader, Region] = {}
    for read in reads:
        seen = read.window or whole(read.reader.shape)
        if volume(seen):
            pairs = zip(seen, windows.get(read.reader, seen), strict=True)
            windows[read.reader] = tuple(range(min(a[0], b[0]), max(a[-1], b[-1]) + 1) for a, b in pairs)
    settings, processes = outline.settings, outline.settings.processes or 1
    buffers: dict[Reader, Buffer] = {}
    taken = 0
    for reader, elements in sorted(_swept(outline.jobs).items(), key=lambda item: -item[1] / volume(windows[item[0]])):
        buffer = Buffer(extents(windows[reader]), reader.dtype, reader.device)
        repeated = (elements * reader.dtype.itemsize - buffer.nbytes) * cost_model.read_byte(reader)
        if cost_model.choose(repeated, buffer.nbytes, settings.beside(2 * taken)) == "keep":
            buffers[reader] = buffer
            taken += buffer.nbytes // processes
    if not buffers:
        return outline

    def loading(operator: Operator) -> Load | None:
        if not isinstance(operator, Read) or operator.reader not in buffers:
            return None
        seen = zip(operator.window or whole(operator.reader.shape), windows[operator.reader], strict=True)
        return Load(buffers[operator.reader], tuple(shifted(span, -window.start) for span, window in seen))

    done: dict[Operator, Operator] = {}
    jobs = [Job(Read(reader, windows[reader]), (buffer,)) for reader, buffer in buffers.items()]
    jobs += [job._replace(operator=rewritten(job.operator, loading, done)) for job in outline.jobs]
    placed = dict.fromkeys(buffers.values(), Placement("memory" if settings.local else "workers"))
    placements = {**outline.placements, **placed}
    return replace(outline, jobs=tuple(jobs), placements=placements, fixed=outline.fixed.union(placed), set_aside=taken)


def _swept(jobs: Sequence[Job]) -> dict[Reader, int]:
    """Return how many elements of each source the sweeps would decode, if all that can share a sweep do."""
    turns: dict[Stored, int] = {}
    writers: dict[Stored, tuple[Job, dict[Stored, Track]]] = {}
    largest: dict[tuple[Reader, int], int] = {}
    for job in jobs:
        own = tracks(job.operator)
        turn = max((turns[array] + _waits(*writers[array], own[array]) for array in own if array in turns), default=0)
        for target in job.targets:
            if isinstance(target, Buffer):
                turns[target], writers[target] = turn, (job, own)
        for array, track in own.items():
            if isinstance(array, Reader) and array.decodes:
                size = math.prod(max(len(trace.span), step) for trace, step in zip(track, chunk_of(array), strict=True))
                largest[array, turn] = max(largest.get((array, turn), 0), size)
    found: dict[Reader, int] = {}
    for (reader, _), size in largest.items():
        found[reader] = found.get(reader, 0) + size
    several = {reader for (reader, _), size in largest.items() if size < found[reader]}
    return {reader: size for reader, size in found.items() if reader in several}


def _waits(writer: Job, read: dict[Stored, Track], loaded: Track) -> bool:
    """Return whether a job has to wait for all of a buffer, rather than take it block by block."""
    if any(not trace.exact or (trace.axis is None and len(trace.span) > 1) for trace in loaded[:1]):
        return True
    # What is reduced along an axis that the sweep cuts is complete only when the sweep is.
    return any(
        trace.axis in writer.operator.axes and len(trace.span) > step and (axis == 0 or step > 1)
        for array, track in read.items()
        if isinstance(array, Reader) and array.decodes
        for axis, (trace, step) in enumerate(zip(track, chunk_of(array), strict=True))
    )
