"""Compiled running sums, products and extremes, and the filling of gaps."""

from __future__ import annotations

import numpy as np

from lazyops_scheduler.kernels.llvm import registers
from lazyops_scheduler.kernels.llvm.builder import Value, stored_element
from lazyops_scheduler.kernels.llvm.jit import MachineCode, code_cache
from lazyops_scheduler.kernels.llvm.registers import Register
from lazyops_scheduler.kernels.llvm.routines import Routine, run
from lazyops_scheduler.program import Block, DType

_NEUTRAL = {"sum": -0.0, "prod": 1, "last": np.nan}
"""The other folds start from their first element."""


def compiles(kind: str, dtype: DType) -> bool:
    """Return whether there is machine code for a running fold of a dtype."""
    return registers.holds(dtype) and dtype.kind in ("f" if kind == "last" else "iuf")


def scan(kind: str, data: Block, carry: Block | None, carried: DType, out: Block) -> None:
    """Put the running fold along the middle of three axes into `out`. It goes on from the `carry`, if there is one."""
    running = np.empty((data.shape[0], 1, data.shape[2]), carried)
    running[...] = _NEUTRAL.get(kind, data[:, :1]) if carry is None else carry.reshape(running.shape)
    code = _compiled(kind, data.dtype, carried, data.shape[2] == 1)
    run(code, (*data.shape, *data.strides, *out.strides), (data, out, running))


def _combined(on: registers.OnRegisters, kind: str, before: Register, x: Register) -> Register:
    if kind == "sum":
        return before + x
    if kind == "prod":
        return before * x
    if kind == "last":
        return on.where(x == x, x, before)
    extreme = on.where(before < x if kind == "max" else x < before, x, before)
    return on.where(x != x, x, extreme)


@code_cache
def _compiled(kind: str, dtype: DType, carried: DType, by_line: bool) -> MachineCode:
    routine = Routine(9, 3)
    (outer, length, inner), strides = routine.numbers[:3], (routine.numbers[3:6], routine.numbers[6:])
    on, element = registers.OnRegisters(routine), stored_element(carried)

    def moved(pointers: list[Value], axis: int, count: Value) -> list[Value]:
        return [routine.stepped(pointer, count, own[axis]) for pointer, own in zip(pointers, strides, strict=True)]

    def step(pointers: list[Value], before: Register) -> Register:
        x = on.cast(on.load(pointers[0], dtype), carried)
        after = _combined(on, kind, before, x)
        on.store(pointers[1], on.cast(after, dtype))
        return after

    with routine.loop(outer) as plane:
        planes = moved(routine.arrays[:2], 0, plane)
        states = routine.offset(routine.arrays[2], routine.binary("mul", plane, inner), element)
        held = routine.variable(on.load(states, carried).value)
        with routine.loop(length) as row:
            rows = moved(planes, 1, row)
            if by_line:
                routine.store(held, step(rows, Register(routine, routine.load(held), carried)).value)
            else:
                with routine.loop(inner) as column:
                    state = routine.offset(states, column, element)
                    on.store(state, step(moved(rows, 2, column), on.load(state, carried)))
    return routine.compiled()
