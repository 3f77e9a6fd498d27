"""The kernel of one compiled segment: it plans the loops for each layout, compiles on demand, and makes the call."""

from __future__ import annotations

import functools
import itertools
import math
import struct
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from lazyops_scheduler.kernels.array_api.elementwise import NEGATIVE_POWER
from lazyops_scheduler.kernels.llvm.body import POWER_IS_NEGATIVE, TIME_OVERFLOWS, leaf_dtypes
from lazyops_scheduler.kernels.llvm.jit import MachineCode, code_cache
from lazyops_scheduler.kernels.llvm.loop_order import TILE_BYTES, Stream, plan_loops
from lazyops_scheduler.kernels.llvm.nest import Scratch, can_merge, compile_nest
from lazyops_scheduler.kernels.reducers import plain
from lazyops_scheduler.kernels.reducers.kinds import INDEXED
from lazyops_scheduler.program import Block, DType, Program, State

_Shape = tuple[int, ...]
_Layout = tuple[_Shape, _Shape, DType]  # shape, strides, dtype

_PACKED_BYTES = 2**18  # for all the inputs of a call that are copied, whole or by tiles, to make them contiguous
_PACKED_REUSE = 8
_ALIGNMENT = 64
_LARGE_STATE = 2**14


class _Launch(NamedTuple):
    code: MachineCode
    table: bytes
    state_shape: _Shape
    packed: Sequence[int]  # the inputs to copy first
    tiles: int
    merges: bool  # whether the code can merge its states into earlier ones

    def run(self, addresses: bytes, scalars: bytes) -> None:
        status = self.code.run(self.table, addresses, scalars)
        if status == POWER_IS_NEGATIVE:
            raise ValueError(NEGATIVE_POWER)
        if status == TIME_OVERFLOWS:
            raise OverflowError(
                "Overflow in adding, subtracting or converting times: the result is outside its unit's range"
            )


class CompiledKernel:
    """A kernel for a segment whose inputs and scalars are numbered in order, and whose every op compiles."""

    def __init__(self, program: Program) -> None:
        self._inputs = leaf_dtypes(program, "input")
        self._outputs = [program.instructions[value].dtype for value in program.outputs]
        self._scalar_bytes = sum(dtype.itemsize for dtype in leaf_dtypes(program, "scalar"))
        self._reductions = [(kind, program.instructions[value].dtype) for kind, value in program.reductions]
        self._parts = [plain.part_dtypes(kind, dtype) for kind, dtype in self._reductions]
        self._scratch = Scratch(program)
        self._addresses = struct.Struct(f"{len(self._inputs) + len(self._outputs) + sum(map(len, self._parts)) + 2}P")
        self._code = code_cache(functools.partial(compile_nest, program), size=16)
        self._launch = functools.lru_cache(maxsize=256)(self._plan)
        self.scratch_bytes = self._scratch.nbytes + _PACKED_BYTES + 2**14

    def __call__(
        self,
        shape: _Shape,
        inputs: Sequence[Block],
        scalars: Sequence[Block],
        outputs: Sequence[Block],
        axes: _Shape = (),
        totals: Sequence[Block | None] = (),
    ) -> list[State]:
        arrays = [*inputs, *outputs]
        launch = self._launch(shape, axes, *[(array.shape, array.strides, array.dtype) for array in arrays])
        constants = b"".join([scalar.tobytes() for scalar in scalars])
        if len(constants) != self._scalar_bytes:
            raise TypeError("kernel: the scalars do not have the dtypes that the program gives them")
        if not all(output.flags.writeable for output in outputs):
            raise ValueError("kernel: an output is read-only")
        for slot in launch.packed:
            arrays[slot] = np.ascontiguousarray(arrays[slot])
        addresses = [array.ctypes.data for array in arrays]
        if not self._reductions:
            tiles = np.empty(launch.tiles * TILE_BYTES + _ALIGNMENT, np.uint8) if launch.tiles else None
            launch.run(self._addresses.pack(*addresses, 0 if tiles is None else _aligned(tiles), 0), constants)
            return []
        earlier = self._fitting(totals, launch.state_shape) if launch.merges else []
        states = earlier or _new_states(launch.state_shape, self._parts)
        scratch = np.empty(self._scratch.nbytes + _ALIGNMENT, np.uint8)
        addresses += [part.ctypes.data for parts in states for part in parts]
        addresses.append(_aligned(scratch))
        launch.run(self._addresses.pack(*addresses, bool(earlier)), constants)
        return [plain.from_parts(*pair, parts) for pair, parts in zip(self._reductions, states, strict=True)]

    def _fitting(self, totals: Sequence[Block | None], shape: _Shape) -> list[list[Block]]:
        """Return the totals as states, if there is one for every reduction and each is laid out as a new one is."""
        fitting = [
            [total]
            for total, parts in zip(totals, self._parts, strict=False)
            if total is not None and (total.shape, (total.dtype,)) == (shape, parts) and total.flags.carray
        ]
        return fitting if len(fitting) == len(self._parts) else []

    def _plan(self, shape: _Shape, axes: _Shape, *layouts: _Layout) -> _Launch:
        inputs, outputs = list(layouts[: len(self._inputs)]), layouts[len(self._inputs) :]
        self._check(shape, inputs, outputs)
        axes = axes if self._reductions else ()
        packed = _worth_packing(shape, inputs)
        for slot in packed:
            inputs[slot] = _contiguous(inputs[slot][0], inputs[slot][2])
        state_shape = tuple(1 if axis in axes else length for axis, length in enumerate(shape))
        streams = [
            *(_stream(layout, "input") for layout in inputs),
            *(_stream(layout, "output") for layout in outputs),
            *(_stream(_contiguous(state_shape, dtype), "state") for parts in self._parts for dtype in parts),
        ]
        ordered = any(kind in INDEXED for kind, _ in self._reductions)
        room = _PACKED_BYTES - sum(math.prod(inputs[slot][0]) * inputs[slot][2].itemsize for slot in packed)
        most_tiles = 0 if self._reductions else room // TILE_BYTES
        variant, table = plan_loops(shape, axes, streams, ordered, self._scratch.strip, most_tiles)
        tiles, merges = variant.accesses.count("tiled"), can_merge(variant, self._scratch.folds)
        return _Launch(self._code(variant), table, state_shape, packed, tiles, merges)

    def _check(self, shape: _Shape, inputs: Sequence[_Layout], outputs: Sequence[_Layout]) -> None:
        """Machine code would run off the end of an array that is not as the program says."""
        require_dtypes([dtype for _, _, dtype in (*inputs, *outputs)], self._inputs + self._outputs)
        for own, _, _ in inputs:
            if len(own) != len(shape) or any(length not in (1, full) for length, full in zip(own, shape, strict=True)):
                raise ValueError(f"kernel: an input of shape {own} does not broadcast to the block's {shape}")
        if 0 in shape or any(own != shape for own, _, _ in outputs):
            raise ValueError(f"kernel: the block's shape {shape} is empty, or is not that of every output")


