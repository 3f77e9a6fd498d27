"""The tile loop: a kernel that runs an allocation's actions over pieces of the block that fit in cache."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from lazyops_scheduler.kernels.interpreter.actions import Apply, Frame, RunSegment
from lazyops_scheduler.kernels.interpreter.registers import Allocation
from lazyops_scheduler.kernels.reducers import plain
from lazyops_scheduler.kernels.reducers.kinds import INDEXED, plain_reducer
from lazyops_scheduler.program import Block, State

_REGISTER_BYTES = 2**18  # large enough to hide Python's cost per action, small enough for a few to stay in cache
_ALL_REGISTERS_BYTES = 2**22
_FEWEST_ELEMENTS = 64
_TEMPORARIES = 5  # tiles that one corrected op or one reduction allocates, at most
_STATE_COPIES = 4  # the running state, the tile's, their merge, and its temporaries
_UFUNC_BUFFER_BYTES = 2**18
_VIEW_BYTES = 512  # the Python objects behind one register
_WHOLE = slice(None)

Tile = tuple[slice, ...]


class TiledKernel:
    """A kernel for any allocation."""

    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation
        register_bytes = sum(dtype.itemsize for dtype in allocation.scratch)
        state_bytes = sum(plain_reducer(kind, dtype).itemsize for kind, dtype in allocation.reductions)
        self._element_bytes = register_bytes + _STATE_COPIES * state_bytes
        elements = min(
            _REGISTER_BYTES // max(allocation.widest, 8), _ALL_REGISTERS_BYTES // max(self._element_bytes, 1)
        )
        self._tile_size = max(elements, _FEWEST_ELEMENTS)
        self._keeps_order = any(kind in INDEXED or dtype.kind == "O" for kind, dtype in allocation.reductions)

    @property
    def scratch_bytes(self) -> int:
        """A bound on the temporary memory of a call."""
        allocation = self._allocation
        # Beside its buffer, a register may hold a value of a narrower shape, which is at most half as large.
        per_element = self._element_bytes + sum(dtype.itemsize for dtype in allocation.scratch) / 2
        calls = [action.kernel.scratch_bytes for action in allocation.actions if isinstance(action, RunSegment)]
        ufuncs = sum(
            isinstance(action, Apply) and isinstance(action.function, np.ufunc) for action in allocation.actions
        )
        if len(calls) + ufuncs < len(allocation.actions):
            per_element += _TEMPORARIES * max(allocation.widest, 8)
        stored = [action.target for action in allocation.actions if isinstance(action, Apply)]
        # An output that is strided is made in a dense copy first.
        per_element += max((target.dtype.itemsize for target in stored if target.is_output), default=0)
        registers = len(allocation.scratch) + len(allocation.inputs) + len(allocation.scalars) + len(allocation.outputs)
        return math.ceil(per_element * self._tile_size) + max([_UFUNC_BUFFER_BYTES, *calls]) + _VIEW_BYTES * registers

    @np.errstate(all="ignore")
    def __call__(
        self,
        shape: tuple[int, ...],
        inputs: Sequence[Block],
        scalars: Sequence[Block],
        outputs: Sequence[Block],
        axes: tuple[int, ...] = (),
        totals: Sequence[Block | None] = (),
    ) -> list[State]:
        allocation = self._allocation
        arrays = {register: inputs[slot] for register, slot in allocation.inputs.items()}
        arrays.update(zip(allocation.outputs, outputs, strict=True))
        axes = tuple(sorted(axes)) if allocation.reductions else ()
        size = math.prod(shape)
        if size <= self._tile_size:
            frame = self._frame(scalars, axes, size)
            frame.resize(shape, size)
            frame.values.update(arrays)
            return self._run(frame)

        state_shape = tuple(1 if axis in axes else length for axis, length in enumerate(shape))
        parts = [
            [np.empty(state_shape, part) for part in plain.part_dtypes(kind, dtype)]
            for kind, dtype in allocation.reductions
        ]
        order = list(range(len(shape))) if self._keeps_order else _memory_order(len(shape), list(arrays.values()))
        self._sweep(
            self._frame(scalars, tuple(place for place, axis in enumerate(order) if axis in axes), self._tile_size),
            tuple(shape[axis] for axis in order),
            {register: array.transpose(order) for register, array in arrays.items()},
            [[part.transpose(order) for part in group] for group in parts],
        )
        return [plain.from_parts(*pair, group) for pair, group in zip(allocation.reductions, parts, strict=True)]

    def _frame(self, scalars: Sequence[Block], axes: tuple[int, ...], capacity: int) -> Frame:
        frame = Frame(scalars, axes, capacity)
        frame.values.update({register: scalars[slot] for register, slot in self._allocation.scalars.items()})
        return frame

    def _run(self, frame: Frame) -> list[State]:
        for action in self._allocation.actions:
            action.run(frame)
        return [frame.states[position] for position in range(len(frame.states))]

    def _sweep(self, frame: Frame, shape: tuple[int, ...], arrays: dict[int, Block], parts: list[list[Block]]) -> None:
        """Visit every tile, finishing one region of the states before starting the next."""
        kinds = [kind for kind, _ in self._allocation.reductions]
        tile = _tile_shape(shape, self._tile_size)
        starts = [range(0, length, step) for length, step in zip(shape, tile, strict=True)]
        kept = [range(1) if axis in frame.axes else along for axis, along in enumerate(starts)]
        for origin in itertools.product(*kept):
            reduced = [along if axis in frame.axes else (origin[axis],) for axis, along in enumerate(starts)]
            running: list[State] = []
            passed = 0
            for corner in itertools.product(*reduced):
                sides = zip(corner, tile, shape, strict=True)
                region = tuple([slice(first, min(first + step, length)) for first, step, length in sides])
                extent = tuple(span.stop - span.start for span in region)
                frame.resize(extent, math.prod(extent))
                for register, array in arrays.items():
                    frame.values[register] = array[region] if array.shape == shape else _select(array, region)
                states = self._run(frame)
                for kind, state in zip(kinds, states, strict=True):
                    if kind in INDEXED:  # tiles cover the reduced axes in C order, a run at a time
                        np.add(state[1], passed, out=state[1])
                running = list(map(plain.merge, kinds, running, states)) if running else states
                passed += math.prod(extent[axis] for axis in frame.axes)
            for kind, state, group in zip(kinds, running, parts, strict=True):
                for part, values in zip(group, plain.to_parts(kind, state), strict=True):
                    _select(part, region)[...] = values


def _select(array: Block, region: Tile) -> Block:
    """Slice an array, leaving alone the axes along which it broadcasts."""
    return array[tuple(_WHOLE if length == 1 else span for length, span in zip(array.shape, region, strict=True))]


def _memory_order(rank: int, arrays: Sequence[Block]) -> list[int]:
    """Order the axes from the longest strides to the shortest, as the largest arrays have them."""
    largest = max((array.size for array in arrays), default=0)
    voters = [array for array in arrays if array.size == largest]
    return sorted(range(rank), key=lambda axis: -sum(abs(array.strides[axis]) for array in voters))


def _tile_shape(shape: tuple[int, ...], size: int) -> tuple[int, ...]:
    """Take the last axes whole, cut one into near-equal pieces, and step through the others."""
    tile = []
    for length in reversed(shape):
        pieces = math.ceil(length / size)
        tile.append(math.ceil(length / pieces))
        size = size // length if pieces == 1 else 1
    return tuple(reversed(tile))
