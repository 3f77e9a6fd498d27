"""Steps that reshape and concatenate."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from lazyops_scheduler.flat import axis_groups, enclosing_box, exact_boxes, flat_span
from lazyops_scheduler.grids import (
    Cuts,
    Extents,
    Grid,
    Hints,
    Region,
    cell_region,
    extents,
    overlap,
    pieces,
    placed,
    shifted,
    slices,
    subscript,
    volume,
    whole,
    with_axis,
)
from lazyops_scheduler.program import Block
from lazyops_scheduler.tasks.step import Step, Task, coarser

_MOST_RAGGED_CELLS = 10_000


class Reshaped(Step):
    """The same elements under another shape.

    Within each group of axes that is merged or split, a block is cut from the shortest run of C-order positions that
    is a box of the output, and that run is read as a few boxes of the input.
    """

    label = "reshape"

    def __init__(self, operand: Step, shape: Extents) -> None:
        self.groups = [(slice(b.start, b.stop), slice(a.start, a.stop)) for b, a in axis_groups(operand.shape, shape)]
        self.before = operand.shape
        super().__init__(shape, operand.dtype, [operand])

    def inherited(self, position: int, grain: Hints) -> Iterable[tuple[int, Cuts | None]]:
        for before, after in self.groups:
            if _is_one_axis(before, after):
                yield after.start, grain[before.start]
                continue
            # The shortest run that is made of whole cells, as a box of the output.
            run = inner = 1
            for cuts, length in zip(reversed(grain[before]), reversed(self.before[before]), strict=True):
                run = inner * cuts.widest if cuts is not None and cuts.widest > 1 else run
                inner *= length
            for axis in reversed(range(after.start, after.stop)):
                if run > 1:
                    yield axis, Cuts.regular(self.shape[axis], run)
                run = -(-run // self.shape[axis])

    def _covers(self, region: Region) -> tuple[Region, list[list[Region]]]:
        """Return the box of the output that is made for a region, and each group's boxes of the input."""
        cover: list[range] = []
        boxes = []
        for before, after in self.groups:
            if _is_one_axis(before, after):
                cover += region[after]
                boxes.append([region[after]])
            else:
                box = enclosing_box(flat_span(region[after], self.shape[after]), self.shape[after])
                cover += box
                boxes.append(list(exact_boxes(flat_span(box, self.shape[after]), self.before[before])))
        return tuple(cover), boxes

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        return [(0, sum(choice, ())) for choice in itertools.product(*self._covers(region)[1])]

    def paid(self, region: Region) -> int:
        return volume(self._covers(region)[0])

    def compute(self, region: Region, task: Task) -> Block:
        cover, boxes = self._covers(region)
        if all(len(group) == 1 for group in boxes):
            made = task.pull(self.inputs[0], sum((group[0] for group in boxes), ()))
        else:
            made = self.device.empty([sum(map(volume, group)) for group in boxes], self.dtype)
            for choice in itertools.product(*map(_laid_out, boxes)):
                at = tuple(span for _, span in choice)
                part = task.pull(self.inputs[0], sum((box for box, _ in choice), ()))
                made[slices(at)] = self.device.reshape(part, extents(at))
                del part
        inside = [
            range(len(span)) if span == box else shifted(span, -box.start)
            for span, box in zip(region, cover, strict=True)
        ]
        return self.device.reshape(made, extents(cover))[subscript(tuple(inside))]

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        largest: list[int] = []
        for before, after in self.groups:
            run = volume(enclosing_box(flat_span(whole(block[after]), self.shape[after]), self.shape[after]))
            largest += extents(enclosing_box(range(run), self.before[before]))
        return [(0, tuple(largest))]

    def scratch(self, block: Extents) -> int:
        ((_, largest),) = self.pulls(block)
        return math.prod(largest) * self.dtype.itemsize


def _is_one_axis(before: slice, after: slice) -> bool:
    return bool(before.stop - before.start == after.stop - after.start == 1)


def _laid_out(boxes: Sequence[Region]) -> Iterator[tuple[Region, range]]:
    position = 0
    for box in boxes:
        yield box, range(position, position := position + volume(box))


class Assembled(Step):
    """A step made one cell at a time, for blocks that must be larger than memory lets it compute at once."""

    def __init__(self, operand: Step, cells: Grid) -> None:
        self.cells = cells
        self.label = operand.label
        super().__init__(operand.shape, operand.dtype, [operand], [tuple(range(len(cells)))])

    def _parts(self, region: Region) -> Iterator[tuple[Region, Region]]:
        for cell, _, at in pieces(self.cells, region):
            yield tuple(map(overlap, region, cell_region(self.cells, cell))), at

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        return [(0, part) for part, _ in self._parts(region)]

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        return [(0, tuple(min(length, cuts.widest) for length, cuts in zip(block, self.cells, strict=True)))]

    def compute(self, region: Region, task: Task) -> Block:
        result = self.device.empty(extents(region), self.dtype)
        for part, at in self._parts(region):
            result[subscript(at)] = task.pull(self.inputs[0], part)
        return result


class Joined(Step):
    """Steps laid end to end along an axis."""

    label = "concat"
    one_input_at_a_time = True

    def __init__(self, parts: Sequence[Step], axis: int) -> None:
        self.axis = axis
        lengths = [part.shape[axis] for part in parts]
        self.parts = Cuts(sum(lengths), max(lengths), 0, (0, *itertools.accumulate(lengths)))
        shape = (*parts[0].shape[:axis], sum(lengths), *parts[0].shape[axis + 1 :])
        follows = tuple(None if other == axis else other for other in range(len(shape)))
        super().__init__(shape, parts[0].dtype, parts, [follows] * len(parts))
        self.grain = self._along([part.grain[axis] for part in parts], self.grain)
        self.firm = self._along([part.firm[axis] for part in parts], self.firm)

    def _along(self, parts: Sequence[Cuts | None], others: Hints) -> Hints:
        widest = None
        for cuts in parts:
            widest = coarser(widest, cuts)
        if widest is None:
            return others
        known = [
            cuts or Cuts.regular(step.shape[self.axis], widest.widest)
            for cuts, step in zip(parts, self.inputs, strict=True)
        ]
        if sum(cuts.cells for cuts in known) > _MOST_RAGGED_CELLS:
            joined = Cuts.regular(self.parts.length, widest.widest)
        else:
            joined = Cuts.of_sizes([size for cuts in known for size in cuts.sizes()])
        return (*others[: self.axis], joined, *others[self.axis + 1 :])

    def _shares(self, region: Region) -> Iterator[tuple[int, Region, range]]:
        positions = region[self.axis]
        for position in self.parts.touched(positions):
            span = self.parts.span(position)
            share = overlap(positions, span)
            yield position, with_axis(region, self.axis, shifted(share, -span.start)), placed(share, positions)

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        return [(position, share) for position, share, _ in self._shares(region)]

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        return [(position, tuple(map(min, block, part.shape))) for position, part in enumerate(self.inputs)]

    def compute(self, region: Region, task: Task) -> Block:
        shares = list(self._shares(region))
        if len(shares) == 1:
            return task.pull(self.inputs[shares[0][0]], shares[0][1])
        result = self.device.empty(extents(region), self.dtype)
        for position, share, at in shares:
            result[slices(with_axis(whole(result.shape), self.axis, at))] = task.pull(self.inputs[position], share)
        return result
