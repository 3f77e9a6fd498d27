"""The operator that takes elements at indices."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeGuard, cast

import numpy as np

from lazyops_scheduler.devices import HOST, Device
from lazyops_scheduler.errors import IndexingError
from lazyops_scheduler.geometry.grids import (
    Cuts,
    Extents,
    Grid,
    Hints,
    Region,
    cell_count,
    is_in_one_cell,
)
from lazyops_scheduler.kernels.llvm.ordering import compaction
from lazyops_scheduler.kernels.llvm.ordering.lines import along_lines
from lazyops_scheduler.operators import array_api
from lazyops_scheduler.operators.arange import Arange
from lazyops_scheduler.operators.base import Operator, Placing, operators_under, reshaped_view
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.operators.estimates import AxisMap
from lazyops_scheduler.operators.fused import Fused
from lazyops_scheduler.operators.movement.positions import Positions
from lazyops_scheduler.operators.movement.transfer import Transferred
from lazyops_scheduler.operators.read import Read
from lazyops_scheduler.program import Block, Engine
from lazyops_scheduler.storage import MemoryReader

_Part = tuple[Block | slice, Sequence[range] | None]
"""Which of a block's indices name one cell, and what they span if that is known."""


def checked_indices(device: Device, indices: Block, axis: int, length: int) -> tuple[Block, range]:
    """Return non-empty indices, flat and counted from the front, and the range that they span."""
    flat = device.reshape(indices, (-1,))
    low, high = _bounds(device, flat)
    if low < -length or high >= length:
        raise IndexingError(
            f"index {low if low < -length else high} is out of range for axis {axis} of length {length}."
        )
    if low >= 0:
        return flat, range(low, high + 1)
    return checked_indices(device, device.xp.where(flat < 0, flat + length, flat), axis, length)


def _bounds(device: Device, indices: Block) -> tuple[int, int]:
    if device is HOST:
        return int(indices.min()), int(indices.max())
    return int(device.xp.min(indices)), int(device.xp.max(indices))


def along(axis: int, *indices: Block | slice) -> Any:
    """Return the key that indexes the axes from `axis` on."""
    return (*[slice(None)] * axis, *indices)


