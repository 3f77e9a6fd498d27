"""The operator that reshapes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from lazyops_scheduler.devices import HOST
from lazyops_scheduler.geometry.flat import axis_groups, enclosing_box, exact_boxes, flat_span
from lazyops_scheduler.geometry.grids import (
    Cuts,
    Extents,
    Hints,
    Region,
    extents,
    shifted,
    slices,
    subscript,
    volume,
    whole,
)
from lazyops_scheduler.operators.base import Operator, Placing, reshaped_view
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.operators.estimates import Follow
from lazyops_scheduler.program import Block


class Reshaped(Placing):
    """The same elements under another shape.

    Within each group of axes that is merged or split, a block is cut from the shortest run of C-order positions that
    is a box of the output, and that run is read as a few boxes of the input.
    """

    label = "reshape"

    def __init__(self, operand: Operator, shape: Extents) -> None:
        self.groups = [(slice(b.start, b.stop), slice(a.start, a.stop)) for b, a in axis_groups(operand.shape, shape)]
        self.before = operand.shape
        super().__init__(shape, operand.dtype, [operand])

    def inherited(self, position: int, alignment: Hints) -> Iterable[tuple[int, Cuts | None]]:
        for before, after in self.groups:
            if _is_one_axis(before, after):
                yield after.start, alignment[before.start]
                continue
            # The shortest run that is made of whole cells, as a box of the output.
            run = inner = 1
            for cuts, length in zip(reversed(alignment[before]), reversed(self.before[before]), strict=True):
                run = inner * cuts.widest if cuts is not None and cuts.widest > 1 else run
                inner *= length
            for axis in reversed(range(after.start, after.stop)):
                if run > 1:
                    yield axis, Cuts.regular(self.shape[axis], run)
                run = -(-run // self.shape[axis])

    def follows(self, position: int) -> Sequence[Follow]:
        found = [Follow(None, 0, 0, length) for length in self.before]
        for before, after in self.groups:
            if _is_one_axis(before, after):
                found[before.start] = Follow(after.start, 1, 0, self.before[before.start])
            elif before.stop - before.start == 1 and after.stop > after.start:
                inner = math.prod(self.shape[after][1:])
                found[before.start] = Follow(after.start, inner, 0, self.shape[after.start], exact=False)
        return found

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

    def make(self, region: Region, context: Context, out: Block | None) -> Block:
        cover, boxes = self._covers(region)
        lengths = [sum(map(volume, group)) for group in boxes]
        made = reshaped_view(out, lengths) if cover == region else None
        if out is not None and made is not None:
            self._fill_runs(boxes, context, made)
            return out
        if all(len(group) == 1 for group in boxes):
            made = context.pull(self.inputs[0], sum((group[0] for group in boxes), ()))
        else:
            made = self.device.empty(lengths, self.dtype)
            self._fill_runs(boxes, context, made)
        inside = [
            range(len(span)) if span == box else shifted(span, -box.start)
            for span, box in zip(region, cover, strict=True)
        ]
        return self.device.reshape(made, extents(cover))[subscript(tuple(inside))]

    def _fill_runs(self, boxes: Sequence[Sequence[Region]], context: Context, runs: Block) -> None:
        """Fill an array that has one axis for each group, along which that group's boxes lie end to end."""
        for choice in itertools.product(*map(_laid_out, boxes)):
            at, box = tuple(span for _, span in choice), sum((box for box, _ in choice), ())
            if self.device is HOST:  # Splitting axes never copies.
                self.inputs[0].fill(box, context, runs[subscript(at)].reshape(extents(box)))
            else:
                runs[slices(at)] = self.device.reshape(context.pull(self.inputs[0], box), extents(at))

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
    """Yield each box with the positions that it takes if all are laid end to end."""
    position = 0
    for box in boxes:
        yield box, range(position, position + volume(box))
        position += volume(box)
