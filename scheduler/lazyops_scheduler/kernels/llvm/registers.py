"""Registers with Python's operators and NumPy's meaning, so that a formula written for arrays can be compiled."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partialmethod
from typing import Any

import numpy as np

from lazyops_scheduler.kernels.llvm.builder import Builder, Cell, Value, constant, stored_element
from lazyops_scheduler.program import DType

_NAT = np.iinfo(np.int64).min


def holds(dtype: DType) -> bool:
    """Return whether a register can hold values of this dtype."""
    return dtype.isnative and (dtype.kind in "biumM" or dtype.char in "fd")


class Register:
    """A value and its dtype. A comparison gives a mask, whose dtype is bool; booleans from memory are bytes."""

    def __init__(self, builder: Builder, value: Value, dtype: DType) -> None:
        self.builder, self.value, self.dtype = builder, value, dtype

    def _binary(self, opcode: str, other: Register) -> Register:
        opcode = "f" + opcode if self.dtype.kind == "f" else opcode
        return Register(self.builder, self.builder.binary(opcode, self.value, other.value), self.dtype)

    def _compare(self, for_floats: str, for_integers: str, other: Register) -> Register:
        builder = self.builder
        mask = builder.compare(for_floats if self.dtype.kind == "f" else for_integers, self.value, other.value)
        if self.dtype.kind in "mM":
            for operand in (self, other):
                mask = builder.binary("and", mask, builder.compare("ne", operand.value, _NAT))
        return Register(builder, mask, np.dtype(bool))

    __add__ = partialmethod(_binary, "add")
    __sub__ = partialmethod(_binary, "sub")
    __mul__ = partialmethod(_binary, "mul")
    __truediv__ = partialmethod(_binary, "div")
    __and__ = partialmethod(_binary, "and")
    __or__ = partialmethod(_binary, "or")

    def __neg__(self) -> Register:
        minus_one = constant(-1, self.value.element, self.value.lanes)
        return self._binary("mul", Register(self.builder, minus_one, self.dtype))

    def __lt__(self, other: Register) -> Register:
        return self._compare("olt", "ult" if self.dtype.kind == "u" else "slt", other)

    def __le__(self, other: Register) -> Register:
        return self._compare("ole", "ule" if self.dtype.kind == "u" else "sle", other)

    def __invert__(self) -> Register:
        return Register(self.builder, self.builder.invert(self.value), self.dtype)

    def __eq__(self, other: Register) -> Register:  # type: ignore[override]
        return self._compare("oeq", "eq", other)

    def __ne__(self, other: Register) -> Register:  # type: ignore[override]
        return ~(self == other)


class OnRegisters:
    """Arithmetic on scalars, if `lanes` is zero, or on vectors."""

    def __init__(self, builder: Builder, lanes: int = 0) -> None:
        self.builder, self.lanes = builder, lanes

    def load(self, pointer: Value, dtype: DType) -> Register:
        value = self.builder.load(Cell(pointer, stored_element(dtype), self.lanes))
        return Register(self.builder, value, np.dtype(np.uint8) if dtype.kind == "b" else dtype)

    def store(self, pointer: Value, x: Register) -> None:
        self.builder.store(Cell(pointer, x.value.element, self.lanes), x.value)

    def state(self, values: Iterable[Value], dtypes: Sequence[DType]) -> list[Register]:
        return [Register(self.builder, value, dtype) for value, dtype in zip(values, dtypes, strict=True)]

    def constant(self, value: Any, dtype: DType) -> Register:
        number = np.asarray(value, dtype).view(dtype if dtype.kind == "f" else f"i{dtype.itemsize}").item()
        return Register(self.builder, constant(number, stored_element(dtype), self.lanes), dtype)

    def cast(self, x: Register, dtype: DType) -> Register:
        """Convert a mask or an integer to any number, or a float to another float."""
        if x.value.element == "i1" and dtype.kind == "f":
            return self.where(x, self.constant(1, dtype), self.constant(0, dtype))
        signed = x.dtype.kind == "i"
        if x.dtype.kind == "f":
            opcode = "fpext" if x.dtype.itemsize < dtype.itemsize else "fptrunc"
        elif dtype.kind == "f":
            opcode = "sitofp" if signed else "uitofp"
        else:
            opcode = "trunc" if x.dtype.itemsize > dtype.itemsize else "sext" if signed else "zext"
        return Register(self.builder, self.builder.convert(opcode, x.value, stored_element(dtype)), dtype)

    def less(self, x: Register, y: Register) -> Register:
        return x < y

    def where(self, condition: Register, x: Register, y: Register) -> Register:
        return Register(self.builder, self.builder.select(condition.value, x.value, y.value), x.dtype)
