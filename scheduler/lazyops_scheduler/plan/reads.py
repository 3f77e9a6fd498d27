"""What the blocks of a pipeline will read, told without reading anything."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

from lazyops_scheduler.geometry.grids import Hints, Region, cell_region, overlap, volume
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.read import Read
from lazyops_scheduler.plan.pipelines import Cells, Pipeline
from lazyops_scheduler.storage.base import Reader

Need = tuple[Reader, Region]


def regions_of(pipeline: Pipeline, work: Iterable[tuple[int, Cells]]) -> Iterator[tuple[Operator, Region]]:
    """Yield the operator and the region of each cell that is made in a block."""
    for number, cells in work:
        sink = pipeline.sinks[number]
        for cell in itertools.product(*cells):
            yield sink.operator, cell_region(sink.grid, cell)


def needs_of(root: Operator, region: Region, in_pieces: bool = False) -> Iterator[Need]:
    """Yield the regions of sources that a region of an operator reads, in order, short of those that data decide.

    What an operator pulls a piece at a time is one need, unless `in_pieces`.
    """
    seen: set[tuple[Operator, Region]] = set()

    def under(operator: Operator, part: Region) -> Iterator[Need]:
        if not volume(part):
            return
        if isinstance(operator, Read):
            yield operator.reader, operator.located(part)
        elif operator.inputs and (operator, part) not in seen:
            seen.add((operator, part))
            for position, demanded in operator.demands(part):
                if operator.is_sparse(position):
                    continue
                cells = operator.piecewise(position) if in_pieces else None
                for piece in itertools.product(*split(demanded, cells)) if cells else (demanded,):
                    yield from under(operator.inputs[position], piece)

    return under(root, region)


def split(region: Region, cells: Hints) -> list[Iterable[range]]:
    """Return, for each axis of a region, its parts in some cells."""
    return [
        [span] if cuts is None else [overlap(span, cuts.span(index)) for index in cuts.touched(span)]
        for cuts, span in zip(cells, region, strict=True)
    ]
