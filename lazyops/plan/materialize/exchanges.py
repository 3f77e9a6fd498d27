"""Keeping the pieces of a spilled exchange large.

Every block that reads a spill takes a piece from every block that wrote it, so the pieces of a rechunk shrink as the
array grows, and their number grows with its square. Blocks of a shape half-way between the two undo that.
"""

from __future__ import annotations

import math

from lazyops_scheduler.geometry.grids import Extents

_WANTED_PIECE_BYTES = 2**18
"""Bytes beside which opening a file and seeking hardly count."""
_LEAST_PIECE = 2**16
"""Pieces of fewer bytes than this call for blocks of a shape in between."""
_LEAST_PIECE_IF_COPIED = 2**15
"""The same, where those blocks cost one more pass over the data."""
_LEAST_TILE_BYTES = 2**15
_LEAST_GAIN_IF_COPIED = 8
_REQUEST_COST = 8
"""A request takes about this many times the processor's time of opening a file and seeking."""


def worth_a_read(tile: Extents, shape: Extents, itemsize: int) -> Extents:
    """Return a multiple of a tile that is large enough to be written and read by itself."""
    grown = list(tile)
    for axis in reversed(range(len(shape))):
        times = -(-_LEAST_TILE_BYTES // (math.prod(grown) * itemsize))
        grown[axis] = min(grown[axis] * times, shape[axis])
    return tuple(grown)


def halfway(written: Extents, read: Extents, itemsize: int, copies: bool, remote: bool = False) -> Extents | None:
    """Return blocks no larger than those `written` that share large pieces with both, or None if none is needed.

    `copies` says that they cost one more pass over the data, and `remote` that each piece is a request.
    """
    piece = math.prod(map(min, written, read))
    scale = _REQUEST_COST if remote else 1
    if piece * itemsize >= scale * (_LEAST_PIECE_IF_COPIED if copies else _LEAST_PIECE):
        return None
    factor = math.isqrt(min(math.prod(written), math.prod(read)) // piece)
    if not copies:
        factor = min(factor, scale * _WANTED_PIECE_BYTES // (piece * itemsize))
    block, grown = list(written), 1
    for axis in reversed(range(len(block))):
        times = max(min(factor // grown, read[axis] // block[axis]), 1)
        block[axis], grown = block[axis] * times, grown * times
    if grown < (_LEAST_GAIN_IF_COPIED if copies else 2):
        return None
    # Leading axes give way first, so that rows stay whole.
    for axis, length in enumerate(read):
        fitting = block[axis] * math.prod(written) // math.prod(block)
        block[axis] = min(block[axis], max(fitting // length, 1) * length)
    return tuple(block)