def require_dtypes(given: list[DType], expected: list[DType]) -> None:
    if given != expected:
        raise TypeError(f"kernel: the arrays have dtypes {given}, and the program needs {expected}")


def _aligned(memory: Block) -> int:
    return int(memory.ctypes.data + _ALIGNMENT) & -_ALIGNMENT


def _new_states(shape: _Shape, parts: Sequence[Sequence[DType]]) -> list[list[Block]]:
    """Allocate large states together: one block gets huge pages, and malloc keeps it for the next call."""
    count = math.prod(shape)
    if count < _LARGE_STATE:
        return [[np.empty(shape, dtype) for dtype in dtypes] for dtypes in parts]
    sizes = [(count * dtype.itemsize | _ALIGNMENT - 1) + 1 for dtypes in parts for dtype in dtypes]
    memory, starts = np.empty(sum(sizes), np.uint8), itertools.accumulate(sizes, initial=0)
    return [[np.ndarray(shape, dtype, memory.data, next(starts)) for dtype in dtypes] for dtypes in parts]


def _worth_packing(shape: _Shape, inputs: Sequence[_Layout]) -> list[int]:
    """Choose the small, strided inputs that broadcasting makes the loops read many times."""
    chosen, room = [], _PACKED_BYTES
    for slot, layout in enumerate(inputs):
        own, _, dtype = layout
        size, strides = math.prod(own), _stream(layout, "input").strides
        is_strided = any(strides) and dtype.itemsize not in strides
        if is_strided and size * _PACKED_REUSE <= math.prod(shape) and size * dtype.itemsize <= room:
            chosen.append(slot)
            room -= size * dtype.itemsize
    return chosen


def _contiguous(shape: _Shape, dtype: DType) -> _Layout:
    return shape, tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))), dtype


def _stream(layout: _Layout, role: Literal["input", "output", "state"]) -> Stream:
    shape, strides, dtype = layout
    moving = tuple(stride if length > 1 else 0 for length, stride in zip(shape, strides, strict=True))
    return Stream(moving, dtype.itemsize, role)
