"""`exp`, and the functions that are made from it."""

from __future__ import annotations

import math

from lazyops_scheduler.kernels.llvm.builder import Value, like
from lazyops_scheduler.kernels.llvm.transcendentals import coefficients
from lazyops_scheduler.kernels.llvm.transcendentals.floats import (
    Floats,
    cancelling_multiply_add,
    exact_product,
    horner,
    multiply_add,
    nearest_integer,
    polynomial,
    where,
)

_LOG_2 = math.log(2)


def exp(x: Floats, low: Floats | None = None) -> Floats:
    """Return `exp(x + low)`, where `low` is what x lost in rounding."""
    ir, form = x.ir, x.format
    # Some CPUs are slow to underflow, so results that would be zero are not computed.
    least = -math.ceil((form.bias + form.fraction_bits) * _LOG_2)
    vanishes = x < least
    if low is not None:
        low = where(abs(x).compare("ugt", -least), 0, low)
    exponents, excess = _split(where(vanishes, 0, x).at_most(math.ceil((form.bias + 1) * _LOG_2)), 2 * form.bias, low)
    # The power of two is applied in two halves, since the whole may be beyond the range of normal numbers.
    half = ir.binary("lshr", exponents, 1)
    first, second = _power_of_two(half, x), _power_of_two(ir.binary("sub", exponents, half), x)
    return where(vanishes, 0, multiply_add(excess, first, first) * second)


def expm1(x: Floats) -> Floats:
    """Compute half of the result first, since the power of two may overflow where the result does not."""
    form = x.format
    exponent, excess = _split(x.at_least(-form.fraction_bits).at_most((form.bias + 1.25) * _LOG_2), form.bias - 1)
    scale = _power_of_two(exponent, x)
    return _doubled(multiply_add(excess, scale, scale - 0.5), x)


def sinh(x: Floats) -> Floats:
    sinh_n, cosh_n, sinh_rest, cosh_excess = _split_hyperbolic(x)
    return _doubled(multiply_add(cosh_n, sinh_rest, multiply_add(sinh_n, cosh_excess, sinh_n)).with_sign_of(x), x)


def cosh(x: Floats) -> Floats:
    sinh_n, cosh_n, sinh_rest, cosh_excess = _split_hyperbolic(x)
    return (multiply_add(sinh_n, sinh_rest, cosh_n * cosh_excess) + cosh_n) * 2


def tanh(x: Floats) -> Floats:
    growth = _moderate_expm1((abs(x) * 2).at_most(x.format.fraction_bits))  # From there on, the result rounds to one.
    return (growth / (growth + 2)).with_sign_of(x)


def erf(x: Floats) -> Floats:
    """Compute `1 - exp(log(erfc(x)))`. The logarithm is smooth, and matters less the further out it is."""
    size = abs(x).at_most(coefficients.ERF_REACH[x.value.element])
    return _moderate_expm1(-multiply_add(size, polynomial(size, coefficients.ERF), size)).with_sign_of(x)


def erfc(x: Floats) -> Floats:
    """Compute `exp(-x**2) * (1 + excess) / (1 + 2 * x)`, where the excess is small for all positive x."""
    size = abs(x).at_most(coefficients.ERFC_REACH[x.value.element])
    # This is (size - 1.5) / (size + 3), with less rounding near zero, where the excess is steep.
    excess = polynomial(multiply_add(size / (size + 3), 1.5, -0.5), coefficients.ERFC)
    # A step of Newton's method undoes the rounding of both sums.
    twice = size * 2
    inverse = 1 / (twice + 1)
    ratio = multiply_add(excess, inverse, inverse)
    ratio = multiply_add(cancelling_multiply_add(-twice, ratio, x.like(1)) - ratio + excess, inverse, ratio)
    tail = exp(*exact_product(-size, size)) * ratio
    return where(x < 0, 2 - tail, tail)


def _split(x: Floats, offset: int, low: Floats | None = None) -> tuple[Value, Floats]:
    """Write `exp(x + low)` as `2**n * (1 + excess)`. Return integers that end in `n + offset`, and the excess."""
    exponent, exact, small = _reduce(x, offset, low)
    rest = exact + small
    return exponent, multiply_add(rest * rest, polynomial(rest, coefficients.EXP), small) + exact


def _reduce(x: Floats, offset: int, low: Floats | None = None) -> tuple[Value, Floats, Floats]:
    """Write `x + low` as `n * log(2) + rest`. Return integers that end in `n + offset`, and the rest in two parts."""
    n, exponent = nearest_integer(x, 1 / _LOG_2, offset)
    first, second = x.format.per_exponent(coefficients.LOG_2)
    return exponent, multiply_add(n, -first, x), n * -second if low is None else multiply_add(n, -second, low)


def _moderate_expm1(x: Floats) -> Floats:
    """Return `expm1(x)`, for an x whose exponential is a normal number."""
    exponent, excess = _split(x, x.format.bias)
    scale = _power_of_two(exponent, x)
    return multiply_add(excess, scale, scale - 1)


def _split_hyperbolic(x: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Write `abs(x)` as `n * log(2) + rest`, for the addition formulas.

    Return half the sinh and half the cosh of the first term, and then `sinh(rest)` and `cosh(rest) - 1`.
    """
    ir, form = x.ir, x.format
    exponent, exact, small = _reduce(abs(x).at_most((form.bias + 2.25) * _LOG_2), form.bias - 2)
    rising = _power_of_two(exponent, x)
    falling = _power_of_two(ir.binary("sub", like(exponent, 2 * (form.bias - 2)), exponent), x)
    falling = where(abs(x) > form.fraction_bits, 0, falling)  # It no longer counts, and its exponent may wrap.
    rest, terms = exact + small, coefficients.EXP[x.value.element]
    square = rest * rest
    sinh_rest = multiply_add(rest * square, horner(square, terms[1::2]), small) + exact
    return rising - falling, rising + falling, sinh_rest, square * horner(square, terms[::2])


def _doubled(half: Floats, x: Floats) -> Floats:
    """Finish a function that is x near zero, where halving would lose a subnormal's last bit or a zero's sign."""
    return where(abs(x) < 2.0 ** (2 - x.format.bias), x, half * 2)


def _power_of_two(biased_exponent: Value, model: Floats) -> Floats:
    return model.from_bits(model.ir.binary("shl", biased_exponent, model.format.fraction_bits))
