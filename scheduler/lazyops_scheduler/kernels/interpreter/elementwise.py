"""The interpreter's table of ops.

An implementation takes the operands and then the array to fill, as a ufunc does. That array may be the very memory
of an operand.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from lazyops_scheduler.kernels.interpreter import corrections, fields
from lazyops_scheduler.program import Block, DType

Implementation = Callable[..., object]


def names(text: str) -> frozenset[str]:
    """Return the ops listed in a text."""
    return frozenset(text.split())


INEXACT = names(
    "acos acosh asin asinh atan atan2 atanh cos cosh erf erfc exp expm1 hypot log log1p log2 log10 "
    "logaddexp pow sin sinh tan tanh"
)
"""Ops whose last bits may differ between the engines. On every other op they agree bit for bit."""
COMPARISONS = names("equal not_equal less less_equal greater greater_equal")
PREDICATES = COMPARISONS | names("isfinite isinf isnan signbit logical_and logical_not logical_or logical_xor")

_UFUNCS: dict[str, np.ufunc] = {
    name: getattr(np, name)
    for name in (INEXACT - {"erf", "erfc"})
    | names(
        "abs add bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor ceil conj "
        "copysign divide equal floor floor_divide greater greater_equal isfinite isinf isnan less less_equal "
        "logical_and logical_not logical_or logical_xor maximum minimum multiply negative nextafter not_equal positive "
        "reciprocal remainder sign signbit sqrt square subtract trunc"
    )
} | {"round": np.rint}

# NumPy picks among loops that round differently (vector or scalar, fused or not) by strides and overlap.
_LAYOUT_SENSITIVE = {"f": INEXACT, "c": INEXACT | names("abs divide multiply reciprocal square sqrt")}
_LEAST_PER_WORD = 256
"""Strings that repay a call for each word of their width."""
_INTEGER_IDENTITIES = names("ceil conj floor positive round trunc")

_Function = Callable[..., Block]
_ANY_KIND: dict[str, _Function] = {
    "where": np.where,
    "real": np.real,
    "imag": np.imag,
    "erf": corrections.erf,
    "erfc": corrections.erfc,
}
_BY_KIND: dict[tuple[str, str], _Function] = {
    ("floor_divide", "f"): corrections.floor_divide,
    ("nextafter", "f"): corrections.nextafter,
    ("pow", "f"): corrections.real_pow,
    ("reciprocal", "i"): corrections.integer_reciprocal,
    ("reciprocal", "u"): corrections.integer_reciprocal,
}
_COMPLEX: dict[str, _Function] = {
    "expm1": corrections.complex_expm1,
    "log1p": corrections.complex_log1p,
    "sign": corrections.complex_sign,
    "tanh": corrections.complex_tanh,
}


@functools.lru_cache(maxsize=4096)
def implementation(op: str, operand: DType, result: DType) -> Implementation:
    """Return the function that computes an op, given the dtypes of its first operand and of its result."""
    kind = operand.kind
    if op == "astype":
        return _cast(operand, result)
    if op == fields.RECORD:
        return fields.make_records
    if (position := fields.field_position(op)) is not None:
        return functools.partial(fields.take_field, position)
    if op in _INTEGER_IDENTITIES and kind in "biu":
        return _copy
    if function := _ANY_KIND.get(op) or _BY_KIND.get((op, kind)):
        return _assigning(function)
    if op in _COMPLEX and kind == "c":
        return _assigning(lambda z: _COMPLEX[op](corrections.flatten(z, z.shape)).reshape(z.shape))
    if op not in _UFUNCS:
        raise NotImplementedError(f"{op}: the kernels have no such elementwise op")
    ufunc = _UFUNCS[op]
    if op in ("equal", "not_equal") and kind in "SU":
        return functools.partial(_compare_text, ufunc)
    if op in ("maximum", "minimum"):
        if operand in (np.float32, np.float64):
            return _assigning(functools.partial(corrections.extremum, ufunc))
        return lambda x, y, out: ufunc(x, y, out=out)  # these two refuse a positional `out`
    return _on_vectors(ufunc) if op in _LAYOUT_SENSITIVE.get(kind, ()) else ufunc


def evaluate(op: str, operands: Sequence[Block], dtype: DTypeLike) -> Block:
    """Compute one op on whole arrays, exactly as the interpreter does."""
    operands = [np.asarray(operand) for operand in operands]
    out = np.empty(np.broadcast(*operands).shape, dtype)
    if out.size:
        with np.errstate(all="ignore"):
            implementation(op, operands[0].dtype, out.dtype)(*operands, out)
    return out


def _copy(x: Block, out: Block) -> None:
    np.copyto(out, x, casting="unsafe")


def _compare_text(ufunc: np.ufunc, x: Block, y: Block, out: Block) -> None:
    """Compare strings of one width a word of memory at a time, which is several times as fast as by character."""
    word = math.gcd(x.itemsize, 8)
    words = x.itemsize // word
    if x.dtype != y.dtype or not 0 < words * _LEAST_PER_WORD <= out.size:
        ufunc(x, y, out)
        return
    x, y = (each[..., np.newaxis].view(f"u{word}") for each in (x, y))
    join = np.logical_and if ufunc is np.equal else np.logical_or
    ufunc(x[..., 0], y[..., 0], out)
    for at in range(1, words):
        join(out, ufunc(x[..., at], y[..., at]), out)


def _cast(source: DType, target: DType) -> Implementation:
    if source.kind == "c" and target.kind in "iufmM":
        cast_real = _cast(np.finfo(source).dtype, target)
        return lambda z, out: cast_real(z.real, out)
    if source.kind == "f" and target.kind in "iu":
        return _assigning(lambda x: corrections.saturate(x, target))
    return _copy


def _assigning(function: _Function) -> Implementation:
    """Adapt a function that returns its result."""

    def assign(*arrays: Block) -> None:
        *operands, out = arrays
        if not out.ndim:  # NumPy would return scalars, which cannot be patched
            operands, out = [operand[np.newaxis] for operand in operands], out[np.newaxis]
        out[...] = function(*operands)

    return assign


def _on_vectors(ufunc: np.ufunc) -> Implementation:
    """Adapt a ufunc so that it sees only contiguous vectors that do not overlap, and so always runs one loop."""

    def apply(*arrays: Block) -> None:
        *operands, out = arrays
        vectors = [corrections.flatten(operand, out.shape) for operand in operands]
        if out.size > 1 and out.flags.carray and not any(np.may_share_memory(out, vector) for vector in vectors):
            ufunc(*vectors, out.reshape(-1))
        else:
            out[...] = ufunc(*vectors).reshape(out.shape)

    return apply
