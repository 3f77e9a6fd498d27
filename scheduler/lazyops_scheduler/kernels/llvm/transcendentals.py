"""The inexact ops, most of which call libmvec. A dtype gets the same routine whatever the length of the vector."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from lazyops_scheduler.kernels.llvm import exponentials, jit
from lazyops_scheduler.kernels.llvm.builder import Builder, Value, like
from lazyops_scheduler.kernels.llvm.support import vector_function
from lazyops_scheduler.program import DType

_INLINE = {"exp": exponentials.exp, "log": exponentials.log, "tanh": exponentials.tanh}


def apply(ir: Builder, op: str, operands: Sequence[Value], dtype: DType) -> Value:
    """Emit one inexact op."""
    if op in _INLINE:
        return _INLINE[op](ir, *operands)
    if op == "pow":
        return _pow(ir, operands[0], operands[1], dtype)
    if op == "logaddexp":
        return _logaddexp(ir, operands[0], operands[1], dtype)
    return _call_around_nan(ir, op, operands, dtype)


def _call_around_nan(ir: Builder, op: str, operands: Sequence[Value], dtype: DType) -> Value:
    """Call libmvec with an ordinary number in place of each NaN, for which it would take a slow scalar path."""
    x, y = operands[0], operands[-1]
    missing = ir.compare("uno", x, y)
    ordinary = 1.5 if op == "acosh" else 0.5
    result = _call(ir, op, [ir.select(missing, ordinary, operand) for operand in operands], dtype)
    answer = like(x, math.nan)
    if op == "pow":
        answer = ir.select(ir.binary("or", ir.compare("oeq", x, 1), ir.compare("oeq", y, 0)), 1, answer)
    elif op == "hypot":
        for operand in operands:
            answer = ir.select(ir.compare("oeq", ir.intrinsic("fabs", operand), math.inf), math.inf, answer)
    return ir.select(missing, answer, result)


def _call(ir: Builder, op: str, operands: Sequence[Value], dtype: DType) -> Value:
    bits = jit.host().vector_bits
    routine = vector_function(op, dtype, bits)
    if routine is None:
        raise NotImplementedError(f"{op}: libmvec has no routine for {bits}-bit vectors of {dtype}")
    name, ir.symbols[name] = routine
    lanes, width = operands[0].lanes, bits // 8 // dtype.itemsize
    pieces = []
    for start in range(0, lanes, width):
        arguments = [ir.shuffle(x, [(start + lane) % lanes for lane in range(width)]) for x in operands]
        pieces.append(ir.call(name, arguments, operands[0].element, width))
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [ir.shuffle(low, range(2 * low.lanes), high) for low, high in pairs]
    return ir.shuffle(pieces[0], range(lanes))


def _logaddexp(ir: Builder, x: Value, y: Value, dtype: DType) -> Value:
    """Compute `max(x, y) + log1p(exp(-abs(x - y)))`, as NumPy does. Equal infinities are no distance apart."""
    x_leads = ir.compare("ogt", x, y)
    larger, smaller = ir.select(x_leads, x, y), ir.select(x_leads, y, x)
    gap = ir.select(ir.compare("oeq", x, y), 0, ir.binary("fsub", smaller, larger))
    return ir.binary("fadd", larger, apply(ir, "log1p", [exponentials.exp(ir, gap)], dtype))


def _root(ir: Builder, x: Value) -> Value:
    return ir.select(ir.compare("oeq", x, -math.inf), math.inf, ir.binary("fadd", ir.intrinsic("sqrt", x), 0.0))


_EXACT_POWERS: dict[float, Callable[[Builder, Value], Value]] = {
    2: lambda ir, x: ir.binary("fmul", x, x),
    0.5: _root,
    -1: lambda ir, x: ir.binary("fdiv", like(x, 1), x),
    1: lambda ir, x: x,
}


def _pow(ir: Builder, x: Value, y: Value, dtype: DType) -> Value:
    """Take the interpreter's exact shortcuts lane by lane, skipping whatever no lane needs."""
    matches = {exponent: ir.compare("oeq", y, exponent) for exponent in _EXACT_POWERS}
    general = ir.compare("oeq", like(y, 0), 0)
    for match in matches.values():
        general = ir.select(match, False, general)
    result = ir.variable(x)
    with ir.when(ir.any(general)):
        ir.store(result, _call_around_nan(ir, "pow", (x, y), dtype))
    for exponent, power in _EXACT_POWERS.items():
        with ir.when(ir.any(matches[exponent])):
            ir.store(result, ir.select(ir.compare("oeq", y, exponent), power(ir, x), ir.load(result)))
    return ir.load(result)
