"""The trigonometric functions and their inverses."""

from __future__ import annotations

import math

from lazyops_scheduler.kernels.llvm.builder import Value
from lazyops_scheduler.kernels.llvm.transcendentals import angles, coefficients
from lazyops_scheduler.kernels.llvm.transcendentals.floats import (
    Coefficients,
    Floats,
    multiply_add,
    polynomial,
    where,
)


def sin(x: Floats) -> Floats:
    return _times_sign_of(_sine(abs(x), shifted=False), x)


def cos(x: Floats) -> Floats:
    return _sine(abs(x), shifted=True)


def tan(x: Floats) -> Floats:
    """Divide by a polynomial within an eighth of a turn, and turn it over for each quarter."""
    rest, parity = angles.reduce(abs(x), halvings=1)
    square = rest * rest
    divisor = multiply_add(square, polynomial(square, coefficients.COT), 1)
    is_odd = x.ir.compare("ne", x.ir.binary("and", parity, 1), 0)
    return _times_sign_of(where(is_odd, -divisor, rest) / where(is_odd, rest, divisor), x)


def asin(x: Floats) -> Floats:
    is_far, angle = _small_asin(abs(x))
    return where(is_far, multiply_add(angle, -2, math.pi / 2), angle).with_sign_of(x)


def acos(x: Floats) -> Floats:
    is_far, angle = _small_asin(abs(x))
    angle = angle.with_sign_of(x)
    return where(is_far, multiply_add(angle, 2, where(x < 0, math.pi, x.like(0))), math.pi / 2 - angle)


def atan(x: Floats) -> Floats:
    return _first_quadrant(abs(x), x.like(1)).with_sign_of(x)


def atan2(y: Floats, x: Floats) -> Floats:
    rise, run = abs(y), abs(x)
    # Two zeros and two infinities have no ratio.
    angle = where(rise.equals(run), where(rise > 0, math.pi / 4, rise), _first_quadrant(rise, run))
    return where(x.sign_is_set(), math.pi - angle, angle).with_sign_of(y)


def _sine(size: Floats, shifted: bool) -> Floats:
    rest, parity = angles.reduce(size, halvings=0, shifted=shifted)
    sign = size.ir.binary("shl", parity, parity.bits - 1)
    return size.from_bits(size.ir.binary("xor", _odd_series(rest, coefficients.SIN).bits(), sign))


def _first_quadrant(rise: Floats, run: Floats) -> Floats:
    is_steep = rise > run
    angle = _odd_series(where(is_steep, run, rise) / where(is_steep, rise, run), coefficients.ATAN)
    return where(is_steep, math.pi / 2 - angle, angle)


def _small_asin(size: Floats) -> tuple[Value, Floats]:
    """Return which lanes are above a half, and an angle: half of `acos(size)` for those, else `asin(size)`."""
    is_far = size > 0.5
    square = where(is_far, multiply_add(size, -0.5, 0.5), size * size)
    return is_far, _odd_series(where(is_far, square.sqrt(), size), coefficients.ASIN, square)


def _odd_series(x: Floats, higher: Coefficients, square: Floats | None = None) -> Floats:
    """Return `x + x**3 * higher(x**2)`."""
    square = square or x * x
    return multiply_add(x * square, polynomial(square, higher), x)


def _times_sign_of(x: Floats, other: Floats) -> Floats:
    return x.from_bits(x.ir.binary("xor", x.bits(), x.ir.binary("and", other.bits(), x.like(-0.0).bits())))
