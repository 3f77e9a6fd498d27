"""Floor division and remainder, which CPUs have no vector instructions for. Each gives the quotient and the rest."""

from __future__ import annotations

import math

from lazyops_scheduler.kernels.llvm.builder import Builder, Value, like

_WHOLE_NUMBERS = {"float": 2.0**24, "double": 2.0**53}
"""Below these, a float type holds every whole number."""


def signed_divmod(ir: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    """Divide as Python does. Zero gives zeros, and -1, which can trap, gives the wrapped negative."""
    by_zero, by_minus_one = ir.compare("eq", y, 0), ir.compare("eq", y, -1)
    divisor = ir.select(ir.binary("or", by_zero, by_minus_one), 1, y)
    quotient = _truncated_quotient(ir, x, divisor)
    remainder = ir.binary("sub", x, ir.binary("mul", quotient, divisor))
    opposite = ir.compare("slt", ir.binary("xor", remainder, divisor), 0)
    rounded_up = ir.binary("and", ir.compare("ne", remainder, 0), opposite)
    quotient = ir.select(rounded_up, ir.binary("sub", quotient, 1), quotient)
    quotient = ir.select(by_minus_one, ir.binary("sub", like(x, 0), x), quotient)
    return ir.select(by_zero, 0, quotient), ir.select(rounded_up, ir.binary("add", remainder, divisor), remainder)


def unsigned_divmod(ir: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    """Divide through floats of twice the width, for which that is exact, if there are any. Zero gives zeros."""
    by_zero, divisor = ir.compare("eq", y, 0), ir.intrinsic("umax", y, 1)
    if x.bits <= 32:
        wide = "float" if x.bits <= 16 else "double"
        ratio = ir.binary("fdiv", ir.convert("uitofp", x, wide), ir.convert("uitofp", divisor, wide))
        quotient = ir.convert("fptoui", ratio, x.element)
    else:
        quotient = ir.binary("udiv", x, divisor)
    return ir.select(by_zero, 0, quotient), ir.binary("sub", x, ir.binary("mul", quotient, divisor))


def float_divmod(ir: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    """Divide with NumPy's roundings. With an infinite operand the quotient is `x / y`, as the standard says."""
    rest = _fmod(ir, x, y)
    is_exact = ir.compare("oeq", rest, 0)
    opposite = ir.binary("xor", ir.compare("olt", y, 0), ir.compare("olt", rest, 0))
    rounded_up = ir.select(is_exact, False, opposite)
    remainder = ir.select(rounded_up, ir.binary("fadd", rest, y), rest)
    remainder = ir.select(is_exact, ir.intrinsic("copysign", like(y, 0), y), remainder)

    near = ir.binary("fdiv", ir.binary("fsub", x, rest), y)
    near = ir.select(rounded_up, ir.binary("fsub", near, 1), near)
    below = ir.intrinsic("floor", near)
    quotient = ir.select(ir.compare("ogt", ir.binary("fsub", near, below), 0.5), ir.binary("fadd", below, 1), below)
    ratio = ir.binary("fdiv", x, y)
    quotient = ir.select(ir.compare("oeq", near, 0), ir.intrinsic("copysign", like(x, 0), ratio), quotient)
    is_plain = ir.binary("or", ir.compare("uno", rest, rest), ir.compare("oeq", ir.intrinsic("fabs", y), math.inf))
    return ir.select(is_plain, ratio, quotient), remainder


def _fmod(ir: Builder, x: Value, y: Value) -> Value:
    """Return C's `fmod`, which is exact.

    A rounded quotient that is small enough to be held as a whole number is the true one or one more. Either way the
    rest is a float, so one fused multiply-add gives it exactly. Larger quotients are left to the C library.
    """
    dividend, divisor = ir.intrinsic("fabs", x), ir.intrinsic("fabs", y)
    quotient = ir.intrinsic("trunc", ir.binary("fdiv", dividend, divisor))
    rest = ir.intrinsic("fma", quotient, ir.binary("fsub", like(y, 0), divisor), dividend)
    rest = ir.select(ir.compare("olt", rest, 0), ir.binary("fadd", rest, divisor), rest)
    result = ir.variable(ir.select(ir.compare("oeq", quotient, 0), x, ir.intrinsic("copysign", rest, x)))
    is_defined = ir.binary("and", ir.compare("olt", dividend, math.inf), ir.compare("ogt", divisor, 0))
    with ir.when(ir.any(ir.binary("and", is_defined, ir.compare("oge", quotient, _WHOLE_NUMBERS[x.element])))):
        ir.store(result, ir.binary("frem", x, y))
    return ir.load(result)


def _truncated_quotient(ir: Builder, x: Value, y: Value) -> Value:
    """Divide integers through doubles where they fit in 32 bits, for which that is exact."""

    def through_doubles(x: Value, y: Value) -> Value:
        ratio = ir.binary("fdiv", ir.convert("sitofp", x, "double"), ir.convert("sitofp", y, "double"))
        return ir.convert("fptosi", ratio, x.element)

    if x.bits <= 32:
        return through_doubles(x, y)
    quotient = ir.variable(like(x, 0))
    high = ir.binary("or", ir.binary("add", x, 2**31), ir.binary("add", y, 2**31))
    is_large = ir.any(ir.compare("ne", ir.binary("lshr", high, 32), 0))
    with ir.when(is_large):
        ir.store(quotient, ir.binary("sdiv", x, y))
    with ir.when(ir.invert(is_large)):
        small = through_doubles(ir.convert("trunc", x, "i32"), ir.convert("trunc", y, "i32"))
        ir.store(quotient, ir.convert("sext", small, "i64"))
    return ir.load(quotient)
