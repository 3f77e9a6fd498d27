"""float16, which registers hold as float32. Where the CPU cannot convert it, this works on the bits."""

from __future__ import annotations

import math

from lazyops_scheduler.kernels.llvm import jit
from lazyops_scheduler.kernels.llvm.builder import Builder, Value

_DIGITS = {"float": 23, "double": 52}
_HALF_DIGITS = 10
_SHIFT = _DIGITS["float"] - _HALF_DIGITS
_REBIAS = (127 - 15) << _HALF_DIGITS
_SIGN, _INFINITY, _NAN = 0x8000, 0x7C00, 0x7E00
_LEAST_NORMAL, _TOO_LARGE = 2.0**-14, 2.0**16
_LEAST_NORMAL_CODE = 1 << _HALF_DIGITS
_ONE_HALF_CODE = 0x3F000000  # The last digit of 0.5 in float32 is worth the least float16.


def unpack(ir: Builder, code: Value) -> Value:
    """Return the float32 that equals the float16 with these bits."""
    if jit.host().converts_halves:
        return ir.convert("fpext", ir.convert("bitcast", code, "half"), "float")
    code = ir.convert("zext", code, "i32")
    size = ir.binary("and", code, _SIGN - 1)
    bits = ir.binary("shl", ir.binary("add", size, _REBIAS), _SHIFT)
    bits = ir.select(ir.compare("sge", size, _INFINITY), ir.binary("or", bits, 0x7F800000), bits)
    small = ir.binary("fsub", ir.convert("bitcast", ir.binary("or", size, _ONE_HALF_CODE), "float"), 0.5)
    bits = ir.select(ir.compare("slt", size, _LEAST_NORMAL_CODE), ir.convert("bitcast", small, "i32"), bits)
    return ir.convert("bitcast", ir.binary("or", bits, ir.binary("shl", ir.binary("and", code, _SIGN), 16)), "float")


def pack(ir: Builder, x: Value) -> Value:
    """Return the bits of the float16 that equals a float32."""
    if jit.host().converts_halves:
        return ir.convert("bitcast", ir.convert("fptrunc", x, "half"), "i16")
    size = ir.intrinsic("fabs", x)
    code = ir.binary("sub", ir.binary("lshr", ir.convert("bitcast", size, "i32"), _SHIFT), _REBIAS)
    small = ir.binary("sub", ir.convert("bitcast", ir.binary("fadd", size, 0.5), "i32"), _ONE_HALF_CODE)
    code = ir.select(ir.compare("olt", size, _LEAST_NORMAL), small, ir.intrinsic("smin", code, _INFINITY))
    sign = ir.binary("and", ir.binary("lshr", ir.convert("bitcast", x, "i32"), 16), _SIGN)
    return ir.convert("trunc", ir.binary("or", ir.select(ir.compare("uno", x, x), _NAN, code), sign), "i16")


def rounded(ir: Builder, x: Value) -> Value:
    """Round a float32 or a float64 to the nearest float16, by adding a number that pushes the other digits out."""
    if x.element == "float" and jit.host().converts_halves:
        return unpack(ir, pack(ir, x))
    size, digits = ir.intrinsic("fabs", x), _DIGITS[x.element]
    held = ir.select(ir.compare("ogt", size, _TOO_LARGE), _TOO_LARGE, size)
    held = ir.select(ir.compare("olt", held, _LEAST_NORMAL), _LEAST_NORMAL, held)
    power = ir.convert("bitcast", ir.binary("and", ir.convert("bitcast", held, f"i{x.bits}"), -1 << digits), x.element)
    large = ir.binary("fmul", power, 2.0 ** (digits - _HALF_DIGITS))
    size = ir.binary("fsub", ir.binary("fadd", size, large), large)
    return ir.intrinsic("copysign", ir.select(ir.compare("oge", size, _TOO_LARGE), math.inf, size), x)
