"""Decoding all the chunks of a local read in one compiled call.

Python takes tens of microseconds for a chunk, and far more once a large one has emptied the processor's caches.
It holds the GIL meanwhile, which would keep one process from using more than a few cores.
"""

from __future__ import annotations

import array
import itertools
import os
import struct
import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from lazyops_scheduler.geometry.grids import Grid, Region, axis_pieces
from lazyops_scheduler.kernels.llvm import decoding
from lazyops_scheduler.kernels.llvm.decoding import AXES, AXIS_FIELDS, IS_DONE, ROW_FIELDS, SIZE, START, Step
from lazyops_scheduler.kernels.llvm.routines import address_of
from lazyops_scheduler.measuring import timed
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.chunks import recycling
from lazyops_scheduler.storage.chunks.codecs import ChunkCodec
from lazyops_scheduler.storage.chunks.index import Location
from lazyops_scheduler.storage.chunks.versions import Version, version_if_settled

WORTH_COMPILING = 2**24
"""The bytes that a process decodes through some steps before it compiles a loop for them."""
_LEAST_RUN = 32
"""Bytes that are copied at a time, below which NumPy's strided loops are quicker."""
_decoded_so_far: Counter[tuple[Step, ...]] = Counter()


class BatchDecoder:
    """Fills dense arrays with regions of chunks that have one codec."""

    def __init__(self, grid: Grid, codec: ChunkCodec, steps: tuple[Step, ...], opens_files: bool) -> None:
        self._grid, self._codec, self._steps, self._opens_files = grid, codec, steps, opens_files
        self._most_stored = codec.size + codec.size // 64 + 2**10

    @staticmethod
    def of(grid: Grid, codec: ChunkCodec, opens_files: bool) -> BatchDecoder | None:
        """Return a decoder, if there is any. If it `opens_files` each chunk is a file, or else a range of one."""
        layout, steps = codec.layout, tuple(filter(None, codec.steps))
        is_plain = layout.dtype.isnative and layout == layout.dense(0, layout.shape, layout.dtype)
        has_every_step = 0 < len(steps) == len(codec.filters) <= 2
        shuffles_whole_elements = all(codec.size % width == 0 for _, width in steps if width)
        if is_plain and has_every_step and shuffles_whole_elements and grid:
            return BatchDecoder(grid, codec, steps, opens_files)
        return None

    def suits(self, region: Region, nbytes: int) -> bool:
        """Return whether a read of some bytes is worth a compiled call, and can have one."""
        if _decoded_so_far[self._steps] < WORTH_COMPILING:
            _decoded_so_far[self._steps] += max(nbytes, self._codec.size)
        if _decoded_so_far[self._steps] < WORTH_COMPILING or not decoding.compiles(self._steps, self._opens_files):
            return False
        last, layout = self._rank(region) - 1, self._codec.layout
        run = min(len(region[last]), layout.shape[last]) * layout.strides[last]
        return region[last].step == 1 and run >= _LEAST_RUN

    def _rank(self, region: Region) -> int:
        """Return the number of axes before those at the end that one chunk covers exactly."""
        rank, shape = len(region), self._codec.layout.shape
        while rank > 1 and region[rank - 1] == range(shape[rank - 1]) and self._grid[rank - 1].cells == 1:
            rank -= 1
        return rank

    def from_files(self, paths: Sequence[str], region: Region, into: Block) -> list[Version | None]:
        """Decode a file for each chunk of a region, in C order. Return their versions, or None where it is not done."""
        for path in paths:
            sys.audit("open", path, None, os.O_RDONLY)  # As os.open would.
        encoded = [os.fsencode(path) + b"\0" for path in paths]
        rows = array.array("q", bytes(8 * ROW_FIELDS * len(encoded)))
        rows[START::ROW_FIELDS] = array.array("q", itertools.accumulate(map(len, encoded[:-1]), initial=0))
        began = time.time()
        self._run(-1, rows, b"".join(encoded), region, into)
        fields = (rows[field::ROW_FIELDS] for field in range(SIZE, ROW_FIELDS))
        return [
            version_if_settled(inode % 2**64, size, modified, changed, began) if is_done else None
            for size, is_done, inode, modified, changed in zip(*fields, strict=True)
        ]

    def from_ranges(self, descriptor: int, found: Iterable[Location | None], region: Region, into: Block) -> list[int]:
        """Do the same for chunks in one open file, and return for each whether it is done."""
        rows, blank = array.array("q"), [0] * (ROW_FIELDS - 2)
        usual = self._codec.layout, self._steps
        for at in found:
            is_usual = at and (at.codec.layout, at.codec.steps) == usual and at.start + at.size < 2**63
            start, size = (at.start, at.size) if at and is_usual else (0, 0)
            rows.extend([start, size, *blank])
        self._run(descriptor, rows, b"", region, into)
        return rows[IS_DONE::ROW_FIELDS].tolist()

    @timed("decoding")
    def _run(self, descriptor: int, rows: array.array[int], paths: bytes, region: Region, into: Block) -> None:
        """Call the compiled loop. It takes a row for each chunk, and writes there whether it has decoded that one."""
        codec, rank = self._codec, self._rank(region)
        axes: list[int] = []
        parts: list[int] = []
        is_alike, strides = True, codec.layout.strides
        for axis in range(rank):
            length, own, stride = codec.layout.shape[axis], strides[axis], into.strides[axis]
            found = axis_pieces(self._grid[axis], region[axis])
            axes += len(found), length, own * region[axis].step, stride, AXES + rank * AXIS_FIELDS + len(parts)
            for _, part, place in found:
                parts += part.start * own, place.start * stride, len(part)
            is_alike &= length == 1 or own == stride
        # Pages that no step touches take no memory.
        scratch = recycling.empty((self._most_stored + len(self._steps) * codec.size,), np.dtype(np.uint8), "decoding")
        stored, names = address_of(scratch), array.array("b", paths)
        spares: Sequence[int] = [stored + self._most_stored + at * codec.size for at in range(2)]
        numbers = [descriptor, codec.size, self._most_stored, strides[rank - 1], is_alike, *axes, *parts]
        addresses = struct.pack("6P", rows.buffer_info()[0], names.buffer_info()[0], address_of(into), stored, *spares)
        decoding.compiled(self._steps, self._opens_files, rank).run(array.array("q", numbers).tobytes(), addresses, b"")
        codec.count_decoded(sum(rows[IS_DONE::ROW_FIELDS]))
