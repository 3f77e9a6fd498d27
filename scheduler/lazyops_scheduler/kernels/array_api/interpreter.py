"""A program as one call of the chunk library for each op."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lazyops_scheduler.devices import Device
from lazyops_scheduler.geometry.grids import Extents
from lazyops_scheduler.kernels import segments
from lazyops_scheduler.kernels.array_api.elementwise import apply, convert
from lazyops_scheduler.kernels.array_api.partials import reduce_block
from lazyops_scheduler.program import LEAVES, Block, Program, State

_TEMPORARIES = 6
"""Arrays as large as an operand that one op, or the first merge of one reduction, may make."""


class PortableKernel:
    """The reference for a device's compiled kernels. It drops each value after its last use."""

    scratch_bytes = 0

    def __init__(self, program: Program, device: Device) -> None:
        self._program, self._device = program, device
        self._work = [segment.work[0] for segment in segments.cut(program, "interpreter")]
        last_read = {value: time for time, work in enumerate(self._work) for value in segments.reads(program, work)}
        self._dead: list[list[int]] = [[] for _ in self._work]
        for value, time in last_read.items():
            if value not in program.outputs and program.instructions[value].op not in LEAVES:
                self._dead[time].append(value)
        live = most = 0
        for work, dead in zip(self._work, self._dead, strict=True):
            if work.reduction is None:
                live += 1
            most = max(most, live)
            live -= len(dead)
        state_part_bytes = 8 if program.reductions else 0
        widest = max([state_part_bytes, *(dtype.itemsize for _, _, dtype in program.instructions)])
        self.bytes_per_element = (most + _TEMPORARIES) * widest

    @np.errstate(all="ignore")
    def __call__(
        self,
        shape: Extents,
        inputs: Sequence[Block],
        scalars: Sequence[Block],
        outputs: Sequence[Block],
        axes: tuple[int, ...] = (),
    ) -> list[State]:
        program, device = self._program, self._device
        values = {
            value: inputs[args[0]] if op == "input" else device.upload(scalars[args[0]])
            for value, (op, args, _) in enumerate(program.instructions)
            if op in LEAVES
        }
        states: dict[int, State] = {}
        for (value, position), dead in zip(self._work, self._dead, strict=True):
            op, args, dtype = program.instructions[value]
            if position is not None:
                whole = device.xp.broadcast_to(values[value], shape)
                states[position] = reduce_block(device, program.reductions[position].kind, whole, axes)
            elif op == "astype":
                values[value] = convert(device, values[args[0]], dtype)
            else:
                values[value] = device.cast(apply(device, op, *(values[operand] for operand in args)), dtype)
            for used in dead:
                del values[used]
        for value, output in zip(program.outputs, outputs, strict=True):
            output[...] = values[value]
        return [states[position] for position in range(len(states))]
