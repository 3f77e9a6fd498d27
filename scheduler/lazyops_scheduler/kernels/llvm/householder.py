"""A compiled QR factorisation of tall, narrow matrices, over which LAPACK would pass once for each column.

It starts from the R of the first rows, and takes in the others a slab at a time. A slab is held by columns, each of
which is one vector, and is zeroed by one Householder reflection for each column. Q is made by applying those to the
identity, last first. All arithmetic is in double precision.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from lazyops_scheduler.kernels.llvm.builder import Cell, Value, constant, stored_element
from lazyops_scheduler.kernels.llvm.jit import MachineCode, code_cache, host
from lazyops_scheduler.kernels.llvm.routines import Routine, run
from lazyops_scheduler.program import Block, DType

_MOST_COLUMNS = 256
_LEAST_ELEMENTS = 2**14
_NEGLIGIBLE = 1e-140
"""A column of a slab whose norm is under this counts as zero, since its square would lose precision."""


def _slab() -> int:
    """Return the rows in a slab. Two columns of them fit the registers."""
    return 64 if host().vector_bits == 512 else 32


def compiles(stack: Block) -> bool:
    """Return whether there is machine code that beats LAPACK on the matrices of a stack."""
    (rows, columns), dtype = stack.shape[-2:], stack.dtype
    is_tall = rows >= 2 * (columns + _slab()) and rows * columns >= _LEAST_ELEMENTS
    return is_tall and columns <= _MOST_COLUMNS and dtype.isnative and dtype.char in "fd"


def factorise(a: Block, q: Block | None) -> Block | None:
    """Return a matrix's R, and put its Q into `q`. None if its values are too large or too small to be squared."""
    rows, columns = a.shape
    slabs = (rows - columns) // _slab()
    head = rows - slabs * _slab()
    first, r = np.linalg.qr(a[:head].astype(np.float64))
    r = np.ascontiguousarray(r)
    kept = 1 if q is None else slabs
    reflectors, weights = _aligned(kept * columns * _slab()), np.empty(kept * columns)
    run(_reducing(a.dtype), (slabs, columns, *a.strides, q is not None), (a[head:], r, reflectors, weights))
    largest = np.abs(r).max(axis=0)
    if not (np.isfinite(largest).all() and largest.min() * np.finfo(np.float64).eps ** 2 > _NEGLIGIBLE):
        return None
    if q is not None:
        top, slab = np.eye(columns), _aligned(columns * _slab())
        run(_expanding(q.dtype), (slabs, columns, *q.strides, True), (q[head:], top, reflectors, weights, slab))
        q[:head] = first @ top
    return r


def _aligned(count: int) -> Block:
    memory = np.empty(count + 8)
    return memory[-memory.ctypes.data % 64 // 8 :][:count]


class _Pass(Routine):
    """A walk over a matrix's slabs. Its arrays are the matrix, a square, the reflectors and their weights."""

    def __init__(self, arrays: int) -> None:
        super().__init__(5, arrays)
        self.slabs, self.columns, self.down, self.across, self.keeps_reflectors = self.numbers

    def double(self, start: Value, index: Value) -> Cell:
        return self.at(start, index, "double")

    def column(self, slab: Value, index: Value) -> Cell:
        return self.at(slab, self.binary("mul", index, _slab()), "double", _slab())

    def reflectors_of(self, slab: Value) -> tuple[Value, Value]:
        """Return where a slab's reflectors and their weights lie."""
        first = self.binary("mul", self.binary("mul", slab, self.keeps_reflectors), self.columns)
        return self.column(self.arrays[2], first).pointer, self.double(self.arrays[3], first).pointer

    def row_of_square(self, index: Value) -> Value:
        return self.double(self.arrays[1], self.binary("mul", index, self.columns)).pointer

    @contextmanager
    def elements(self, slab: Value, held: Value, dtype: DType) -> Iterator[list[tuple[Cell, Cell]]]:
        """Go through a slab, some rows of a column at a time, giving their places in the matrix and in `held`."""
        corner = self.stepped(self.arrays[0], self.binary("mul", slab, _slab()), self.down)
        with self.loop(constant(_slab()), step=8) as top, self.loop(self.columns) as index:
            start, column = self.stepped(corner, index, self.across), self.column(held, index).pointer
            rows = [self.binary("add", top, further) for further in range(8)]
            yield [
                (Cell(self.stepped(start, row, self.down), stored_element(dtype)), self.double(column, row))
                for row in rows
            ]

    def dot(self, x: Value, y: Value) -> Value:
        total = self.binary("fmul", x, y)
        while (half := total.lanes // 2) > 0:
            total = self.binary("fadd", self.shuffle(total, range(half)), self.shuffle(total, range(half, 2 * half)))
        return self.lane(total, 0)

    def reflect(self, row: Value, slab: Value, first: Value, vector: Value, weight: Value) -> None:
        """Apply I - weight [1; vector] [1; vector]ᵀ to a row of the square over a slab, from one column on."""
        with self.loop(self.columns, first) as index:
            above, below = self.double(row, index), self.column(slab, index)
            top, rest = self.load(above), self.load(below)
            share = self.binary("fmul", self.binary("fadd", top, self.dot(vector, rest)), weight)
            self.store(above, self.binary("fsub", top, share))
            negated = self.splat(self.binary("fmul", share, -1), _slab())
            self.store(below, self.intrinsic("fmuladd", vector, negated, rest))


@code_cache
def _reducing(dtype: DType) -> MachineCode:
    ir = _Pass(4)
    with ir.loop(ir.slabs) as slab:
        held, weights = ir.reflectors_of(slab)
        with ir.elements(slab, held, dtype) as pairs:
            for source, target in pairs:
                ir.store(target, ir.convert("fpext", ir.load(source), "double"))
        with ir.loop(ir.columns) as index:
            row, column = ir.row_of_square(index), ir.load(ir.column(held, index))
            squares, old = ir.dot(column, column), ir.load(ir.double(row, index))
            ir.store(ir.double(weights, index), 0)
            with ir.when(ir.compare("ugt", squares, _NEGLIGIBLE**2)):
                norm = ir.intrinsic("sqrt", ir.intrinsic("fmuladd", old, old, squares))
                signed = ir.intrinsic("copysign", norm, old)
                pivot = ir.binary("fadd", old, signed)
                vector = ir.binary("fmul", column, ir.splat(ir.binary("fdiv", constant(1, "double"), pivot), _slab()))
                weight = ir.binary("fdiv", pivot, signed)
                ir.store(ir.double(row, index), ir.binary("fmul", signed, -1))
                ir.store(ir.column(held, index), vector)
                ir.store(ir.double(weights, index), weight)
                ir.reflect(row, held, ir.binary("add", index, 1), vector, weight)
    return ir.compiled()


@code_cache
def _expanding(dtype: DType) -> MachineCode:
    ir = _Pass(5)
    made = ir.arrays[4]
    with ir.loop(ir.binary("add", ir.slabs, 1), 1) as turn:
        slab = ir.binary("sub", ir.slabs, turn)
        held, weights = ir.reflectors_of(slab)
        with ir.loop(ir.binary("add", ir.columns, 1), 1) as step:
            index = ir.binary("sub", ir.columns, step)
            ir.store(ir.column(made, index), 0)
            vector, weight = ir.load(ir.column(held, index)), ir.load(ir.double(weights, index))
            ir.reflect(ir.row_of_square(index), made, index, vector, weight)
        with ir.elements(slab, made, dtype) as pairs:
            for target, source in pairs:
                ir.store(target, ir.convert("fptrunc", ir.load(source), target.element))
    return ir.compiled()
