"""`pow` and `hypot`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from lazyops_scheduler.kernels.llvm.builder import like
from lazyops_scheduler.kernels.llvm.transcendentals.exponentials import exp
from lazyops_scheduler.kernels.llvm.transcendentals.floats import Floats, exact_product, multiply_add, where
from lazyops_scheduler.kernels.llvm.transcendentals.logarithms import long_log

_EXACT_POWERS: dict[float, Callable[[Floats], Floats]] = {
    2: lambda x: x * x,
    0.5: lambda x: where(x.equals(-math.inf), math.inf, x.sqrt() + 0),
    -1: lambda x: 1 / x,
}


def power(x: Floats, y: Floats) -> Floats:
    """Take the interpreter's exact shortcuts lane by lane, skipping whatever no lane needs."""
    result, general = x, y.compare("une", 1)
    for exponent, shortcut in _EXACT_POWERS.items():
        matches = y.equals(exponent)
        result = result.amended(matches, functools.partial(shortcut, x))
        general = x.ir.select(matches, False, general)
    return result.amended(general, lambda: _general_power(x, y))


def hypot(x: Floats, y: Floats) -> Floats:
    """Scale by a power of two near the greater operand, so that the squares neither overflow nor vanish."""
    ir, form = x.ir, x.format
    x, y = abs(x), abs(y)
    greater = x.at_least(y).at_least(2.0 ** (1 - form.bias)).at_most(2.0 ** (form.bias - 1))
    scale = ir.binary("and", greater.bits(), x.like(math.inf).bits())
    inverse = x.from_bits(ir.binary("sub", like(scale, 2 * form.bias << form.fraction_bits), scale))
    first, second = x * inverse, y * inverse
    length = multiply_add(first, first, second * second).sqrt() * x.from_bits(scale)
    return where(ir.binary("or", x.equals(math.inf), y.equals(math.inf)), math.inf, length)


def _general_power(x: Floats, y: Floats) -> Floats:
    size = abs(x)
    logarithm, logarithm_low = long_log(size)
    product, product_low = exact_product(y, logarithm)
    result = exp(product, multiply_add(y, logarithm_low, product_low))
    result = where(x.ir.binary("or", size.equals(1), y.equals(0)), 1, result)
    return result.amended(x.sign_is_set(), lambda: _for_negative_base(result, size, y))


def _for_negative_base(result: Floats, size: Floats, y: Floats) -> Floats:
    """Turn `size**y` into `(-size)**y`."""
    ir, half = y.ir, y * 0.5
    is_whole, is_even = y.intrinsic("trunc").equals(y), half.intrinsic("trunc").equals(half)
    fractional = where(ir.binary("and", size > 0, size < math.inf), math.nan, result)
    return where(is_whole, where(is_even, result, -result), fractional)
