"""Counting distinct values in a hash table."""

from __future__ import annotations

import numpy as np

from lazyops_scheduler.kernels.llvm.builder import Cell, Value, constant
from lazyops_scheduler.kernels.llvm.jit import MachineCode, code_cache
from lazyops_scheduler.kernels.llvm.ordering.keys import integer, load_key
from lazyops_scheduler.kernels.llvm.routines import Routine, run
from lazyops_scheduler.program import Block, DType

SLOT_BYTES = 24
"""One slot of the table in which `distinct` counts. There are under four for each value that it may find."""
_FIRST_SLOTS = 2**11
_AHEAD = 24
"""How many elements before it is counted a slot is fetched into the cache."""
_GOLDEN = 0x9E3779B97F4A7C15 - 2**64


def distinct(vector: Block, most: int, expected: int) -> tuple[Block, Block] | None:
    """Return where each value first occurs and how often, in no order, or None if there are more than `most`."""
    vector, room = np.ascontiguousarray(vector), min(max(2 * expected, _FIRST_SLOTS // 2), most)
    while True:
        bits = max((2 * room - 1).bit_length(), 2)
        slots = np.zeros((1 << bits, SLOT_BYTES // 8), np.int64)
        run(_counting(vector.dtype), (len(vector), bits, room), (vector, slots))
        if len(used := np.flatnonzero(slots[:, 1] > 0)) <= room:
            return slots[used, 2], slots[used, 1]
        if room == most:
            return None
        room = min(16 * room, most)


@code_cache
def _counting(dtype: DType) -> MachineCode:
    """Count in a hash table whose slots hold a key, its count and its first position. Stop once it is too full."""
    routine = Routine(3, 2)
    (size, bits, room), (values, slots) = routine.numbers, routine.arrays
    wrap, shift = (
        routine.binary("sub", routine.binary("shl", constant(1), bits), 1),
        routine.binary("sub", constant(64), bits),
    )
    position, stop, used = (routine.variable(each) for each in (constant(0), size, constant(0)))
    last = routine.binary("sub", size, 1)

    def hashed(at: Value) -> tuple[Value, Value]:
        key = load_key(routine, routine.offset(values, at, integer(dtype)), dtype)
        mixed = routine.binary("mul", routine.binary("xor", key, routine.binary("lshr", key, 32)), _GOLDEN)
        return key, routine.binary("lshr", mixed, shift)

    with routine.loop_while(lambda: routine.compare("slt", routine.load(position), routine.load(stop))):
        ahead = routine.intrinsic("smin", routine.binary("add", routine.load(position), _AHEAD), last)
        soon = routine.stepped(slots, hashed(ahead)[1], constant(SLOT_BYTES))
        routine.prefetch(soon)
        key, home = hashed(routine.load(position))
        slot = routine.variable(home)

        def field(number: int) -> Cell:
            return routine.at(routine.stepped(slots, routine.load(slot), constant(SLOT_BYTES)), number)

        def holds_another() -> Value:
            differs = routine.compare("ne", routine.load(field(0)), key)
            return routine.binary("and", differs, routine.compare("ne", routine.load(field(1)), 0))

        with routine.loop_while(holds_another):
            routine.store(slot, routine.binary("and", routine.binary("add", routine.load(slot), 1), wrap))
        with routine.when(routine.compare("eq", routine.increment(field(1), 1), 1)):
            routine.store(field(0), key)
            routine.store(field(2), routine.load(position))
            is_full = routine.compare("sgt", routine.increment(used, 1), room)
            routine.store(stop, routine.select(is_full, 0, size))
        routine.increment(position, 1)
    return routine.compiled()
