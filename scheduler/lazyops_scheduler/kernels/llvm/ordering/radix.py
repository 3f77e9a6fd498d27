"""Finding a few ranks of each line without sorting it.

The range of a line's keys is cut into equal buckets. Counting tells which one holds the rank, and its keys are taken
out to be cut in turn. Each round shortens the range by some bits, so no order of values makes it slow.
"""

from __future__ import annotations

import numpy as np

from lazyops_scheduler.kernels.llvm.builder import Cell, Value, constant
from lazyops_scheduler.kernels.llvm.jit import MachineCode, code_cache
from lazyops_scheduler.kernels.llvm.ordering import keys
from lazyops_scheduler.kernels.llvm.ordering.compaction import count_true, each_true
from lazyops_scheduler.kernels.llvm.ordering.keys import WIDE, integer
from lazyops_scheduler.kernels.llvm.routines import Routine, lanes_of, run
from lazyops_scheduler.program import Block, DType

_FEWEST_BITS, _MOST_BITS = 3, 11
_LEAST_PER_RANK = 64
"""A shorter line is as quickly sorted."""
_MOST_RANKS = 4
_UNROLLED, _MASK_LANES = 8, 32


def suits(lines: Block, ranks: int) -> bool:
    """Return whether so many ranks of each line are best found here."""
    is_long = ranks * _LEAST_PER_RANK <= lines.shape[-1] < 2**31
    return bool(lines.size) and keys.compiles(lines.dtype) and ranks <= _MOST_RANKS and is_long


def counts_of(lines: Block) -> Block:
    """Return how many of each line are not NaN, along a last axis of length one."""
    return at_ranks(lines, np.empty(0, WIDE))[2]


def at_ranks(lines: Block, ranks: Block) -> tuple[Block, Block, Block]:
    """Return what sorting each line puts at some ranks, what it puts next or else last, and `counts_of` it."""
    *loop, length = lines.shape
    ranks = np.ascontiguousarray(np.broadcast_to(ranks, (*loop, ranks.shape[-1])), WIDE)
    lines = lines.reshape(-1, length)
    found, counts = np.empty((2, *ranks.shape), lines.dtype), np.empty((*loop, 1), WIDE)
    held, tables = np.empty((2, length), keys.narrowest(lines.dtype)), np.empty((2, 2**_MOST_BITS), np.int32)
    code = _selecting(lines.dtype, lines.strides[1] == lines.itemsize)
    run(code, (*lines.shape, *lines.strides, ranks.shape[-1]), (lines, ranks, *found, counts, *held, *tables))
    return found[0], found[1], counts


class _Extreme:
    """The least or the greatest of some keys, which come as scalars and as vectors."""

    def __init__(self, routine: Routine, name: str, start: Value, lanes: int) -> None:
        self.routine, self.name = routine, name
        self.scalar, self.vector = routine.variable(start), routine.variable(routine.splat(start, lanes))

    def add(self, key: Value) -> None:
        cell = self.vector if key.lanes else self.scalar
        self.routine.store(cell, self.routine.intrinsic(self.name, self.routine.load(cell), key))

    def value(self) -> Value:
        routine, vector = self.routine, self.routine.load(self.vector)
        reduced = routine.call(f"llvm.vector.reduce.{self.name}.{vector.suffix}", [vector], vector.element)
        return routine.intrinsic(self.name, reduced, routine.load(self.scalar))


