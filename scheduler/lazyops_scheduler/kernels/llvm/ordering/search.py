"""Searching a sorted vector.

Its range is cut into equal buckets, and an index says where each begins. Arithmetic finds a value's bucket, and
bisection goes on from there for as many steps as the fullest bucket needs, which is seldom more than two or three.
"""

from __future__ import annotations

import functools
from typing import Literal, NamedTuple

import numpy as np

from lazyops_scheduler.kernels.llvm import registers
from lazyops_scheduler.kernels.llvm.builder import Cell, Value, constant, like, stored_element
from lazyops_scheduler.kernels.llvm.jit import MachineCode, code_cache
from lazyops_scheduler.kernels.llvm.ordering import keys
from lazyops_scheduler.kernels.llvm.ordering.keys import WIDE, integer
from lazyops_scheduler.kernels.llvm.routines import Routine, lanes_of, run
from lazyops_scheduler.kernels.reducers.base import DOUBLE
from lazyops_scheduler.program import Block, DType

ENTRY_BYTES = 56
"""The most that a search holds for each element of the table."""
_LEAST_BUCKETS = 4096
_SMALL_TABLE = 1024
"""Up to this length a table's index is cached, since making it takes as long as searching a small block."""
_FEW_STEPS = 3
_BATCH = 256
_SCALES = 1e-300, 1e300
"""Bounds on the buckets in each unit of value. Zero or infinity could make NaN of a value."""

Kind = Literal["left", "right", "isin", "bin"]
"""`searchsorted` on either side; whether the table has the value; or its bin between the table's edges, else -1."""


def finds_bins(values: DType, edges: DType) -> bool:
    """Return whether comparing as doubles is what NumPy would do, or gives the same answers."""
    common = np.result_type(values, edges)
    return common.kind in "iuf" and common.itemsize <= (8 if common.kind == "f" else 4) and registers.holds(values)


