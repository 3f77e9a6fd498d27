"""Counting distinct values in a hash table."""

from __future__ import annotations

import numpy as np

from lazyops_scheduler.kernels.llvm.builder import Cell, Value, constant
from lazyops_scheduler.kernels.llvm.jit import MachineCode, code_cache
from lazyops_scheduler.kernels.llvm.ordering.keys import WIDE, integer, load_key
from lazyops_scheduler.kernels.llvm.routines import Routine, lanes_of, run
from lazyops_scheduler.program import Block, DType

LONGEST = 2**31 - 1
"""The length of the longest vector that can be counted."""

_SLOT = np.dtype([("key", WIDE), ("count", np.int32), ("first", np.int32)])
"""An entry of the table, which has fewer than four for each value that it has room for."""
_FIRST_SLOTS = 2**12
_CACHED_TABLE_BITS = 14
"""A table that is no larger stays in the nearer caches."""
_BATCH = 256
_AHEAD = 32
"""How many elements before it is counted a slot is fetched into the cache."""
_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
"""The multiplier of Fibonacci hashing, as a signed integer."""


def distinct(vector: Block, most: int, expected: int) -> tuple[Block, Block] | None:
    """Return where each value first occurs and how often, in no order, or None if there are more than `most`."""
    vector = np.ascontiguousarray(vector)
    room = min(max(2 * expected, _FIRST_SLOTS // 2), most)
    batch = np.zeros(2 * _BATCH + _AHEAD, WIDE)
    while True:
        bits = max((2 * room - 1).bit_length(), 2)
        slots = np.zeros(1 << bits, _SLOT)
        code = _counting(vector.dtype, bits > _CACHED_TABLE_BITS)
        is_too_full = run(code, (len(vector), bits, room), (vector, slots, batch))
        if not is_too_full:
            used = np.flatnonzero(slots["count"] > 0)
            return slots["first"][used].astype(WIDE), slots["count"][used].astype(WIDE)
        if room == most:
            return None
        room = min(64 * room, most)


@code_cache
def _counting(dtype: DType, prefetches: bool) -> MachineCode:
    """Hash a batch in vectors, and then count it. Stop with the status 1 once the table is too full."""
    routine = Routine(3, 3)
    (size, bits, room), (values, slots, keys) = routine.numbers, routine.arrays
    homes, shift = routine.offset(keys, _BATCH, "i64"), routine.binary("sub", constant(64), bits)
    wrap = routine.binary("sub", routine.binary("shl", constant(1), bits), 1)
    used, slot = routine.variable(constant(0)), routine.variable(constant(0))

    def field(name: str) -> Cell:
        kind, offset = _SLOT.fields[name][:2]  # type: ignore[index]
        return Cell(routine.offset(routine.offset(slots, routine.load(slot), "[2 x i64]"), offset), integer(kind))

    def differs(key: Value) -> Value:
        return routine.compare("ne", routine.load(field("key")), key)

    def is_taken() -> Value:
        return routine.compare("ne", routine.load(field("count")), 0)

    def has_room() -> Value:
        return routine.compare("sle", routine.load(used), room)

    with routine.loop(size, 0, _BATCH) as first, routine.when(has_room()):
        count = routine.intrinsic("smin", routine.binary("sub", size, first), _BATCH)
        for at, lanes in routine.vectors(count, lanes_of(WIDE)):
            pointer = routine.offset(values, routine.binary("add", first, at), integer(dtype))
            key = load_key(routine, pointer, dtype, lanes)
            mixed = routine.binary("mul", routine.binary("xor", key, routine.binary("lshr", key, 32)), _GOLDEN)
            home = routine.binary("lshr", mixed, routine.splat(shift, lanes))
            for array, value in ((keys, key), (homes, home)):
                routine.store(routine.at(array, at, lanes=lanes), value)
        with routine.loop(count) as at:
            if prefetches:
                later_home = routine.item(homes, routine.binary("add", at, _AHEAD))
                routine.prefetch(routine.offset(slots, later_home, "[2 x i64]"))
            key = routine.item(keys, at)
            routine.store(slot, routine.item(homes, at))
            with (
                routine.when(differs(key)),
                routine.when(has_room()),
                routine.loop_while(lambda: routine.binary("and", differs(key), is_taken())),
            ):
                routine.store(slot, routine.binary("and", routine.binary("add", routine.load(slot), 1), wrap))
            with routine.when(routine.compare("eq", routine.increment(field("count"), 1), 1)):
                routine.store(field("key"), key)
                routine.store(field("first"), routine.convert("trunc", routine.binary("add", first, at), "i32"))
                routine.increment(used, 1)
    routine.fail_if(routine.invert(has_room()), 1)
    return routine.compiled()
