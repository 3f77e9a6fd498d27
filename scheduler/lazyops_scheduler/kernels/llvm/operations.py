"""The compiler's table of ops. Each matches the interpreter bit for bit, and none has undefined behaviour."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from lazyops_scheduler.kernels.interpreter.elementwise import COMPARISONS, INEXACT
from lazyops_scheduler.kernels.llvm import division, half, jit, transcendentals
from lazyops_scheduler.kernels.llvm.builder import Builder, Value, constant, element_of, like
from lazyops_scheduler.program import DType

_Rule = Callable[..., Value]  # (builder, *operands) -> result

_RELATIONS = {
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}
_CONNECTIVES = {"logical_and": "and", "logical_or": "or", "logical_xor": "xor"}


def apply(ir: Builder, op: str, operands: Sequence[Value], dtypes: Sequence[DType], result: DType) -> Value:
    """Emit one op on vectors of the given dtypes."""
    if op == "astype":
        return cast(ir, operands[0], dtypes[0], result)
    if op == "where":
        return ir.select(_truth(ir, operands[0], dtypes[0]), operands[1], operands[2])
    if op == "logical_not":
        return ir.invert(_truth(ir, operands[0], dtypes[0]))
    if op in _CONNECTIVES:
        return ir.binary(_CONNECTIVES[op], _truth(ir, operands[0], dtypes[0]), _truth(ir, operands[1], dtypes[1]))
    if op in COMPARISONS:
        return compare(ir, _RELATIONS[op], operands, dtypes)
    if op in INEXACT and result.kind == "f":
        return transcendentals.apply(ir, op, operands)
    return _RULES[dtypes[0].kind][op](ir, *operands)


def compare(ir: Builder, relation: str, operands: Sequence[Value], dtypes: Sequence[DType]) -> Value:
    """Emit a comparison, named as "eq", "lt" and so on."""
    x, y = operands
    kinds = dtypes[0].kind + dtypes[1].kind
    if kinds == "ff":
        return ir.compare("une" if relation == "ne" else f"o{relation}", x, y)
    prefix = "" if relation in ("eq", "ne") else "s" if kinds == "ii" else "u"
    result = ir.compare(prefix + relation, x, y)
    if kinds == "iu":
        return ir.select(ir.compare("slt", x, 0), relation in ("lt", "le", "ne"), result)
    if kinds == "ui":
        return ir.select(ir.compare("slt", y, 0), relation in ("gt", "ge", "ne"), result)
    return result


def cast(ir: Builder, x: Value, source: DType, target: DType) -> Value:
    """Emit `astype`."""
    element = element_of(target)
    if target.kind == "b":
        return _truth(ir, x, source)
    widens = source.kind == "b" or target.itemsize > source.itemsize
    if source.kind == "f":
        if target.kind != "f":
            return _saturate(ir, x, target)
        return ir.convert("fpext" if widens else "fptrunc", x, element)
    if target.kind == "f":
        if (source.kind, x.element, element) == ("i", "i64", "double") and jit.host().vector_bits == 256:
            return _double_by_halves(ir, x)
        return ir.convert("sitofp" if source.kind == "i" else "uitofp", x, element)
    return ir.convert("trunc" if not widens else "sext" if source.kind == "i" else "zext", x, element)


def is_nan(ir: Builder, x: Value) -> Value:
    return ir.compare("uno", x, x)


def is_finite(ir: Builder, x: Value) -> Value:
    return ir.compare("olt", ir.intrinsic("fabs", x), math.inf)


def _truth(ir: Builder, x: Value, dtype: DType) -> Value:
    return x if dtype.kind == "b" else ir.compare("une" if dtype.kind == "f" else "ne", x, 0)


def _double_by_halves(ir: Builder, x: Value) -> Value:
    """Convert int64, for which AVX2 has no instruction. Each half becomes the last digits of a double, exactly."""
    low = ir.binary("or", ir.binary("and", x, 2**32 - 1), (1023 + 52) << 52)
    high = ir.binary("xor", ir.binary("lshr", x, 32), (1023 + 84) << 52 | 2**31)
    high = ir.binary("fsub", ir.convert("bitcast", high, "double"), 2.0**84 + 2.0**63 + 2.0**52)
    return ir.binary("fadd", high, ir.convert("bitcast", low, "double"))


def _saturate(ir: Builder, x: Value, target: DType) -> Value:
    # A lane that is out of range converts to poison, which is harmless as long as a select passes it over.
    bounds = np.iinfo(target)
    result = ir.convert("fptosi" if target.kind == "i" else "fptoui", x, element_of(target))
    result = ir.select(ir.compare("olt", x, float(bounds.min)), bounds.min, result)
    result = ir.select(ir.compare("oge", x, float(bounds.max + 1)), bounds.max, result)
    return ir.select(is_nan(ir, x), 0, result)


def _opcode(name: str) -> _Rule:
    return lambda ir, x, y: ir.binary(name, x, y)


def _intrinsic(name: str) -> _Rule:
    return lambda ir, *operands: ir.intrinsic(name, *operands)


def _always(truth: bool) -> _Rule:
    return lambda ir, x: constant(truth, "i1", x.lanes)


def _identity(ir: Builder, x: Value) -> Value:
    return x


def _extremum(predicate: str) -> _Rule:
    return lambda ir, x, y: ir.select(is_nan(ir, x), x, ir.select(ir.compare(predicate, x, y), x, y))


def _float_sign(ir: Builder, x: Value) -> Value:
    unit = ir.select(is_nan(ir, x), x, ir.intrinsic("copysign", like(x, 1), x))
    return ir.select(ir.compare("oeq", x, 0), 0, unit)


def _shift(opcode: str) -> _Rule:
    return lambda ir, x, y: ir.select(ir.compare("uge", y, x.bits), 0, ir.binary(opcode, x, y))


def _next_after(ir: Builder, x: Value, y: Value) -> Value:
    """Step the bits of `x` by one, which moves a float of either sign away from zero or towards it."""
    code = ir.convert("bitcast", x, f"i{x.bits}")
    shrinks = ir.binary("xor", ir.compare("olt", x, y), ir.compare("ogt", x, 0))
    stepped = ir.convert("bitcast", ir.binary("add", code, ir.select(shrinks, -1, like(code, 1))), x.element)
    least = ir.intrinsic("copysign", ir.convert("bitcast", like(code, 1), x.element), y)
    result = ir.select(ir.compare("oeq", x, y), y, ir.select(ir.compare("oeq", x, 0), least, stepped))
    return ir.select(ir.compare("uno", x, y), math.nan, result)


def _integer_power(ir: Builder, x: Value, y: Value) -> Value:
    """Square and multiply, for as many bits as the largest exponent has. The caller reports a negative one."""
    every_bit = ir.call(f"llvm.vector.reduce.or.{y.suffix}", [y], y.element)
    unused = ir.convert("zext", ir.intrinsic("ctlz", every_bit, constant(False, "i1")), "i64")
    result, base, exponent = ir.variable(like(x, 1)), ir.variable(x), ir.variable(y)
    with ir.loop(ir.binary("sub", constant(y.bits), unused)):
        product, factor, left = ir.load(result), ir.load(base), ir.load(exponent)
        ir.store(result, ir.select(ir.convert("trunc", left, "i1"), ir.binary("mul", product, factor), product))
        ir.store(base, ir.binary("mul", factor, factor))
        ir.store(exponent, ir.binary("lshr", left, 1))
    return ir.load(result)


_REAL: dict[str, _Rule] = {
    **dict.fromkeys(("conj", "positive", "real"), _identity),
    "imag": lambda ir, x: like(x, 0),
}
_FLOAT: dict[str, _Rule] = {
    **_REAL,
    **{name: _intrinsic(name) for name in ("ceil", "copysign", "floor", "fma", "sqrt", "trunc")},
    "abs": _intrinsic("fabs"),
    "add": _opcode("fadd"),
    "divide": _opcode("fdiv"),
    "floor_divide": lambda ir, x, y: division.float_divmod(ir, x, y)[0],
    "isfinite": is_finite,
    "isinf": lambda ir, x: ir.compare("oeq", ir.intrinsic("fabs", x), math.inf),
    "isnan": is_nan,
    "maximum": _extremum("ogt"),
    "minimum": _extremum("olt"),
    "multiply": _opcode("fmul"),
    "negative": lambda ir, x: ir.emit(f"fneg {x}", x.element, x.lanes),
    "nextafter": _next_after,
    "pack_half": half.pack,
    "reciprocal": lambda ir, x: ir.binary("fdiv", like(x, 1), x),
    "remainder": lambda ir, x, y: division.float_divmod(ir, x, y)[1],
    "round": _intrinsic("rint"),
    "round_half": half.rounded,
    "sign": _float_sign,
    "signbit": lambda ir, x: ir.compare("slt", ir.convert("bitcast", x, f"i{x.bits}"), 0),
    "square": lambda ir, x: ir.binary("fmul", x, x),
    "subtract": _opcode("fsub"),
}
_BITS: dict[str, _Rule] = {
    **_REAL,
    **dict.fromkeys(("abs", "ceil", "floor", "round", "trunc"), _identity),
    "bitwise_and": _opcode("and"),
    "bitwise_invert": lambda ir, x: ir.binary("xor", x, -1),
    "bitwise_or": _opcode("or"),
    "bitwise_xor": _opcode("xor"),
    "isfinite": _always(True),
    "isinf": _always(False),
    "isnan": _always(False),
}
_BOOL: dict[str, _Rule] = {
    **_BITS,
    **dict.fromkeys(("add", "maximum"), _opcode("or")),
    **dict.fromkeys(("multiply", "minimum"), _opcode("and")),
}
_INTEGER: dict[str, _Rule] = {
    **_BITS,
    "add": _opcode("add"),
    "bitwise_left_shift": _shift("shl"),
    "multiply": _opcode("mul"),
    "negative": lambda ir, x: ir.binary("sub", like(x, 0), x),
    "pow": _integer_power,
    "square": lambda ir, x: ir.binary("mul", x, x),
    "subtract": _opcode("sub"),
}
_UNSIGNED: dict[str, _Rule] = {
    **_INTEGER,
    "bitwise_right_shift": _shift("lshr"),
    "floor_divide": lambda ir, x, y: division.unsigned_divmod(ir, x, y)[0],
    "maximum": _intrinsic("umax"),
    "minimum": _intrinsic("umin"),
    "reciprocal": lambda ir, x: ir.select(ir.compare("eq", x, 1), x, like(x, 0)),
    "remainder": lambda ir, x, y: division.unsigned_divmod(ir, x, y)[1],
    "sign": lambda ir, x: ir.intrinsic("umin", x, 1),
    "unpack_half": half.unpack,
}
_SIGNED: dict[str, _Rule] = {
    **_INTEGER,
    "abs": lambda ir, x: ir.intrinsic("abs", x, constant(False, "i1")),
    "bitwise_right_shift": lambda ir, x, y: ir.binary("ashr", x, ir.intrinsic("umin", y, x.bits - 1)),
    "floor_divide": lambda ir, x, y: division.signed_divmod(ir, x, y)[0],
    "maximum": _intrinsic("smax"),
    "minimum": _intrinsic("smin"),
    "reciprocal": lambda ir, x: ir.select(ir.compare("ule", ir.binary("add", x, 1), 2), x, like(x, 0)),
    "remainder": lambda ir, x, y: division.signed_divmod(ir, x, y)[1],
    "sign": lambda ir, x: ir.intrinsic("smax", ir.intrinsic("smin", x, 1), -1),
}
_RULES = {"b": _BOOL, "i": _SIGNED, "u": _UNSIGNED, "f": _FLOAT}