def search(table: Block, values: Block, kind: Kind, out: Block) -> None:
    """Fill a contiguous array. The table is not empty, and has the dtype of the values or else is of doubles."""
    if kind == "isin" and table.dtype.kind in "iu" and (span := int(table[-1]) - int(table[0]) + 1) <= _bits_for(table):
        bits = np.zeros(span // 8 + 1, np.uint8)
        run(
            _marking(table.dtype),
            (len(table), values.size, span),
            (*map(np.ascontiguousarray, (table, values)), bits, out),
        )
        return
    is_large = len(table) > _SMALL_TABLE
    index = _index(table) if is_large else _small_index(table.tobytes(), table.dtype)
    code = _searching(values.dtype, table.dtype, index.by_keys, index.steps, is_large, kind, out.dtype)
    arrays = np.ascontiguousarray(values), index.line, np.empty(2 * _BATCH, WIDE), index.keys, index.starts, out
    run(code, (values.size, len(table)), arrays)


def _bits_for(table: Block) -> int:
    """Return how many bits take no more memory than the index of a table."""
    return 8 * max(ENTRY_BYTES * len(table), 4 * _LEAST_BUCKETS)


@code_cache
def _marking(dtype: DType) -> MachineCode:
    """Give each integer in the table's range a bit. One more, which is never set, stands for all the others."""
    routine = Routine(3, 4)
    (length, size, span), (table, values, bits, out) = routine.numbers, routine.arrays

    def widened(array: Value, at: Value | int) -> Value:
        return routine.convert("sext" if dtype.kind == "i" else "zext", routine.item(array, at, integer(dtype)), "i64")

    first = widened(table, 0)

    def bit_of(array: Value, at: Value) -> tuple[Cell, Value]:
        place = routine.intrinsic("umin", routine.binary("sub", widened(array, at), first), span)
        byte = routine.at(bits, routine.binary("lshr", place, 3), "i8")
        return byte, routine.convert("trunc", routine.binary("and", place, 7), "i8")

    with routine.loop(length) as at:
        byte, bit = bit_of(table, at)
        routine.store(byte, routine.binary("or", routine.load(byte), routine.binary("shl", like(bit, 1), bit)))
    with routine.loop(size) as at:
        byte, bit = bit_of(values, at)
        result = routine.at(out, at, "i8")
        routine.store(result, routine.binary("and", routine.binary("lshr", routine.load(byte), bit), 1))
    return routine.compiled()


class _Index(NamedTuple):
    keys: Block
    """Of the table, and then the greatest key, as far as a bisection can reach."""
    by_keys: bool
    """Whether the buckets are equal ranges of keys, which for floats are about equal ratios."""
    line: Block
    """Where the first bucket begins, the buckets in each unit, and the number of the last."""
    starts: Block
    steps: int


@functools.lru_cache(16)
def _small_index(table: bytes, dtype: DType) -> _Index:
    return _index(np.frombuffer(table, dtype))


def _index(table: Block) -> _Index:
    table = np.ascontiguousarray(table)
    index = _bucketed(table, by_keys=table.dtype.char not in "fd")
    if index.steps > _FEW_STEPS and not index.by_keys:
        index = min(index, _bucketed(table, by_keys=True), key=lambda each: each.steps)
    return index._replace(keys=np.concatenate([index.keys, np.full(1 << index.steps, keys.MOST)]))


def _bucketed(table: Block, by_keys: bool) -> _Index:
    own, count = keys.wide_keys(table), max(2 * len(table), _LEAST_BUCKETS)
    inner = (own if by_keys else table)[np.isfinite(table)]
    low, high = (float(inner[0]), float(inner[-1])) if len(inner) else (0.0, 0.0)
    line = np.array([low, np.clip(count / (high - low), *_SCALES) if high > low else 1, count - 1])
    starts = np.zeros(count + 1, np.int32)
    fullest = run(_indexing(table.dtype, by_keys), (len(table), count), (table, line, starts))
    return _Index(own, by_keys, line, starts, fullest.bit_length())


class _Buckets(Routine):
    """A routine whose first arrays are some values, and the `line` of an index."""

    def __init__(self, numbers: int, arrays: int, reads: DType, compares: DType, by_keys: bool) -> None:
        super().__init__(numbers, arrays)
        self.reads, self.compares, self.by_keys = reads, compares, by_keys
        self.line = [self.item(self.arrays[1], at, "double") for at in range(3)]

    def located(self, at: Value, lanes: int) -> tuple[Value, Value]:
        """Return the keys and the buckets of some values. A greater value never has an earlier bucket."""
        pointer = self.offset(self.arrays[0], at, integer(self.reads))
        if self.reads == self.compares:
            key = keys.load_key(self, pointer, self.reads, lanes)
        if self.reads != self.compares or not self.by_keys:
            on = registers.OnRegisters(self, lanes)
            x = on.cast(on.load(pointer, self.reads), DOUBLE).value
        if self.reads != self.compares:
            key = keys.key_of(self, self.convert("bitcast", x, "i64"), DOUBLE)
        low, scale, last = (self.splat(each, lanes) for each in self.line)
        if self.by_keys:
            x = self.convert("sitofp", key, "double")
        x = self.binary("fmul", self.binary("fsub", x, low), scale)
        x = self.select(self.compare("olt", x, last), x, last)
        return key, self.convert("fptosi", self.select(self.compare("ogt", x, 0.0), x, like(x, 0.0)), "i32")


@code_cache
def _indexing(dtype: DType, by_keys: bool) -> MachineCode:
    """Find where each bucket starts. The status is the size of the fullest."""
    routine = _Buckets(2, 3, dtype, dtype, by_keys)
    (length, count), sizes = routine.numbers, routine.offset(routine.arrays[2], 1, "i32")
    with routine.loop(length) as at:
        routine.increment(routine.at(sizes, routine.located(at, 0)[1], "i32"), 1)
    total, fullest = (routine.variable(constant(0, "i32")) for _ in range(2))
    with routine.loop(count) as bucket:
        cell = routine.at(sizes, bucket, "i32")
        size = routine.load(cell)
        routine.store(fullest, routine.intrinsic("smax", routine.load(fullest), size))
        routine.store(cell, routine.increment(total, size))
    return routine.compiled(routine.load(fullest))


@code_cache
def _searching(
    reads: DType, compares: DType, by_keys: bool, steps: int, is_large: bool, kind: Kind, writes: DType
) -> MachineCode:
    """Locate a batch in vectors, and then bisect without branches, so that many searches wait for memory at once."""
    routine = _Buckets(2, 6, reads, compares, by_keys)
    (size, length), (_, _, own, table, starts, out) = routine.numbers, routine.arrays
    buckets, last = routine.offset(own, _BATCH, "i64"), routine.item(table, routine.binary("sub", length, 1))
    with routine.loop(size, 0, _BATCH) as first:
        count = routine.intrinsic("smin", routine.binary("sub", size, first), _BATCH)
        for at, lanes in routine.vectors(count, lanes_of(WIDE)):
            located = routine.located(routine.binary("add", first, at), lanes)
            for array, value in zip((own, buckets), located, strict=True):
                routine.store(routine.at(array, at, value.element, lanes), value)
        if is_large:
            with routine.loop(count) as at:
                start = routine.item(starts, routine.item(buckets, at, "i32"), "i32")
                routine.store(routine.at(buckets, at, "i32"), start)
                routine.prefetch(routine.offset(table, start, "i64"))
        with routine.loop(count) as at:
            key, place = routine.item(own, at), routine.item(buckets, at, "i32")
            place = routine.convert("zext", place if is_large else routine.item(starts, place, "i32"), "i64")
            for step in reversed(range(steps)):
                seen = routine.item(routine.offset(table, 2**step - 1, "i64"), place)
                passes = routine.compare("sle" if kind in ("right", "bin") else "slt", seen, key)
                jump = routine.binary("shl", routine.convert("zext", passes, "i64"), step)
                place = routine.binary("add", place, jump)
            if kind == "isin":
                matches = routine.compare("eq", routine.item(table, place), key)
                found = routine.binary("and", matches, routine.compare("slt", place, length))
                if (gap := keys.gap_key(compares)) is not None:
                    found = routine.binary("and", found, routine.compare("ne", key, gap))
                found = routine.convert("zext", found, "i8")
            elif kind == "bin":
                found = routine.binary("sub", routine.intrinsic("smin", place, routine.binary("sub", length, 1)), 1)
                found = routine.binary("or", found, routine.convert("sext", routine.compare("sgt", key, last), "i64"))
            else:
                found = routine.intrinsic("smin", place, length)
            element = stored_element(writes)
            result = routine.at(out, routine.binary("add", first, at), element)
            routine.store(result, routine.convert("trunc", found, element))
    return routine.compiled()
