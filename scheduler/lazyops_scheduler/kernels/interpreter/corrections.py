"""Elementwise functions for which NumPy's result is missing, undefined, or not the standard's."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from lazyops_scheduler.program import Block, DType


def saturate(x: Block, dtype: DType) -> Block:
    """Truncate floats to integers. Values out of range give the nearest bound, and NaN gives zero."""
    bounds = np.iinfo(dtype)
    if x.dtype == np.float16:
        x = x.astype(np.float32)
    result = x.astype(dtype)
    # Both limits are powers of two or zero, so every float dtype holds them exactly.
    low, high = float(bounds.min), float(bounds.max + 1)
    if not (x.min() >= low and x.max() < high):
        result[x < low] = bounds.min
        result[x >= high] = bounds.max
        result[np.isnan(x)] = 0
    return result


def floor_divide(x: Block, y: Block) -> Block:
    """Floor division of floats, which with an infinite operand is plain division."""
    return np.where(np.isinf(x) | np.isinf(y), x / y, np.floor_divide(x, y))


def extremum(pick: np.ufunc, x: Block, y: Block) -> Block:
    """Apply `maximum` or `minimum`, giving `y` on a tie: NumPy's choice between the zeros depends on the CPU."""
    result: Block = pick(x, y)
    np.copyto(result, y, where=x == y)
    return result


def nextafter(x: Block, y: Block) -> Block:
    return np.where(x == y, y, np.nextafter(x, y))


def integer_reciprocal(x: Block) -> Block:
    return np.where(np.abs(x) == 1, x, 0)


def _root(x: Block) -> Block:
    return np.where(x == -np.inf, np.inf, np.sqrt(x) + 0.0)


_EXACT_POWERS: dict[float, Callable[[Block], Block]] = {2: np.square, 0.5: _root, -1: np.reciprocal, 1: np.positive}


def real_pow(x: Block, y: Block) -> Block:
    """Raise floats to a power. NumPy takes its exact shortcuts only for scalar exponents; here all get them."""
    if y.size == 1 and (shortcut := _EXACT_POWERS.get(y.item())):
        return shortcut(x)
    shape = np.broadcast_shapes(x.shape, y.shape)
    result: Block = np.power(flatten(x, shape), flatten(y, shape)).reshape(shape)
    for exponent, power in _EXACT_POWERS.items():
        if (matches := y == exponent).any():
            np.copyto(result, power(x), where=matches)
    return result


def flatten(x: Block, shape: tuple[int, ...]) -> Block:
    """Broadcast to a shape, as one aligned vector of unit stride."""
    if x.shape == shape and x.size > 1 and x.flags.c_contiguous and x.flags.aligned:
        return x.reshape(-1)
    copy = np.empty(shape, x.dtype)
    copy[...] = x
    return copy.reshape(-1)


def complex_expm1(z: Block) -> Block:
    result: Block = np.expm1(z)
    # NumPy's formula multiplies an overflowed exponential by zero, and loses the limits at infinity.
    far = ~np.isfinite(result) | np.isinf(z.real)
    result[far] = np.exp(z[far]) - 1
    result.real[z == 0] = 0
    return result


def complex_log1p(z: Block) -> Block:
    result: Block = np.log1p(z)
    # NumPy forms 1 + z first, which rounds a small real part away.
    small = np.abs(z) < 0.5
    real, imag = z.real[small], z.imag[small]
    result.real[small] = np.log1p(real * (2 + real) + imag * imag) / 2
    return result


def complex_sign(z: Block) -> Block:
    result: Block = np.sign(z)
    result[np.isnan(z)] = complex(math.nan, math.nan)
    return result


def complex_tanh(z: Block) -> Block:
    result: Block = np.tanh(z)
    # C libraries differ on these.
    flat = np.isinf(z.real) & np.isfinite(z.imag)
    result.imag[flat] = np.copysign(0, z.imag[flat])
    axis = (z.real == 0) & ~np.isfinite(z.imag)
    result.real[axis] = z.real[axis]
    return result


def erf(x: Block) -> Block:
    return _error_function("erf")(x.astype(np.promote_types(x.dtype, np.float64), copy=False))


def erfc(x: Block) -> Block:
    result = _error_function("erfc")(x.astype(np.promote_types(x.dtype, np.float64), copy=False))
    if x.dtype == np.float64:  # SciPy's is hundreds of ULP out in the tail
        tail = x > 0.5
        result[tail] = _each(math.erfc, x[tail])
    return result


@functools.cache
def _error_function(name: str) -> Callable[[Block], Block]:
    """Return SciPy's function of this name if SciPy is installed, else the standard library's."""
    try:
        import scipy.special
    except ImportError:
        return functools.partial(_each, getattr(math, name))
    function: Callable[[Block], Block] = getattr(scipy.special, name)
    return function


def _each(function: Callable[[float], float], x: Block) -> Block:
    return np.fromiter(map(function, x.flat), np.float64, x.size).reshape(x.shape)
