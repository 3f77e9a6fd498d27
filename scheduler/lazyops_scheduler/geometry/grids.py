"""Regions of arrays, and the cuts that divide an axis into cells."""

from __future__ import annotations

import itertools
import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from types import EllipsisType
from typing import NamedTuple, TypeVar

Extents = tuple[int, ...]
Region = tuple[range, ...]
"""One ascending range per axis. Steps may exceed one."""
Cell = tuple[int, ...]
Subscript = tuple[slice | EllipsisType, ...]
_Entry = TypeVar("_Entry")


class Cuts(NamedTuple):
    """A division of one axis into cells.

    Regular cuts fall every `step` elements, the first cell being `offset` short, so they cost the same however many
    cells they make. Ragged cuts list their `edges`, from 0 to `length`, and may have empty cells.
    """

    length: int
    step: int
    offset: int = 0
    edges: tuple[int, ...] | None = None

    @staticmethod
    def regular(length: int, step: int, offset: int = 0) -> Cuts:
        """Return cuts every `step` elements. Equal divisions compare equal."""
        if length == 0 or step <= 0 or length + offset % step <= step:
            return Cuts(length, max(length, 1))
        return Cuts(length, step, offset % step)

    @staticmethod
    def whole(length: int) -> Cuts:
        """Return the single cell of an undivided axis."""
        return Cuts(length, max(length, 1))

    @staticmethod
    def of_sizes(sizes: Sequence[int]) -> Cuts:
        """Return cuts whose cells have the given sizes."""
        length, step = sum(sizes), max(sizes, default=0)
        if len(sizes) <= 1:
            return Cuts.whole(length)
        if sizes[0] and sizes[-1] and all(size == step for size in sizes[1:-1]):
            return Cuts.regular(length, step, step - sizes[0])
        return Cuts.ragged(sizes)

    @staticmethod
    def ragged(sizes: Sequence[int]) -> Cuts:
        """Return cuts that list their edges, and so have a cell for each size even if that is zero."""
        return Cuts(sum(sizes), max(*sizes, 1), 0, (0, *itertools.accumulate(sizes)))

    @property
    def cells(self) -> int:
        """The number of cells: at least one, even on an empty axis."""
        length, step, offset, edges = self
        if edges is not None:
            return len(edges) - 1
        return -(-(length + offset) // step) or 1

    @property
    def widest(self) -> int:
        """A bound on the size of any cell."""
        return self.step if self.step < self.length else self.length

    def sizes(self) -> tuple[int, ...]:
        """Return the size of every cell."""
        if self.edges is not None or self.cells == 1:
            return tuple(len(self.span(index)) for index in range(self.cells))
        return (len(self.span(0)), *(self.step,) * (self.cells - 2), len(self.span(self.cells - 1)))

    def span(self, index: int) -> range:
        """Return the positions of one cell."""
        length, step, offset, edges = self
        if edges is not None:
            return range(edges[index], edges[index + 1])
        start = index * step - offset
        stop = start + step
        # With `max` and `min` this would take twice as long.
        return range(start if start > 0 else 0, stop if stop < length else length)

    def covering(self, first: int, last: int) -> range:
        """Return the positions from the start of one cell to the end of another."""
        return range(self.span(first).start, self.span(last).stop)

    def locate(self, position: int) -> int:
        """Return the cell that holds a position, or the nearest cell."""
        if self.edges is not None:
            index = bisect_right(self.edges, position) - 1
        else:
            index = (position + self.offset) // self.step
        return max(0, min(index, self.cells - 1))

    def touched(self, positions: range) -> Sequence[int]:
        """Return the cells that hold any of the positions."""
        if not positions:
            return ()
        between = range(self.locate(positions[0]), self.locate(positions[-1]) + 1)
        if self.edges is not None:
            return [index for index in between if overlap(positions, self.span(index))]
        return between if positions.step <= self.step else [self.locate(position) for position in positions]

    def covered(self, positions: range) -> int:
        """Return the total size of the cells that hold any of the positions."""
        if not positions:
            return 0
        if positions.step > self.step:
            return len(positions) * self.widest
        return len(self.covering(self.locate(positions[0]), self.locate(positions[-1])))

    def select(self, positions: range) -> Cuts:
        """Return the cuts as seen through a slice, which may run backwards."""
        count, stride = len(positions), abs(positions.step)
        if count <= 1 or self.cells == 1:
            return Cuts.whole(count)
        if positions == range(self.length):
            return self
        if self.edges is not None:
            ascending = positions if positions.step > 0 else positions[::-1]
            sizes = [len(overlap(ascending, self.span(index))) for index in self.touched(ascending)]
            return Cuts.of_sizes(sizes if positions.step > 0 else sizes[::-1])
        within = (positions.start + self.offset) % self.step
        passed = within if positions.step > 0 else self.step - 1 - within
        # A stride that does not divide the step would give ragged cells; the nearest regular ones serve as well.
        return Cuts.regular(count, -(-self.step // stride), passed // stride)

    def merged(self, factor: int) -> Cuts:
        """Return the cuts with every `factor` neighbouring cells joined."""
        if self.edges is None:
            return Cuts.regular(self.length, self.step * factor, self.offset)
        edges = [*self.edges[:-1:factor], self.length]
        return Cuts.of_sizes([stop - start for start, stop in itertools.pairwise(edges)])


Grid = tuple[Cuts, ...]
Hints = tuple[Cuts | None, ...]
"""A grid in which None leaves an axis free to be cut anywhere."""


def regular_grid(shape: Extents, steps: Iterable[int]) -> Grid:
    """Return the grid of equal cells of the given extents."""
    return tuple(Cuts.regular(length, step) for length, step in zip(shape, steps, strict=True))


def whole(shape: Iterable[int]) -> Region:
    """Return the region that covers a shape."""
    return tuple(map(range, shape))


def extents(region: Region) -> Extents:
    """Return the shape of a region."""
    return tuple(map(len, region))


def volume(region: Region) -> int:
    """Return the number of elements in a region."""
    return math.prod(map(len, region))


def slices(region: Region) -> tuple[slice, ...]:
    """Return the index that selects a region."""
    # A stop past the last position could be past the array's end, where the standard leaves slicing unspecified.
    return tuple(
        [slice(span.start, span[-1] + 1 if span.step > 1 and span else span.stop, span.step) for span in region]
    )


def subscript(region: Region) -> Subscript:
    """Return the index that selects a region as an array, even one with no axes."""
    return (*slices(region), ...)


def through(window: Region, region: Region) -> Region:
    """Return a region of a window in the coordinates of the whole array."""
    return tuple([span[part] for span, part in zip(window, slices(region), strict=True)])


def overlap(positions: range, span: range) -> range:
    """Return those of the ascending positions that lie in a span of step one."""
    first = max(0, -((positions.start - span.start) // positions.step))
    stop = max(0, -((positions.start - span.stop) // positions.step))
    return positions[first:stop]


def joined(first: Region, second: Region) -> Region:
    """Return the smallest region that holds two, which are not empty."""
    spans = []
    for one, other in zip(first, second, strict=True):
        step = math.gcd(*(span.step for span in (one, other) if len(span) > 1), one.start - other.start)
        spans.append(range(min(one.start, other.start), max(one[-1], other[-1]) + 1, step or 1))
    return tuple(spans)


def shifted(positions: range, by: int) -> range:
    """Return the positions moved along their axis."""
    return range(positions.start + by, positions.stop + by, positions.step)


def placed(part: range, positions: range) -> range:
    """Return where a run of the positions sits among all of them."""
    first = (part.start - positions.start) // positions.step
    return range(first, first + len(part))


def with_axis(per_axis: Sequence[_Entry], axis: int, entry: _Entry) -> tuple[_Entry, ...]:
    """Return a region or a shape with its entry for one axis replaced."""
    return (*per_axis[:axis], entry, *per_axis[axis + 1 :])


def cell_region(grid: Grid, cell: Cell) -> Region:
    """Return the region of one cell."""
    return tuple([cuts.span(index) for cuts, index in zip(grid, cell, strict=True)])


def cell_count(grid: Iterable[Cuts]) -> int:
    """Return the number of cells in a grid."""
    return math.prod([cuts.cells for cuts in grid])


def touched_cells(grid: Grid, region: Region) -> Iterator[Cell]:
    """Yield the cells that hold part of a region, in C order."""
    return itertools.product(*(cuts.touched(positions) for cuts, positions in zip(grid, region, strict=True)))


def touched_count(grid: Grid, region: Region) -> int:
    """Return how many cells hold part of a region."""
    return math.prod([len(cuts.touched(positions)) for cuts, positions in zip(grid, region, strict=True)])


def is_in_one_cell(grid: Grid, region: Region) -> bool:
    """Return whether a region has elements, and all of them in the same cell."""
    for cuts, span in zip(grid, region, strict=True):
        if not span or cuts.locate(span[0]) != cuts.locate(span[-1]):
            return False
    return True


def axis_pieces(cuts: Cuts, positions: range) -> list[tuple[int, range, range]]:
    """Return the `pieces` of one axis."""
    entries = []
    for index in cuts.touched(positions):
        span = cuts.span(index)
        part = overlap(positions, span)
        entries.append((index, shifted(part, -span.start), placed(part, positions)))
    return entries


def pieces(grid: Grid, region: Region) -> Iterator[tuple[Cell, Region, Region]]:
    """Yield each cell that a region touches, the touched part relative to the cell, and its place in the region."""
    per_axis = [axis_pieces(cuts, positions) for cuts, positions in zip(grid, region, strict=True)]
    cells = itertools.product(*[[index for index, _, _ in own] for own in per_axis])
    parts = itertools.product(*[[part for _, part, _ in own] for own in per_axis])
    places = itertools.product(*[[place for _, _, place in own] for own in per_axis])
    yield from zip(cells, parts, places, strict=True)


def portions(grid: Grid, region: Region) -> Iterator[tuple[Region, Region]]:
    """Yield what each cell holds of a region: in the coordinates of the whole array, and in those of the region."""
    for _, _, place in pieces(grid, region):
        yield through(region, place), place
