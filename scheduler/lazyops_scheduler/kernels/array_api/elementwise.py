"""Elementwise ops through the Array API, completed where the standard is silent and NumPy is not."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lazyops_scheduler.devices import Device
from lazyops_scheduler.kernels.interpreter.elementwise import COMPARISONS, names
from lazyops_scheduler.program import Block, DType

NEGATIVE_POWER = "Integers to negative integer powers are not allowed."

_ORDERINGS = names("less less_equal greater greater_equal")
_WHOLE_NUMBER_IDENTITIES = names("ceil conj floor positive real round trunc")
_BOOL, _BYTE = np.dtype(bool), np.dtype(np.uint8)


def apply(device: Device, op: str, *operands: Block) -> Block:
    """Return an op, other than a cast, of a device's arrays. The result may be one of them."""
    dtype = device.dtype_of(operands[0])
    if op.startswith("logical_"):
        operands = tuple(convert(device, operand, _BOOL) for operand in operands)
    elif op in ("erf", "erfc"):
        return device.special(op, operands[0])
    elif op == "imag" and dtype.kind != "c":
        op = "zeros_like"
    elif op in _WHOLE_NUMBER_IDENTITIES and dtype.kind in "biu":
        return operands[0]
    elif dtype.kind == "b" and op != "where" and not op.startswith("bitwise_"):
        # The standard has no arithmetic or order for booleans.
        return device.cast(apply(device, op, *(device.cast(operand, _BYTE) for operand in operands)), _BOOL)
    elif op in COMPARISONS and device.dtype_of(operands[1]).kind != dtype.kind:
        return _across_signs(device, op, *operands)
    correction = _CORRECTIONS.get((op, "i" if dtype.kind == "u" else dtype.kind))
    result: Block = correction(device.xp, op, *operands) if correction else getattr(device.xp, op)(*operands)
    return result


def convert(device: Device, x: Block, dtype: DType) -> Block:
    """Return an array cast to a dtype. Floats that no integer holds give the nearest bound, and NaN gives zero."""
    xp, kind = device.xp, device.dtype_of(x).kind
    if kind == "c" and dtype.kind != "c":
        result: Block = x != 0 if dtype.kind == "b" else convert(device, xp.real(x), dtype)
        return result
    if kind != "f" or dtype.kind not in "iu":
        return device.cast(x, dtype)
    x = device.cast(x, np.promote_types(device.dtype_of(x), np.float32))
    bounds = np.iinfo(dtype)
    below, above = x < float(bounds.min), x >= float(bounds.max + 1)
    result = device.cast(xp.where(below | above | xp.isnan(x), xp.zeros_like(x), x), dtype)
    for beyond, bound in ((below, bounds.min), (above, bounds.max)):
        result = xp.where(beyond, device.upload(np.array(bound, dtype)), result)
    return result


def _across_signs(device: Device, op: str, x: Block, y: Block) -> Block:
    """Compare int64 with uint64, in either order."""
    xp, wide = device.xp, np.dtype(np.uint64)
    compare, first_is_signed = getattr(xp, op), device.dtype_of(x).kind == "i"
    unsigned = compare(device.cast(x, wide), device.cast(y, wide))
    negative = (x if first_is_signed else y) < 0
    holds_if_negative = op == "not_equal" or op.startswith("less" if first_is_signed else "greater")
    result: Block = unsigned | negative if holds_if_negative else unsigned & ~negative
    return result


def _integer_division(xp: Any, op: str, x: Block, y: Block) -> Any:
    result = getattr(xp, op)(x, xp.where(y == 0, xp.ones_like(y), y))
    return xp.where(y == 0, xp.zeros_like(result), result)


def _shift(xp: Any, op: str, x: Block, y: Block) -> Any:
    width = xp.iinfo(x.dtype).bits
    within = (y >= 0) & (y < width)
    beyond = xp.zeros_like(x) if op == "bitwise_left_shift" else (x >> (width - 1)) >> 1
    return xp.where(within, getattr(xp, op)(x, xp.where(within, y, xp.zeros_like(y))), beyond)


def _integer_pow(xp: Any, op: str, x: Block, y: Block) -> Any:
    if xp.any(y < 0):
        raise ValueError(NEGATIVE_POWER)
    return xp.pow(x, y)


def _real_pow(xp: Any, op: str, x: Block, y: Block) -> Any:
    root = xp.where(x == -math.inf, -x, xp.sqrt(x) + 0.0)
    return xp.where(y == 2, x * x, xp.where(y == -1, 1 / x, xp.where(y == 0.5, root, xp.pow(x, y))))


def _second_on_ties(xp: Any, op: str, x: Block, y: Block) -> Any:
    return xp.where(x == y, y, getattr(xp, op)(x, y))


def _complex_order(xp: Any, op: str, x: Block, y: Block) -> Any:
    strictly = getattr(xp, op.removesuffix("_equal"))(xp.real(x), xp.real(y)) & ~(xp.isnan(x) | xp.isnan(y))
    return strictly | ((xp.real(x) == xp.real(y)) & getattr(xp, op)(xp.imag(x), xp.imag(y)))


def _complex_extreme(xp: Any, op: str, x: Block, y: Block) -> Any:
    return xp.where(xp.isnan(x) | _complex_order(xp, "less_equal" if op == "minimum" else "greater_equal", x, y), x, y)


def _complex_expm1(xp: Any, op: str, z: Block) -> Any:
    near = xp.expm1(z)
    return xp.where(xp.isfinite(near) & xp.isfinite(z), near, xp.exp(z) - 1)


_CORRECTIONS: dict[tuple[str, str], Callable[..., Any]] = {
    ("floor_divide", "i"): _integer_division,
    ("remainder", "i"): _integer_division,
    ("bitwise_left_shift", "i"): _shift,
    ("bitwise_right_shift", "i"): _shift,
    ("pow", "i"): _integer_pow,
    ("reciprocal", "i"): lambda xp, op, x: xp.where(xp.abs(x) == 1, x, xp.zeros_like(x)),
    ("floor_divide", "f"): lambda xp, op, x, y: xp.where(xp.isinf(x) | xp.isinf(y), x / y, xp.floor_divide(x, y)),
    ("pow", "f"): _real_pow,
    **{(op, "f"): _second_on_ties for op in ("maximum", "minimum", "nextafter")},
    **{(op, "c"): _complex_order for op in _ORDERINGS},
    **{(op, "c"): _complex_extreme for op in ("maximum", "minimum")},
    ("expm1", "c"): _complex_expm1,
}
