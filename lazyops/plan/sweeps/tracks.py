"""Where a sink reads each source and buffer under it, so that sinks can be lined up on what they have in common."""

from __future__ import annotations

import math
from typing import NamedTuple

from lazyops_scheduler.buffers import Buffer
from lazyops_scheduler.geometry.grids import Extents
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.estimates import Follow
from lazyops_scheduler.operators.read import Load, Read
from lazyops_scheduler.storage import Reader

Stored = Reader | Buffer

_MINOR_RATIO = 4
"""A path that reads this many times less than another, such as a boundary's padding, sets no direction."""


class Trace(NamedTuple):
    """Where a sink reads along one axis of an array: within `span`, at `start + step * p` for position p of `axis`.

    With no `axis`, any position may read all of the span. Unless `exact`, it also reads round about.
    """

    axis: int | None
    step: int
    start: int
    span: range
    exact: bool = True


Track = tuple[Trace, ...]


def tracks(root: Operator) -> dict[Stored, Track]:
    """Return how an operator reads each stored array."""
    pending = [(root, tuple([Trace(axis, 1, 0, range(length)) for axis, length in enumerate(root.shape)]))]
    seen, paths = set(pending), dict[Stored, list[Track]]()
    while pending:
        operator, track = pending.pop()
        if isinstance(operator, (Read, Load)):
            array = operator.reader if isinstance(operator, Read) else operator.buffer
            if operator.window:
                window = [Follow(axis, span.step, span.start, len(span)) for axis, span in enumerate(operator.window)]
                track = tuple([_after(track, *pair) for pair in zip(window, array.shape, strict=True)])
            paths.setdefault(array, []).append(track)
        for position, operand in enumerate(operator.inputs):
            below = tuple(
                [_after(track, *pair) for pair in zip(operator.follows(position), operand.shape, strict=True)]
            )
            if elements(below) and (operand, below) not in seen:
                seen.add((operand, below))
                pending.append((operand, below))
    return {array: _merged(found) for array, found in paths.items()}


def chunk_of(array: Stored) -> Extents:
    """Return the extents within which any part of an array costs as much to read as the whole."""
    return (array.grain if isinstance(array, Reader) else None) or (1,) * len(array.shape)


def elements(track: Track) -> int:
    """Return the size of the box within which a sink reads."""
    return math.prod(len(trace.span) for trace in track)


def _after(track: Track, follow: Follow, length: int) -> Trace:
    """Return the trace along one axis of an input, given its consumer's track and how the consumer follows it."""
    if follow.axis is None:
        return Trace(None, 0, follow.start, range(follow.start, follow.start + follow.length))
    outer = track[follow.axis]
    ends = [follow.start + follow.step * position for position in (outer.span.start, outer.span.stop - 1)]
    span = range(max(min(ends), 0), min(max(ends) + (1 if follow.exact else abs(follow.step)), length))
    if outer.axis is None:
        return Trace(None, 0, span.start, span)
    start = follow.start + follow.step * outer.start
    return Trace(outer.axis, follow.step * outer.step, start, span, follow.exact and outer.exact)


def _merged(paths: list[Track]) -> Track:
    """Return one track that covers all the paths by which a sink reaches an array."""
    main = max(paths, key=elements)
    merged = list(main)
    for path in paths:
        minor = elements(path) * _MINOR_RATIO < elements(main)
        for at, (known, other) in enumerate(zip(merged, path, strict=True)):
            span = range(min(known.span.start, other.span.start), max(known.span.stop, other.span.stop))
            if known.axis is None or not (minor or known[:2] == other[:2]):
                merged[at] = Trace(None, 0, span.start, span)
            else:
                merged[at] = known._replace(span=span, exact=known.exact and other.exact and known[:3] == other[:3])
    return tuple(merged)
