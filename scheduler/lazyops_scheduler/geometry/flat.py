"""Moving between boxes and runs of C-order positions, as reshaping needs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from lazyops_scheduler.geometry.grids import Cell, Extents, Region, whole


def axis_groups(before: Extents, after: Extents) -> list[tuple[range, range]]:
    """Split two shapes of one non-zero size into the shortest runs of axes that hold the same elements."""
    groups = []
    i = j = 0
    while i < len(before) or j < len(after):
        start_before, start_after = i, j
        if i < len(before) and before[i] == 1:
            i += 1
        elif j < len(after) and after[j] == 1:
            j += 1
        else:
            left, right = before[i], after[j]
            i, j = i + 1, j + 1
            while left != right:
                if left < right:
                    left, i = left * before[i], i + 1
                else:
                    right, j = right * after[j], j + 1
        groups.append((range(start_before, i), range(start_after, j)))
    return groups


def numbering(region: Region, shape: Sequence[int], axes: Sequence[int]) -> tuple[int, tuple[int, ...]]:
    """Return where a region starts, in C order among some axes, and how far a step along each of its axes goes."""
    first, steps, weight = 0, [0] * len(region), 1
    for axis in reversed(axes):
        first += region[axis].start * weight
        steps[axis] = region[axis].step * weight
        weight *= shape[axis]
    return first, tuple(steps)


def broadcast_steps(shape: Sequence[int]) -> list[int]:
    """Return how far a step along each axis goes in C order, with zero along the axes that can broadcast."""
    return [math.prod(shape[axis + 1 :]) if length > 1 else 0 for axis, length in enumerate(shape)]


def ravel(cell: Sequence[int], shape: Sequence[int]) -> int:
    """Return the C-order position of an index."""
    position = 0
    for index, length in zip(cell, shape, strict=True):
        position = position * length + index
    return position


def unravel(position: int, shape: Sequence[int]) -> Cell:
    """Return the index at a C-order position."""
    cell = []
    for length in reversed(shape):
        position, index = divmod(position, length)
        cell.append(index)
    return tuple(reversed(cell))


def flat_span(region: Region, shape: Extents) -> range:
    """Return the C-order positions from the first element of a non-empty region to its last."""
    return range(ravel([span[0] for span in region], shape), ravel([span[-1] for span in region], shape) + 1)


def enclosing_box(run: range, shape: Extents) -> Region:
    """Return the smallest box that holds a non-empty run and is itself a run."""
    first, last = unravel(run[0], shape), unravel(run[-1], shape)
    box = []
    for axis, (low, high) in enumerate(zip(first, last, strict=True)):
        box.append(range(low, high + 1))
        if low != high:
            return (*box, *whole(shape[axis + 1 :]))
    return tuple(box)


def exact_boxes(run: range, shape: Extents) -> Iterator[Region]:
    """Yield, in order, boxes that are runs and together make up exactly this run."""
    position = run.start
    while position < run.stop:
        cell = unravel(position, shape)
        for axis in range(len(shape)):
            inner = math.prod(shape[axis + 1 :])
            if position % inner == 0 and position + inner <= run.stop:
                count = min((run.stop - position) // inner, shape[axis] - cell[axis])
                leading = [range(index, index + 1) for index in cell[:axis]]
                yield (*leading, range(cell[axis], cell[axis] + count), *whole(shape[axis + 1 :]))
                position += count * inner
                break
        else:
            yield ()
            return
