"""`log`, and the functions that are made from it.

Each writes its argument as `2**n * (1 + f)`, and uses `log(1 + f) = 2 * atanh(s)`, where `s = f / (2 + f)`.
"""

from __future__ import annotations

import math
from fractions import Fraction

from lazyops_scheduler.kernels.llvm.builder import Value
from lazyops_scheduler.kernels.llvm.transcendentals import coefficients
from lazyops_scheduler.kernels.llvm.transcendentals.exponentials import exp
from lazyops_scheduler.kernels.llvm.transcendentals.floats import (
    Floats,
    cancelling_multiply_add,
    exact_product,
    exact_sum,
    multiply_add,
    polynomial,
    where,
)


def log(x: Floats) -> Floats:
    return _with_limits(_natural(*_split(x)), x)


def log2(x: Floats) -> Floats:
    n, f = _split(x)
    return _with_limits(multiply_add(f - _shortfall(f), 1 / math.log(2), n), x)


def log10(x: Floats) -> Floats:
    n, f = _split(x)
    high, low = x.format.per_exponent(coefficients.LOG_2 / coefficients.LOG_10)
    return _with_limits(multiply_add(n, high, multiply_add(f - _shortfall(f), math.log10(math.e), n * low)), x)


def log1p(x: Floats) -> Floats:
    return _with_limits(_natural(*_split_successor(x)).with_sign_of(x), x + 1)


def asinh(x: Floats) -> Floats:
    size = abs(x)
    square = size * size
    return _log1p_or_log_of_twice(size + square / ((square + 1).sqrt() + 1), size).with_sign_of(x)


def acosh(x: Floats) -> Floats:
    excess = where(x < 1, math.nan, x - 1)
    return _log1p_or_log_of_twice(excess + multiply_add(excess, excess, excess * 2).sqrt(), excess)


def atanh(x: Floats) -> Floats:
    size = abs(x)
    return (log1p(size * 2 / (1 - size)) * 0.5).with_sign_of(x)


def logaddexp(x: Floats, y: Floats) -> Floats:
    """Compute `max(x, y) + log1p(exp(-abs(x - y)))`, as NumPy does. Equal infinities are no distance apart."""
    x_leads = x > y
    larger, smaller = where(x_leads, x, y), where(x_leads, y, x)
    return larger + log1p(exp(where(x.equals(y), 0, smaller - larger)))


def long_log(x: Floats) -> tuple[Floats, Floats]:
    """Return `log(x)` as the sum of two floats, with enough digits for any power of x that is a float.

    With `u = 2 * s`, the series is `u + u**3 * (1/12 + u**2 * ...)`. A name that ends in `_low` is a rounding error.
    """
    n, f = _split(x)
    inverse = 1 / multiply_add(f, 0.5, 1)
    u = f * inverse
    u_low = cancelling_multiply_add(u, f * -0.5, f - u) * inverse
    square, square_low = exact_product(u, u)
    cube, cube_low = exact_product(square, u)
    cube_low = multiply_add(square * 3, u_low, multiply_add(square_low, u, cube_low))
    twelfth, twelfth_low = x.format.parts(Fraction(1, 12), 2)
    higher = multiply_add(square, polynomial(square, coefficients.LONG_LOG), twelfth_low)
    factor, factor_low = exact_sum(x.like(twelfth), higher)
    term, term_low = exact_product(cube, factor)
    term_low = multiply_add(cube, factor_low, multiply_add(cube_low, factor, term_low))
    series, series_low = exact_sum(u, term)
    first, second = x.format.per_exponent(coefficients.LOG_2)
    total, total_low = exact_sum(n * first, series)
    return _with_limits(total, x), multiply_add(n, second, term_low + u_low + series_low + total_low)


def _natural(n: Floats, f: Floats) -> Floats:
    high, low = f.format.per_exponent(coefficients.LOG_2)
    return multiply_add(n, high, f - multiply_add(n, -low, _shortfall(f)))


def _shortfall(f: Floats) -> Floats:
    """Return `f - log(1 + f)`. The leading term `2 * s` equals `f - s * f`, so the rounding of s touches only this."""
    s = f / (f + 2)
    square = s * s
    return s * multiply_add(-square, polynomial(square, coefficients.LOG), f)


def _with_limits(result: Floats, x: Floats) -> Floats:
    """Amend a logarithm of x where x is not a positive number."""
    limit = where(x.equals(0), -math.inf, where(x < 0, math.nan, x))
    return where(x.ir.binary("and", x > 0, x < math.inf), result, limit)


def _log1p_or_log_of_twice(x: Floats, half: Floats) -> Floats:
    """Return `log1p(x)`, for an x that is not negative and tends to `2 * half`, but that overflows too soon."""
    is_large = half > 2.0 ** (x.format.fraction_bits + 2)
    n, f = _split_successor(where(is_large, half, x))
    return where(half < math.inf, _natural(where(is_large, n + 1, n), f), half)


def _split(x: Floats) -> tuple[Floats, Floats]:
    """Return n and f for a positive x."""
    form = x.format
    subnormal = x < 2.0 ** (1 - form.bias)
    normal = x * where(subnormal, 2.0**form.fraction_bits, x.like(1))
    n, exponent = _exponent(normal)
    return where(subnormal, n - form.fraction_bits, n), _scaled_down(normal, exponent) - 1


def _split_successor(x: Floats) -> tuple[Floats, Floats]:
    """Return n and f for `1 + x`, without the error of rounding that sum."""
    n, exponent = _exponent(x + 1)
    unit = _scaled_down(x.like(1), exponent).at_least(0)  # The greatest exponent borrows from the sign.
    return n, _scaled_down(x, exponent) + (unit - 1)


def _exponent(x: Floats) -> tuple[Floats, Value]:
    """Return the n that puts a normal `x / 2**n` between `sqrt(1/2)` and `sqrt(2)`: as a float, and as an exponent."""
    ir, fraction_bits, spare_bits = x.ir, x.format.fraction_bits, x.value.bits - 32
    above = ir.binary("sub", x.bits(), x.like(math.sqrt(0.5)).bits())
    # Through 32 bits, because only some CPUs can convert vectors of wider integers.
    top = ir.convert("trunc", ir.binary("lshr", above, spare_bits), "i32")
    n = ir.convert("sitofp", ir.binary("ashr", top, fraction_bits - spare_bits), x.value.element)
    return Floats(ir, n), ir.binary("and", above, -(2**fraction_bits))


def _scaled_down(x: Floats, exponent: Value) -> Floats:
    return x.from_bits(x.ir.binary("sub", x.bits(), exponent))
