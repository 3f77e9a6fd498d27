"""Reading an input whose elements are adjacent from row to row, and far apart along a row: a transposed one.

Gathering one row would use one element of every cache line that it loads, and if the lines are a power of two apart
they evict each other before the next row can use them. So several rows of a strip are transposed at once, in registers,
into a tile of scratch memory. The loop body then reads the tile as it would a contiguous array.
"""

from __future__ import annotations

from lazyops_scheduler.kernels.llvm import memory
from lazyops_scheduler.kernels.llvm.builder import Builder, Cell, Value, constant
from lazyops_scheduler.kernels.llvm.loop_order import CACHE_LINE, tile_pitch, tile_rows
from lazyops_scheduler.kernels.llvm.memory import Row

_REGISTER_BYTES = 32
_MOST_SIDE = 16  # A square's rows should fit in the registers together.
_AHEAD = 4  # positions along the row


def tiled_row(ir: Builder, row: Row, tile: Value, number: Value, count: Value, start: Value, stop: Value) -> Row:
    """Return row `number` of `count` as it lies in a tile, which holds `start` to `stop` and is filled when due."""
    itemsize = row.itemsize
    height = tile_rows(itemsize)
    # The last tile overlaps the one before, so that every tile is whole.
    aligned = ir.binary("and", number, -height)
    place = ir.binary("sub", number, ir.intrinsic("smin", aligned, ir.binary("sub", count, height)))
    with ir.when(ir.compare("eq", number, aligned)):
        _fill(ir, row._replace(start=ir.offset(row.start, ir.binary("mul", place, -itemsize))), tile, start, stop)
    offset = ir.binary("sub", ir.binary("mul", place, tile_pitch(itemsize)), ir.binary("mul", start, itemsize))
    return row._replace(start=ir.offset(tile, offset), stride=constant(itemsize))


def _fill(ir: Builder, first: Row, tile: Value, start: Value, stop: Value) -> None:
    """Transpose the rows from `first` on into a tile, a square at a time."""
    itemsize, height = first.itemsize, tile_rows(first.itemsize)
    side = min(_REGISTER_BYTES // itemsize, _MOST_SIDE)
    last = ir.binary("sub", stop, 1)

    def column(position: Value, further: int) -> Value:
        """Point at a position's elements. Beyond the strip the last is repeated, which the body does not read."""
        within = ir.intrinsic("smin", ir.binary("add", position, further), last)
        return ir.offset(first.start, ir.binary("mul", within, first.stride))

    with ir.loop(stop, start, side) as position:
        for lane in range(side):
            memory.prefetch_lines(ir, column(position, _AHEAD + lane), height * itemsize + CACHE_LINE)
        columns = [column(position, lane) for lane in range(side)]
        corner = ir.offset(tile, ir.binary("sub", position, start), first.element)
        with ir.loop(constant(height), step=side) as top:
            square = [ir.load(Cell(ir.offset(each, top, first.element), first.element, side)) for each in columns]
            for line, vector in enumerate(ir.transposed(square)):
                target = ir.offset(corner, ir.binary("mul", ir.binary("add", top, line), tile_pitch(itemsize)))
                ir.store(Cell(target, first.element, side), vector)
