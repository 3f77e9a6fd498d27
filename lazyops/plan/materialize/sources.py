"""The phase that stores a source decoded, if several sweeps in turn would read it and that repays it."""

from __future__ import annotations

import math
import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace

from lazyops.plan import cost_model
from lazyops.plan.blocks.likeness import readers_of
from lazyops.plan.lowering.rewriting import rewritten
from lazyops.plan.materialize.decision import Saving, decide
from lazyops.plan.outline import Job, Outline
from lazyops.plan.settings import Settings
from lazyops.plan.sweeps.tracks import Stored, Track, chunk_of, tracks
from lazyops_scheduler.buffers import Buffer, Placement
from lazyops_scheduler.geometry.grids import Region, extents, joined, volume, whole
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
    if not reads or not (outline.settings.keeps_sources or _have_a_source_in_common(outline.jobs)):
        return outline
    windows: dict[Reader, Region] = {}
    for read in reads:
        seen = read.window or whole(read.reader.shape)
        if volume(seen):
            windows[read.reader] = joined(seen, windows.get(read.reader, seen))
    settings, processes = outline.settings, outline.settings.processes or 1
    buffers: dict[Reader, Buffer] = {}
    placed: dict[Buffer, Placement] = {}
    swept = _swept(outline.jobs)
    once = {reader: _decoded(reader, (span[-1] + 1 - span[0] for span in windows[reader])) for reader in swept}
    sweeps = {reader: elements / once[reader] for reader, elements in swept.items()}
    kept = spilled = 0
    for reader in sorted(sweeps, key=sweeps.__getitem__, reverse=True):
        nbytes = volume(windows[reader]) * reader.dtype.itemsize
        again, loads = (swept[reader] - once[reader]) * reader.dtype.itemsize, math.ceil(sweeps[reader])
        saving = Saving(f"it would be decoded {loads} times", again * cost_model.read_byte(reader))
        left = settings.beside(2 * kept)
        if settings.keeps_sources and cost_model.fits_in_memory(nbytes, left):
            saving = Saving(saving.cause)
        choice, reason = decide(nbytes, left, saving, loads=loads)
        if choice == "recompute" or (choice == "spill" and not _disk_holds(spilled + nbytes, settings)):
            continue
        buffers[reader] = buffer = Buffer(extents(windows[reader]), reader.dtype, reader.device, reason)
        if choice == "keep":
            placed[buffer] = Placement("memory" if settings.local else "workers")
            kept += nbytes // processes
        else:
            spilled += nbytes
    if not buffers:
        return outline

    def loading(operator: Operator) -> Load | None:
        if not isinstance(operator, Read) or operator.reader not in buffers:
            return None
        seen = zip(operator.window or whole(operator.reader.shape), windows[operator.reader], strict=True)
        return Load(buffers[operator.reader], tuple(_within(span, window) for span, window in seen))

    done: dict[Operator, Operator] = {}
    jobs = [Job(Read(reader, windows[reader]), (buffer,)) for reader, buffer in buffers.items()]
    jobs += [job._replace(operator=rewritten(job.operator, loading, done)) for job in outline.jobs]
    placements = {**outline.placements, **placed}
    return replace(outline, jobs=tuple(jobs), placements=placements, fixed=outline.fixed.union(placed), set_aside=kept)


def _have_a_source_in_common(jobs: Sequence[Job]) -> bool:
    each = [{reader for reader in readers_of(job.operator) if reader.decodes} for job in jobs]
    return sum(map(len, each)) > len(set().union(*each))


def _within(span: range, window: range) -> range:
    """Return where some of a window's positions lie in it."""
    start, step = (span.start - window.start) // window.step, span.step // window.step if len(span) > 1 else 1
    return range(start, start + step * len(span), step)


def _decoded(reader: Reader, lengths: Iterable[int]) -> int:
    """Return about how many elements are decoded for a box."""
    return math.prod(map(max, lengths, chunk_of(reader)))


def _disk_holds(nbytes: int, settings: Settings) -> bool:
    """Return whether a spill that the run can do without would leave at least as much of this machine's disk free."""
    folder = os.path.expanduser(settings.spill_directory or tempfile.gettempdir())
    return settings.local and os.path.isdir(folder) and 2 * nbytes <= shutil.disk_usage(folder).free


def _swept(jobs: Sequence[Job]) -> dict[Reader, int]:
    """Return how many elements the sweeps would decode of each source that more than one of them reads.

    Jobs are taken to share a sweep wherever they can.
    """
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
                size = _decoded(array, (len(trace.span) for trace in track))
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
    for array, track in read.items():
        if isinstance(array, Reader) and array.decodes:
            steps = chunk_of(array)
            cut = [axis for axis, trace in enumerate(track) if len(trace.span) > steps[axis]]
            # What is reduced along an axis that the sweep cuts is complete only when the sweep is.
            if any(track[axis].axis in writer.operator.axes and (axis == 0 or steps[axis] > 1) for axis in cut):
                return True
            # If every block may need every chunk, a shared sweep would hold them all anyway, in many pieces.
            if array.grain and cut and all(track[axis].axis is None for axis in cut):
                return True
    return False
