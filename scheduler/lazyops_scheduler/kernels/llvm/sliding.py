"""Compiled moving reductions. Each call slides along the middle axis of arrays of shape (outer, length, inner)."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from lazyops_scheduler.geometry.grids import with_axis
from lazyops_scheduler.kernels.array_api.sliding import Slide
from lazyops_scheduler.kernels.llvm.builder import Cell, Value, constant
from lazyops_scheduler.kernels.llvm.jit import MachineCode, code_cache, host
from lazyops_scheduler.kernels.llvm.registers import OnRegisters, Register
from lazyops_scheduler.kernels.llvm.routines import Routine, aligned_bytes, run
from lazyops_scheduler.kernels.reducers.base import DOUBLE, INDEX, Parts, Reducer
from lazyops_scheduler.kernels.reducers.kinds import window_result
from lazyops_scheduler.program import Block, DType

STRIP_BYTES = 2**19
"""A segment's backward scan is kept for a strip of lines that makes it about this large, to stay in the cache."""
_LEAST_STRIP = 64
"""Lines in a strip: with fewer, too little of each row is read at a time for the memory to keep up."""


class _Variant(NamedTuple):
    reducer: Reducer
    reads_elements: bool
    """Or else states, which an earlier axis of the window has made."""
    finishes: bool
    lanes: int
    """Lines that go through together as a vector, or zero for one at a time."""

    @property
    def reads(self) -> tuple[DType, ...]:
        return (self.reducer.reads,) if self.reads_elements else self.reducer.parts

    @property
    def writes(self) -> tuple[DType, ...]:
        return (self.reducer.reads,) if self.finishes else self.reducer.parts


