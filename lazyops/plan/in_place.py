"""Writing over a source: finding the targets that are also read, and those that can be written without a copy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lazyops.ir.leaves import Source
from lazyops.plan.ordering import predecessors, steps_in
from lazyops_scheduler.operators.buffers import BufferReader
from lazyops_scheduler.operators.fused import Fused
from lazyops_scheduler.operators.read import Read
from lazyops_scheduler.stages import Pass
from lazyops_scheduler.storage import MemoryReader, MemoryWriter
from lazyops_scheduler.storage.base import Reader, Writer
from lazyops_scheduler.storage.gpu_batch import GpuBatch
from lazyops_scheduler.storage.packed import Packed
from lazyops_scheduler.storage.resident import Resident


def disturbed_sources(writers: Sequence[Writer], sources: Sequence[Source]) -> dict[Writer, list[Source]]:
    """Return the writers that may change a source, each with those sources."""
    readers = [(member, source) for source in sources for member in _members(source.params.reader)]
    held = [pair for pair in readers if isinstance(pair[0], (MemoryReader, Resident))]
    others = [pair for pair in readers if not isinstance(pair[0], (MemoryReader, Resident))]
    # Thousands of arrays may be updated at once; only those whose addresses meet are compared exactly.
    lows, highs = np.array([_addresses(reader) for reader, _ in held], np.uint64).reshape(-1, 2).T.copy()
    found: dict[Writer, dict[Source, None]] = {}
    for writer in writers:
        for member in _members(writer):
            near = held
            if (bounds := _addresses(member)) is not None:
                near = [held[at] for at in np.flatnonzero((lows < bounds[1]) & (highs > bounds[0]))]
            for reader, source in (*near, *others):
                if member.disturbs(reader):
                    found.setdefault(writer, {})[source] = None
    return {writer: list(changed) for writer, changed in found.items()}


def _members(end: Any) -> Sequence[Any]:
    return end.members if isinstance(end, (Packed, GpuBatch)) else (end,)


def _addresses(end: Reader | Writer) -> tuple[int, int] | None:
    if isinstance(end, (MemoryReader, MemoryWriter)):
        return byte_bounds(end.array)
    return (end.low, end.high) if isinstance(end, Resident) else None


def unsafe_writers(passes: Sequence[Pass], disturbed: Mapping[Writer, Sequence[Source]]) -> set[Writer]:
    """Return the writers that could overwrite an element before it has been read for the last time.

    A write is safe if each read of its target is in a pass that its own pass waits for, or is in its own pass and of
    the very block that is written. Such a pass is told to finish reading a block before it writes any of it.
    """
    before = predecessors(passes)
    readers: dict[Reader, set[Pass]] = {}
    for one in passes:
        for step in steps_in(one):
            if isinstance(step, Read):
                readers.setdefault(step.reader, set()).add(one)
    unsafe = set()
    for one in passes:
        for writer in (slot.target for slot in one.slots):
            if not isinstance(writer, Writer) or writer not in disturbed:
                continue
            earlier = _ancestors(one, before)
            for reader in {source.params.reader for source in disturbed[writer]}:
                if isinstance(reader, BufferReader):  # Dask's own tasks read it, in any order.
                    unsafe.add(writer)
                    continue
                late = readers.get(reader, set()) - earlier
                if late - {one} or (late and not (writer.mirrors(reader) and _reads_own_block(one, reader))):
                    unsafe.add(writer)
                elif late:
                    step = one.jobs[0].step
                    one.buffered = len(one.slots) > 1 or not (isinstance(step, Fused) and step.computes)
    return unsafe


def _ancestors(one: Pass, before: Mapping[Pass, Sequence[Pass]]) -> set[Pass]:
    found: set[Pass] = set()
    pending = list(before[one])
    while pending:
        if (earlier := pending.pop()) not in found:
            found.add(earlier)
            pending += before[earlier]
    return found


def _reads_own_block(one: Pass, reader: Reader) -> bool:
    roots = [job.step for job in one.jobs]
    for parent in steps_in(one):
        for position, step in enumerate(parent.inputs):
            if isinstance(step, Read) and step.reader is reader:
                direct = (
                    parent in roots and isinstance(parent, Fused) and parent.feeds[position].is_identity(reader.shape)
                )
                if not (direct and step.shape == reader.shape == parent.shape):
                    return False
    return True
