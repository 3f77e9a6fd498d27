"""The body of the loop: a segment's instructions, on vectors."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from lazyops_scheduler.kernels.interpreter.elementwise import INEXACT
from lazyops_scheduler.kernels.llvm import jit, memory, operations
from lazyops_scheduler.kernels.llvm.builder import Builder, Cell, Value, constant, stored_element
from lazyops_scheduler.kernels.llvm.folds import LaneFold
from lazyops_scheduler.kernels.llvm.loop_order import INTERLEAVED, Access, Variant, has_gaps
from lazyops_scheduler.kernels.llvm.memory import Row, Span, Tail
from lazyops_scheduler.program import LEAVES, DType, Program

POWER_IS_NEGATIVE, TIME_OVERFLOWS = 1, 2
"""The statuses of a kernel that fails."""
MOST_LANES = 128
_REGISTERS = 16
_SUM_LANES = 4
_HELD_SCALARS = 8  # with more, loading each where it is used beats spilling them all
_FEW_INEXACT = 2  # with the 32 registers of AVX-512, more of them overlap each other
_LONG_CHAIN = 24  # ops; the CPU overlaps the iterations of a shorter body by itself

Reducer = Callable[[int, Value, Span], None]
"""Emits the update of the reduction at a position with a vector of values."""


class Body:
    """Emits a segment along one row: several registers at a time, and then one masked register at a time."""

    def __init__(
        self, ir: Builder, program: Program, variant: Variant, folds: Sequence[LaneFold], scalars: Value
    ) -> None:
        self._ir = ir
        self._program = program
        self._scalars = scalars
        self.input_dtypes = leaf_dtypes(program, "input")
        sizes = [dtype.itemsize for dtype in leaf_dtypes(program, "scalar")]
        self._scalar_offsets = [0, *itertools.accumulate(sizes)]
        self._varying = _varying_values(program, variant.accesses)
        # Only transcendentals repay 512 bits. Other work waits for memory, and its tails would be twice as long.
        self._inexact = any(program.instructions[value].op in INEXACT for value in self._varying)
        bits = min(jit.host().vector_bits, 512 if self._inexact else 256)
        self._widened = _widened_for_sums(program, self._varying) if variant.reduces_lanes else set()
        held = [
            dtype.itemsize for value, (_, _, dtype) in enumerate(program.instructions) if value not in self._widened
        ]
        # Bytes go no further than 16 lanes, since their tails are loaded one by one.
        self._widest = max(2, *held)
        self.narrow = bits // 8 // self._widest
        self.wide = self.narrow * (1 if variant.short_rows else self._unrolling(variant.accesses, folds, bits))

    @property
    def can_stop_early(self) -> bool:
        """Whether one element can decide every result, and no other can raise."""
        program = self._program
        can_fail = any(
            op == "unless_overflow" or (op, dtype.kind) == ("pow", "i") for op, _, dtype in program.instructions
        )
        return not (program.outputs or can_fail) and all(kind in ("any", "all") for kind, _ in program.reductions)

    def has_subtotals(self, position: int) -> bool:
        """Say whether a sum is given a few subtotals of each span, from which a tail's missing lanes are left out."""
        return self._program.reductions[position].value in self._widened

    def state_lanes(self, position: int, lanes: int) -> int:
        """Return the lanes of the values that a reduction is given for spans of so many."""
        return min(self.narrow, _SUM_LANES) if self.has_subtotals(position) else lanes

    def sweep(
        self,
        rows: Sequence[Row],
        start: Value,
        stop: Value,
        reduce: Reducer,
        after: Callable[[Span], None],
    ) -> None:
        """Compute, store and reduce along a stretch of a row, calling `after` at the end of each iteration."""
        invariants = self._invariants(rows)
        streams = [row for row in rows if row.access == "unit" or row.access in INTERLEAVED]
        prefetchers = [memory.prefetcher(self._ir, row, start, stop) for row in streams]
        for span in self.spans(start, stop):
            if span.tail is None:
                for prefetch in prefetchers:
                    prefetch(span)
            self._iterate(rows, span, invariants, reduce)
            after(span)

    def spans(self, start: Value, stop: Value) -> Iterator[Span]:
        """Open the wide loop and then the tail's, giving the span of each while its body is written."""
        ir = self._ir
        split = ir.binary("sub", stop, ir.binary("and", ir.binary("sub", stop, start), self.wide - 1))
        with ir.loop(split, start, self.wide) as position:
            yield Span(position, self.wide)
        with ir.loop(stop, split, self.narrow) as position:
            left = ir.binary("sub", stop, position)
            lanes = ir.ramp(constant(0, "i32"), self.narrow)
            mask = ir.compare("slt", lanes, ir.splat(ir.convert("trunc", left, "i32"), self.narrow))
            yield Span(position, self.narrow, Tail(left, mask))

    def _invariants(self, rows: Sequence[Row]) -> dict[int, Value]:
        """Compute, once for the row, the values that do not change along it."""
        known: dict[int, Value] = {}

        def get(value: int) -> Value:
            return known.get(value) or self._uniform_leaf(value, rows)

        holds_scalars = len(self._scalar_offsets) - 1 <= _HELD_SCALARS
        for value, (op, _, _) in enumerate(self._program.instructions):
            if value not in self._varying and (op != "scalar" or holds_scalars):
                known[value] = get(value) if op in LEAVES else self._apply(value, get, tail=None)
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
            if value in self._widened:
                known[value] = self._subtotals(value, get(instruction.args[0]), span.tail)
            elif value in self._varying and instruction.op not in LEAVES:
                known[value] = self._apply(value, get, span.tail)
            if row := outputs.get(value):
                memory.store(ir, row, span, ir.convert("zext", get(value), row.element))
            for position, reduction in enumerate(program.reductions):
                if reduction.value == value:
                    reduce(position, get(value), span)

    def _subtotals(self, value: int, x: Value, tail: Tail | None) -> Value:
        """Add up short integers across lanes, widening them no sooner than they could overflow."""
        ir, (_, (operand,), dtype) = self._ir, self._program.instructions[value]
        source = self._program.instructions[operand].dtype
        x = x if tail is None else ir.select(tail.mask, x, constant(0, x.element, x.lanes))
        lanes = min(self.narrow, _SUM_LANES)
        for size, kept in ((max(2 * source.itemsize, self._widest), self.narrow), (4, lanes)):
            wider = np.dtype(f"i{size}")
            x, source = operations.cast(ir, x, source, wider), wider
            while x.lanes > kept:
                x = ir.binary("add", *ir.halves(x))
        return operations.cast(ir, x, source, dtype)

    def _apply(self, value: int, get: Callable[[int], Value], tail: Tail | None) -> Value:
        op, args, dtype = self._program.instructions[value]
        dtypes = [self._program.instructions[arg].dtype for arg in args]
        ir, operands = self._ir, [get(arg) for arg in args]

        def fail_if(mask: Value, status: int) -> None:
            ir.fail_if(ir.any(mask if tail is None else ir.binary("and", mask, tail.mask)), status)

        if op == "unless_overflow":
            fail_if(operands[1], TIME_OVERFLOWS)
            return operands[0]
        if op == "pow" and dtype.kind == "i":
            fail_if(ir.compare("slt", operands[1], 0), POWER_IS_NEGATIVE)
        return operations.apply(ir, op, operands, dtypes, dtype)

    def _uniform_leaf(self, value: int, rows: Sequence[Row]) -> Value:
        ir = self._ir
        op, (slot,), dtype = self._program.instructions[value]
        pointer = rows[slot].start if op == "input" else ir.offset(self._scalars, self._scalar_offsets[slot])
        return self._from_memory(ir.splat(ir.load(Cell(pointer, stored_element(dtype))), self.narrow), dtype)

    def _from_memory(self, vector: Value, dtype: DType) -> Value:
        return self._ir.compare("ne", vector, 0) if dtype.kind == "b" else vector

    def _unrolling(self, accesses: Sequence[Access], folds: Sequence[LaneFold], bits: int) -> int:
        """Choose how many registers of each value are in flight: enough to hide latency, few enough not to spill."""
        instructions = self._program.instructions
        ops = [value for value in sorted(self._varying) if instructions[value].op not in LEAVES]
        last_use = {arg: value for value in ops for arg in instructions[value].args if arg in self._varying}
        live = max((sum(arg <= value < end for arg, end in last_use.items()) for value in ops), default=0)
        state_bits = sum(8 * self.state_lanes(at, self.narrow) * fold.reducer.itemsize for at, fold in enumerate(folds))
        pressure = max(live, 1) + state_bits // bits
        if self._inexact:
            # Each is a long chain of dependent steps. Overlapping four gains more than the spills cost.
            return 2 if bits == 512 and sum(instructions[value].op in INEXACT for value in ops) > _FEW_INEXACT else 4
        if len(ops) >= _LONG_CHAIN and pressure <= 2:
            return 8
        is_strided = any(map(has_gaps, accesses[: len(self.input_dtypes) + len(self._program.outputs)]))
        return 2 if is_strided or 4 * pressure > _REGISTERS else 4


