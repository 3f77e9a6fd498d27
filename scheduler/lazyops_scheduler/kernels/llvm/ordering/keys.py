"""Keys: signed integers that sort as their values do in NumPy. Every NaN or NaT has one key, above all the others."""

from __future__ import annotations

import numpy as np

from lazyops_scheduler.kernels.llvm.builder import Builder, Cell, Value, constant
from lazyops_scheduler.kernels.llvm.jit import MachineCode, code_cache
from lazyops_scheduler.kernels.llvm.routines import Routine, lanes_of, run
from lazyops_scheduler.program import Block, DType

WIDE = np.dtype(np.int64)
LEAST, MOST = -(2**63), 2**63 - 1


def compiles(dtype: DType) -> bool:
    """Return whether values of a dtype have keys."""
    return dtype.isnative and (dtype.kind in "biumM" or dtype.char in "efd")


def narrowest(dtype: DType) -> DType:
    """Return the narrowest keys for a dtype that are worth putting in vectors."""
    return np.dtype(f"i{max(dtype.itemsize, 4)}")


def integer(dtype: DType) -> str:
    """Return the type that holds the bits of a dtype."""
    return f"i{8 * dtype.itemsize}"


def _bits(number: float, dtype: DType) -> int:
    return int(np.asarray(number, dtype).view(f"i{dtype.itemsize}"))


def gap_key(dtype: DType) -> int | None:
    """Return the key of NaN or NaT, if a dtype has one."""
    if dtype.kind == "f":
        return _bits(np.nan, dtype)
    return MOST if dtype.kind in "mM" else None


def key_of(builder: Builder, bits: Value, dtype: DType, keys: DType = WIDE, signed_zeros: bool = False) -> Value:
    """Return the key of a value's bits. Both zeros have one, unless `signed_zeros` gives -0.0 the key -1."""
    top = bits.bits - 1
    if dtype.kind == "f":
        size, sign = builder.binary("and", bits, 2**top - 1), builder.binary("ashr", bits, top)
        bits = builder.binary("xor", size, sign)
        bits = bits if signed_zeros else builder.binary("sub", bits, sign)
        bits = builder.select(builder.compare("sgt", size, _bits(np.inf, dtype)), _bits(np.nan, dtype), bits)
    elif dtype.kind in "mM":
        bits = builder.binary("sub", bits, 1)  # NaT is the least integer, and wraps round.
    elif dtype.kind == "u" and dtype.itemsize == keys.itemsize:
        bits = builder.binary("xor", bits, -(2**top))
    return builder.convert("zext" if dtype.kind in "bu" else "sext", bits, integer(keys))


def bits_of(builder: Builder, key: Value, dtype: DType) -> Value:
    """Return the bits of the value that has a key, which was made with signed zeros."""
    bits, top = builder.convert("trunc", key, integer(dtype)), 8 * dtype.itemsize - 1
    if dtype.kind == "f":
        return builder.binary("xor", bits, builder.binary("and", builder.binary("ashr", bits, top), 2**top - 1))
    if dtype.kind in "mM":
        return builder.binary("add", bits, 1)
    return builder.binary("xor", bits, -(2**top)) if dtype.kind == "u" and key.bits == bits.bits else bits


def load_key(builder: Builder, pointer: Value, dtype: DType, lanes: int = 0) -> Value:
    """Return the wide key of what is in memory."""
    return key_of(builder, builder.load(Cell(pointer, integer(dtype), lanes)), dtype)


class NegativeZeros:
    """Makes keys with signed zeros, and gives a routine the status 1 if any was of -0.0."""

    def __init__(self, builder: Builder, dtype: DType, lanes: int) -> None:
        self.builder, self.dtype = builder, dtype
        self.nearest = builder.variable(constant(1, integer(narrowest(dtype)), lanes))

    def key_of(self, bits: Value) -> Value:
        builder = self.builder
        key = key_of(builder, bits, self.dtype, narrowest(self.dtype), signed_zeros=True)
        if self.dtype.kind == "f":
            distance = builder.binary("add", key if key.lanes else builder.splat(key, self.nearest.lanes), 1)
            builder.store(self.nearest, builder.intrinsic("umin", builder.load(self.nearest), distance))
        return key

    def report(self) -> None:
        self.builder.fail_if(self.builder.any(self.builder.compare("eq", self.builder.load(self.nearest), 0)), 1)


def wide_keys(data: Block) -> Block:
    """Return the keys of some values, in C order."""
    data, keys = np.ascontiguousarray(data), np.empty(data.shape, WIDE)
    run(_keying(data.dtype), (data.size,), (data, keys))
    return keys


@code_cache
def _keying(dtype: DType) -> MachineCode:
    routine = Routine(1, 2)
    (size,), (values, keys) = routine.numbers, routine.arrays
    for at, lanes in routine.vectors(size, lanes_of(WIDE)):
        key = load_key(routine, routine.offset(values, at, integer(dtype)), dtype, lanes)
        routine.store(routine.at(keys, at, lanes=lanes), key)
    return routine.compiled()
