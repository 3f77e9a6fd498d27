"""Compiled products of very small matrices, for each of which a call of BLAS would take longer than the arithmetic."""

from __future__ import annotations

from lazyops_scheduler.kernels.llvm import registers
from lazyops_scheduler.kernels.llvm.builder import Cell, Value, stored_element
from lazyops_scheduler.kernels.llvm.jit import MachineCode, code_cache
from lazyops_scheduler.kernels.llvm.routines import Routine, run
from lazyops_scheduler.program import Block, DType

_LONGEST_SIDE = 8


def compiles(inner: int, columns: int, dtype: DType) -> bool:
    """Return whether there is machine code for a product whose right factor has so many rows and columns."""
    return max(inner, columns) <= _LONGEST_SIDE and registers.holds(dtype) and dtype.kind in "iuf"


def multiply(left: Block, right: Block, out: Block) -> None:
    """Put the products of two stacks of matrices into a third. Each has three axes."""
    count, rows, inner = left.shape
    is_packed = [array.strides[2] == array.itemsize for array in (right, out)]
    code = _compiled(inner, right.shape[2], left.dtype, *is_packed)
    run(code, (count, rows, *left.strides, *right.strides, *out.strides), (left, right, out))


@code_cache
def _compiled(inner: int, columns: int, dtype: DType, right_is_packed: bool, out_is_packed: bool) -> MachineCode:
    """Hold the right factor in registers, a vector for each row, and pass the rows of the left one by it."""
    routine, element = Routine(11, 3), stored_element(dtype)
    (count, rows), strides = routine.numbers[:2], [routine.numbers[first : first + 3] for first in (2, 5, 8)]

    def along(pointer: Value, stride: Value, length: int) -> list[Value]:
        return [routine.offset(pointer, routine.binary("mul", stride, place)) for place in range(length)]

    def row_of_right(pointer: Value) -> Value:
        if right_is_packed:
            return routine.load(Cell(pointer, element, columns))
        return routine.vector([routine.load(Cell(each, element)) for each in along(pointer, strides[1][2], columns)])

    with routine.loop(count) as matrix:
        left, right, out = (
            routine.stepped(at, matrix, own[0]) for at, own in zip(routine.arrays, strides, strict=True)
        )
        held = [registers.Register(routine, row_of_right(at), dtype) for at in along(right, strides[1][1], inner)]
        with routine.loop(rows) as row:
            weights = along(routine.stepped(left, row, strides[0][1]), strides[0][2], inner)
            terms = [
                registers.Register(routine, routine.splat(routine.load(Cell(weight, element)), columns), dtype) * vector
                for weight, vector in zip(weights, held, strict=True)
            ]
            total, target = sum(terms[1:], terms[0]).value, routine.stepped(out, row, strides[2][1])
            if out_is_packed:
                routine.store(Cell(target, element, columns), total)
            else:
                for column, place in enumerate(along(target, strides[2][2], columns)):
                    routine.store(Cell(place, element), routine.lane(total, column))
    return routine.compiled()
