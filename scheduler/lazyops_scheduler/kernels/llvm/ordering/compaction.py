"""Keeping the elements of a vector, or their positions, where a mask is true."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from lazyops_scheduler.kernels.llvm.builder import Value, constant
from lazyops_scheduler.kernels.llvm.jit import MachineCode, code_cache
from lazyops_scheduler.kernels.llvm.ordering.keys import WIDE, integer
from lazyops_scheduler.kernels.llvm.routines import Routine, run
from lazyops_scheduler.program import Block, DType


def compiles(dtype: DType) -> bool:
    """Return whether values of a dtype can be moved as one integer each."""
    return dtype.itemsize in (1, 2, 4, 8) and not dtype.hasobject


def compact(mask: Block, values: Block | int, out: Block) -> int:
    """Return how many are true, and fill a contiguous vector if it has room for them all.

    An integer stands for itself and those that follow it.
    """
    mask, count = np.ascontiguousarray(mask), np.zeros(1, WIDE)
    first, source = (values, mask) if isinstance(values, int) else (0, np.ascontiguousarray(values))
    code = _compacting(np.dtype(f"i{out.itemsize}"), isinstance(values, int))
    run(code, (len(mask), len(out), first), (mask, source, out, count))
    return int(count[0])


@contextmanager
def each_true(routine: Routine, mask: Value, first: Value) -> Iterator[Value]:
    """Loop over the lanes of a mask that are true, giving their positions from `first`."""
    left = routine.variable(_bits(routine, mask))
    with routine.loop_while(lambda: routine.compare("ne", routine.load(left), 0)):
        bits = routine.load(left)
        routine.store(left, routine.binary("and", bits, routine.binary("sub", bits, 1)))
        yield routine.binary("add", first, routine.intrinsic("cttz", bits, constant(1, "i1")))


def count_true(routine: Routine, mask: Value) -> Value:
    return routine.intrinsic("ctpop", _bits(routine, mask))


def _bits(routine: Routine, mask: Value) -> Value:
    width = f"i{max(mask.lanes, 1)}"
    return routine.convert("zext", routine.emit(f"bitcast {mask} to {width}", width), "i64")


@code_cache
def _compacting(dtype: DType, counts_up: bool) -> MachineCode:
    routine, element = Routine(3, 4), integer(dtype)
    (size, room, first), (mask, values, out, count) = routine.numbers, routine.arrays
    filled = routine.variable(constant(0))
    for start, lanes in routine.vectors(size, 64):
        kept = routine.compare("ne", routine.load(routine.at(mask, start, "i8", lanes)), 0)
        place = routine.variable(routine.load(filled))
        after = routine.increment(filled, count_true(routine, kept))
        with routine.when(routine.compare("sle", after, room)), each_true(routine, kept, start) as at:
            value = routine.binary("add", first, at) if counts_up else routine.item(values, at, element)
            routine.store(routine.at(out, routine.load(place), element), value)
            routine.increment(place, 1)
    routine.store(routine.at(count, 0), routine.load(filled))
    return routine.compiled()
