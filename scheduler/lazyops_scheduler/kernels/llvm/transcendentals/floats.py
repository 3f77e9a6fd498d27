"""Vectors of floats with Python's operators, and the steps that the transcendentals share.

A Python number stands for the nearest float of the other operand's type. Comparisons give masks, false for NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from lazyops_scheduler.kernels.llvm import jit
from lazyops_scheduler.kernels.llvm.builder import Builder, Value, like

Coefficients = Mapping[str, Sequence[float]]
"""A polynomial for each float type, with the constant term first."""

_HORNER_TERMS = 6  # Longer polynomials are evaluated in two chains.


class Format(NamedTuple):
    """A float type."""

    type: type[np.floating]
    fraction_bits: int
    bias: int

    def rounded(self, number: float | Fraction) -> float:
        return float(self.type(float(number)))

    def parts(self, number: Fraction, count: int) -> list[float]:
        """Return floats of falling size whose sum is as near as can be to a number."""
        parts: list[float] = []
        for _ in range(count):
            parts.append(self.rounded(number - sum(map(Fraction, parts))))
        return parts

    def per_exponent(self, number: Fraction) -> tuple[float, float]:
        """Return a number below one in two parts. The first is so short that its product with an exponent is exact."""
        scale = 2 ** (self.fraction_bits - self.bias.bit_length())
        high = Fraction(round(number * scale), scale)
        return float(high), self.rounded(number - high)


_FORMATS = {"float": Format(np.float32, 23, 127), "double": Format(np.float64, 52, 1023)}


class Floats:
    """A vector of floats, and the function that it belongs to."""

    def __init__(self, ir: Builder, value: Value) -> None:
        self.ir, self.value, self.format = ir, value, _FORMATS[value.element]

    def like(self, other: Number) -> Floats:
        return other if isinstance(other, Floats) else Floats(self.ir, like(self.value, self.format.rounded(other)))

    def __add__(self, other: Number) -> Floats:
        return self._binary("fadd", other)

    def __sub__(self, other: Number) -> Floats:
        return self._binary("fsub", other)

    def __rsub__(self, other: float) -> Floats:
        return self.like(other) - self

    def __mul__(self, other: Number) -> Floats:
        return self._binary("fmul", other)

    def __truediv__(self, other: Number) -> Floats:
        return self._binary("fdiv", other)

    def __rtruediv__(self, other: float) -> Floats:
        return self.like(other) / self

    def __neg__(self) -> Floats:
        return Floats(self.ir, self.ir.emit(f"fneg {self.value}", self.value.element, self.value.lanes))

    def __abs__(self) -> Floats:
        return self.intrinsic("fabs")

    def __lt__(self, other: Number) -> Value:
        return self.compare("olt", other)

    def __gt__(self, other: Number) -> Value:
        return self.compare("ogt", other)

    def equals(self, other: Number) -> Value:
        return self.compare("oeq", other)

    def compare(self, predicate: str, other: Number) -> Value:
        return self.ir.compare(predicate, self.value, self.like(other).value)

    def intrinsic(self, name: str, *others: Number) -> Floats:
        return Floats(self.ir, self.ir.intrinsic(name, self.value, *(self.like(other).value for other in others)))

    def sqrt(self) -> Floats:
        return self.intrinsic("sqrt")

    def with_sign_of(self, other: Floats) -> Floats:
        return self.intrinsic("copysign", other)

    def at_most(self, bound: Number) -> Floats:
        """Cap the numbers, leaving NaN as it is."""
        return where(self > bound, bound, self)

    def at_least(self, bound: Number) -> Floats:
        return where(self < bound, bound, self)

    def bits(self) -> Value:
        """Return the encodings, as integers."""
        return self.ir.convert("bitcast", self.value, f"i{self.value.bits}")

    def from_bits(self, bits: Value) -> Floats:
        """Return the floats of this type that some integers encode."""
        return Floats(self.ir, self.ir.convert("bitcast", bits, self.value.element))

    def sign_is_set(self) -> Value:
        return self.ir.compare("slt", self.bits(), 0)

    def amended(self, lanes: Value, amend: Callable[[], Floats]) -> Floats:
        """Take some lanes from a result that is computed only if there are any."""
        result = self.ir.variable(self.value)
        with self.ir.when(self.ir.any(lanes)):
            self.ir.store(result, where(lanes, amend(), self).value)
        return Floats(self.ir, self.ir.load(result))

    def _binary(self, opcode: str, other: Number) -> Floats:
        return Floats(self.ir, self.ir.binary(opcode, self.value, self.like(other).value))


Number = Floats | float


def where(mask: Value, x: Number, y: Floats) -> Floats:
    return Floats(y.ir, y.ir.select(mask, y.like(x).value, y.value))


def multiply_add(x: Floats, y: Number, z: Number) -> Floats:
    """Return `x * y + z`, rounded once where the CPU can."""
    return x.intrinsic("fmuladd", y, z)


def cancelling_multiply_add(x: Floats, y: Number, z: Floats) -> Floats:
    """Return `x * y + z` from the exact product, on any CPU. It is for sums that are smaller than their terms."""
    if jit.host().fuses:
        return x.intrinsic("fma", y, z)
    # Dekker's product: halves of significands multiply exactly.
    product, (x_high, x_low), (y_high, y_low) = x * y, _halves(x), _halves(x.like(y))
    return (product + z) + (x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low)


def exact_product(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Return the rounded product, and what it lacks."""
    product = x * y
    return product, cancelling_multiply_add(x, y, -product)


def exact_sum(larger: Floats, smaller: Floats) -> tuple[Floats, Floats]:
    """Return the rounded sum, and what it lacks."""
    total = larger + smaller
    return total, larger - total + smaller


def nearest_integer(x: Floats, factor: float, offset: int = 0) -> tuple[Floats, Value]:
    """Round `x * factor` to a whole number n. Return n, and integers whose low bits are `n + offset`."""
    # Floats of this size are one apart, so adding it rounds to a whole number and leaves that in the low bits.
    shift = 1.5 * 2**x.format.fraction_bits + offset
    shifted = multiply_add(x, factor, shift)
    return shifted - shift, shifted.bits()


def polynomial(x: Floats, coefficients: Coefficients) -> Floats:
    terms = coefficients[x.value.element]
    if len(terms) <= _HORNER_TERMS:
        return horner(x, terms)
    # With the even and the odd powers summed apart, each step waits for half as many before it. The first terms, whose
    # rounding matters most, are left to Horner's rule.
    square = x * x
    return horner(x, [*terms[:2], multiply_add(horner(square, terms[3::2]), x, horner(square, terms[2::2]))])


def horner(x: Floats, terms: Sequence[Number]) -> Floats:
    result = x.like(terms[-1])
    for term in reversed(terms[:-1]):
        result = multiply_add(result, x, term)
    return result


def _halves(x: Floats) -> tuple[Floats, Floats]:
    """Round away the lower half of the significand. Return what is left, and what was taken."""
    unit = 1 << (x.format.fraction_bits // 2 + 1)
    high = x.from_bits(x.ir.binary("and", x.ir.binary("add", x.bits(), unit // 2), -unit))
    return high, x - high