class Gathered(Placing):
    """Integer-array indexing. It pulls from x only within those cells of `cells` that the indices name."""

    label = "take"
    cost = 10
    _latest: tuple[Region | None, Sequence[Sequence[range]]] = None, ()
    """The last answer of `named_spans`, which the planner asks about many blocks that have the same indices."""

    def __init__(
        self,
        shape: Extents,
        inputs: Sequence[Operator],
        maps: Sequence[AxisMap],
        axis: int,
        cells: Grid,
        engine: Engine,
    ) -> None:
        self.axis, self.cells, self.engine = axis, cells, engine
        self.rank = len(inputs[1].shape)
        super().__init__(shape, inputs[0].dtype, inputs, maps)

    def around(self, region: Region, indexed: Iterable[range]) -> Region:
        """Return the region of x that has these spans along the indexed axes, and follows a region elsewhere."""
        return (*region[: self.axis], *indexed, *region[self.axis + self.rank :])

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        own = region[self.axis : self.axis + self.rank]
        reaches = [
            _reach(operator, own, cuts.length) for operator, cuts in zip(self.inputs[1:], self.cells, strict=True)
        ]
        return [(0, self.around(region, reaches)), *((position, own) for position in range(1, len(self.inputs)))]

    def piecewise(self, position: int) -> Hints | None:
        after = len(self.shape) - self.axis - self.rank
        return None if position else (*(None,) * self.axis, *self.cells, *(None,) * after)

    def is_sparse(self, position: int) -> bool:
        return position == 0 and not _is_ascending(self.inputs[1])

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        own = block[self.axis : self.axis + self.rank]
        piece = (*block[: self.axis], *(cuts.widest for cuts in self.cells), *block[self.axis + self.rank :])
        return [(0, piece), *((position, own) for position in range(1, len(self.inputs)))]

    def named_spans(self, region: Region) -> Sequence[Sequence[range]] | None:
        """Return what a region pulls along the indexed axes, piece by piece, if the indices are at hand in memory."""
        own = region[self.axis : self.axis + self.rank]
        if self._latest[0] != own and all(map(_is_cheap_to_compute, operators_under(self.inputs[1:]))):
            indices = [
                Context().pull(index, own).reshape(-1).astype(np.int64) % max(cuts.length, 1)
                for index, cuts in zip(self.inputs[1:], self.cells, strict=True)
            ]
            self._latest = own, [_spans([index[members] for index in indices]) for members in self._by_cell(indices)]
        latest = self._latest
        return latest[1] if latest[0] == own else None

    def scratch(self, block: Extents) -> int:
        count = math.prod(block[self.axis : self.axis + self.rank])
        own = 2 * math.prod(block) * self.dtype.itemsize + count * 8 * (1 + 2 * len(self.cells))
        if self.device is HOST:
            return own
        (_, piece), *_ = self.pulls(block)
        return (
            own
            + (math.prod(piece) + math.prod(block)) * self.dtype.itemsize
            + array_api.workspace(self.device, count, 8)
        )

    def make(self, region: Region, context: Context, out: Block | None) -> Block:
        own, shape = region[self.axis : self.axis + self.rank], [len(span) for span in region]
        if self.device is HOST and _is_ascending(self.inputs[1]):
            indices = [context.pull(self.inputs[1], own)]
            parts = self._ascending_parts(indices[0])
        else:
            found = [self._checked(at, own, context) for at in range(len(self.cells))]
            indices, spans = [index for index, _ in found], [span for _, span in found]
            if is_in_one_cell(self.cells, tuple(spans)):
                parts = [(slice(None), spans)]
            elif self.device is HOST:
                parts = [(members, None) for members in self._by_cell(indices)]
            else:
                return self.device.reshape(self._take_on_device(region, indices, context), shape)
        flat = (*shape[: self.axis], indices[0].shape[0], *shape[self.axis + self.rank :])
        offered = reshaped_view(out, flat)
        if len(parts) == 1 and parts[0][1] is not None:
            result = self._take(region, indices, parts[0][1], context, offered)
        else:
            result = np.empty(flat, self.dtype) if offered is None else offered
            for members, known in parts:
                chosen = [index[members] for index in indices]
                into = result[along(self.axis, members)] if isinstance(members, slice) else None
                if (taken := self._take(region, chosen, known or _spans(chosen), context, into)) is not into:
                    result[along(self.axis, members)] = taken
        return out if out is not None and result is offered else self.device.reshape(result, shape)

    def _checked(self, at: int, own: Region, context: Context) -> tuple[Block, range]:
        """Return what `checked_indices` does for one index. A GPU is not made to wait for bounds that the host has."""
        index, length = self.inputs[1 + at], self.cells[at].length
        block, known = context.pull(index, own), None if self.device is HOST else _known_span(index, own)
        if known and known.start >= 0 and known.stop <= length:
            return self.device.reshape(block, (-1,)), known
        return checked_indices(self.device, block, self.axis + at, length)

    def _ascending_parts(self, index: Block) -> list[_Part]:
        """Return, for each cell that ascending indices name, which of them name it and what they span."""
        (cuts,), start, parts = self.cells, 0, list[_Part]()
        while start < len(index):
            low = int(index[start])
            stop = int(index.searchsorted(cuts.span(cuts.locate(low)).stop))
            parts.append((slice(start, stop), [range(low, int(index[stop - 1]) + 1)]))
            start = stop
        return parts

    def _take(
        self,
        region: Region,
        indices: Sequence[Block],
        spans: Sequence[range],
        context: Context,
        into: Block | None = None,
    ) -> Block:
        """Pull the part of x that some indices span, and take their elements from it: into `into`, if that suits."""
        data = context.pull(self.inputs[0], self.around(region, spans))
        local = [index - span.start if span.start else index for index, span in zip(indices, spans, strict=True)]
        if self.device is not HOST:
            return array_api.take(self.device, data, self.axis, local)
        into = into if into is not None and into.flags.c_contiguous else None
        compiles = self.engine == "llvm" and self.axis == data.ndim - 1 and compaction.compiles(self.dtype)
        if compiles and (lines := reshaped_view(data, (-1, data.shape[-1]))) is not None:
            found = along_lines(lines, local[0], into)
            return found if found is into else found.reshape(*data.shape[:-1], -1)
        if len(local) == 1 and data.flags.c_contiguous:
            return data.take(local[0], self.axis, into, mode="clip")
        taken: Block = data[along(self.axis, *local)]
        return taken

    def _take_on_device(self, region: Region, indices: Sequence[Block], context: Context) -> Block:
        """Take from one cell after another, and then undo the sorting of the indices by cell."""
        device, xp = self.device, self.device.xp
        numbers = xp.zeros_like(indices[0])
        for index, cuts in zip(indices, self.cells, strict=True):
            numbers = numbers * cuts.cells + _cells_of(device, index, cuts)
        order = array_api.argsort(device, numbers)
        numbers = numbers[order]
        changes = device.download(xp.nonzero(numbers[1:] != numbers[:-1])[0] + 1)
        parts = []
        for start, stop in itertools.pairwise([0, *changes.tolist(), numbers.shape[0]]):
            chosen = [index[order[start:stop]] for index in indices]
            spans = [range(low, high + 1) for low, high in (_bounds(device, index) for index in chosen)]
            parts.append(self._take(region, chosen, spans, context))
        return array_api.take(device, device.concat(parts, self.axis), self.axis, [array_api.argsort(device, order)])

    def _by_cell(self, indices: Sequence[Block]) -> Iterator[Block | slice]:
        """Yield, for each cell that is named, which of the indices name it."""
        numbers = np.zeros(len(indices[0]), np.min_scalar_type(cell_count(self.cells)))
        for index, cuts in zip(indices, self.cells, strict=True):
            numbers *= cuts.cells
            numbers += _cells_of(HOST, index, cuts).astype(numbers.dtype)
        order = None
        if (numbers[1:] < numbers[:-1]).any():
            order = np.argsort(numbers, kind="stable")
            numbers = numbers[order]
        edges = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist(), len(numbers)]
        for start, stop in itertools.pairwise(edges):
            yield slice(start, stop) if order is None else order[start:stop]


