"""Reductions, running totals and products of masked arrays. Each is a plain one, with neutral masked elements."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from lazyops.api.numpy import reductions
from lazyops.api.standard.searching import where
from lazyops.array_object.array import Array
from lazyops.kinds.base import Call, NoRule, Rule
from lazyops.kinds.masked.array import Masked, as_masked

_OPTIONS = ("axis", "keepdims", "dtype", "ddof", "correction")
_HINTS = ("split_every", "method")


def count(x: Masked, axis: Any = None, keepdims: bool = False) -> Array:
    """Return how many elements are not masked."""
    return reductions.sum(~x.mask, axis, np.intp, keepdims)


def _neutral(name: str, x: Masked) -> Any:
    """Return the value that changes nothing in a reduction."""
    if name.endswith(("min", "max")):
        if name in ("nanmin", "nanmax") and x.values.dtype.kind in "fc":
            return np.nan
        return (np.ma.minimum_fill_value if name.endswith("min") else np.ma.maximum_fill_value)(x.values.dtype)
    return int(name.endswith(("prod", "all")))


def _position(name: str, x: Masked, **options: Any) -> Array:
    return getattr(reductions, name)(x.filled(_neutral(name, x)), **options)  # type: ignore[no-any-return]


def total(name: str, x: Masked, axis: Any = None, keepdims: bool = False, **options: Any) -> Masked:
    """Return the reduction of some name, which is masked where all its elements are."""
    values = getattr(reductions, name)(x.filled(_neutral(name, x)), axis=axis, keepdims=keepdims, **options)
    return Masked(values, count(x, axis, keepdims) == 0)


def mean(name: str, x: Masked, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Masked:
    """Return the mean, or for "nanmean" that of what is not NaN either."""
    result = reductions.mean(x.values, axis, dtype).dtype
    counted = x.like(x.values, x.mask | np.isnan(x.values)) if name == "nanmean" else x
    sums = reductions.sum(counted.filled(0), axis, np.promote_types(result, np.float32), keepdims)
    return Masked((sums / count(counted, axis, keepdims)).astype(result), count(x, axis, keepdims) == 0)


def _variance(name: str, x: Masked, axis: Any = None, keepdims: bool = False, **options: Any) -> Masked:
    values = getattr(reductions, name)(x.values, axis, keepdims=keepdims, where=~x.mask, **options)
    lost = options.get("ddof") or options.get("correction", 0)
    return Masked(values, count(x, axis, keepdims) <= max(lost, 0))


def _range(name: str, x: Masked, **options: Any) -> Masked:
    most, least = total("max", x, **options), total("min", x, **options)
    return Masked(where(most.mask, most.values, most.values - least.values), most.mask)


def _running(name: str, x: Masked, axis: int | None = None, dtype: Any = None) -> Masked:
    values = getattr(reductions, name)(x.filled(_neutral(name, x)), axis, dtype)
    return Masked(values, x.mask.ravel() if axis is None else x.mask)


def _reduce(reduce: Callable[..., Any], name: str, call: Call) -> Any:
    first, given = call.first_and_others()
    options = {key: value for key, value in given.items() if value is not None and key not in _HINTS}
    if unknown := [key for key in options if key not in _OPTIONS]:
        raise NoRule(f"{name}: lazyops takes no {unknown[0]} for a masked array.")
    x = as_masked(first)
    if x.values.dtype.kind not in "biufc":
        raise NoRule(f"{name}: lazyops reduces only masked arrays of numbers.")
    return reduce(name, x, **options)


def _product(call: Call) -> Masked:
    """Serve a product as `numpy.ma.dot` does: a sum is masked if each of its terms has a masked factor."""
    first, last = (1, len(call.args)) if call.name == "einsum" else (0, 2)
    if len(call.args) < 2 or (first and not isinstance(call.args[0], str)):
        raise NoRule(f"{call.name}: masked arrays must be given by position, and subscripts as text.")
    factors = list(map(as_masked, call.args[first:last]))

    def product(operands: Iterable[Array], keywords: Mapping[str, Any]) -> Any:
        return call.plain(*call.args[:first], *operands, *call.args[last:], **keywords)

    placing = {key: value for key, value in call.kwargs.items() if key not in ("dtype", "casting")}
    terms = product(((~x.mask).astype(np.float32) for x in factors), placing)
    return Masked(product((x.filled(0) for x in factors), call.kwargs), terms == 0)


def _trace(call: Call) -> Any:
    if not call.args:
        raise NoRule("trace: a masked array must be given by position.")
    return call.on(as_masked(call.args[0]).filled(0))


_REDUCERS: dict[Callable[..., Any], str] = {
    total: "sum prod min max any all nansum nanprod nanmin nanmax",
    _position: "argmin argmax nanargmin nanargmax",
    mean: "mean nanmean",
    _variance: "var std nanvar nanstd",
    _range: "ptp",
    _running: "cumsum cumprod nancumsum nancumprod",
}
RULES: dict[str, Rule] = {
    name: functools.partial(_reduce, reduce, name) for reduce, names in _REDUCERS.items() for name in names.split()
}
RULES |= {"amin": RULES["min"], "amax": RULES["max"], "cumulative_sum": RULES["cumsum"]}
RULES |= {"cumulative_prod": RULES["cumprod"], "average": RULES["mean"], "trace": _trace}
RULES |= dict.fromkeys(["dot", "einsum", "matmul", "outer", "tensordot", "vdot", "__matmul__", "__rmatmul__"], _product)
