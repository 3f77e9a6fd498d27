"""Running a program on a GPU: one launch over the whole block, or one for each segment of a very long program."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from lazyops_scheduler.devices import Gpu
from lazyops_scheduler.devices.gpu_batch import BatchRegion
from lazyops_scheduler.geometry.grids import Extents
from lazyops_scheduler.kernels.array_api.elementwise import NEGATIVE_POWER
from lazyops_scheduler.kernels.cuda import launch
from lazyops_scheduler.kernels.cuda.source import THREADS, Variant, can_fault, function_source, prelude
from lazyops_scheduler.kernels.interpreter.actions import RunSegment
from lazyops_scheduler.kernels.interpreter.registers import allocate
from lazyops_scheduler.kernels.reducers.kinds import INDEXED, plain_reducer
from lazyops_scheduler.program import Block, Program, State

Operand = Block | BatchRegion
_SLOT_WORDS = 4
"""The size of `Slot` in `threads.cuh`, which has room for any state."""


class CudaKernel:
    """A program's launches. Source is compiled on the first call with each `Variant`."""

    def __init__(self, program: Program, device: Gpu) -> None:
        self._device = device
        self._plan = allocate(program, "cuda", lambda segment: _Segment(segment, device))
        self.bytes_per_element = sum(dtype.itemsize for dtype in self._plan.scratch)
        self.scratch_bytes = len(program.reductions) * launch.MOST_PARTIALS * _SLOT_WORDS * 8

    def __call__(
        self,
        shape: Extents,
        inputs: Sequence[Block],
        scalars: Sequence[Block],
        outputs: Sequence[Block],
        axes: tuple[int, ...] = (),
    ) -> list[State]:
        plan = self._plan
        registers = {register: inputs[slot] for register, slot in plan.inputs.items()}
        registers.update(zip(plan.outputs, outputs, strict=True))
        registers.update({-1 - at: self._device.empty(shape, dtype) for at, dtype in enumerate(plan.scratch)})
        states: dict[int, State] = {}
        for call in cast("Sequence[RunSegment]", plan.actions):
            made = call.kernel(
                shape,
                [registers[register] for register in call.operands],
                [scalars[slot] for slot in call.scalar_slots],
                [registers[target.register] for target in call.targets],
                axes,
            )
            states.update(zip(call.positions, made, strict=True))
        return [states[position] for position in range(len(states))]


class _Segment:
    """One CUDA function, for a program whose inputs and scalars are numbered in order."""

    scratch_bytes = 0

    def __init__(self, program: Program, device: Gpu) -> None:
        self._device = device
        self._parts = [plain_reducer(kind, program.instructions[at].dtype).parts for kind, at in program.reductions]
        self._indexed = any(kind in INDEXED for kind, _ in program.reductions)
        self._can_fault = any(map(can_fault, program.instructions))
        self._source = functools.lru_cache(maxsize=16)(lambda variant: prelude() + function_source(program, variant))

    def __call__(
        self,
        shape: Extents,
        inputs: Sequence[Operand],
        scalars: Sequence[Block],
        outputs: Sequence[Operand],
        axes: tuple[int, ...] = (),
        totals: Sequence[Block | None] = (),
    ) -> list[State]:
        device, arrays = self._device, [*inputs, *outputs]
        axes = axes if self._parts else ()
        state_shape = tuple(1 if axis in axes else length for axis, length in enumerate(shape))
        states = [tuple(device.empty(state_shape, dtype) for dtype in dtypes) for dtypes in self._parts]
        places, strides = zip(*map(self._located, arrays), strict=True) if arrays else ((), ())
        if states:
            strides += (tuple(math.prod(state_shape[at + 1 :]) * (at not in axes) for at in range(len(shape))),)
        every = [launch.Axis(length, tuple(own[at] for own in strides)) for at, length in enumerate(shape)]
        kept = launch.loop_axes([axis for at, axis in enumerate(every) if at not in axes])
        reduced = launch.loop_axes([axis for at, axis in enumerate(every) if at in axes], self._indexed)

        words = [axis.length for axis in (*kept, *reduced)]
        for stream, place in enumerate(places):
            words += [*place, *(axis.strides[stream] for axis in (*kept, *reduced))]
        if states:
            words += [axis.strides[-1] for axis in kept]
            words += [device.span(part).address for state in states for part in state]
        constants = b"".join(scalar.tobytes().ljust(8, b"\0") for scalar in scalars)
        words += np.frombuffer(constants, np.int64).tolist()

        batched = tuple(isinstance(array, BatchRegion) for array in arrays)
        source = self._source(Variant(len(kept), len(reduced), batched))
        fault = device.upload(np.zeros((), bool)) if self._can_fault else None
        words.insert(0, 0 if fault is None else device.span(fault).address)
        if states:
            self._reduce(source, launch.share(kept, reduced), words)
        else:
            size = math.prod(shape)
            controls = [size, 1, 1, 1, 1, 0, 0]  # Every position is kept, and has one thread. See `source.CONTROLS`.
            device.launch(source, launch.map_blocks(size), THREADS, np.array([*controls, *words], np.int64))
        if fault is not None and bool(fault):
            raise ValueError(NEGATIVE_POWER)
        return states

    def _located(self, array: Operand) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the words that give an array's place, and its strides."""
        if isinstance(array, BatchRegion):
            table = self._device.span(array.table).address
            return (table, array.arrays, array.positions.start), (array.positions.step,)
        return (self._device.span(array).address,), launch.strides_of(self._device, array)

    def _reduce(self, source: str, first: launch.Sharing, words: Sequence[int]) -> None:
        device, launches, address = self._device, [first], 0
        if first.splits > 1:
            partials = device.empty((first.splits * first.kept * len(self._parts), _SLOT_WORDS), np.dtype(np.int64))
            address = device.span(partials).address
            launches.append(launch.merging(first.kept, first.splits))
        for merging, sharing in enumerate(launches):
            device.launch(source, sharing.blocks, THREADS, np.array([*sharing, merging, address, *words], np.int64))
