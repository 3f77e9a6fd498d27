"""Operators and ufuncs of masked arrays.

Both mask what lies outside a function's domain. As in NumPy, `/`, `//` and `**` also mask any result that is not
finite, and the arithmetic operators keep their left operand's values under the mask.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazyops.api.numpy.arguments import lazy
from lazyops.api.standard.searching import where
from lazyops.array_object.array import Array
from lazyops.array_object.operands import are_operands
from lazyops.kinds.base import Call, NoRule, Rule
from lazyops.kinds.masked.array import Masked, as_masked, is_masked_array, values_of
from lazyops.kinds.operators import OPERATORS, UFUNCS, operator_rules


def _overflows(dividend: Array, divisor: Array) -> Array:
    # NumPy scales the dividend down, which makes subnormal numbers, and those are slow.
    above, below = (abs(x if x.dtype.kind == "c" else x.astype(np.float64)) for x in (dividend, divisor))
    return below * (1 / np.finfo(np.float64).tiny) <= above


_OF_QUOTIENTS: Any = _overflows, 1
_OUTSIDE_DOMAIN: dict[Any, tuple[Callable[..., Array], int]] = {
    np.sqrt: (lambda x: x < 0, 0),
    **dict.fromkeys([np.log, np.log2, np.log10], (lambda x: x <= 0, 1)),
    **dict.fromkeys([np.arcsin, np.arccos], (lambda x: (x < -1) | (x > 1), 0)),
    np.arccosh: (lambda x: x < 1, 1),
    np.arctanh: (lambda x: (x < -1 + 1e-15) | (x > 1 - 1e-15), 0),
    **dict.fromkeys([np.divide, np.floor_divide, np.remainder, np.fmod], _OF_QUOTIENTS),
}
"""For each ufunc, where it is not defined, and the value that the result has there."""


def _masked_as(operands: Sequence[Any], values: Array, *further: Array) -> Masked:
    """Return a result that is masked wherever an operand is, and in some further places."""
    masked = [as_masked(operand) for operand in operands if is_masked_array(operand)]
    return masked[0].like(values, functools.reduce(operator.or_, [*(x.mask for x in masked), *further]))


def _under_mask(result: Masked, hidden: Any) -> Masked:
    return result.like(where(result.mask, lazy(hidden).astype(result.values.dtype), result.values), result.mask)


def _operands(given: Sequence[Any]) -> list[Any]:
    operands = [as_masked(x) if is_masked_array(x) else x for x in given]
    if not are_operands(*map(values_of, operands)):
        raise NoRule("an operand of a masked array is neither an array nor a scalar.")
    return operands


def ufunc_of(ufunc: Any, *given: Any, **keywords: Any) -> Any:
    """Return what a ufunc makes of some operands, of which at least one is masked."""
    if not isinstance(ufunc, np.ufunc) or ufunc.signature or len(given) != ufunc.nin or keywords.keys() - {"dtype"}:
        raise NoRule("lazyops applies only plain calls of elementwise ufuncs to masked arrays.")
    operands = _operands(given)
    inputs = list(map(values_of, operands))
    results = ufunc(*inputs, **keywords)
    if isinstance(results, tuple):
        return tuple(_masked_as(operands, result) for result in results)
    if ufunc not in _OUTSIDE_DOMAIN:
        return _masked_as(operands, results)
    test, value = _OUTSIDE_DOMAIN[ufunc]
    outside = test(*map(lazy, inputs))
    return _masked_as(operands, where(outside, lazy(value).astype(results.dtype), results), outside)


def _as_arrays(given: Sequence[Any]) -> tuple[list[Any], Array, Array]:
    """Return the operands of one of numpy.ma's own operators, and their values. Python's numbers are not weak."""
    operands = _operands(given)
    left, right = (lazy(np.asarray(x) if np.isscalar(x) else values_of(x)) for x in operands)
    return operands, left, right


def _keeping_precision(given: Sequence[Any]) -> tuple[list[Any], Array, Array]:
    """Return `_as_arrays`, but for a Python number beside floats. dask.array declares those no wider."""
    floats = [x.values.dtype for x in given if isinstance(x, Masked) and x.values.dtype.kind in "fc"]
    is_weak = [bool(floats) and type(x) in (int, float, complex) for x in given]
    return _as_arrays(
        [np.result_type(*floats, x).type(x) if weak else x for x, weak in zip(given, is_weak, strict=True)]
    )


def _arithmetic(ufunc: np.ufunc, *given: Any) -> Masked:
    operands, left, right = _keeping_precision(given)
    result = _masked_as(operands, ufunc(left, right))
    return _under_mask(result, left) if left.dtype.kind in "biufc" and result.values.dtype.kind in "biufc" else result


def division(ufunc: np.ufunc, *given: Any) -> Masked:
    """Return a quotient as `/` or `//` gives it."""
    operands, left, right = _keeping_precision(given)
    if not {left.dtype.kind, right.dtype.kind} <= set("biufc"):
        raise NoRule("lazyops divides only masked arrays of numbers.")
    values = ufunc(left, right)
    return _under_mask(_masked_as(operands, values, ~np.isfinite(values), _overflows(left, right)), left)


def _power(ufunc: np.ufunc, *given: Any) -> Masked:
    result = _arithmetic(ufunc, *given)
    invalid = result.like(result.values, ~np.isfinite(result.values))
    return result.like(invalid.filled(), result.mask | invalid.mask)


def _comparison(ufunc: np.ufunc, *given: Any) -> Masked:
    operands, left, right = _as_arrays(given)
    result = _masked_as(operands, ufunc(left, right))
    if ufunc in (np.equal, np.not_equal):
        masks: list[Any] = [as_masked(x).mask for x in operands]
        return _under_mask(result, ufunc(*masks))
    return result


_OWN_OPERATORS: dict[str, Callable[..., Masked]] = {
    **dict.fromkeys(["add", "sub", "mul"], _arithmetic),
    **dict.fromkeys(["truediv", "floordiv"], division),
    "pow": _power,
    **dict.fromkeys(["eq", "ne", "lt", "le", "gt", "ge"], _comparison),
}
"""The operators that `numpy.ma` defines for itself. Each of the others is its ufunc."""


def _operator(name: str, call: Call) -> Any:
    apply: Callable[..., Any] = _OWN_OPERATORS.get(name, ufunc_of)
    return apply(OPERATORS[name], *call.args)


def _array_ufunc(call: Call) -> Any:
    _, ufunc, method, *inputs = call.args
    return ufunc_of(ufunc if method == "__call__" else None, *inputs, **call.kwargs)


def _of_values(call: Call) -> Masked:
    """Serve an elementwise function that has no domain."""
    given = [*call.args, *call.kwargs.values()]
    values = call.plain(*map(values_of, call.args), **{key: values_of(x) for key, x in call.kwargs.items()})
    return _masked_as(given, values)


_WITHOUT_DOMAIN = """
    angle around astype clip conj conjugate fix i0 imag isclose iscomplex isneginf isposinf isreal nan_to_num real round
    sinc
"""
RULES: dict[str, Rule] = {
    **dict.fromkeys(UFUNCS, lambda call: ufunc_of(UFUNCS[call.name], *call.args, **call.kwargs)),
    **operator_rules({name: functools.partial(_operator, name) for name in OPERATORS}),
    "__array_ufunc__": _array_ufunc,
    "elemwise": lambda call: ufunc_of(*call.args, **call.kwargs),
    **dict.fromkeys(_WITHOUT_DOMAIN.split(), _of_values),
}