def _varying_values(program: Program, accesses: Sequence[Access]) -> set[int]:
    """Return the values that change along the vector axis."""
    varying: set[int] = set()
    for value, (op, args, _) in enumerate(program.instructions):
        is_stream = op == "input" and accesses[args[0]] != "broadcast"
        if is_stream or (op not in LEAVES and varying.intersection(args)):
            varying.add(value)
    return varying


def _widened_for_sums(program: Program, varying: set[int]) -> set[int]:
    """Return the casts of short integers that are only summed, if they alone would make vectors short.

    Their subtotals are exact in any order, even as float32.
    """
    instructions = program.instructions
    used = {arg for op, args, _ in instructions if op not in LEAVES for arg in args}
    used.update(program.outputs, (value for kind, value in program.reductions if kind != "sum"))
    casts = {
        value
        for value, (op, args, dtype) in enumerate(instructions)
        if op == "astype"
        and value in varying - used
        and dtype.itemsize >= 4
        and instructions[args[0]].dtype.itemsize <= 2
    }
    return casts if all(each.dtype.itemsize <= 4 for at, each in enumerate(instructions) if at not in casts) else set()


def leaf_dtypes(program: Program, op: str) -> list[DType]:
    """Return the dtypes of a segment's inputs or of its scalars, whose slots are numbered in order."""
    return [instruction.dtype for instruction in program.instructions if instruction.op == op]
