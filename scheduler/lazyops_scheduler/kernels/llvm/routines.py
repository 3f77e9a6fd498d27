"""Compiled routines whose arguments are some integers and some arrays."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence

import numpy as np

from lazyops_scheduler.kernels.llvm.builder import Builder, Cell, Value, constant
from lazyops_scheduler.kernels.llvm.jit import ENTRY, MachineCode, host
from lazyops_scheduler.kernels.llvm.loop_order import CACHE_LINE
from lazyops_scheduler.program import Block, DType

_PARAMETERS = [Value(name, "ptr") for name in ("%numbers", "%addresses", "%unused")]


class Routine(Builder):
    """The body of a routine, with its arguments in registers."""

    def __init__(self, numbers: int, arrays: int) -> None:
        super().__init__()
        self.numbers = [self.integer(at) for at in range(numbers)]
        self.arrays = [self.item(_PARAMETERS[1], at, "ptr") for at in range(arrays)]

    def integer(self, at: Value | int) -> Value:
        """Load one of the integers, of which there may be more than those in registers."""
        return self.item(_PARAMETERS[0], at)

    def stepped(self, pointer: Value, count: Value, stride: Value) -> Value:
        """Move a pointer by so many strides, which are in bytes."""
        return self.offset(pointer, self.binary("mul", count, stride))

    def at(self, array: Value, index: Value | int, element: str = "i64", lanes: int = 0) -> Cell:
        """Return the place of one entry of an array, or of a vector that starts there."""
        return Cell(self.offset(array, index, element), element, lanes)

    def vectors(self, size: Value, lanes: int) -> Iterator[tuple[Value, int]]:
        """Yield a position and its lanes from within a loop over whole vectors, and then from one over the rest."""
        bulk = self.binary("and", size, -lanes)
        for width, first, stop in ((lanes, constant(0), bulk), (0, bulk, size)):
            with self.loop(stop, first, width or 1) as position:
                yield position, width

    def compiled(self, status: Value | None = None) -> MachineCode:
        if status is not None:
            self.store(self._status, status)
        return MachineCode(self.module(ENTRY, _PARAMETERS), self.symbols)


def address_of(array: Block) -> int:
    """Return where an array's first element is."""
    return int(array.ctypes.data)


def aligned_bytes(count: int) -> Block:
    """Return uninitialised memory that starts a cache line, so that no vector in it straddles two."""
    memory = np.empty(count + CACHE_LINE, np.uint8)
    start = -address_of(memory) % CACHE_LINE
    return memory[start : start + count]


def lanes_of(dtype: DType) -> int:
    """Return how many of a dtype fill one of this CPU's vectors."""
    return host().vector_bits // (8 * dtype.itemsize)


def run(code: MachineCode, numbers: Sequence[int], arrays: Sequence[Block]) -> int:
    """Call a routine, and return its status."""
    addresses = struct.pack(f"{len(arrays)}P", *[array.ctypes.data for array in arrays])
    return code.run(struct.pack(f"{len(numbers)}q", *numbers), addresses, b"")
