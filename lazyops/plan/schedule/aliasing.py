"""The phases for writing over a source: finding the targets that are also read, and holding back the unsafe ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lazyops.ir.leaves import Source
from lazyops.ir.view import ViewParams
from lazyops.ir.walk import topological
from lazyops.plan.blocks.pipelines import Blocking, placed_in
from lazyops.plan.lowering.fusion import viewed
from lazyops.plan.outline import Job, Outline
from lazyops_scheduler.buffers import Buffer, Place, Placement
from lazyops_scheduler.operators.base import operators_under
from lazyops_scheduler.operators.fused import Fused
from lazyops_scheduler.operators.read import Load, Read
from lazyops_scheduler.plan.pipelines import Pipeline, Sink
from lazyops_scheduler.plan.stages import Delivery
from lazyops_scheduler.runtime.backends import usable_memory
from lazyops_scheduler.runtime.store import BufferReader
from lazyops_scheduler.storage import MemoryReader, MemoryWriter
from lazyops_scheduler.storage.arrays.gpu_batch import GpuBatch
from lazyops_scheduler.storage.arrays.packed import Packed
from lazyops_scheduler.storage.arrays.resident import Resident
from lazyops_scheduler.storage.base import Reader, Writer

_STAGED_FRACTION = 0.25
"""The part of the client's memory for results that wait to be written. More than that waits in files."""


def find_aliases(outline: Outline) -> Outline:
    """Note the targets that may change a source. Elsewhere than in this process, hold them back.

    A cluster may run a task twice, so there nothing that is read is written before the reading is over.
    """
    writers = [output.target for output in outline.request.outputs if isinstance(output.target, Writer)]
    if not writers:
        return outline
    disturbed = disturbed_sources(
        writers, [node for node in topological(outline.request.roots) if isinstance(node, Source)]
    )
    if outline.settings.local:
        return replace(outline, disturbed=disturbed)
    held_back = {writer: _buffer_for(writer) for writer in writers if writer in disturbed or not writer.portable}
    # Files outlive a worker, whereas lost chunks would be computed again from new data.
    placed = {buffer: Placement("spill" if writer.portable else "workers") for writer, buffer in held_back.items()}
    kept = outline.kept.union(buffer for writer, buffer in held_back.items() if not writer.portable)
    return replace(
        outline, disturbed=disturbed, held_back=held_back, kept=kept, placements={**outline.placements, **placed}
    )


def protect_aliases(outline: Outline) -> Outline:
    """Send unsafe writes to buffers, and plan how every target that was held back is filled."""
    settings, held_back, pipelines = outline.settings, dict(outline.held_back), outline.pipelines
    placements = dict(outline.placements)
    if settings.local and outline.disturbed:
        unsafe, buffered = _hazards(pipelines, outline.disturbed)
        held_back = {writer: _buffer_for(writer) for writer in unsafe}
        pipelines = [_redirected(pipeline, held_back, pipeline in buffered) for pipeline in pipelines]
        for pipeline in pipelines:
            placements.update(placed_in(pipeline, placements))
    elif not held_back:
        return outline
    copier, deliveries = Blocking(settings, placements), []
    delivered = sum(buffer.nbytes for writer, buffer in held_back.items() if not writer.portable)
    for writer, buffer in held_back.items():
        if settings.local or writer.portable:
            copier.add(Job(viewed(Load(buffer), ViewParams.identity(buffer.shape)), (writer,)))
        else:
            staging: Place = (
                "memory" if buffer.dtype.hasobject or delivered <= usable_memory() * _STAGED_FRACTION else "spill"
            )
            deliveries.append(
                Delivery(buffer, writer, staging if writer.opaque or writer in outline.disturbed else None)
            )
    return replace(
        outline, pipelines=pipelines, copies=copier.pipelines, deliveries=deliveries, placements=copier.placements
    )


