"""Operators of a two-pass scan: the total of each segment, then each segment's running fold from its carry."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np

from lazyops_scheduler.devices import HOST, Device, Gpu
from lazyops_scheduler.errors import ShapeError
from lazyops_scheduler.geometry.grids import (
    Cuts,
    Extents,
    Hints,
    Region,
    extents,
    overlap,
    placed,
    shifted,
    slices,
    whole,
    with_axis,
)
from lazyops_scheduler.geometry.halos import Halo
from lazyops_scheduler.kernels.cuda import scans as cuda
from lazyops_scheduler.kernels.llvm import scans as compiled
from lazyops_scheduler.kernels.reducers.kinds import carried_dtype
from lazyops_scheduler.kernels.reducers.plain import merging_ufunc
from lazyops_scheduler.operators import array_api
from lazyops_scheduler.operators.base import Operator, Placing, reshaped_view
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.operators.estimates import Follow, same_axes
from lazyops_scheduler.program import Block, DType, Engine, State

_LEAST_ROW = 128
"""From this many elements behind the axis, going row by row beats NumPy's accumulate, which strides."""


def _engine_of(kind: str, dtype: DType, engine: Engine) -> Engine:
    compiles = cuda.compiles(dtype) if engine == "cuda" else compiled.compiles(kind, dtype)
    return engine if compiles else "interpreter"


def _workspace(operand: Operator, kind: str, elements: int, engine: Engine) -> int:
    """Bound the temporary bytes of going through some elements. Filling gaps takes their positions and two masks."""
    if engine == "cuda":
        return cuda.workspace(elements)
    itemsize = carried_dtype(kind, operand.dtype).itemsize
    return array_api.workspace(operand.device, elements, itemsize) + (18 * elements if kind == "last" else 0)


def _valid_positions(device: Device, data: Block, axis: int) -> Block:
    """Return each element's position along an axis, or zero for NaN and NaT."""
    positions = device.reshape(device.arange(0, data.shape[axis]), (-1, *[1] * (data.ndim - axis - 1)))
    valid: Block = device.xp.where(data == data, positions, 0)
    return valid


def _last_valid(device: Device, data: Block, axis: int) -> Block:
    last = device.xp.max(_valid_positions(device, data, axis), axis=axis, keepdims=True)
    values: Block = device.xp.take_along_axis(data, last, axis=axis)
    return values


def _filled(data: Block, axis: int, carry: Block | None) -> Block:
    """Return a block with each NaN or NaT replaced by the last other value before it, or else by the carry."""
    if math.prod(data.shape[axis + 1 :]) >= _LEAST_ROW:
        result = np.array(data, order="C")
        before = None if carry is None else np.moveaxis(carry, axis, 0)[0]
        for row in np.moveaxis(result, axis, 0):
            if before is not None:
                np.copyto(row, before, where=row != row)
            before = row
        return result
    sources = _valid_positions(HOST, data, axis)
    taken = np.take_along_axis(data, np.maximum.accumulate(sources, axis, out=sources), axis=axis)
    return taken if carry is None else np.where(taken == taken, taken, carry)


class Totals(Operator):
    """The fold of each segment along an axis. The kind "count" sums a mask or repeat counts, as int64."""

    def __init__(self, operand: Operator, kind: str, axis: int, segments: Cuts, engine: Engine = "interpreter") -> None:
        self.kind, self.axis, self.segments = kind, axis, segments
        self.engine = _engine_of(kind, operand.dtype, engine)
        self.label = "count" if kind == "count" else f"totals for a running {kind}"
        dtype = np.dtype(np.int64) if kind == "count" else carried_dtype(kind, operand.dtype)
        super().__init__(
            with_axis(operand.shape, axis, segments.cells),
            dtype,
            [operand],
            [same_axes(len(operand.shape), but=[axis])],
        )
        if kind == "count":  # Counts are for the planner, so each goes to the host as it is made.
            self.device = HOST

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        cells = region[self.axis]
        return [(0, with_axis(region, self.axis, self.segments.covering(cells[0], cells[-1])))]

    def follows(self, position: int) -> Sequence[Follow]:
        found = list(super().follows(position))
        if self.segments.edges is None:
            found[self.axis] = Follow(self.axis, self.segments.step, 0, self.segments.cells, exact=False)
        return found

    def piecewise(self, position: int) -> Hints:
        return tuple(self.segments if axis == self.axis else None for axis in range(len(self.shape)))

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        return [(0, with_axis(block, self.axis, self.segments.widest))]

    def bulk(self, block: Extents) -> int:
        return math.prod(block) * self.segments.widest

    def scratch(self, block: Extents) -> int:
        operand = self.inputs[0]
        elements = math.prod(with_axis(block, self.axis, self.segments.widest))
        return super().scratch(block) + _workspace(operand, self.kind, elements, self.engine)

    def compute(self, region: Region, context: Context) -> Block:
        parts = (with_axis(region, self.axis, self.segments.span(cell)) for cell in region[self.axis])
        totals = [self._total(context.pull(self.inputs[0], part)) for part in parts]
        return self.device.concat(totals, self.axis)

    @np.errstate(all="ignore")
    def _total(self, data: Block) -> Block:
        if self.kind == "count":
            with self.inputs[0].device.current():
                return np.array([self._count(data)], self.dtype)
        if self.engine == "cuda" and data.size:
            return cuda.total(cast("Gpu", self.device), self.kind, data, self.axis)
        if self.kind == "last":
            return _last_valid(self.device, data, self.axis)
        if self.device is not HOST:
            return array_api.total(self.device, self.kind, self.device.cast(data, self.dtype), self.axis)
        total: Block = merging_ufunc(self.kind, self.dtype).reduce(data, self.axis, type(self.dtype), keepdims=True)
        return total

    def _count(self, data: Block) -> int:
        xp = self.inputs[0].device.xp
        if self.inputs[0].dtype == bool:
            return int(xp.count_nonzero(data))
        if data.size and (least := int(xp.min(data))) < 0:
            raise ShapeError(f"repeat: a count of {least} is negative.")
        return int(xp.sum(data))


