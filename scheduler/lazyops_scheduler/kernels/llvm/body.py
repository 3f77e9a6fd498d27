"""The body of the loop: a segment's instructions, on vectors."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from lazyops_scheduler.kernels.elementwise import INEXACT
from lazyops_scheduler.kernels.llvm import memory, operations
from lazyops_scheduler.kernels.llvm.builder import Builder, Cell, Value, stored_element
from lazyops_scheduler.kernels.llvm.folds import Fold
from lazyops_scheduler.kernels.llvm.layout import Access
from lazyops_scheduler.kernels.llvm.memory import Row, Span
from lazyops_scheduler.kernels.segments import LEAVES
from lazyops_scheduler.program import DType, Program

MOST_LANES = 128
_REGISTERS = 16
_HELD_SCALARS = 8  # with more, loading each where it is used beats spilling them all
_LONG_CHAIN = 24  # ops; the CPU overlaps the iterations of a shorter body by itself

Reducer = Callable[[int, Value, Span], None]
"""Emits the update of the reduction at a position with a vector of values."""


class Body:
    """Emits a segment along one row: several registers' worth at a time, and then one masked register at a time."""

    def __init__(
        self,
        ir: Builder,
        program: Program,
        accesses: Sequence[Access],
        folds: Sequence[Fold],
        scalars: Value,
        bits: int,
    ) -> None:
        self._ir = ir
        self._program = program
        self._scalars = scalars
        self.input_dtypes = leaf_dtypes(program, "input")
        sizes = [dtype.itemsize for dtype in leaf_dtypes(program, "scalar")]
        self._scalar_offsets = [0, *itertools.accumulate(sizes)]
        self._varying: set[int] = set()
        for value, (op, args, _) in enumerate(program.instructions):
            if accesses[args[0]] != "broadcast" if op == "input" else op != "scalar" and self._varying & set(args):
                self._varying.add(value)
        # Bytes go no further than 16 lanes, since their tails are loaded one by one.
        self.narrow = bits // 8 // max(2, *(instruction.dtype.itemsize for instruction in program.instructions))
        self.wide = self.narrow * self._unrolling(accesses, folds, bits)

    def sweep(
        self, rows: Sequence[Row], start: Value, stop: Value, reduce: Reducer, after: Callable[[Span], None]
    ) -> None:
        """Compute, store and reduce along a stretch of a row, calling `after` at the end of each iteration."""
        invariants = self._invariants(rows)
        for span in self.spans(start, stop):
            self._iterate(rows, span, invariants, reduce)
            after(span)

    def spans(self, start: Value, stop: Value) -> Iterator[Span]:
        """Open the wide loop and then the tail's, giving the span of each while its body is written."""
        ir = self._ir
        split = ir.binary("sub", stop, ir.binary("and", ir.binary("sub", stop, start), self.wide - 1))
        with ir.loop(split, start, self.wide) as position:
            yield Span(position, self.wide)
        with ir.loop(stop, split, self.narrow) as position:
            left = ir.convert("trunc", ir.binary("sub", stop, position), "i32")
            lanes = ir.ramp(Value("0", "i32"), self.narrow)
            yield Span(position, self.narrow, ir.compare("slt", lanes, ir.splat(left, self.narrow)))

    def _invariants(self, rows: Sequence[Row]) -> dict[int, Value]:
        """Compute, once for the row, the values that do not change along it."""
        known: dict[int, Value] = {}

        def get(value: int) -> Value:
            return known.get(value) or self._uniform_leaf(value, rows)

        holds_scalars = len(self._scalar_offsets) - 1 <= _HELD_SCALARS
        for value, (op, _, _) in enumerate(self._program.instructions):
            if value not in self._varying and (op != "scalar" or holds_scalars):
                known[value] = get(value) if op in LEAVES else self._apply(value, get)
        return known

    def _iterate(self, rows: Sequence[Row], span: Span, invariants: dict[int, Value], reduce: Reducer) -> None:
        ir, program = self._ir, self._program
        known: dict[int, Value] = {}

        def get(value: int) -> Value:
            if value not in self._varying:
                register = invariants.get(value) or self._uniform_leaf(value, rows)
                return ir.shuffle(register, [lane % self.narrow for lane in range(span.lanes)])
            if value not in known:  # an input, loaded no sooner than it is needed
                _, (slot,), dtype = program.instructions[value]
                known[value] = self._from_memory(memory.load(ir, rows[slot], span), dtype)
            return known[value]

        outputs = dict(zip(program.outputs, rows[len(self.input_dtypes) :], strict=True))
        for value, instruction in enumerate(program.instructions):
            if value in self._varying and instruction.op not in LEAVES:
                known[value] = self._apply(value, get)
            if row := outputs.get(value):
                memory.store(ir, row, span, ir.convert("zext", get(value), row.element))
            for position, reduction in enumerate(program.reductions):
                if reduction.value == value:
                    reduce(position, get(value), span)

    def _apply(self, value: int, get: Callable[[int], Value]) -> Value:
        op, args, dtype = self._program.instructions[value]
        dtypes = [self._program.instructions[arg].dtype for arg in args]
        return operations.apply(self._ir, op, [get(arg) for arg in args], dtypes, dtype)

    def _uniform_leaf(self, value: int, rows: Sequence[Row]) -> Value:
        ir = self._ir
        op, (slot,), dtype = self._program.instructions[value]
        pointer = rows[slot].start if op == "input" else ir.offset(self._scalars, self._scalar_offsets[slot])
        return self._from_memory(ir.splat(ir.load(Cell(pointer, stored_element(dtype))), self.narrow), dtype)

    def _from_memory(self, vector: Value, dtype: DType) -> Value:
        return self._ir.compare("ne", vector, 0) if dtype.kind == "b" else vector

    def _unrolling(self, accesses: Sequence[Access], folds: Sequence[Fold], bits: int) -> int:
        """Choose how many registers of each value are in flight: enough to hide latency, few enough not to spill."""
        instructions = self._program.instructions
        ops = [value for value in sorted(self._varying) if instructions[value].op not in LEAVES]
        last_use = {arg: value for value in ops for arg in instructions[value].args if arg in self._varying}
        live = max((sum(arg <= value < end for arg, end in last_use.items()) for value in ops), default=0)
        state_bits = sum(8 * self.narrow * part.itemsize for fold in folds for part in fold.part_dtypes)
        pressure = max(live, 1) + state_bits // bits
        if any(instructions[value].op in INEXACT for value in ops):
            return 2
        if len(ops) >= _LONG_CHAIN and pressure <= 2:
            return 8
        return 4 if 4 * pressure <= _REGISTERS and "strided" not in accesses[: len(accesses) - _parts(folds)] else 2


def _parts(folds: Sequence[Fold]) -> int:
    return sum(len(fold.part_dtypes) for fold in folds)


def leaf_dtypes(program: Program, op: str) -> list[DType]:
    """Return the dtypes of a segment's inputs or of its scalars, whose slots are numbered in order."""
    return [instruction.dtype for instruction in program.instructions if instruction.op == op]
