"""Arrays that lie uncompressed in a file, read and written through windows of bounded size."""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import BinaryIO, NamedTuple

import numpy as np

from lazyops_scheduler.geometry.grids import Extents, Region, extents, subscript, whole
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.storage.blocks import native, size_of
from lazyops_scheduler.storage.chunks import recycling
from lazyops_scheduler.storage.chunks.leases import leased
from lazyops_scheduler.storage.chunks.pages import PAGE, load, mapped, read_into, read_runs, write_all

WINDOW = 2**21
"""The most bytes that are held or mapped beyond those asked for. Only a mapping's size bounds its resident pages,
because the kernel maps the neighbours of every page that is touched."""
_WIDEST_GAP = 2**13
"""Bytes that take about as long to copy as one more system call does."""
_LEAST_RUN = 2**9
"""What a run counts for in a window, so that the list of where the runs start stays small."""
_SHORT_RUN = 2**14
"""Bytes of a run that is too short to be worth a system call of its own."""


class RawArray(NamedTuple):
    """Where in a file each element lies."""

    offset: int
    shape: Extents
    strides: tuple[int, ...]
    dtype: DType
    """As stored, in either byte order."""

    @staticmethod
    def dense(offset: int, shape: Extents, dtype: DType, order: Sequence[int] | None = None) -> RawArray:
        """Return a layout without gaps. `order` lists the axes from slowest to fastest, and defaults to C order."""
        strides, stride = [0] * len(shape), dtype.itemsize
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis], stride = stride, stride * shape[axis]
        return RawArray(offset, shape, tuple(strides), dtype)

    @property
    def start(self) -> int:
        """The position of the lowest byte."""
        return self.offset + sum(min(0, (n - 1) * stride) for n, stride in zip(self.shape, self.strides, strict=True))

    @property
    def span(self) -> int:
        """The bytes from the lowest to the highest, gaps included."""
        if 0 in self.shape:
            return 0
        reach = sum((n - 1) * abs(stride) for n, stride in zip(self.shape, self.strides, strict=True))
        return reach + self.dtype.itemsize

    def select(self, region: Region) -> RawArray:
        """Return the layout of a region."""
        pairs = list(zip(region, self.strides, strict=True))
        offset = self.offset + sum(span.start * stride for span, stride in pairs)
        strides = tuple([span.step * stride if len(span) > 1 else stride for span, stride in pairs])
        return RawArray(offset, extents(region), strides, self.dtype)

    def over(self, data: Block) -> Block:
        """Return the array, given the bytes of its span."""
        lead = self.offset - self.start if min(self.strides, default=0) < 0 else 0
        return np.ndarray(self.shape, self.dtype, data.data, lead, self.strides)

    def windows(self) -> Iterator[Region]:
        """Yield regions that cover the array, each with a span of at most one window."""
        steps, span = [1] * len(self.shape), self.dtype.itemsize
        fastest_first = self._fastest_first()
        for axis in fastest_first:
            stride = abs(self.strides[axis])
            steps[axis] = max(1, min(self.shape[axis], 1 + (WINDOW - span) // max(stride, 1)))
            span += (steps[axis] - 1) * stride
        yield from _boxes(self.shape, steps)

    def far_axes(self) -> list[int]:
        """Return the axes, fastest first, from the first one that leaves gaps which are too wide to read."""
        axes, span = [axis for axis in self._fastest_first() if self.shape[axis] > 1], self.dtype.itemsize
        while axes and abs(self.strides[axes[0]]) - span <= _WIDEST_GAP:
            axis = axes.pop(0)
            span += (self.shape[axis] - 1) * abs(self.strides[axis])
        return axes

    def run(self, axes: Sequence[int]) -> RawArray:
        """Return the layout of the elements at the first position along some axes."""
        return self._replace(shape=tuple([1 if axis in axes else length for axis, length in enumerate(self.shape)]))

    def run_starts(self, axes: Sequence[int]) -> list[int]:
        """Return where the run at each position along some axes starts. The first of them goes fastest."""
        starts = [self.run(axes).start]
        for axis in axes:
            starts = [start + at * self.strides[axis] for at in range(self.shape[axis]) for start in starts]
        return starts

    def packed(self, axes: Sequence[int], least: int = 0) -> RawArray:
        """Return the layout with its runs along some axes, fastest first, side by side and `least` bytes apart."""
        strides, stride = list(self.strides), max(self.run(axes).span, least)
        for axis in axes:
            strides[axis], stride = stride, stride * self.shape[axis]
        return self._replace(strides=tuple(strides))

    def page(self) -> Extents:
        """Return the extents of a box of neighbouring elements that fills about one page."""
        box = [1] * len(self.shape)
        for axis in self._fastest_first():
            box[axis] = max(1, min(self.shape[axis], PAGE // max(abs(self.strides[axis]), 1)))
        return tuple(box)

    def footprint(self, extents: Extents) -> int:
        """Return the most resident bytes of one read."""
        return size_of(extents, self.dtype) + min(WINDOW, self.span) + 4 * PAGE

    def _fastest_first(self) -> list[int]:
        return sorted(range(len(self.shape)), key=lambda axis: abs(self.strides[axis]))


def _boxes(shape: Extents, steps: Sequence[int]) -> Iterator[Region]:
    # itertools.product would first list every position of a long axis.
    counts = [-(-length // step) for length, step in zip(shape, steps, strict=True)]
    for number in range(math.prod(counts)):
        box = []
        for positions, step, count in zip(whole(shape)[::-1], steps[::-1], counts[::-1], strict=True):
            number, cell = divmod(number, count)
            box.append(positions[cell * step : (cell + 1) * step])
        yield tuple(reversed(box))


def read_raw(file: BinaryIO, array: RawArray, *, may_map: bool = False) -> Block:
    """Return the array in native byte order: as it lies in the file if it has few gaps, or else in C order.

    With `may_map` it may be mapped under a lease. Do not allow that for a file which a library opens while holding the
    GIL: the library would wait for the lease, which cannot end without the GIL.
    """
    size = size_of(array.shape, array.dtype)
    aligned = not any(stride % array.dtype.alignment for stride in array.strides)
    if array.dtype.isnative and aligned and array.span <= size + min(WINDOW, size // 8):
        data = leased(file, array.start, array.span) if may_map and not array.offset % array.dtype.alignment else None
        if data is None:
            data = recycling.empty((array.span,), np.dtype(np.uint8))
            read_into(file, array.start, data)
        return array.over(data)
    result = recycling.empty(array.shape, native(array.dtype))
    copy_raw(file, array, result)
    return result


def copy_raw(file: BinaryIO, array: RawArray, into: Block) -> None:
    """Copy the array from the file, one window at a time. Narrow gaps are read too, and wide ones are skipped."""
    if _lies_as(array, into):
        read_into(file, array.start, into.reshape(-1).view(np.uint8))
        return
    apart = array.far_axes()
    if _lies_as(array.packed(apart, _SHORT_RUN), into):
        read_runs(file, array.run_starts(apart), into.reshape(-1).view(np.uint8).reshape(-1, array.run(apart).span))
        return
    for window in array.packed(apart, _LEAST_RUN).windows():
        part = array.select(window)
        starts = part.run_starts(apart)
        rows = np.empty((len(starts), part.run(apart).span), np.uint8)
        read_runs(file, starts, rows)
        into[subscript(window)] = part.packed(apart).over(rows)
        del rows


def _lies_as(array: RawArray, block: Block) -> bool:
    """Return whether an array's bytes in its file are laid out exactly as those of a block in memory."""
    return block.flags.c_contiguous and (block.strides, block.dtype) == (array.strides, array.dtype)


def write_raw(
    file: BinaryIO, array: RawArray, data: Block, *, may_map: bool, turn: threading.Lock | None = None
) -> None:
    """Write a region of step one of a C-ordered array, changing no byte outside it.

    With `may_map`, short runs go through a mapping. Otherwise, if every writer of the file holds the lock `turn`, they
    are put into a window that is read and written back.
    """
    for window in array.windows():
        with turn or nullcontext():
            _write_window(file, array.select(window), data[subscript(window)], may_map, turn is not None)


def _write_window(file: BinaryIO, part: RawArray, values: Block, may_map: bool, is_alone: bool) -> None:
    leading, run = len(part.shape), part.dtype.itemsize
    while leading and (part.strides[leading - 1] == run or part.shape[leading - 1] == 1):
        leading -= 1
        run *= part.shape[leading]
    if leading and run < _SHORT_RUN:
        if may_map and (pages := mapped(file, part.start, part.span, writable=True)) is not None:
            part.over(pages)[...] = values
            return
        if is_alone and part.span <= math.prod(part.shape[:leading]) * _SHORT_RUN:
            pages = load(file, part.start, part.span)
            part.over(pages)[...] = values
            file.seek(part.start)
            write_all(file, pages)
            return
    runs = np.ascontiguousarray(values, part.dtype).reshape(-1).view(np.uint8).reshape(-1, run)
    for row, position in zip(runs, itertools.product(*whole(part.shape[:leading])), strict=True):
        file.seek(part.offset + sum(at * stride for at, stride in zip(position, part.strides, strict=False)))
        write_all(file, row)