class _Selection(Routine):
    """Holds the keys that are still in question, their range, and the rank among them."""

    def __init__(self, dtype: DType) -> None:
        super().__init__(5, 9)
        self.dtype, self.keys = dtype, keys.narrowest(dtype)
        self.element, self.lanes = integer(self.keys), 4 * lanes_of(self.keys)
        self.all, self.some, self.first_table, self.later_table = self.arrays[5:]
        self.length, self.source = self.numbers[1], self.variable(self.all)
        self.size, self.rank = (self.variable(constant(0)) for _ in range(2))
        self.low, self.high, self.next = (self.variable(constant(0, self.element)) for _ in range(3))

    def extremes(self) -> tuple[_Extreme, _Extreme]:
        least, most = (constant(bound, self.element) for bound in (np.iinfo(self.keys).min, np.iinfo(self.keys).max))
        return _Extreme(self, "smin", most, self.lanes), _Extreme(self, "smax", least, self.lanes)

    def read(self, line: Value, across: Value, is_dense: bool) -> tuple[Value, Value]:
        """Make a line's keys, and return the least and the greatest."""
        bounds, stored = self.extremes(), integer(self.dtype)
        for at, lanes in self.vectors(self.length, self.lanes):
            first = self.stepped(line, at, across)
            if is_dense or not lanes:
                self.prefetch(self.offset(first, 2048))
                bits = self.load(Cell(first, stored, lanes))
            else:
                bits = self.vector(
                    [self.load(Cell(self.stepped(first, constant(k), across), stored)) for k in range(lanes)]
                )
            key = keys.key_of(self, bits, self.dtype, self.keys, signed_zeros=True)
            self.store(self.at(self.all, at, self.element, lanes), key)
            for bound in bounds:
                bound.add(key)
        return bounds[0].value(), bounds[1].value()

    def without_gaps(self, greatest: Value) -> Value:
        """Return how many of the line's keys are not that of NaN."""
        count = self.variable(self.length)
        if (gap := keys.gap_key(self.dtype)) is not None:
            with self.when(self.compare("eq", greatest, gap)):
                for at, lanes in self.vectors(self.length, _MASK_LANES):
                    is_gap = self.compare("eq", self.load(self.at(self.all, at, self.element, lanes)), gap)
                    self.store(count, self.binary("sub", self.load(count), count_true(self, is_gap)))
        return self.load(count)

    def bit_length(self, x: Value) -> Value:
        return self.binary("sub", constant(x.bits, x.element), self.intrinsic("ctlz", x, constant(0, "i1")))

    def narrow(self, is_counted: Value) -> None:
        """Keep the bucket that holds the rank. The whole line's buckets may be counted already."""
        source, size, low = map(self.load, (self.source, self.size, self.low))
        span = self.binary("sub", self.load(self.high), low)
        bits = self.convert("trunc", self.binary("sub", self.bit_length(size), 2), self.element)
        bits = self.intrinsic("smin", self.intrinsic("smax", bits, _FEWEST_BITS), _MOST_BITS)
        shift = self.intrinsic("smax", self.binary("sub", self.bit_length(span), bits), 0)

        def bucket_of(key: Value) -> Value:
            offset = self.binary("sub", key, self.splat(low, key.lanes))
            return self.binary("lshr", offset, self.splat(shift, key.lanes))

        is_whole = self.compare("eq", source, self.all)
        table = self.select(is_whole, self.first_table, self.later_table)
        with self.when(self.invert(self.binary("and", is_whole, is_counted))):
            last = self.convert("zext", self.binary("lshr", span, shift), "i64")
            with self.loop(self.binary("add", last, 1), 0, 2**_FEWEST_BITS) as at:
                self.store(self.at(table, at, "i32", 2**_FEWEST_BITS), 0)
            for first, lanes in self.vectors(size, _UNROLLED):
                for ahead in range(lanes or 1):
                    key = self.item(source, self.binary("add", first, ahead), self.element)
                    self.increment(self.at(table, self.convert("zext", bucket_of(key), "i64"), "i32"), 1)
        bucket = self.variable(constant(0))

        def members() -> Value:
            return self.convert("zext", self.item(table, self.load(bucket), "i32"), "i64")

        with self.loop_while(lambda: self.compare("sge", self.load(self.rank), members())):
            self.store(self.rank, self.binary("sub", self.load(self.rank), members()))
            self.increment(bucket, 1)
        chosen = self.convert("trunc", self.load(bucket), self.element)
        with self.when(self.compare("eq", self.binary("add", self.load(self.rank), 1), members())):
            following = _Extreme(self, "smin", self.load(self.next), self.lanes)
            for at, lanes in self.vectors(size, self.lanes):
                key = self.load(self.at(source, at, self.element, lanes))
                is_later = self.compare("sgt", bucket_of(key), self.splat(chosen, lanes))
                following.add(self.select(is_later, key, self.splat(self.load(self.next), lanes)))
            self.store(self.next, following.value())
        bounds = self.extremes()
        self.store(self.size, 0)
        for first, lanes in self.vectors(size, _MASK_LANES):
            buckets = bucket_of(self.load(self.at(source, first, self.element, lanes)))
            with each_true(self, self.compare("eq", buckets, self.splat(chosen, lanes)), first) as at:
                key = self.item(source, at, self.element)
                self.store(self.at(self.some, self.load(self.size), self.element), key)
                self.increment(self.size, 1)
                for bound in bounds:
                    bound.add(key)
        self.store(self.source, self.some)
        for cell, bound in zip((self.low, self.high), bounds, strict=True):
            self.store(cell, self.load(bound.scalar))


@code_cache
def _selecting(dtype: DType, is_dense: bool) -> MachineCode:
    ir = _Selection(dtype)
    (lines, length, down, across, count), (values, ranks, found, following, counts) = ir.numbers, ir.arrays[:5]
    with ir.loop(lines) as line:
        low, high = ir.read(ir.stepped(values, line, down), across, is_dense)
        ir.store(ir.at(counts, line), ir.without_gaps(high))
        with ir.loop(count) as turn:
            place = ir.binary("add", ir.binary("mul", line, count), turn)
            starts = ir.all, length, ir.item(ranks, place), low, high, high
            for cell, start in zip((ir.source, ir.size, ir.rank, ir.low, ir.high, ir.next), starts, strict=True):
                ir.store(cell, start)
            with ir.loop_while(lambda: ir.compare("slt", ir.load(ir.low), ir.load(ir.high))):
                ir.narrow(ir.compare("sgt", turn, 0))
            is_last = ir.compare("eq", ir.binary("add", ir.load(ir.rank), 1), ir.load(ir.size))
            for out, key in (
                (found, ir.load(ir.low)),
                (following, ir.select(is_last, ir.load(ir.next), ir.load(ir.low))),
            ):
                ir.store(ir.at(out, place, integer(dtype)), keys.bits_of(ir, key, dtype))
    return ir.compiled()