class Scanned(Placing):
    """A running fold along an axis. With several segments, the second input is the running fold of their totals."""

    cost = 4

    def __init__(self, inputs: list[Operator], kind: str, axis: int, segments: Cuts, engine: Engine) -> None:
        self.engine = _engine_of(kind, inputs[0].dtype, engine)
        self.needs_memory = self.engine == "llvm"
        self.kind, self.axis, self.segments = kind, axis, segments
        self.label, self.halos = f"running {kind}", [Halo(axis, segments.widest - 1, 0)]
        self.carried = carried_dtype(kind, inputs[0].dtype)
        shape = inputs[0].shape
        grain = tuple(segments if other == axis else None for other in range(len(shape)))
        super().__init__(shape, inputs[0].dtype, inputs, [same_axes(len(shape), but=[axis])] * len(inputs), grain)

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        positions = region[self.axis]
        first, last = self.segments.locate(positions[0]), self.segments.locate(positions[-1])
        yield 0, with_axis(region, self.axis, range(self.segments.span(first).start, positions[-1] + 1))
        if last:
            yield 1, with_axis(region, self.axis, range(max(first - 1, 0), last))

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        return [(0, self.rounded(block)), (1, with_axis(block, self.axis, 1))][: len(self.inputs)]

    def scratch(self, block: Extents) -> int:
        segment, itemsize = math.prod(self.rounded(block)), self.dtype.itemsize
        widened = 0 if self.carried == self.dtype else segment * self.carried.itemsize
        return (2 * math.prod(block) + segment) * itemsize + widened + _workspace(self, self.kind, segment, self.engine)

    def produce(self, region: Region, context: Context, into: Sequence[Any]) -> tuple[list[Block], list[State]]:
        if self.engine == "cuda" and into:
            return [self.make(region, context, into[0])], []
        return super().produce(region, context, into)

    def make(self, region: Region, context: Context, out: Block | None) -> Block:
        positions = region[self.axis]
        cells = list(self.segments.touched(positions))
        if len(cells) == 1:
            return self._segment(cells[0], region, context, out)
        result = self.room_for(region, out)
        for cell in cells:
            at = placed(overlap(positions, self.segments.span(cell)), positions)
            key = slices(with_axis(whole(result.shape), self.axis, at))
            into = result[key] if self.device is HOST or self.engine == "cuda" else None
            if (part := self._segment(cell, region, context, into)) is not into:
                result[key] = part
        return result

    @np.errstate(all="ignore")
    def _segment(self, cell: int, region: Region, context: Context, out: Block | None) -> Block:
        span = self.segments.span(cell)
        wanted = overlap(region[self.axis], span)
        data = context.pull(self.inputs[0], with_axis(region, self.axis, range(span.start, wanted[-1] + 1)))
        carry = context.pull(self.inputs[1], with_axis(region, self.axis, range(cell - 1, cell))) if cell else None
        out = out if len(wanted) == data.shape[self.axis] else None
        if self.engine == "cuda":
            result = cuda.running(cast("Gpu", self.device), self.kind, data, self.axis, carry, out)
        elif self.engine == "llvm":
            result = self._by_machine_code(data, carry, out)
        elif self.device is HOST:
            result = _filled(data, self.axis, carry) if self.kind == "last" else self._accumulated(data, carry)
        else:
            running = array_api.running(self.device, self.kind, self.device.cast(data, self.carried), self.axis, carry)
            result = self.device.cast(running, self.dtype)
        if len(wanted) == data.shape[self.axis]:
            return result
        inside = with_axis(whole(extents(region)), self.axis, shifted(wanted, -span.start))
        return self.device.copy(result[slices(inside)])

    def _by_machine_code(self, data: Block, carry: Block | None, out: Block | None) -> Block:
        shape = (math.prod(data.shape[: self.axis]), data.shape[self.axis], math.prod(data.shape[self.axis + 1 :]))
        if out is None or reshaped_view(out, shape) is None:
            out = np.empty(data.shape, self.dtype)
        if (lines := reshaped_view(data, shape)) is None:
            out[...] = data
            lines = out.reshape(shape)
        compiled.scan(self.kind, lines, carry, self.carried, out.reshape(shape))
        return out

    def _accumulated(self, data: Block, carry: Block | None) -> Block:
        combine, rows = merging_ufunc(self.kind, self.dtype), np.moveaxis(data, self.axis, 0)
        running = np.array(rows[:1], self.carried, order="C")
        if carry is not None:
            running = combine(np.moveaxis(carry, self.axis, 0), running, order="C")
        if math.prod(data.shape[self.axis + 1 :]) < _LEAST_ROW:
            result = np.array(data, self.carried, order="C")
            np.moveaxis(result, self.axis, 0)[:1] = running
            combine.accumulate(result, self.axis, type(self.carried), out=result)
            return result.astype(self.dtype, copy=False)
        result = np.empty(data.shape, self.dtype)
        filled, running = np.moveaxis(result, self.axis, 0), running[0]
        filled[0] = running
        for row in range(1, len(rows)):
            filled[row] = combine(running, rows[row], out=running)
        return result
