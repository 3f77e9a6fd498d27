"""The inexact ops, written into the loop itself, so that every machine has them.

Each brings its argument into a short range and evaluates a polynomial there. Zeros, infinities and NaN take no slow
path, and a lane's result never depends on its neighbours.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lazyops_scheduler.kernels.llvm.builder import Builder, Value
from lazyops_scheduler.kernels.llvm.transcendentals import exponentials, logarithms, powers, trigonometry
from lazyops_scheduler.kernels.llvm.transcendentals.floats import Floats

_FUNCTIONS: dict[str, Callable[..., Floats]] = {
    "acos": trigonometry.acos,
    "acosh": logarithms.acosh,
    "asin": trigonometry.asin,
    "asinh": logarithms.asinh,
    "atan": trigonometry.atan,
    "atan2": trigonometry.atan2,
    "atanh": logarithms.atanh,
    "cos": trigonometry.cos,
    "cosh": exponentials.cosh,
    "erf": exponentials.erf,
    "erfc": exponentials.erfc,
    "exp": exponentials.exp,
    "expm1": exponentials.expm1,
    "hypot": powers.hypot,
    "log": logarithms.log,
    "log10": logarithms.log10,
    "log1p": logarithms.log1p,
    "log2": logarithms.log2,
    "logaddexp": logarithms.logaddexp,
    "pow": powers.power,
    "sin": trigonometry.sin,
    "sinh": exponentials.sinh,
    "tan": trigonometry.tan,
    "tanh": exponentials.tanh,
}


def apply(ir: Builder, op: str, operands: Sequence[Value]) -> Value:
    """Emit one inexact op."""
    return _FUNCTIONS[op](*(Floats(ir, operand) for operand in operands)).value
