"""Writing over a source: finding the targets that are also read, and those that can be written without a copy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lazyops.ir.leaves import Source
from lazyops.plan.ordering import predecessors, steps_in
from lazyops_scheduler.stages import Pass
from lazyops_scheduler.storage import MemoryReader, MemoryWriter
from lazyops_scheduler.storage.base import Reader, Writer
from lazyops_scheduler.tasks.fused import Fused
from lazyops_scheduler.tasks.leaves import Read


def disturbed_sources(writers: Sequence[Writer], sources: Sequence[Source]) -> dict[Writer, list[Source]]:
    """Return the writers that may change a source, each with those sources."""
    held = [source for source in sources if isinstance(source.params.reader, MemoryReader)]
    others = [source for source in sources if not isinstance(source.params.reader, MemoryReader)]
    # Thousands of arrays may be updated at once; only those whose addresses meet are compared exactly.
    bounds = np.array([byte_bounds(source.params.reader.array) for source in held], np.uint64).reshape(-1, 2)  # type: ignore[attr-defined]
    found = {}
    for writer in writers:
        near = held
        if isinstance(writer, MemoryWriter):
            low, high = byte_bounds(writer.array)
            near = [held[at] for at in np.flatnonzero((bounds[:, 0] < high) & (bounds[:, 1] > low))]
        if changed := [source for source in (*near, *others) if writer.disturbs(source.params.reader)]:
            found[writer] = changed
    return found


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
