"""The table of elementwise ops. New rows go at the end, with the next number."""

import dataclasses

import numpy as np

from lazyops.ops import formulas
from lazyops.ops.gradients import GRADIENTS
from lazyops.ops.rows import OPS, Op, Parameter
from lazyops.ops.rules import Common, LikeUfunc, component, logical, real_floating, rounding, selection

_SLOPE = (Parameter("slope", 0.01, "the factor for negative x"),)
_BOUNDS = (Parameter("min", None, "the lower bound, if any"), Parameter("max", None, "the upper bound, if any"))

_ROWS = (
    Op(1, "abs", 1, LikeUfunc(np.abs), 1, "Return the absolute value."),
    Op(2, "acos", 1, LikeUfunc(np.acos), 15, "Return the inverse cosine."),
    Op(3, "acosh", 1, LikeUfunc(np.acosh), 20, "Return the inverse hyperbolic cosine."),
    Op(4, "add", 2, LikeUfunc(np.add), 1, "Return x1 + x2."),
    Op(5, "asin", 1, LikeUfunc(np.asin), 15, "Return the inverse sine."),
    Op(6, "asinh", 1, LikeUfunc(np.asinh), 20, "Return the inverse hyperbolic sine."),
    Op(7, "atan", 1, LikeUfunc(np.atan), 15, "Return the inverse tangent."),
    Op(8, "atan2", 2, LikeUfunc(np.atan2), 20, "Return the angle of the point (x2, x1)."),
    Op(9, "atanh", 1, LikeUfunc(np.atanh), 20, "Return the inverse hyperbolic tangent."),
    Op(10, "bitwise_and", 2, LikeUfunc(np.bitwise_and), 1, "Return x1 & x2."),
    Op(11, "bitwise_invert", 1, LikeUfunc(np.bitwise_invert), 1, "Return ~x."),
    Op(12, "bitwise_left_shift", 2, LikeUfunc(np.bitwise_left_shift), 1, "Return x1 << x2."),
    Op(13, "bitwise_or", 2, LikeUfunc(np.bitwise_or), 1, "Return x1 | x2."),
    Op(14, "bitwise_right_shift", 2, LikeUfunc(np.bitwise_right_shift), 1, "Return x1 >> x2, keeping the sign."),
    Op(15, "bitwise_xor", 2, LikeUfunc(np.bitwise_xor), 1, "Return x1 ^ x2."),
    Op(16, "ceil", 1, LikeUfunc(np.ceil), 1, "Return the least whole number no less than x."),
    Op(17, "conj", 1, LikeUfunc(np.conj), 1, "Return the complex conjugate."),
    Op(18, "copysign", 2, LikeUfunc(np.copysign), 1, "Return the magnitude of x1 with the sign of x2."),
    Op(19, "cos", 1, LikeUfunc(np.cos), 12, "Return the cosine."),
    Op(20, "cosh", 1, LikeUfunc(np.cosh), 15, "Return the hyperbolic cosine."),
    Op(21, "divide", 2, LikeUfunc(np.divide), 3, "Return x1 / x2."),
    Op(22, "equal", 2, LikeUfunc(np.equal), 1, "Return x1 == x2."),
    Op(23, "exp", 1, LikeUfunc(np.exp), 10, "Return e to the power x."),
    Op(24, "expm1", 1, LikeUfunc(np.expm1), 12, "Return exp(x) - 1, accurate near zero."),
    Op(25, "floor", 1, LikeUfunc(np.floor), 1, "Return the greatest whole number no greater than x."),
    Op(26, "floor_divide", 2, LikeUfunc(np.floor_divide), 10, "Return x1 / x2, rounded down."),
    Op(27, "greater", 2, LikeUfunc(np.greater), 1, "Return x1 > x2."),
    Op(28, "greater_equal", 2, LikeUfunc(np.greater_equal), 1, "Return x1 >= x2."),
    Op(29, "hypot", 2, LikeUfunc(np.hypot), 10, "Return sqrt(x1**2 + x2**2), without overflow."),
    Op(30, "imag", 1, component, 1, "Return the imaginary part."),
    Op(31, "isfinite", 1, LikeUfunc(np.isfinite), 1, "Return whether x is neither infinite nor NaN."),
    Op(32, "isinf", 1, LikeUfunc(np.isinf), 1, "Return whether x is infinite."),
    Op(33, "isnan", 1, LikeUfunc(np.isnan), 1, "Return whether x is NaN."),
    Op(34, "less", 2, LikeUfunc(np.less), 1, "Return x1 < x2."),
    Op(35, "less_equal", 2, LikeUfunc(np.less_equal), 1, "Return x1 <= x2."),
    Op(36, "log", 1, LikeUfunc(np.log), 10, "Return the natural logarithm."),
    Op(37, "log1p", 1, LikeUfunc(np.log1p), 12, "Return log(1 + x), accurate near zero."),
    Op(38, "log2", 1, LikeUfunc(np.log2), 10, "Return the logarithm to base 2."),
    Op(39, "log10", 1, LikeUfunc(np.log10), 10, "Return the logarithm to base 10."),
    Op(40, "logaddexp", 2, LikeUfunc(np.logaddexp), 25, "Return log(exp(x1) + exp(x2)), without overflow."),
    Op(41, "logical_and", 2, logical, 1, "Return whether both are true."),
    Op(42, "logical_not", 1, logical, 1, "Return whether x is false."),
    Op(43, "logical_or", 2, logical, 1, "Return whether either is true."),
    Op(44, "logical_xor", 2, logical, 1, "Return whether exactly one is true."),
    Op(45, "maximum", 2, LikeUfunc(np.maximum), 1, "Return the greater operand, or NaN if either is NaN."),
    Op(46, "minimum", 2, LikeUfunc(np.minimum), 1, "Return the lesser operand, or NaN if either is NaN."),
    Op(47, "multiply", 2, LikeUfunc(np.multiply), 1, "Return x1 * x2."),
    Op(48, "negative", 1, LikeUfunc(np.negative), 1, "Return -x."),
    Op(49, "nextafter", 2, LikeUfunc(np.nextafter), 5, "Return the float next to x1 in the direction of x2."),
    Op(50, "not_equal", 2, LikeUfunc(np.not_equal), 1, "Return x1 != x2."),
    Op(51, "positive", 1, LikeUfunc(np.positive), 1, "Return +x."),
    Op(52, "pow", 2, LikeUfunc(np.pow), 20, "Return x1 to the power x2."),
    Op(53, "real", 1, component, 1, "Return the real part."),
    Op(54, "reciprocal", 1, LikeUfunc(np.reciprocal), 3, "Return 1 / x."),
    Op(55, "remainder", 2, LikeUfunc(np.remainder), 10, "Return x1 % x2, with the sign of x2."),
    Op(56, "round", 1, rounding, 1, "Return the nearest whole number, ties going to the even one."),
    Op(57, "sign", 1, LikeUfunc(np.sign), 1, "Return x / abs(x), or zero at zero."),
    Op(58, "signbit", 1, LikeUfunc(np.signbit), 1, "Return whether the sign bit is set."),
    Op(59, "sin", 1, LikeUfunc(np.sin), 12, "Return the sine."),
    Op(60, "sinh", 1, LikeUfunc(np.sinh), 15, "Return the hyperbolic sine."),
    Op(61, "sqrt", 1, LikeUfunc(np.sqrt), 4, "Return the square root."),
    Op(62, "square", 1, LikeUfunc(np.square), 1, "Return x * x."),
    Op(63, "subtract", 2, LikeUfunc(np.subtract), 1, "Return x1 - x2."),
    Op(64, "tan", 1, LikeUfunc(np.tan), 15, "Return the tangent."),
    Op(65, "tanh", 1, LikeUfunc(np.tanh), 15, "Return the hyperbolic tangent."),
    Op(66, "trunc", 1, LikeUfunc(np.trunc), 1, "Return x without its fractional part."),
    Op(67, "where", 3, selection, 1, "Return x1 where the condition holds, and x2 elsewhere."),
    Op(68, "erf", 1, real_floating, 15, "Return the error function."),
    Op(69, "erfc", 1, real_floating, 15, "Return 1 - erf(x), accurate for large x."),
    Op(70, "clip", 1, Common("biuf"), 2, "Return x held between two bounds.", formulas.clip, _BOUNDS),
    Op(71, "cube", 1, Common("iufc"), 2, "Return x * x * x.", formulas.cube),
    Op(72, "one_minus", 1, Common("iufc"), 1, "Return 1 - x.", formulas.one_minus),
    Op(73, "relu", 1, Common("iuf"), 1, "Return x where it is positive, and zero elsewhere.", formulas.relu),
    Op(74, "leaky_relu", 1, real_floating, 3, "Return x, times slope where x <= 0.", formulas.leaky_relu, _SLOPE),
    Op(75, "sigmoid", 1, real_floating, 18, "Return 1 / (1 + exp(-x)), without overflow.", formulas.sigmoid),
    Op(76, "softplus", 1, real_floating, 26, "Return log(1 + exp(x)), without overflow.", formulas.softplus),
    Op(77, "gelu", 1, real_floating, 19, "Return x times the normal distribution function at x.", formulas.gelu),
    Op(78, "rsubtract", 2, LikeUfunc(np.subtract), 1, "Return x2 - x1.", formulas.reversed_form("subtract")),
    Op(79, "rdivide", 2, LikeUfunc(np.divide), 3, "Return x2 / x1.", formulas.reversed_form("divide")),
    Op(80, "rpow", 2, LikeUfunc(np.pow), 20, "Return x2 to the power x1.", formulas.reversed_form("pow")),
    Op(81, "rremainder", 2, LikeUfunc(np.remainder), 10, "Return x2 % x1.", formulas.reversed_form("remainder")),
)

OPS.update({row.name: dataclasses.replace(row, gradient=GRADIENTS.get(row.name)) for row in _ROWS})


def cost_of(op: str) -> int:
    """Return roughly how many additions one element of an op costs."""
    return OPS[op].cost if op in OPS else 1