def _buffer_for(writer: Writer) -> Buffer:
    return Buffer(writer.shape, writer.dtype, writer.device, "its target cannot be written until the reading is over")


def _redirected(pipeline: Pipeline, held_back: Mapping[Writer, Buffer], buffered: bool) -> Pipeline:
    sinks = [
        replace(sink, targets=tuple(held_back.get(to, to) if isinstance(to, Writer) else to for to in sink.targets))
        for sink in pipeline.sinks
    ]
    return replace(pipeline, sinks=tuple(sinks), buffered=buffered)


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
    """Return the readers or writers that a combined one is made of, or else just itself."""
    return end.members if isinstance(end, (Packed, GpuBatch)) else (end,)


def _addresses(end: Reader | Writer) -> tuple[int, int] | None:
    if isinstance(end, (MemoryReader, MemoryWriter)):
        return byte_bounds(end.array)
    return (end.low, end.high) if isinstance(end, Resident) else None


def _hazards(
    pipelines: Sequence[Pipeline], disturbed: Mapping[Writer, Sequence[Source]]
) -> tuple[dict[Writer, None], set[Pipeline]]:
    """Return the writers that could overwrite an element before its last read, and the pipelines to buffer.

    A write is safe if each read of its target is in a pipeline that its own waits for, or is in its own and of the
    very block that is written. Such a pipeline has to finish reading a block before it writes any of it.
    """
    writers = {buffer: pipeline for pipeline in pipelines for buffer in pipeline.writes}
    readers: dict[Reader, set[Pipeline]] = {}
    for pipeline in pipelines:
        for operator in pipeline.operators:
            if isinstance(operator, Read):
                readers.setdefault(operator.reader, set()).add(pipeline)
    unsafe: dict[Writer, None] = {}
    buffered = set()
    for pipeline in pipelines:
        risky = [
            (sink, to) for sink in pipeline.sinks for to in sink.targets if isinstance(to, Writer) and to in disturbed
        ]
        earlier = _ancestors(pipeline, writers) if risky else set()
        for sink, writer in risky:
            for reader in {source.params.reader for source in disturbed[writer]}:
                late = readers.get(reader, set()) - earlier
                in_step = late == {pipeline} and writer.mirrors(reader) and _reads_own_block(pipeline, sink, reader)
                if isinstance(reader, BufferReader) or (late and not in_step):  # Dask's own tasks read in any order.
                    unsafe[writer] = None
                elif late and not _is_one_kernel(pipeline):
                    buffered.add(pipeline)
    return unsafe, buffered


def _is_one_kernel(pipeline: Pipeline) -> bool:
    """Return whether a pipeline is one kernel with one output, which may be the very memory of an input."""
    sink = pipeline.sinks[0]
    return len(pipeline.sinks) == len(sink.targets) == 1 and isinstance(sink.operator, Fused) and sink.operator.computes


def _ancestors(pipeline: Pipeline, writers: Mapping[Buffer, Pipeline]) -> set[Pipeline]:
    found: set[Pipeline] = set()
    pending = [pipeline]
    while pending:
        fresh = {writers[buffer] for buffer in pending.pop().reads if buffer in writers} - found
        found |= fresh
        pending += fresh
    return found


def _reads_own_block(pipeline: Pipeline, writing: Sink, reader: Reader) -> bool:
    """Return whether every sink reads of a source exactly the block that `writing` writes, and nothing round it."""
    for sink in pipeline.sinks:
        root = sink.operator
        alike = (sink.grid, sink.links, root.shape) == (writing.grid, writing.links, reader.shape)
        if isinstance(root, Read) and root.reader is reader and not alike:
            return False
        for parent in operators_under([root]):
            for position, operator in enumerate(parent.inputs):
                if isinstance(operator, Read) and operator.reader is reader:
                    direct = (
                        parent is root and isinstance(root, Fused) and root.feeds[position].is_identity(reader.shape)
                    )
                    if not (direct and alike and operator.shape == reader.shape):
                        return False
    return True
