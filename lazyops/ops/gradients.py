"""The table of gradients of elementwise ops.

A rule takes the cotangent g, the op's result y and its operands. It returns one term for each operand, or 0 where the
derivative is zero. Rules are written in differentiable ops, so they nest. They avoid cancellation and overflow, and
prefer y to computing it again.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from lazyops.ops.formulas import NORMAL_TAIL, normal_distribution
from lazyops.ops.terms import Term, Value, call, nonzero, where

Gradient = Callable[..., tuple[Value, ...]]


def _zero_slope(g: Term, y: Term, *operands: Term) -> tuple[Value, ...]:
    return (0,) * len(operands)


def _sqrt_one_minus_square(x: Term) -> Term:
    return call("sqrt", (1 - x) * (1 + x))


def _erf_slope(x: Term) -> Term:
    return call("exp", -(x * x)) * (2 / math.sqrt(math.pi))


def _gelu_slope(x: Term) -> Term:
    near = call("clip", x, -NORMAL_TAIL, NORMAL_TAIL)
    return normal_distribution(x) + near * call("exp", near * near * -0.5) / math.sqrt(2 * math.pi)


def _if_greater(g: Term, a: Term, b: Term) -> Term:
    """Return g where a is the greater operand. Equal operands share it, and NaN gives it to both."""
    return where(a < b, 0, where(call("equal", a, b), 0.5 * g, g))


def _power(g: Term, y: Term, a: Term, b: Term) -> tuple[Value, ...]:
    # 0**0 and 0**b are constants, whose slopes would otherwise come out as 0 * inf.
    base = where(call("equal", b, 0), nonzero(a), a)
    return g * (b * call("pow", base, b - 1)), g * (y * call("log", nonzero(a)))


def _angle(g: Term, y: Term, a: Term, b: Term) -> tuple[Value, ...]:
    radius = call("hypot", a, b)
    return g * (b / radius) / radius, -g * (a / radius) / radius


GRADIENTS: dict[str, Gradient] = {
    "abs": lambda g, y, x: (g * call("sign", x),),
    "acos": lambda g, y, x: (-g / _sqrt_one_minus_square(x),),
    "acosh": lambda g, y, x: (g / (call("sqrt", x - 1) * call("sqrt", x + 1)),),
    "add": lambda g, y, a, b: (g, g),
    "asin": lambda g, y, x: (g / _sqrt_one_minus_square(x),),
    "asinh": lambda g, y, x: (g / call("hypot", x, 1),),
    "astype": lambda g, y, x: (g,),
    "atan": lambda g, y, x: (g / (1 + x * x),),
    "atan2": _angle,
    "atanh": lambda g, y, x: (g / ((1 - x) * (1 + x)),),
    "ceil": _zero_slope,
    "conj": lambda g, y, x: (g,),
    "copysign": lambda g, y, a, b: (g * call("sign", a) * call("copysign", 1, b), 0),
    "cos": lambda g, y, x: (-g * call("sin", x),),
    "cosh": lambda g, y, x: (g * call("sinh", x),),
    "divide": lambda g, y, a, b: (g / b, -(g / b) * y),
    "erf": lambda g, y, x: (g * _erf_slope(x),),
    "erfc": lambda g, y, x: (-g * _erf_slope(x),),
    "exp": lambda g, y, x: (g * y,),
    "expm1": lambda g, y, x: (g * call("exp", x),),
    "floor": _zero_slope,
    "floor_divide": _zero_slope,
    "gelu": lambda g, y, x: (g * _gelu_slope(x),),
    "hypot": lambda g, y, a, b: (g * (a / nonzero(y)), g * (b / nonzero(y))),
    "imag": _zero_slope,
    "log": lambda g, y, x: (g / x,),
    "log10": lambda g, y, x: (g / x / math.log(10),),
    "log1p": lambda g, y, x: (g / (1 + x),),
    "log2": lambda g, y, x: (g / x / math.log(2),),
    "logaddexp": lambda g, y, a, b: (g * call("sigmoid", a - b), g * call("sigmoid", b - a)),
    "maximum": lambda g, y, a, b: (_if_greater(g, a, b), _if_greater(g, b, a)),
    "minimum": lambda g, y, a, b: (_if_greater(g, b, a), _if_greater(g, a, b)),
    "multiply": lambda g, y, a, b: (g * b, g * a),
    "negative": lambda g, y, x: (-g,),
    "positive": lambda g, y, x: (g,),
    "pow": _power,
    "real": lambda g, y, x: (g,),
    "reciprocal": lambda g, y, x: (-g * y * y,),
    "remainder": lambda g, y, a, b: (g, -g * call("floor_divide", a, b)),
    "round": _zero_slope,
    "sigmoid": lambda g, y, x: (g * (y * call("sigmoid", -x)),),
    "sign": _zero_slope,
    "sin": lambda g, y, x: (g * call("cos", x),),
    "sinh": lambda g, y, x: (g * call("cosh", x),),
    "softplus": lambda g, y, x: (g * call("sigmoid", x),),
    "sqrt": lambda g, y, x: (0.5 * g / y,),
    "square": lambda g, y, x: (g * (2 * x),),
    "subtract": lambda g, y, a, b: (g, -g),
    "tan": lambda g, y, x: (g * (1 + y * y),),
    "tanh": lambda g, y, x: (g * ((1 - y) * (1 + y)),),
    "trunc": _zero_slope,
    "where": lambda g, y, condition, a, b: (0, where(condition, g, 0), where(condition, 0, g)),
}