def scan_bytes(reducer: Reducer, rows: int, lines: int) -> int:
    """Bound the memory of the scans for windows that start in so many rows of one segment."""
    row = (rows + 1) * reducer.itemsize
    return max(STRIP_BYTES, row * min(lines + _LEAST_STRIP // 4, _LEAST_STRIP))


def moving(
    reducer: Reducer, block: Block, slides: Sequence[Slide], min_count: int, correction: float, into: Block | None
) -> Block:
    """Return the reduction of every window of a block, in `into` if its layout suits."""
    order = sorted(
        range(block.ndim), key=lambda axis: -abs(block.strides[axis]) if block.shape[axis] > 1 else -math.inf
    )
    arrays = [block.transpose(order)]
    for slide in slides:
        axis, finishes = order.index(slide.axis), slide is slides[-1]
        variant = _Variant(reducer, slide is slides[0], finishes, 0)
        fits = finishes and into is not None and into.transpose(order).flags.c_contiguous
        sources, shape = arrays, with_axis(arrays[0].shape, axis, slide.windows)
        if into is not None and fits:
            arrays = [into.transpose(order)]
        else:
            arrays = [np.empty(shape, dtype) for dtype in variant.writes]
        for slabs in _slabs([*sources, *arrays], axis):
            lanes = host().vector_bits // 32
            is_wide = all(slab.shape[2] >= lanes and slab.strides[2] == slab.itemsize for slab in slabs)
            own = variant._replace(lanes=lanes if is_wide else 0)
            _run(own, slabs[: len(sources)], slabs[len(sources) :], slide, min_count, correction)
    return into if into is not None and fits else arrays[0].transpose(np.argsort(order).tolist())


def _slabs(arrays: Sequence[Block], axis: int) -> Iterator[list[Block]]:
    """Yield views of shape (outer, length, inner) that cover some arrays, which differ in shape only along `axis`."""
    runs: list[tuple[int, list[int]]] = []
    for other, length in enumerate(arrays[0].shape):
        if other != axis and length > 1:
            strides = [array.strides[other] for array in arrays]
            if runs and runs[-1][1] == [stride * length for stride in strides]:
                length *= runs.pop()[0]
            runs.append((length, strides))
    single = (1, [0] * len(arrays))
    inner = runs.pop() if math.prod(arrays[0].shape[axis + 1 :]) > 1 else single
    runs = [*(sorted(runs) or [single]), inner]
    views = []
    for at, array in enumerate(arrays):
        loops = [(length, strides[at]) for length, strides in runs]
        loops.insert(-1, (array.shape[axis], array.strides[axis]))
        shape, steps = zip(*loops, strict=True)
        views.append(np.lib.stride_tricks.as_strided(array, shape, steps))
    for index in np.ndindex(views[0].shape[:-3]):
        yield [view[index] for view in views]


def _run(
    variant: _Variant, sources: list[Block], targets: list[Block], slide: Slide, min_count: int, correction: float
) -> None:
    code = _compiled(variant)
    rows, state_bytes = min(slide.width, slide.windows) + 1, variant.reducer.itemsize
    strip = 1
    if lanes := variant.lanes:
        lines_in_cache = max(STRIP_BYTES // (rows * state_bytes), _LEAST_STRIP)
        strip = min(lines_in_cache, sources[0].shape[2] + lanes - 1) // lanes * lanes
    scratch = aligned_bytes(rows * strip * state_bytes)
    arrays = [*sources, *targets]
    sizes = (*sources[0].shape, *slide[1:], strip, min_count, *(step for array in arrays for step in array.strides))
    run(code, sizes, (scratch, np.array(correction, DOUBLE), *arrays))


@code_cache
def _compiled(variant: _Variant) -> MachineCode:
    return _Writer(variant).compiled()


class _Writer:
    """The writing of one kernel. Its scratch memory has a row of states for each window that starts in a segment."""

    plane: Value
    strip_start: Value

    def __init__(self, variant: _Variant) -> None:
        self.variant, self.reducer = variant, variant.reducer
        dtypes = (*variant.reads, *variant.writes)
        self.builder = b = Routine(9 + 3 * len(dtypes), 2 + len(dtypes))
        self.on = OnRegisters(b, variant.lanes)
        self.outer, self.length, self.inner, self.first, self.count, self.width, self.boundary = b.numbers[:7]
        self.strip, least, *strides = b.numbers[7:]
        self.scratch, correction, *starts = b.arrays
        arrays = [(starts[at], strides[3 * at : 3 * at + 3], dtype) for at, dtype in enumerate(dtypes)]
        self.sources, self.targets = arrays[: len(variant.reads)], arrays[len(variant.reads) :]
        self.min_count = self.on.cast(self._spread(least, INDEX), self.reducer.parts[-1])
        self.correction = self._spread(b.item(correction, 0, "double"), DOUBLE)

    def _spread(self, value: Value, dtype: DType) -> Register:
        return Register(self.builder, self.builder.splat(value, self.variant.lanes), dtype)

    def _plus(self, x: Value, y: Value | int) -> Value:
        return self.builder.binary("add", x, y)

    def _minus(self, x: Value, y: Value | int) -> Value:
        return self.builder.binary("sub", x, y)

    def compiled(self) -> MachineCode:
        b = self.builder
        last = self._minus(self._plus(self.first, self.count), 1)
        with (
            b.loop(self.outer) as self.plane,
            b.loop(self._plus(last, self.width), self.boundary, self.width) as boundary,
            b.loop(self.inner, 0, self.strip) as self.strip_start,
        ):
            low = b.intrinsic("smax", self._plus(self._minus(boundary, self.width), 1), self.first)
            high = b.intrinsic("smin", boundary, last)
            self._scan_backwards(boundary, low, high)
            self._scan_forwards(boundary, low, high)
        return b.compiled()

    def _scan_backwards(self, boundary: Value, low: Value, high: Value) -> None:
        """Keep the state from each start between `low` and `high` up to the boundary."""
        b = self.builder

        def slot(row: Value) -> Value:
            return self._plus(self._minus(b.intrinsic("smin", row, high), low), 1)

        with self._lines() as (place, _):
            self._keep(slot(high), place, self.reducer.empty(self.on))
        running = self._variables()
        with b.loop(self._minus(boundary, low)) as turn:
            row = self._minus(self._minus(boundary, 1), turn)
            before, after = slot(self._plus(row, 1)), slot(row)
            with self._lines() as (place, line):
                seen = self._kept(before, place) if running is None else self._loaded(running)
                state = self.reducer.merge(self.on, self._read(row, line), seen)
                self._keep(after, place, state)
                self._stored(running, state)

    def _scan_forwards(self, boundary: Value, low: Value, high: Value) -> None:
        """Go on from the boundary, and complete each window at its last row."""
        b, own = self.builder, constant(0)
        with self._lines() as (place, _):
            self._keep(own, place, self.reducer.empty(self.on))
        running = self._variables()
        with b.loop(self._plus(high, self.width), boundary) as row:
            start = self._plus(self._minus(row, self.width), 1)
            with self._lines() as (place, line):
                seen = self._kept(own, place) if running is None else self._loaded(running)
                state = self.reducer.merge(self.on, seen, self._read(row, line))
                if running is None:
                    self._keep(own, place, state)
                self._stored(running, state)
                with b.when(b.compare("sge", start, low)):
                    head = self._kept(self._plus(self._minus(start, low), 1), place)
                    self._write(self._minus(start, self.first), line, self.reducer.merge(self.on, head, state))

    @contextmanager
    def _lines(self) -> Iterator[tuple[Value, Value]]:
        """Go through a strip, giving the place within it and the line. The last vector overlaps the one before."""
        b, lanes = self.builder, self.variant.lanes
        if not lanes:
            yield constant(0), self.strip_start
            return
        with b.loop(b.intrinsic("smin", self.strip, self._minus(self.inner, self.strip_start)), 0, lanes) as place:
            yield place, b.intrinsic("smin", self._plus(self.strip_start, place), self._minus(self.inner, lanes))

    def _variables(self) -> list[Cell] | None:
        """Return registers for the running state of a single line. That of a strip is in the scratch memory."""
        return None if self.variant.lanes else [self.builder.variable(x.value) for x in self.reducer.empty(self.on)]

    def _loaded(self, variables: list[Cell]) -> Parts:
        return self.on.state(map(self.builder.load, variables), self.reducer.parts)

    def _stored(self, variables: list[Cell] | None, state: Parts) -> None:
        for cell, part in zip(variables or (), state, strict=False):
            self.builder.store(cell, part.value)

    def _cells(self, slot: Value, place: Value) -> Iterator[tuple[Value, DType]]:
        b, parts = self.builder, self.reducer.parts
        index = self._plus(b.binary("mul", slot, self.strip), place)
        pointer = b.offset(self.scratch, b.binary("mul", index, self.reducer.itemsize))
        for dtype in parts:
            yield pointer, dtype
            pointer = b.offset(pointer, dtype.itemsize * max(self.variant.lanes, 1))

    def _keep(self, slot: Value, place: Value, state: Parts) -> None:
        for (pointer, _), part in zip(self._cells(slot, place), state, strict=True):
            self.on.store(pointer, part)

    def _kept(self, slot: Value, place: Value) -> Parts:
        return [self.on.load(pointer, dtype) for pointer, dtype in self._cells(slot, place)]

    def _address(self, base: Value, strides: Sequence[Value], row: Value, line: Value) -> Value:
        for index, stride in zip((self.plane, row, line), strides, strict=True):
            base = self.builder.stepped(base, index, stride)
        return base

    def _read(self, row: Value, line: Value) -> Parts:
        """Return the state of one row, which is empty outside the block."""
        b = self.builder
        inside = b.compare("ult", row, self.length)
        row = b.select(inside, row, constant(0))
        state: Parts = [
            self.on.load(self._address(at, strides, row, line), dtype) for at, strides, dtype in self.sources
        ]
        if self.variant.reads_elements:
            state = self.reducer.single(self.on, state[0])
        mask = self._spread(inside, np.dtype(bool))
        return [self.on.where(mask, *pair) for pair in zip(state, self.reducer.empty(self.on), strict=True)]

    def _write(self, row: Value, line: Value, state: Parts) -> None:
        if self.variant.finishes:
            state = [window_result(self.on, self.reducer, state, self.min_count, self.correction)]
        for (base, strides, _), part in zip(self.targets, state, strict=True):
            self.on.store(self._address(base, strides, row, line), part)