def _cells_of(device: Device, index: Block, cuts: Cuts) -> Block:
    """Return the cell that holds each of some positions."""
    if cuts.edges is None:
        return cast(Block, (index + cuts.offset) // cuts.step)
    return cast(Block, device.xp.searchsorted(device.upload(np.array(cuts.edges, np.int64)), index, side="right") - 1)


def _is_ascending(index: Operator) -> TypeGuard[Positions]:
    """Return whether an index is the positions of a mask or a repeat, which are in order and in range."""
    return isinstance(index, Positions) and len(index.inputs) == 1


def _spans(indices: Sequence[Block]) -> list[range]:
    return [range(int(index.min()), int(index.max()) + 1) for index in indices]


def _is_cheap_to_compute(operator: Operator) -> bool:
    if isinstance(operator, Read):
        return isinstance(operator.reader, MemoryReader)
    return isinstance(operator, Fused | Arange) and operator.device is HOST


def _reach(index: Operator, region: Region, length: int) -> range:
    """Return a range that holds an index's values in a region, as narrow as can be told without computing."""
    if _is_ascending(index):
        return index.reach(region[0])
    known = _known_span(index, region)
    return range(min(known.start, length - 1), min(known.stop, length)) if known and known.start >= 0 else range(length)


def _known_span(index: Operator, region: Region) -> range | None:
    """Return a range that holds an index's values in a region, if those are in the host's memory."""
    while isinstance(index, Transferred) or (isinstance(index, Fused) and not index.computes and index.inputs):
        ((_, region),), index = index.demands(region), index.inputs[0]
    if isinstance(index, Read) and isinstance(index.reader, MemoryReader):
        values = Context().pull(index, region)
        return _spans([values])[0] if values.size else None
    return None
