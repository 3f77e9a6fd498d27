"""The operator that lays arrays end to end."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence

from lazyops_scheduler.geometry.grids import (
    Cuts,
    Extents,
    Hints,
    Region,
    axis_pieces,
    slices,
    whole,
    with_axis,
)
from lazyops_scheduler.operators.base import Operator, Placing
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.operators.estimates import Follow, coarser, same_axes
from lazyops_scheduler.program import Block

_MOST_RAGGED_CELLS = 10_000


class Concatenated(Placing):
    """Operators laid end to end along an axis."""

    label = "concat"
    one_input_at_a_time = fills = True

    def __init__(self, parts: Sequence[Operator], axis: int) -> None:
        self.axis = axis
        lengths = [part.shape[axis] for part in parts]
        self.parts = Cuts.ragged(lengths)
        shape = with_axis(parts[0].shape, axis, sum(lengths))
        super().__init__(shape, parts[0].dtype, parts, [same_axes(len(shape), but=[axis])] * len(parts))

    def combined(self, alignments: Sequence[Hints]) -> Hints:
        others, parts = super().combined(alignments), [alignment[self.axis] for alignment in alignments]
        widest = functools.reduce(coarser, parts)
        if widest is None:
            return others
        known = [
            cuts or Cuts.regular(operator.shape[self.axis], widest.widest)
            for cuts, operator in zip(parts, self.inputs, strict=True)
        ]
        if sum(cuts.cells for cuts in known) > _MOST_RAGGED_CELLS:
            joined = Cuts.regular(self.parts.length, widest.widest)
        else:
            joined = Cuts.of_sizes([size for cuts in known for size in cuts.sizes()])
        return with_axis(others, self.axis, joined)

    def follows(self, position: int) -> Sequence[Follow]:
        found, span = list(super().follows(position)), self.parts.span(position)
        found[self.axis] = Follow(self.axis, 1, -span.start, len(span))
        return found

    def _shares(self, region: Region) -> Iterator[tuple[int, Region, range]]:
        """Yield each input that a region touches, its share of the region, and where that lies along the axis."""
        for position, share, at in axis_pieces(self.parts, region[self.axis]):
            yield position, with_axis(region, self.axis, share), at

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        return [(position, share) for position, share, _ in self._shares(region)]

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        return [(position, tuple(map(min, block, part.shape))) for position, part in enumerate(self.inputs)]

    def make(self, region: Region, context: Context, out: Block | None) -> Block:
        shares = list(self._shares(region))
        if len(shares) == 1:
            return context.pull(self.inputs[shares[0][0]], shares[0][1], out)
        result = self.room_for(region, out)
        self.fill(region, context, result)
        return result

    def fill(self, region: Region, context: Context, out: Block) -> None:
        for position, share, at in self._shares(region):
            self.inputs[position].fill(share, context, out[slices(with_axis(whole(out.shape), self.axis, at))])
