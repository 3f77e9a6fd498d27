"""Finding two targets of one run that would write the same place."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lazyops_scheduler.geometry.grids import Region, subscript
from lazyops_scheduler.storage import Writer, reader_for, writer_for
from lazyops_scheduler.storage.arrays.memory import share_memory
from lazyops_scheduler.storage.arrays.resident import Resident


class Destination(NamedTuple):
    """A user's array, the part of it that is filled, and the writer of that part."""

    target: Any
    window: Region
    writer: Writer


def colliding(destinations: Sequence[Destination]) -> tuple[int, int] | None:
    """Return the positions of two destinations that share an element, or a chunk that is written whole."""
    if len(destinations) < 2:
        return None
    filled = {at: each for at, each in enumerate(destinations) if all(each.window)}
    held = {
        at: each
        for at, each in filled.items()
        if isinstance(each.target, np.ndarray) or isinstance(each.writer, Resident)
    }
    stored = {at: each for at, each in filled.items() if at not in held}
    return next(itertools.chain(_in_memory(held), _in_storage(stored)), None)


def _in_memory(destinations: dict[int, Destination]) -> Iterator[tuple[int, int]]:
    views = {
        at: writer.outline() if isinstance(writer, Resident) else np.asarray(target)[subscript(window)]
        for at, (target, window, writer) in destinations.items()
    }
    reaching: list[tuple[int, int]] = []
    for (low, high), at in sorted((byte_bounds(view), at) for at, view in views.items()):
        reaching = [(end, other) for end, other in reaching if end > low]
        yield from ((other, at) for _, other in reaching if share_memory(views[other], views[at]))
        reaching.append((high, at))


def _in_storage(destinations: dict[int, Destination]) -> Iterator[tuple[int, int]]:
    alike: dict[Any, list[int]] = {}
    for at, (target, _, writer) in destinations.items():
        # Only where it is kept can tell that two objects are one array, and what is not portable is kept in its object.
        alike.setdefault(writer.label if writer.portable else id(target), []).append(at)
    for group in alike.values():
        for first, second in itertools.combinations(group, 2):
            one, other = destinations[first], destinations[second]
            meet = all(a.start < b.stop and b.start < a.stop for a, b in zip(_cells(one), _cells(other), strict=False))
            if meet and (one.target is other.target or writer_for(one.target).mirrors(reader_for(other.target))):
                yield first, second


def _cells(destination: Destination) -> Region:
    alignment = destination.writer.grain or ((1, 0),) * len(destination.window)
    return tuple(
        range(span.start // step, span[-1] // step + 1)
        for span, (step, _) in zip(destination.window, alignment, strict=True)
    )
