"""Elementwise functions."""

from __future__ import annotations

import numpy as np

from lazyops.api.array import Array
from lazyops.api.operands import ArrayLike, node_of, operand_beside, operands_of
from lazyops.ir import build
from lazyops.ops import OPS, apply


def elementwise(op: str, *operands: ArrayLike) -> Array:
    """Return a row of the op table, applied to arrays and scalars."""
    return Array(apply(OPS[op], *operands_of(op, operands)))


def clip(x: Array, /, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array:
    """Return x held between two bounds. The dtype stays x's, unless a bound is of a higher kind."""
    node = node_of("clip", x)
    dtype = node.dtype
    for op, bound in (("maximum", min), ("minimum", max)):
        if bound is None:
            continue
        limit = operand_beside("clip", bound, dtype)
        if isinstance(limit, int) and dtype.kind in "iu":
            held = np.iinfo(dtype)
            if limit <= held.min if op == "maximum" else limit >= held.max:
                continue
        # The second operand wins a tie, so a zero that is within bounds keeps its sign.
        node = apply(OPS[op], limit, node, name="clip")
    same_kind = node.dtype.kind == dtype.kind or {node.dtype.kind, dtype.kind} == {"i", "u"}
    return Array(build.cast(node, dtype) if same_kind else node)


def abs(x: Array, /) -> Array:
    """Return the absolute value."""
    return elementwise("abs", x)


def acos(x: Array, /) -> Array:
    """Return the inverse cosine."""
    return elementwise("acos", x)


def acosh(x: Array, /) -> Array:
    """Return the inverse hyperbolic cosine."""
    return elementwise("acosh", x)


def add(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 + x2."""
    return elementwise("add", x1, x2)


def asin(x: Array, /) -> Array:
    """Return the inverse sine."""
    return elementwise("asin", x)


def asinh(x: Array, /) -> Array:
    """Return the inverse hyperbolic sine."""
    return elementwise("asinh", x)


def atan(x: Array, /) -> Array:
    """Return the inverse tangent."""
    return elementwise("atan", x)


def atan2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return the angle of the point (x2, x1)."""
    return elementwise("atan2", x1, x2)


def atanh(x: Array, /) -> Array:
    """Return the inverse hyperbolic tangent."""
    return elementwise("atanh", x)


def bitwise_and(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 & x2."""
    return elementwise("bitwise_and", x1, x2)


def bitwise_invert(x: Array, /) -> Array:
    """Return ~x."""
    return elementwise("bitwise_invert", x)


def bitwise_left_shift(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 << x2."""
    return elementwise("bitwise_left_shift", x1, x2)


def bitwise_or(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 | x2."""
    return elementwise("bitwise_or", x1, x2)


def bitwise_right_shift(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 >> x2, keeping the sign."""
    return elementwise("bitwise_right_shift", x1, x2)


def bitwise_xor(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 ^ x2."""
    return elementwise("bitwise_xor", x1, x2)


def ceil(x: Array, /) -> Array:
    """Return the least whole number no less than x."""
    return elementwise("ceil", x)


def conj(x: Array, /) -> Array:
    """Return the complex conjugate."""
    return elementwise("conj", x)


def copysign(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return the magnitude of x1 with the sign of x2."""
    return elementwise("copysign", x1, x2)


def cos(x: Array, /) -> Array:
    """Return the cosine."""
    return elementwise("cos", x)


def cosh(x: Array, /) -> Array:
    """Return the hyperbolic cosine."""
    return elementwise("cosh", x)


def divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 / x2."""
    return elementwise("divide", x1, x2)


def equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 == x2."""
    return elementwise("equal", x1, x2)


def exp(x: Array, /) -> Array:
    """Return e to the power x."""
    return elementwise("exp", x)


def expm1(x: Array, /) -> Array:
    """Return exp(x) - 1, accurate near zero."""
    return elementwise("expm1", x)


def floor(x: Array, /) -> Array:
    """Return the greatest whole number no greater than x."""
    return elementwise("floor", x)


def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 / x2, rounded down."""
    return elementwise("floor_divide", x1, x2)


def greater(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 > x2."""
    return elementwise("greater", x1, x2)


def greater_equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 >= x2."""
    return elementwise("greater_equal", x1, x2)


def hypot(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return sqrt(x1**2 + x2**2), without overflow."""
    return elementwise("hypot", x1, x2)


def imag(x: Array, /) -> Array:
    """Return the imaginary part."""
    return elementwise("imag", x)


def isfinite(x: Array, /) -> Array:
    """Return whether x is neither infinite nor NaN."""
    return elementwise("isfinite", x)


def isinf(x: Array, /) -> Array:
    """Return whether x is infinite."""
    return elementwise("isinf", x)


def isnan(x: Array, /) -> Array:
    """Return whether x is NaN."""
    return elementwise("isnan", x)


def less(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 < x2."""
    return elementwise("less", x1, x2)


def less_equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 <= x2."""
    return elementwise("less_equal", x1, x2)


def log(x: Array, /) -> Array:
    """Return the natural logarithm."""
    return elementwise("log", x)


def log1p(x: Array, /) -> Array:
    """Return log(1 + x), accurate near zero."""
    return elementwise("log1p", x)


def log2(x: Array, /) -> Array:
    """Return the logarithm to base 2."""
    return elementwise("log2", x)


def log10(x: Array, /) -> Array:
    """Return the logarithm to base 10."""
    return elementwise("log10", x)


def logaddexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return log(exp(x1) + exp(x2)), without overflow."""
    return elementwise("logaddexp", x1, x2)


def logical_and(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return whether both are true."""
    return elementwise("logical_and", x1, x2)


def logical_not(x: Array, /) -> Array:
    """Return whether x is false."""
    return elementwise("logical_not", x)


def logical_or(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return whether either is true."""
    return elementwise("logical_or", x1, x2)


def logical_xor(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return whether exactly one is true."""
    return elementwise("logical_xor", x1, x2)


def maximum(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return the greater operand, or NaN if either is NaN."""
    return elementwise("maximum", x1, x2)


def minimum(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return the lesser operand, or NaN if either is NaN."""
    return elementwise("minimum", x1, x2)


def multiply(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 * x2."""
    return elementwise("multiply", x1, x2)


def negative(x: Array, /) -> Array:
    """Return -x."""
    return elementwise("negative", x)


def nextafter(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return the float next to x1 in the direction of x2."""
    return elementwise("nextafter", x1, x2)


def not_equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 != x2."""
    return elementwise("not_equal", x1, x2)


def positive(x: Array, /) -> Array:
    """Return +x."""
    return elementwise("positive", x)


def pow(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 to the power x2."""
    return elementwise("pow", x1, x2)


def real(x: Array, /) -> Array:
    """Return the real part."""
    return elementwise("real", x)


def reciprocal(x: Array, /) -> Array:
    """Return 1 / x."""
    return elementwise("reciprocal", x)


def remainder(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 % x2, with the sign of x2."""
    return elementwise("remainder", x1, x2)


def round(x: Array, /) -> Array:
    """Return the nearest whole number, ties going to the even one."""
    return elementwise("round", x)


def sign(x: Array, /) -> Array:
    """Return x / abs(x), or zero at zero."""
    return elementwise("sign", x)


def signbit(x: Array, /) -> Array:
    """Return whether the sign bit is set."""
    return elementwise("signbit", x)


def sin(x: Array, /) -> Array:
    """Return the sine."""
    return elementwise("sin", x)


def sinh(x: Array, /) -> Array:
    """Return the hyperbolic sine."""
    return elementwise("sinh", x)


def sqrt(x: Array, /) -> Array:
    """Return the square root."""
    return elementwise("sqrt", x)


def square(x: Array, /) -> Array:
    """Return x * x."""
    return elementwise("square", x)


def subtract(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 - x2."""
    return elementwise("subtract", x1, x2)


def tan(x: Array, /) -> Array:
    """Return the tangent."""
    return elementwise("tan", x)


def tanh(x: Array, /) -> Array:
    """Return the hyperbolic tangent."""
    return elementwise("tanh", x)


def trunc(x: Array, /) -> Array:
    """Return x without its fractional part."""
    return elementwise("trunc", x)
