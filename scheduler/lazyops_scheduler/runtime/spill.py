"""Spill files: one for each written cell, holding its tiles one after another as raw C-order bytes.

A cell of boxed blocks is a pickle, after its length.
"""

from __future__ import annotations

import itertools
import math
import pickle
import sys
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from lazyops_scheduler.geometry.flat import enclosing_box, flat_span
from lazyops_scheduler.geometry.grids import (
    Cell,
    Cuts,
    Extents,
    Grid,
    Region,
    cell_region,
    extents,
    pieces,
    shifted,
    subscript,
    touched_cells,
    volume,
    whole,
)
from lazyops_scheduler.measuring import counted
from lazyops_scheduler.program import BOXED, Block, DType
from lazyops_scheduler.runtime.scratch import ByteRange, Scratch
from lazyops_scheduler.storage.blocks import conformed


class Files(NamedTuple):
    """Where and how one buffer is spilled."""

    scratch: Scratch
    name: str
    dtype: DType
    grid: Grid
    tile: Extents

    def tiles(self, cell: Cell) -> Grid:
        """Return the tiles of one cell, in the cell's own coordinates."""
        spans = cell_region(self.grid, cell)
        return tuple([Cuts.regular(len(span), step, span.start) for span, step in zip(spans, self.tile, strict=True)])


class _Piece(NamedTuple):
    """Part of a tile, within the smallest `box` of that tile which is one run of bytes."""

    file: str
    start: int
    box: Region
    part: Region

    def values(self, data: Block, dtype: DType) -> Block:
        inside = tuple([shifted(own, -span.start) for own, span in zip(self.part, self.box, strict=True)])
        return data.view(dtype).reshape(extents(self.box))[subscript(inside)]


def _file_of(cell: Cell) -> str:
    return ".".join(["c", *map(str, cell)])


def _bytes_of(block: Block) -> Block:
    return np.ascontiguousarray(block).reshape(-1).view(np.uint8)


@counted("spilled_bytes", lambda files, cell, data, *_: data.nbytes)
def write_cell(files: Files, cell: Cell, data: Block, once: bool = False) -> None:
    """Write one cell. If it is to be written only `once`, a file that is there already stays."""
    if once and files.scratch.exists(files.name, _file_of(cell)):
        return
    if files.dtype == BOXED:
        pickled = np.frombuffer(pickle.dumps(data, protocol=5), np.uint8)
        length = _bytes_of(np.array(pickled.size, np.int64))
        files.scratch.write(files.name, _file_of(cell), [length, pickled], length.size + pickled.size)
    else:
        files.scratch.write(files.name, _file_of(cell), _tile_bytes(data, files.tiles(cell)), data.nbytes)


def _tile_bytes(data: Block, tiles: Grid) -> Iterator[Block]:
    """Yield each tile's bytes. Those that are copied share one buffer, since fresh pages cost more than the copy."""
    buffer = None
    for _, _, part in pieces(tiles, whole(data.shape)):
        tile = data[subscript(part)]
        if not tile.flags.c_contiguous:
            if buffer is None:
                buffer = np.empty(math.prod(cuts.widest for cuts in tiles), data.dtype)
            buffer[: tile.size].reshape(tile.shape)[...] = tile
            tile = buffer[: tile.size]
        yield _bytes_of(tile)


def _unpickled(files: Files, cell: Cell) -> Block:
    def fetched(start: int, size: int) -> Block:
        with closing(files.scratch.read(files.name, [ByteRange(_file_of(cell), start, size)], 0)) as answers:
            return next(answers)

    length = int.from_bytes(fetched(0, 8).tobytes(), sys.byteorder)
    boxes: Block = pickle.loads(fetched(8, length).data)
    return boxes


@counted("spill_bytes_read", lambda files, region, *_: volume(region) * files.dtype.itemsize)
def read_region(files: Files, region: Region, room: int = 0) -> Block:
    """Return a non-empty region, as a view of the file if it lies in one tile. Requests may take `room` besides."""
    dtype, found = files.dtype, []
    if dtype == BOXED:
        boxes = np.empty(extents(region), dtype)
        for cell, part, at in pieces(files.grid, region):
            boxes[subscript(at)] = _unpickled(files, cell)[subscript(part)]
        return boxes
    for cell, part, at in pieces(files.grid, region):
        tiles, file = files.tiles(cell), _file_of(cell)
        for tile, inner, within in pieces(tiles, part):
            place = tuple([shifted(span, outer.start) for span, outer in zip(within, at, strict=True)])
            found.append((_piece(file, tiles, tile, inner), place))
    result = np.empty(extents(region), dtype) if len(found) > 1 else None
    ranges = []
    for piece, place in found:
        size = volume(piece.box) * dtype.itemsize
        into = None if result is None else result[subscript(place)]
        direct = _bytes_of(into) if into is not None and into.flags.c_contiguous and into.nbytes == size else None
        ranges.append(ByteRange(piece.file, piece.start * dtype.itemsize, size, direct))
    with closing(files.scratch.read(files.name, ranges, room)) as answers:
        if result is None:
            return conformed(found[0][0].values(next(answers), dtype), dtype)
        for (piece, place), wanted in zip(found, ranges, strict=True):
            if (data := next(answers)) is not wanted.into:
                result[subscript(place)] = piece.values(data, dtype)
            del data
    return result


def _piece(file: str, tiles: Grid, tile: Cell, part: Region) -> _Piece:
    spans = cell_region(tiles, tile)
    shape = extents(spans)
    before = sum(
        math.prod(shape[:axis]) * span.start * math.prod(cuts.length for cuts in tiles[axis + 1 :])
        for axis, span in enumerate(spans)
    )
    if part == whole(shape):
        return _Piece(file, before, part, part)
    box = enclosing_box(flat_span(part, shape), shape)
    return _Piece(file, before + flat_span(box, shape).start, box, part)


def remove(files: Files, share: int = 0, shares: int = 1) -> None:
    """Delete a buffer's files, or one of several equal shares of them."""
    cells = touched_cells(files.grid, whole(cuts.length for cuts in files.grid))
    files.scratch.delete(files.name, map(_file_of, itertools.islice(cells, share, None, shares)))
