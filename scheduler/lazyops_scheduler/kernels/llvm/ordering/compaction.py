"""Keeping the elements of a vector, or their positions, where a mask is true."""

from __future__ import annotations

import numpy as np

from lazyops_scheduler.kernels.llvm.builder import Value, constant
from lazyops_scheduler.kernels.llvm.jit import MachineCode, code_cache
from lazyops_scheduler.kernels.llvm.ordering.keys import WIDE, integer, narrowest
from lazyops_scheduler.kernels.llvm.routines import Routine, lanes_of, run
from lazyops_scheduler.program import Block, DType


def compiles(dtype: DType) -> bool:
    """Return whether values of a dtype can be moved as one integer each."""
    return dtype.itemsize in (1, 2, 4, 8) and not dtype.hasobject


def compact(mask: Block, values: Block | int, out: Block) -> int:
    """Fill a contiguous vector, as far as it has room, and return how many are true.

    An integer stands for itself and those that follow it.
    """
    mask, count = np.ascontiguousarray(mask), np.zeros(1, WIDE)
    first, source = (values, mask) if isinstance(values, int) else (0, np.ascontiguousarray(values))
    code = _compacting(np.dtype(f"i{out.itemsize}"), isinstance(values, int))
    run(code, (len(mask), len(out), first), (mask, source, out, count))
    return int(count[0])


@code_cache
def _compacting(dtype: DType, counts_up: bool) -> MachineCode:
    """Write a whole vector each time, of which the next overwrites all but those that were kept."""
    routine, element, lanes = Routine(3, 4), integer(dtype), lanes_of(narrowest(dtype))
    (size, room, first), (mask, values, out, count) = routine.numbers, routine.arrays
    filled = routine.variable(constant(0))

    def loaded(at: Value, width: int) -> Value:
        if not counts_up:
            return routine.load(routine.at(values, at, element, width))
        position = routine.binary("add", first, at)
        return routine.ramp(position, width) if width else position

    def one_by_one(start: Value, stop: Value) -> None:
        with routine.loop(stop, start) as at, routine.when(routine.compare("ne", routine.item(mask, at, "i8"), 0)):
            with routine.when(routine.compare("slt", routine.load(filled), room)):
                routine.store(routine.at(out, routine.load(filled), element), loaded(at, 0))
            routine.increment(filled, 1)

    bulk, safe = routine.binary("and", size, -lanes), routine.binary("sub", room, lanes)
    with routine.loop(bulk, 0, lanes) as at:
        kept, before = routine.compare("ne", routine.load(routine.at(mask, at, "i8", lanes)), 0), routine.load(filled)
        with routine.when(routine.compare("sle", before, safe)):
            x = routine.convert("zext", loaded(at, lanes), integer(narrowest(dtype)))
            x = routine.call(f"llvm.experimental.vector.compress.{x.suffix}", [x, kept, x], x.element, lanes)
            routine.store(routine.at(out, before, element, lanes), routine.convert("trunc", x, element))
            ones = routine.convert("zext", routine.emit(f"bitcast {kept} to i{lanes}", f"i{lanes}"), "i64")
            routine.increment(filled, routine.intrinsic("ctpop", ones))
        with routine.when(routine.compare("sgt", before, safe)), routine.when(routine.any(kept)):
            one_by_one(at, routine.binary("add", at, lanes))
    one_by_one(bulk, size)
    routine.store(routine.at(count, 0), routine.load(filled))
    return routine.compiled()
