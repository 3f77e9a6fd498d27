"""The HTML repr of an array: its facts, beside a drawing of its chunk grid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from html import escape

from dask.utils import format_bytes

from lazyops.ir import chunks as chunking
from lazyops.ir import dims
from lazyops.ir.node import Node
from lazyops_scheduler.geometry.grids import Cuts, Grid, cell_count

_LONGEST, _SHORTEST, _MARGIN = 140, 16, 22
"""Pixels: the bounds on a side of the drawing, and the room for its labels."""
_CLOSEST_LINES = 3
"""Pixels. Where cuts are closer than this, only some are drawn."""
_SLANT = 0.4
"""How much the third axis is shortened, to suggest depth."""

Point = tuple[float, float]


def _lines(cuts: Cuts, pixels: float) -> list[float]:
    """Return where to draw the cuts of an axis, as fractions of its length."""
    every = math.ceil(cuts.cells * _CLOSEST_LINES / pixels)
    return [cuts.span(index).start / max(cuts.length, 1) for index in range(every, cuts.cells, every)]


def _face(origin: Point, sides: Sequence[tuple[Point, Cuts]], opacity: float) -> str:
    """Return a parallelogram with two sides from a corner, ruled at the cuts of each."""
    (x, y), ((one, _), (other, _)) = origin, sides
    path = f"M{x:.1f} {y:.1f}l{one[0]:.1f} {one[1]:.1f}l{other[0]:.1f} {other[1]:.1f}l{-one[0]:.1f} {-one[1]:.1f}z"
    rules = "".join(
        f"M{x + along[0] * share:.1f} {y + along[1] * share:.1f}l{across[0]:.1f} {across[1]:.1f}"
        for (along, cuts), across in zip(sides, (other, one), strict=True)
        for share in _lines(cuts, math.hypot(*along))
    )
    return (
        f'<path d="{path}" fill="#3b8fd0" fill-opacity="{opacity}" stroke="currentColor"/>'
        f'<path class="cuts" d="{rules}" stroke="currentColor" stroke-width="0.6"/>'
    )


def _label(x: float, y: float, length: int, turn: int = 0) -> str:
    place = f"translate({x:.1f} {y:.1f}) rotate({turn})"
    return f'<text transform="{place}" text-anchor="middle" fill="currentColor" font-size="11">{length:,}</text>'


def _box(grid: Grid, longest: int) -> str:
    """Return a drawing of up to three axes. Sides grow as the square root of lengths, so that short ones show."""
    pixels = [max(_SHORTEST, _LONGEST * math.sqrt(cuts.length / longest)) for cuts in grid]
    width = pixels[-1]
    height = pixels[-2] if len(grid) > 1 else _SHORTEST
    depth = pixels[-3] if len(grid) > 2 else 0
    layers, rows, columns = (Cuts.whole(1),) * (3 - len(grid)) + grid
    shift = depth * _SLANT * math.sqrt(2)
    x, y = _MARGIN + shift, 2 + shift
    across, down, back = ((width, 0), columns), ((0, height), rows), ((-shift, -shift), layers)
    parts = [_face((x, y), (across, down), 0.3), _label(x + width / 2, y + height + 14, columns.length)]
    if len(grid) > 1:
        parts.append(_label(x + width + 14, y + height / 2, rows.length, -90))
    if len(grid) > 2:
        parts += [_face((x, y), (across, back), 0.15), _face((x, y), (down, back), 0.5)]
        parts.append(_label(x - shift / 2 - 10, y + height - shift / 2 + 10, layers.length, 45))
    size = f'width="{x + width + _MARGIN:.0f}" height="{y + height + _MARGIN:.0f}"'
    return f'<svg {size} style="overflow:visible" role="img" aria-label="chunk grid">{"".join(parts)}</svg>'


def array_html(node: Node) -> str:
    """Return HTML that describes an array, computing nothing. Beyond three axes, the grid is drawn in threes."""
    facts = {"dtype": str(node.dtype), "shape": str(node.shape)}
    boxes: list[str] = []
    if dims.is_static(node.shape):
        grid = chunking.complete(node.grid, node.extents, node.dtype.itemsize)
        widest = tuple(cuts.widest for cuts in grid)
        facts["size"] = format_bytes(math.prod(node.extents) * node.dtype.itemsize)
        facts["chunks"] = f"{cell_count(grid):,} of {widest}"
        facts["chunk size"] = format_bytes(math.prod(widest) * node.dtype.itemsize)
        boxes = [_box(grid[max(end - 3, 0) : end], max(*node.extents, 1)) for end in range(node.ndim, 0, -3)][::-1]
    facts["device"] = node.device
    rows = "".join(
        f'<tr><th style="text-align:left;padding:2px 12px 2px 0">{name}</th>'
        f'<td style="text-align:left">{escape(value)}</td></tr>'
        for name, value in facts.items()
    )
    return (
        '<div style="display:flex;flex-wrap:wrap;align-items:center;gap:8px;font:13px sans-serif">'
        '<table style="font:inherit;color:inherit"><caption style="text-align:left">lazyops.Array</caption>'
        f"{rows}</table>{''.join(boxes)}</div>"
    )
