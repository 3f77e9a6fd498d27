"""How much of each operator a grid of blocks asks for, estimated from a few of the blocks."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from lazyops_scheduler.geometry.flat import unravel
from lazyops_scheduler.geometry.grids import Cell, Grid, Hints, Region, cell_count, cell_region, overlap, volume
from lazyops_scheduler.operators.base import Operator, operators_under
from lazyops_scheduler.operators.movement.assemble import Assembled
from lazyops_scheduler.operators.movement.concat import Concatenated
from lazyops_scheduler.operators.movement.gather import Gathered

_GOLDEN = (math.sqrt(5) - 1) / 2
_SAMPLED_PIECES = 4
_MOST_INSPECTED = 2048
_MOST_PARTS = 16
"""Of a block that is assembled from more parts, which are all alike, one stands for the rest."""


def spread_out(count: int, most: int) -> tuple[list[int], float]:
    """Return up to `most` of the numbers below `count`, and how many each stands for."""
    # Even steps would keep landing on the same column of a grid.
    numbers = range(count) if count <= most else [int((0.5 + index * _GOLDEN) % 1 * count) for index in range(most)]
    return list(numbers), count / max(len(numbers), 1)


def sample(grid: Grid, most: int) -> tuple[list[Cell], float]:
    """Return up to `most` cells spread over a grid, and how many cells each stands for."""
    numbers, weight = spread_out(cell_count(grid), most)
    return [unravel(number, [cuts.cells for cuts in grid]) for number in numbers], weight


def _some_pieces(region: Region, cells: Hints, most: int) -> tuple[list[Region], float]:
    """Return up to `most` of the pieces into which some cells cut a region, and how many each stands for."""
    touched = [cuts.touched(span) if cuts else (0,) for cuts, span in zip(cells, region, strict=True)]
    numbers, weight = spread_out(math.prod(map(len, touched)), most)
    return [
        tuple(
            overlap(span, cuts.span(indices[at])) if cuts else span
            for cuts, span, indices, at in zip(cells, region, touched, unravel(number, list(map(len, touched))))  # noqa: B905
        )
        for number in numbers
    ], weight


def pulls(
    root: Operator, region: Region, pieces: int = _SAMPLED_PIECES, exact: bool = False
) -> Iterator[tuple[Operator, Region, float]]:
    """Yield the regions that are pulled for one region of an operator, each with how many such regions it stands for.

    With `exact`, all of a gather's indices are looked at, which is too slow for the planner's search.
    """
    pending = [(root, region, 1.0)]
    seen = set()
    while pending:
        operator, part, weight = pending.pop()
        if (operator, part) in seen or not volume(part):
            continue
        seen.add((operator, part))
        yield operator, part, weight
        demands = list(operator.demands(part))
        if isinstance(operator, Assembled) and len(demands) > _MOST_PARTS:
            numbers, each = spread_out(len(demands), 1)
            demands, weight = [demands[number] for number in numbers], weight * each
        for position, demanded in demands:
            cells = operator.piecewise(position)
            parts, each = _some_pieces(demanded, cells, pieces if weight == 1 else 1) if cells else ([demanded], 1.0)
            if operator.is_sparse(position):
                gather = operator if isinstance(operator, Gathered) else None
                indices = volume(part[gather.axis : gather.axis + gather.rank] if gather else part)
                each = min(each, indices / max(len(parts), 1))  # An index names one piece at most.
                inspects = exact or (each > 1 and indices <= _MOST_INSPECTED)
                if inspects and gather and (named := gather.named_spans(part)) is not None:
                    numbers, each = spread_out(len(named), len(named) if exact and weight == 1 else pieces)
                    parts = [gather.around(part, named[number]) for number in numbers]
            each *= operator.share_pulled(position, part)
            pending += [(operator.inputs[position], piece, weight * each) for piece in parts]


class Traffic(NamedTuple):
    """Estimates, for each operator under a root, of its use over a whole grid."""

    asked: Counter[Operator]
    paid: Counter[Operator]
    largest: dict[Operator, Region]


def traffic(root: Operator, grid: Grid, samples: int, exact: bool = False) -> Traffic:
    """Return how many elements of each operator a grid asks for, and how many are computed to serve them."""
    result = Traffic(Counter(), Counter(), {})
    cells, each = sample(grid, samples)
    for cell in cells:
        for operator, part, weight in pulls(root, cell_region(grid, cell), exact=exact):
            result.asked[operator] += int(volume(part) * weight * each)
            result.paid[operator] += int(operator.paid(part) * weight * each)
            if operator not in result.largest or volume(part) > volume(result.largest[operator]):
                result.largest[operator] = part
    if each > 1:
        _cap_parts_of_concatenations(root, result)
    return result


def _cap_parts_of_concatenations(root: Operator, found: Traffic) -> None:
    """Scale down the counts of any part of a concatenation that seems to be used more often than the whole.

    A sampled block stands for blocks in the other parts too, so the part that it fell in is overcounted.
    """
    users = Counter(operand for operator in operators_under([root]) for operand in operator.inputs)
    for joined in [operator for operator in found.asked if isinstance(operator, Concatenated)]:
        times = max(found.asked[joined] / math.prod(joined.shape), 1)
        for part in filter(found.asked.__getitem__, joined.inputs):
            share, pending = times * math.prod(part.shape) / found.asked[part], [part]
            while pending and share < 1:
                if users[operator := pending.pop()] == 1:
                    for counts in (found.asked, found.paid):
                        counts[operator] = int(counts[operator] * share)
                    pending += operator.inputs
