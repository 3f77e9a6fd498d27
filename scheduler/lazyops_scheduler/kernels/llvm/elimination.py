"""Compiled Gaussian elimination for stacks of very small matrices, on which LAPACK's time is all overhead.

A matrix is held in registers, in double precision, and its rows are swapped to LAPACK's pivots without a branch.
"""

from __future__ import annotations

import numpy as np

from lazyops_scheduler.kernels.llvm.builder import Cell, Value, stored_element
from lazyops_scheduler.kernels.llvm.jit import MachineCode, code_cache
from lazyops_scheduler.kernels.llvm.routines import Routine, run
from lazyops_scheduler.program import Block, DType

_LONGEST_SIDE = 6
_LANES = 4
"""Matrices that are worked on at once."""


def compiles(*stacks: Block) -> bool:
    """Return whether there is machine code for some stacks of matrices."""
    return all(
        x.size and max(x.shape[-2:]) <= _LONGEST_SIDE and x.dtype.isnative and x.dtype.char in "fd" for x in stacks
    )


def solve(a: Block, b: Block, out: Block | None) -> Block | None:
    """Return the solutions of stacks of equal length, in `out` if it will do. None if a pivot is zero."""
    solutions = out if out is not None and (out.ndim == 3 or out.flags.c_contiguous) else np.empty(b.shape, b.dtype)
    stacks = [x.reshape(-1, *x.shape[-2:]) for x in (a, b, solutions)]
    code = _compiled(a.shape[-1], b.shape[-1], a.dtype)
    is_singular = run(code, (len(stacks[0]), *(step for x in stacks for step in x.strides)), stacks)
    return None if is_singular else solutions


@code_cache
def _compiled(side: int, columns: int, dtype: DType) -> MachineCode:
    ir, element = Routine(10, 3), stored_element(dtype)
    count = ir.numbers[0]

    def cells(array: int, first: Value, width: int) -> list[list[list[Cell]]]:
        """Return each element's places in some matrices. Past the end of the stack, the last is repeated."""
        step, down, across = ir.numbers[1 + 3 * array : 4 + 3 * array]
        numbers = [
            ir.intrinsic("smin", ir.binary("add", first, lane), ir.binary("sub", count, 1)) for lane in range(_LANES)
        ]
        corners = [ir.stepped(ir.arrays[array], number, step) for number in numbers]
        offsets = [
            [ir.binary("add", ir.binary("mul", down, row), ir.binary("mul", across, column)) for column in range(width)]
            for row in range(side)
        ]
        return [[[Cell(ir.offset(corner, at), element) for corner in corners] for at in row] for row in offsets]

    def less_product(x: Value, factor: Value, y: Value) -> Value:
        return ir.binary("fsub", x, ir.binary("fmul", factor, y))

    with ir.loop(count, step=_LANES) as first:
        rows = [
            [ir.convert("fpext", ir.vector(list(map(ir.load, lanes))), "double") for lanes in left + right]
            for left, right in zip(cells(0, first, side), cells(1, first, columns), strict=True)
        ]
        for k, top in enumerate(rows):
            for other in rows[k + 1 :]:
                swaps = ir.compare("ogt", ir.intrinsic("fabs", other[k]), ir.intrinsic("fabs", top[k]))
                for at in range(k, side + columns):
                    top[at], other[at] = ir.select(swaps, other[at], top[at]), ir.select(swaps, top[at], other[at])
            ir.fail_if(ir.any(ir.compare("oeq", top[k], 0)), 1)
            for other in rows[k + 1 :]:
                factor = ir.binary("fdiv", other[k], top[k])
                other[k + 1 :] = [less_product(x, factor, y) for x, y in zip(other[k + 1 :], top[k + 1 :], strict=True)]
        for k, top in reversed(list(enumerate(rows))):
            top[side:] = [ir.binary("fdiv", x, top[k]) for x in top[side:]]
            for other in rows[:k]:
                other[side:] = [less_product(x, other[k], y) for x, y in zip(other[side:], top[side:], strict=True)]
        for row, places in zip(rows, cells(2, first, columns), strict=True):
            for value, lanes in zip(row[side:], places, strict=True):
                for lane, cell in enumerate(lanes):
                    ir.store(cell, ir.convert("fptrunc", ir.lane(value, lane), element))
    return ir.compiled()
