"""`exp`, `log` and `tanh`, written into the loop itself.

These are the commonest transcendentals, and libmvec is at its weakest on them: it looks up tables, and takes a scalar
path ten times as slow for the arguments that data is full of, such as `exp(-1000)` and `log(0)`. Here every argument
costs the same. Each function brings its argument into a short range, and sums a Taylor series there.
"""

from __future__ import annotations

import decimal
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lazyops_scheduler.kernels.llvm.builder import Builder, Operand, Value, like


class _Format(NamedTuple):
    """A float type, and how many terms leave each series a small fraction of a unit in the last place out."""

    type: type[np.floating]
    fraction_bits: int
    bias: int
    exp_terms: int
    log_terms: int


_FORMATS = {"float": _Format(np.float32, 23, 127, 7, 4), "double": _Format(np.float64, 52, 1023, 13, 9)}
_EXPONENT_BITS = 12  # enough for any power of two that is reached, with its sign


def exp(ir: Builder, x: Value) -> Value:
    form = _FORMATS[x.element]
    # Some CPUs are slow to underflow, so results that would be zero are not computed.
    vanishes = ir.compare("olt", x, -math.ceil((form.bias + form.fraction_bits) * math.log(2)))
    x = _at_most(ir, ir.select(vanishes, 0, x), math.ceil((form.bias + 1) * math.log(2)))
    # The power of two is applied in two halves, since the whole may be beyond the range of normal numbers.
    exponents, excess = _split_exponential(ir, x, 2 * form.bias)
    half = ir.binary("lshr", exponents, 1)
    first, second = (_power_of_two(ir, exponent, x) for exponent in (half, ir.binary("sub", exponents, half)))
    return ir.select(vanishes, 0, ir.binary("fmul", _multiply_add(ir, excess, first, first), second))


def tanh(ir: Builder, x: Value) -> Value:
    """Compute `t / (t + 2)`, where `t = exp(2 * abs(x)) - 1` is found without cancellation."""
    form, size = _FORMATS[x.element], ir.intrinsic("fabs", x)
    twice = _at_most(ir, ir.binary("fadd", size, size), form.fraction_bits)  # From there on, the result rounds to one.
    exponent, excess = _split_exponential(ir, twice, form.bias)
    scale = _power_of_two(ir, exponent, x)
    growth = _multiply_add(ir, excess, scale, ir.binary("fsub", scale, 1))
    return ir.intrinsic("copysign", ir.binary("fdiv", growth, ir.binary("fadd", growth, 2)), x)


def log(ir: Builder, x: Value) -> Value:
    """Write x as `2**n * (1 + f)`, and use `log(1 + f) = 2 * atanh(s)`, where `s = f / (2 + f)`."""
    form = _FORMATS[x.element]
    n, significand = _split_power(ir, x)
    f = ir.binary("fsub", significand, 1)
    s = ir.binary("fdiv", f, ir.binary("fadd", f, 2))
    square = ir.binary("fmul", s, s)
    series = _polynomial(ir, square, [-2 / (2 * term + 3) for term in range(form.log_terms)])
    # The leading term 2 * s equals f - s * f. Since f is exact, the rounding of s then touches only a correction.
    correction = ir.binary("fmul", s, _multiply_add(ir, square, series, f))
    high, low = _log_of_two(form)
    result = _multiply_add(ir, n, high, ir.binary("fsub", f, _multiply_add(ir, n, -low, correction)))
    limit = ir.select(ir.compare("oeq", x, 0), -math.inf, ir.select(ir.compare("olt", x, 0), math.nan, x))
    return ir.select(ir.binary("and", ir.compare("ogt", x, 0), ir.compare("olt", x, math.inf)), result, limit)


def _split_exponential(ir: Builder, x: Value, offset: int) -> tuple[Value, Value]:
    """Write `exp(x)` as `2**n * (1 + excess)`. Return integers whose low bits are `n + offset`, and the excess."""
    form = _FORMATS[x.element]
    # Floats of this size are one apart, so adding it rounds to a whole number and leaves that in the low bits.
    shift = 1.5 * 2**form.fraction_bits + offset
    shifted = _multiply_add(ir, x, float(form.type(1 / math.log(2))), shift)
    n = ir.binary("fsub", shifted, shift)
    high, low = _log_of_two(form)
    rest = _multiply_add(ir, n, -low, _multiply_add(ir, n, -high, x))
    series = _polynomial(ir, rest, [1 / math.factorial(power) for power in range(2, form.exp_terms + 1)])
    excess = _multiply_add(ir, ir.binary("fmul", rest, rest), series, rest)
    return ir.convert("bitcast", shifted, f"i{x.bits}"), excess


def _split_power(ir: Builder, x: Value) -> tuple[Value, Value]:
    """Write a positive x as `2**n * m`, with m between `sqrt(1/2)` and `sqrt(2)`. Return n, as a float, and m."""
    form, integer = _FORMATS[x.element], f"i{x.bits}"
    subnormal = ir.compare("olt", x, 2.0 ** (1 - form.bias))
    normal = ir.binary("fmul", x, ir.select(subnormal, 2.0**form.fraction_bits, like(x, 1)))
    code = ir.convert("bitcast", normal, integer)
    above = ir.binary("sub", code, ir.convert("bitcast", like(x, float(form.type(math.sqrt(0.5)))), integer))
    significand = ir.binary("sub", code, ir.binary("and", above, -(2**form.fraction_bits)))
    # Through 32 bits, because only some CPUs can convert vectors of wider integers.
    top = ir.convert("trunc", ir.binary("lshr", above, x.bits - 32), "i32")
    n = ir.convert("sitofp", ir.binary("ashr", top, form.fraction_bits - (x.bits - 32)), x.element)
    n = ir.select(subnormal, ir.binary("fsub", n, form.fraction_bits), n)
    return n, ir.convert("bitcast", significand, x.element)


def _power_of_two(ir: Builder, biased_exponent: Value, model: Value) -> Value:
    code = ir.binary("shl", biased_exponent, _FORMATS[model.element].fraction_bits)
    return ir.convert("bitcast", code, model.element)


def _log_of_two(form: _Format) -> tuple[float, float]:
    """Return log(2) in two parts. The first is so short that its product with an exponent is exact."""
    context, scale = decimal.Context(prec=40), 2 ** (form.fraction_bits - _EXPONENT_BITS)
    high = round(math.log(2) * scale) / scale
    low = context.subtract(context.ln(2), decimal.Decimal.from_float(high))
    return high, float(form.type(float(low)))


def _polynomial(ir: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    """Sum the even and the odd powers apart, so that each step waits for half as many before it."""
    square = ir.binary("fmul", x, x)
    even, odd = _horner(ir, square, coefficients[::2]), _horner(ir, square, coefficients[1::2])
    return _multiply_add(ir, odd, x, even)


def _horner(ir: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate by Horner's rule. The constant term comes first."""
    *lower, result = (like(x, float(_FORMATS[x.element].type(number))) for number in coefficients)
    for coefficient in reversed(lower):
        result = _multiply_add(ir, result, x, coefficient)
    return result


def _multiply_add(ir: Builder, x: Value, y: Operand, z: Operand) -> Value:
    """Return `x * y + z`, rounded once where the CPU can."""
    return ir.intrinsic("fmuladd", x, y, z)


def _at_most(ir: Builder, x: Value, bound: float) -> Value:
    """Cap x, leaving NaN as it is."""
    return ir.select(ir.compare("ogt", x, bound), bound, x)
