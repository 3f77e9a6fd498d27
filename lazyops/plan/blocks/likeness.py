"""Telling that jobs differ only in which arrays they read and write, as those for the variables of a dataset do."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import replace

from lazyops.plan.outline import Job, Placements
from lazyops_scheduler.buffers import Buffer
from lazyops_scheduler.geometry.grids import whole
from lazyops_scheduler.operators.base import Operator, operators_under
from lazyops_scheduler.operators.read import Load, Read
from lazyops_scheduler.plan.pipelines import Pipeline, Target
from lazyops_scheduler.storage import MemoryReader, Reader

_MOST_COMPARED_INTEGERS = 2**16
"""Integer arrays up to this size are compared by value: they may be indices or labels that decide what is read."""


def likeness(job: Job, placements: Placements) -> Hashable:
    """Return a key that is equal for two jobs if the planner would give them the same blocks and tasks."""
    operators = operators_under([job.operator])
    numbers: dict[object, int] = {operator: number for number, operator in enumerate(operators)}
    rows: list[object] = [_of_target(target, placements) for target in job.targets]
    for each in operators:
        corner = (1,) * len(each.shape)  # What one element pulls shows the halos.
        costs = each.cost, each.user_calls, each.scratch(each.shape), each.state_bytes(each.shape)
        inputs = [(numbers[operand], *each.follows(at)) for at, operand in enumerate(each.inputs)]
        pulled = (*inputs, *each.pulls(corner))
        rows.append((type(each), each.shape, each.dtype, each.grain, each.alignment, each.axes, costs, pulled))
        if isinstance(each, Read):
            rows.append((numbers.setdefault(each.reader, len(numbers)), each.window, _of_reader(each.reader)))
        elif isinstance(each, Load):
            rows.append((numbers.setdefault(each.buffer, len(numbers)), each.window, placements.get(each.buffer)))
    return tuple(rows)


def _of_reader(reader: Reader) -> Hashable:
    if type(reader) is MemoryReader and reader.dtype.kind in "iu" and reader.shape:
        size = math.prod(reader.shape)
        if 0 < size <= _MOST_COMPARED_INTEGERS:
            return reader.shape, reader.dtype, reader.read(whole(reader.shape)).tobytes()
    kind = type(reader), reader.decodes, reader.codec, reader.remote, reader.opaque, reader.ahead_bytes, reader.device
    return kind, reader.shape, reader.chunks, reader.grain, reader.cells


def _of_target(target: Target, placements: Placements) -> Hashable:
    if isinstance(target, Buffer):
        return target.shape, target.dtype, target.chunks, placements.get(target)
    return type(target), target.shape, target.dtype, target.cells, target.remote, target.footprint(target.shape)


def readers_of(root: Operator) -> list[Reader]:
    """Return the sources under an operator, in an order that like jobs have in common."""
    return [operator.reader for operator in operators_under([root]) if isinstance(operator, Read)]


def for_like_job(pipeline: Pipeline, job: Job) -> Pipeline:
    """Return the pipeline of one sink with a like job in its place."""
    (sink,) = pipeline.sinks
    readers = dict(zip(readers_of(sink.operator), readers_of(job.operator), strict=True))
    cached = {readers[reader]: chunk for reader, chunk in pipeline.cached.items()}
    return replace(pipeline, sinks=(replace(sink, operator=job.operator, targets=job.targets),), cached=cached)
