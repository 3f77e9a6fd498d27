"""Elementwise functions."""

from __future__ import annotations

import numpy as np

from lazyops.array_object.array import Array
from lazyops.array_object.operands import ArrayLike, node_of, operand_beside, operands_of
from lazyops.ir.node import Node
from lazyops.ops import OPS, apply
from lazyops.primitives import build


def elementwise(op: str, *operands: ArrayLike) -> Array:
    """Return a row of the op table, applied to arrays and scalars."""
    return Array(apply(OPS[op], *operands_of(op, operands)))


def clipped(node: Node, low: ArrayLike | None, high: ArrayLike | None) -> Node:
    """Return an array held between bounds, in the dtype to which they all promote."""
    dtype = node.dtype
    for op, bound in (("maximum", low), ("minimum", high)):
        if bound is None:
            continue
        limit = operand_beside("clip", bound, dtype)
        if isinstance(limit, int) and dtype.kind in "iu":
            is_out_of_reach = limit <= np.iinfo(dtype).min if op == "maximum" else limit >= np.iinfo(dtype).max
            if is_out_of_reach:
                continue
        # The second operand wins a tie, so a zero that is within bounds keeps its sign.
        node = apply(OPS[op], limit, node, name="clip")
    return node


def clip(x: Array, /, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array:
    """Return x held between two bounds.

    Parameters
    ----------
    x : Array
        The input.
    min, max : scalar or array_like, optional
        The bounds, which broadcast against x. None leaves that side open. NaN in x or in a bound gives NaN.

    Returns
    -------
    Array
        Its dtype is x's, unless a bound is of a higher kind, such as a float for integers.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.clip.html

    Examples
    --------
    >>> xp.clip(xp.arange(5), 1, 3).compute()
    array([1, 1, 2, 3, 3])
    """
    node = node_of("clip", x)
    result = clipped(node, min, max)
    same_kind = result.dtype.kind == node.dtype.kind or {result.dtype.kind, node.dtype.kind} == {"i", "u"}
    return Array(build.cast(result, node.dtype) if same_kind else result)


def abs(x: Array, /) -> Array:
    """Return the absolute value.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.abs.html

    Examples
    --------
    >>> xp.abs(xp.asarray([-2, 3])).compute()
    array([2, 3])
    """
    return elementwise("abs", x)


def acos(x: Array, /) -> Array:
    """Return the inverse cosine.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.acos.html

    Examples
    --------
    >>> xp.acos(xp.asarray([1.0, 0.0])).compute()
    array([0.        , 1.57079633])
    """
    return elementwise("acos", x)


def acosh(x: Array, /) -> Array:
    """Return the inverse hyperbolic cosine.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.acosh.html

    Examples
    --------
    >>> xp.acosh(xp.asarray([1.0, 2.0])).compute()
    array([0.       , 1.3169579])
    """
    return elementwise("acosh", x)


def add(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 + x2.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.add.html

    Examples
    --------
    >>> xp.add(xp.asarray([1, 2]), 10).compute()
    array([11, 12])
    """
    return elementwise("add", x1, x2)


def asin(x: Array, /) -> Array:
    """Return the inverse sine.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.asin.html

    Examples
    --------
    >>> xp.asin(xp.asarray([0.0, 1.0])).compute()
    array([0.        , 1.57079633])
    """
    return elementwise("asin", x)


def asinh(x: Array, /) -> Array:
    """Return the inverse hyperbolic sine.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.asinh.html

    Examples
    --------
    >>> xp.asinh(xp.asarray([0.0, 1.0])).compute()
    array([0.        , 0.88137359])
    """
    return elementwise("asinh", x)


def atan(x: Array, /) -> Array:
    """Return the inverse tangent.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.atan.html

    Examples
    --------
    >>> xp.atan(xp.asarray([0.0, 1.0])).compute()
    array([0.        , 0.78539816])
    """
    return elementwise("atan", x)


def atan2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return the angle of the point (x2, x1).

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.atan2.html

    Examples
    --------
    >>> xp.atan2(xp.asarray([1.0, -1.0]), -1.0).compute()
    array([ 2.35619449, -2.35619449])
    """
    return elementwise("atan2", x1, x2)


def atanh(x: Array, /) -> Array:
    """Return the inverse hyperbolic tangent.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.atanh.html

    Examples
    --------
    >>> xp.atanh(xp.asarray([0.0, 0.5])).compute()
    array([0.        , 0.54930614])
    """
    return elementwise("atanh", x)


def bitwise_and(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 & x2.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.bitwise_and.html

    Examples
    --------
    >>> xp.bitwise_and(xp.asarray([5, 6]), 3).compute()
    array([1, 2])
    """
    return elementwise("bitwise_and", x1, x2)


def bitwise_invert(x: Array, /) -> Array:
    """Return ~x.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.bitwise_invert.html

    Examples
    --------
    >>> xp.bitwise_invert(xp.asarray([True, False])).compute()
    array([False,  True])
    """
    return elementwise("bitwise_invert", x)


def bitwise_left_shift(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 << x2.

    A shift by a negative count, or by the dtype's width or more, gives zero.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.bitwise_left_shift.html

    Examples
    --------
    >>> xp.bitwise_left_shift(xp.asarray([1, 3]), 2).compute()
    array([ 4, 12])
    """
    return elementwise("bitwise_left_shift", x1, x2)


def bitwise_or(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 | x2.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.bitwise_or.html

    Examples
    --------
    >>> xp.bitwise_or(xp.asarray([4, 6]), 3).compute()
    array([7, 7])
    """
    return elementwise("bitwise_or", x1, x2)


def bitwise_right_shift(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 >> x2, keeping the sign.

    A shift by a negative count, or by the dtype's width or more, gives zero, or -1 for a negative number.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.bitwise_right_shift.html

    Examples
    --------
    >>> xp.bitwise_right_shift(xp.asarray([8, -8]), 2).compute()
    array([ 2, -2])
    """
    return elementwise("bitwise_right_shift", x1, x2)


def bitwise_xor(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 ^ x2.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.bitwise_xor.html

    Examples
    --------
    >>> xp.bitwise_xor(xp.asarray([5, 6]), 3).compute()
    array([6, 5])
    """
    return elementwise("bitwise_xor", x1, x2)


def ceil(x: Array, /) -> Array:
    """Return the least whole number no less than x.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.ceil.html

    Examples
    --------
    >>> xp.ceil(xp.asarray([-1.5, 1.5])).compute()
    array([-1.,  2.])
    """
    return elementwise("ceil", x)


def conj(x: Array, /) -> Array:
    """Return the complex conjugate.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.conj.html

    Examples
    --------
    >>> xp.conj(xp.asarray([1 + 2j])).compute()
    array([1.-2.j])
    """
    return elementwise("conj", x)


def copysign(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return the magnitude of x1 with the sign of x2.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.copysign.html

    Examples
    --------
    >>> xp.copysign(xp.asarray([1.0, -2.0]), -0.0).compute()
    array([-1., -2.])
    """
    return elementwise("copysign", x1, x2)


def cos(x: Array, /) -> Array:
    """Return the cosine.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.cos.html

    Examples
    --------
    >>> xp.cos(xp.asarray([0.0, xp.pi])).compute()
    array([ 1., -1.])
    """
    return elementwise("cos", x)


def cosh(x: Array, /) -> Array:
    """Return the hyperbolic cosine.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.cosh.html

    Examples
    --------
    >>> xp.cosh(xp.asarray([0.0, 1.0])).compute()
    array([1.        , 1.54308063])
    """
    return elementwise("cosh", x)


def divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 / x2.

    Integers give floats. Division by zero gives an infinity or NaN, with no warning.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.divide.html

    Examples
    --------
    >>> xp.divide(xp.asarray([1, 2]), 4).compute()
    array([0.25, 0.5 ])
    """
    return elementwise("divide", x1, x2)


def equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 == x2.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.equal.html

    Examples
    --------
    >>> xp.equal(xp.asarray([1, 2]), 2).compute()
    array([False,  True])
    """
    return elementwise("equal", x1, x2)


def exp(x: Array, /) -> Array:
    """Return e to the power x.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.exp.html

    Examples
    --------
    >>> xp.exp(xp.asarray([0.0, 1.0])).compute()
    array([1.        , 2.71828183])
    """
    return elementwise("exp", x)


def expm1(x: Array, /) -> Array:
    """Return exp(x) - 1, accurate near zero.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.expm1.html

    Examples
    --------
    >>> xp.expm1(xp.asarray([1e-20])).compute()
    array([1.e-20])
    """
    return elementwise("expm1", x)


def floor(x: Array, /) -> Array:
    """Return the greatest whole number no greater than x.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.floor.html

    Examples
    --------
    >>> xp.floor(xp.asarray([-1.5, 1.5])).compute()
    array([-2.,  1.])
    """
    return elementwise("floor", x)


def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 / x2, rounded down.

    An integer divided by zero gives zero. With an infinite operand the result is `x1 / x2`, as the standard says, where
    NumPy gives NaN or -1.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.floor_divide.html

    Examples
    --------
    >>> xp.floor_divide(xp.asarray([7, -7]), 2).compute()
    array([ 3, -4])
    """
    return elementwise("floor_divide", x1, x2)


def greater(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 > x2.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.greater.html

    Examples
    --------
    >>> xp.greater(xp.asarray([1, 2, 3]), 2).compute()
    array([False, False,  True])
    """
    return elementwise("greater", x1, x2)


def greater_equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 >= x2.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.greater_equal.html

    Examples
    --------
    >>> xp.greater_equal(xp.asarray([1, 2, 3]), 2).compute()
    array([False,  True,  True])
    """
    return elementwise("greater_equal", x1, x2)


def hypot(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return sqrt(x1**2 + x2**2), without overflow.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.hypot.html

    Examples
    --------
    >>> xp.hypot(xp.asarray([3.0, 0.0]), 4.0).compute()
    array([5., 4.])
    """
    return elementwise("hypot", x1, x2)


def imag(x: Array, /) -> Array:
    """Return the imaginary part.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.imag.html

    Examples
    --------
    >>> xp.imag(xp.asarray([1 + 2j])).compute()
    array([2.])
    """
    return elementwise("imag", x)


def isfinite(x: Array, /) -> Array:
    """Return whether x is neither infinite nor NaN.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.isfinite.html

    Examples
    --------
    >>> xp.isfinite(xp.asarray([1.0, xp.inf, xp.nan])).compute()
    array([ True, False, False])
    """
    return elementwise("isfinite", x)


def isinf(x: Array, /) -> Array:
    """Return whether x is infinite.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.isinf.html

    Examples
    --------
    >>> xp.isinf(xp.asarray([1.0, -xp.inf, xp.nan])).compute()
    array([False,  True, False])
    """
    return elementwise("isinf", x)


def isnan(x: Array, /) -> Array:
    """Return whether x is NaN.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.isnan.html

    Examples
    --------
    >>> xp.isnan(xp.asarray([1.0, xp.inf, xp.nan])).compute()
    array([False, False,  True])
    """
    return elementwise("isnan", x)


def less(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 < x2.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.less.html

    Examples
    --------
    >>> xp.less(xp.asarray([1, 2, 3]), 2).compute()
    array([ True, False, False])
    """
    return elementwise("less", x1, x2)


def less_equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 <= x2.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.less_equal.html

    Examples
    --------
    >>> xp.less_equal(xp.asarray([1, 2, 3]), 2).compute()
    array([ True,  True, False])
    """
    return elementwise("less_equal", x1, x2)


def log(x: Array, /) -> Array:
    """Return the natural logarithm.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.log.html

    Examples
    --------
    >>> xp.log(xp.asarray([0.0, 1.0, xp.e])).compute()
    array([-inf,   0.,   1.])
    """
    return elementwise("log", x)


def log1p(x: Array, /) -> Array:
    """Return log(1 + x), accurate near zero.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.log1p.html

    Examples
    --------
    >>> xp.log1p(xp.asarray([1e-20])).compute()
    array([1.e-20])
    """
    return elementwise("log1p", x)


def log2(x: Array, /) -> Array:
    """Return the logarithm to base 2.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.log2.html

    Examples
    --------
    >>> xp.log2(xp.asarray([1.0, 8.0])).compute()
    array([0., 3.])
    """
    return elementwise("log2", x)


def log10(x: Array, /) -> Array:
    """Return the logarithm to base 10.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.log10.html

    Examples
    --------
    >>> xp.log10(xp.asarray([1.0, 1000.0])).compute()
    array([0., 3.])
    """
    return elementwise("log10", x)


def logaddexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return log(exp(x1) + exp(x2)), without overflow.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.logaddexp.html

    Examples
    --------
    >>> xp.logaddexp(xp.asarray([0.0, 1000.0]), 0.0).compute()
    array([6.93147181e-01, 1.00000000e+03])
    """
    return elementwise("logaddexp", x1, x2)


def logical_and(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return whether both are true.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.logical_and.html

    Examples
    --------
    >>> xp.logical_and(xp.asarray([True, False]), True).compute()
    array([ True, False])
    """
    return elementwise("logical_and", x1, x2)


def logical_not(x: Array, /) -> Array:
    """Return whether x is false.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.logical_not.html

    Examples
    --------
    >>> xp.logical_not(xp.asarray([True, False])).compute()
    array([False,  True])
    """
    return elementwise("logical_not", x)


def logical_or(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return whether either is true.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.logical_or.html

    Examples
    --------
    >>> xp.logical_or(xp.asarray([True, False]), False).compute()
    array([ True, False])
    """
    return elementwise("logical_or", x1, x2)


def logical_xor(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return whether exactly one is true.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.logical_xor.html

    Examples
    --------
    >>> xp.logical_xor(xp.asarray([True, False]), True).compute()
    array([False,  True])
    """
    return elementwise("logical_xor", x1, x2)


def maximum(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return the greater operand, or NaN if either is NaN.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.maximum.html

    Examples
    --------
    >>> xp.maximum(xp.asarray([1.0, 5.0, xp.nan]), 2.0).compute()
    array([ 2.,  5., nan])
    """
    return elementwise("maximum", x1, x2)


def minimum(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return the lesser operand, or NaN if either is NaN.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.minimum.html

    Examples
    --------
    >>> xp.minimum(xp.asarray([1.0, 5.0, xp.nan]), 2.0).compute()
    array([ 1.,  2., nan])
    """
    return elementwise("minimum", x1, x2)


def multiply(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 * x2.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.multiply.html

    Examples
    --------
    >>> xp.multiply(xp.asarray([1, 2]), 10).compute()
    array([10, 20])
    """
    return elementwise("multiply", x1, x2)


def negative(x: Array, /) -> Array:
    """Return -x.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.negative.html

    Examples
    --------
    >>> xp.negative(xp.asarray([1, -2])).compute()
    array([-1,  2])
    """
    return elementwise("negative", x)


def nextafter(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return the float next to x1 in the direction of x2.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.nextafter.html

    Examples
    --------
    >>> xp.nextafter(xp.asarray([0.0]), 1.0).compute()
    array([5.e-324])
    """
    return elementwise("nextafter", x1, x2)


def not_equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 != x2.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.not_equal.html

    Examples
    --------
    >>> xp.not_equal(xp.asarray([1, 2]), 2).compute()
    array([ True, False])
    """
    return elementwise("not_equal", x1, x2)


def positive(x: Array, /) -> Array:
    """Return +x.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.positive.html

    Examples
    --------
    >>> xp.positive(xp.asarray([1, -2])).compute()
    array([ 1, -2])
    """
    return elementwise("positive", x)


def pow(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 to the power x2.

    Integers wrap on overflow, and a negative integer exponent raises ValueError when the result is computed. The
    exponents 2, 1, 0.5 and -1 give correctly rounded floats.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.pow.html

    Examples
    --------
    >>> xp.pow(xp.asarray([2, 3]), 3).compute()
    array([ 8, 27])
    """
    return elementwise("pow", x1, x2)


def real(x: Array, /) -> Array:
    """Return the real part.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.real.html

    Examples
    --------
    >>> xp.real(xp.asarray([1 + 2j])).compute()
    array([1.])
    """
    return elementwise("real", x)


def reciprocal(x: Array, /) -> Array:
    """Return 1 / x.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.reciprocal.html

    Examples
    --------
    >>> xp.reciprocal(xp.asarray([2.0, 4.0])).compute()
    array([0.5 , 0.25])
    """
    return elementwise("reciprocal", x)


def remainder(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 % x2, with the sign of x2.

    The remainder of an integer divided by zero is zero, and that of a float is NaN.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.remainder.html

    Examples
    --------
    >>> xp.remainder(xp.asarray([7, -7]), 3).compute()
    array([1, 2])
    """
    return elementwise("remainder", x1, x2)


def round(x: Array, /) -> Array:
    """Return the nearest whole number, ties going to the even one.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.round.html

    Examples
    --------
    >>> xp.round(xp.asarray([0.5, 1.5, 2.6])).compute()
    array([0., 2., 3.])
    """
    return elementwise("round", x)


def sign(x: Array, /) -> Array:
    """Return x / abs(x), or zero at zero.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.sign.html

    Examples
    --------
    >>> xp.sign(xp.asarray([-3, 0, 2])).compute()
    array([-1,  0,  1])
    """
    return elementwise("sign", x)


def signbit(x: Array, /) -> Array:
    """Return whether the sign bit is set.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.signbit.html

    Examples
    --------
    >>> xp.signbit(xp.asarray([-0.0, 0.0])).compute()
    array([ True, False])
    """
    return elementwise("signbit", x)


def sin(x: Array, /) -> Array:
    """Return the sine.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.sin.html

    Examples
    --------
    >>> xp.sin(xp.asarray([0.0, xp.pi / 2])).compute()
    array([0., 1.])
    """
    return elementwise("sin", x)


def sinh(x: Array, /) -> Array:
    """Return the hyperbolic sine.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.sinh.html

    Examples
    --------
    >>> xp.sinh(xp.asarray([0.0, 1.0])).compute()
    array([0.        , 1.17520119])
    """
    return elementwise("sinh", x)


def sqrt(x: Array, /) -> Array:
    """Return the square root.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.sqrt.html

    Examples
    --------
    >>> xp.sqrt(xp.asarray([4.0, -1.0])).compute()
    array([ 2., nan])
    """
    return elementwise("sqrt", x)


def square(x: Array, /) -> Array:
    """Return x * x.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.square.html

    Examples
    --------
    >>> xp.square(xp.asarray([2, -3])).compute()
    array([4, 9])
    """
    return elementwise("square", x)


def subtract(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 - x2.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.subtract.html

    Examples
    --------
    >>> xp.subtract(xp.asarray([1, 2]), 10).compute()
    array([-9, -8])
    """
    return elementwise("subtract", x1, x2)


def tan(x: Array, /) -> Array:
    """Return the tangent.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.tan.html

    Examples
    --------
    >>> xp.tan(xp.asarray([0.0, 1.0])).compute()
    array([0.        , 1.55740772])
    """
    return elementwise("tan", x)


def tanh(x: Array, /) -> Array:
    """Return the hyperbolic tangent.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.tanh.html

    Examples
    --------
    >>> xp.tanh(xp.asarray([0.0, 1.0])).compute()
    array([0.        , 0.76159416])
    """
    return elementwise("tanh", x)


def trunc(x: Array, /) -> Array:
    """Return x without its fractional part.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.trunc.html

    Examples
    --------
    >>> xp.trunc(xp.asarray([-1.5, 1.5])).compute()
    array([-1.,  1.])
    """
    return elementwise("trunc", x)
