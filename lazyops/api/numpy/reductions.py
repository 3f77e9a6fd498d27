"""Reductions and running totals. They take dask.array's arguments by position, and NumPy's others by keyword."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from lazyops.api.numpy import nans
from lazyops.api.numpy.arguments import assign_to_out, axes_of, count_over, lazy, named
from lazyops.api.standard import searching, statistical, utility
from lazyops.api.standard.creation import asarray, full_like
from lazyops.api.standard.elementwise import add, multiply
from lazyops.api.standard.manipulation import broadcast_arrays, broadcast_to, concat, stack
from lazyops.array_object.arranging import with_length
from lazyops.array_object.array import Array
from lazyops.ir import dims

Function = Callable[..., Array]

_PARAMETERS = {
    "a": "The input.",
    "x": "The input.",
    "axis": "What to work along. By default, the whole array is taken as one vector.",
    "dtype": "The dtype of the result.",
    "keepdims": "Whether the reduced axes stay, with length one.",
    "ddof": "What is taken from the number of elements to give the divisor.",
    "correction": "The standard's name for `ddof`.",
    "split_every": "Changes nothing: the planner shapes the tree of a reduction.",
    "method": "Changes nothing: the planner chooses how totals are carried between chunks.",
    "out": "A lazy array to assign the result to.",
    "initial": "A value that takes part in every result, as one more element.",
    "where": "A mask of the elements that take part, which broadcasts against the input.",
}


def _described(function: Function, name: str, summary: str) -> Function:
    """Return one of a family of functions under its own name, with a docstring that lists its parameters."""
    entries = [f"{parameter}\n    {_PARAMETERS[parameter]}" for parameter in inspect.signature(function).parameters]
    return named(function, name, "\n".join([summary, "", "Parameters", "----------", *entries]))


def _masked_with(x: Array, where: Any, filler: Any) -> Array:
    """Return the array with a value that changes no result in place of each element that is left out."""
    if where is True:
        return x
    return searching.where(broadcast_to(lazy(where), x.symbolic_shape), x, asarray(filler, dtype=x.dtype))


def _total(reduce: Function, doc: str) -> Function:
    op = reduce.__name__
    identity, combine = (0, add) if op.endswith("sum") else (1, multiply)

    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        keepdims: bool = False,
        split_every: Any = None,
        out: Any = None,
        *,
        initial: Any = None,
        where: Any = True,
    ) -> Array:
        result = reduce(_masked_with(lazy(a), where, identity), axis=axis, dtype=dtype, keepdims=keepdims)
        if initial is not None:
            result = combine(asarray(initial, dtype=result.dtype), result)
        return assign_to_out(op, out, result)

    return _described(function, op, doc)


def _extreme(reduce: Function, doc: str) -> Function:
    op = reduce.__name__

    def function(
        a: Any,
        axis: Any = None,
        keepdims: bool = False,
        split_every: Any = None,
        out: Any = None,
        *,
        initial: Any = None,
        where: Any = True,
    ) -> Array:
        x = lazy(a)
        if initial is None:
            if where is not True:
                raise ValueError(f"{op}: where= may leave no element to choose, so it needs initial=.")
            return assign_to_out(op, out, reduce(x, axis=axis, keepdims=keepdims))
        x, start = _masked_with(x, where, initial), asarray(initial, dtype=x.dtype)
        for each in axes_of(op, axis, x):
            if dims.bounds(x.symbolic_shape[each])[0] < 1:
                x = concat([x, broadcast_to(start, with_length(x.symbolic_shape, each, 1))], axis=each)
        found = reduce(x, axis=axis, keepdims=keepdims)
        return assign_to_out(op, out, reduce(stack(broadcast_arrays(found, start)), axis=0))

    return _described(function, op, doc)


def _statistic(reduce: Function, a: Any, where: Any, axis: Any, keepdims: bool, **options: Any) -> Array:
    x = lazy(a)
    if where is True:
        return reduce(x, axis=axis, keepdims=keepdims, **options)
    # What is left out becomes NaN and is skipped; a NaN that was there already must still spoil its result.
    x = x.astype(np.float64) if x.dtype.kind in "biu" else x
    skipping: Function = getattr(nans, "nan" + reduce.__name__.removeprefix("nan"))
    result = skipping(_masked_with(x, where, np.nan), axis=axis, keepdims=keepdims, **options)
    if reduce is skipping:
        return result
    return searching.where(
        utility.any(_masked_with(x != x, where, False), axis=axis, keepdims=keepdims), np.nan, result
    )


def _mean(reduce: Function, doc: str) -> Function:
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        keepdims: bool = False,
        split_every: Any = None,
        out: Any = None,
        *,
        where: Any = True,
    ) -> Array:
        return assign_to_out(reduce.__name__, out, _statistic(reduce, a, where, axis, keepdims, dtype=dtype))

    return _described(function, reduce.__name__, doc)


def _variance(reduce: Function, doc: str) -> Function:
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        keepdims: bool = False,
        ddof: float = 0,
        split_every: Any = None,
        out: Any = None,
        *,
        where: Any = True,
        correction: float = 0,
    ) -> Array:
        result = _statistic(reduce, a, where, axis, keepdims, dtype=dtype, ddof=ddof, correction=correction)
        return assign_to_out(reduce.__name__, out, result)

    return _described(function, reduce.__name__, doc)


def _truth(reduce: Function, doc: str) -> Function:
    def function(
        a: Any, axis: Any = None, keepdims: bool = False, split_every: Any = None, out: Any = None, *, where: Any = True
    ) -> Array:
        x = _masked_with(lazy(a), where, reduce is utility.all)
        return assign_to_out(reduce.__name__, out, reduce(x, axis=axis, keepdims=keepdims))

    return _described(function, reduce.__name__, doc)


def _position(reduce: Function, doc: str) -> Function:
    def function(a: Any, axis: Any = None, keepdims: bool = False, split_every: Any = None, out: Any = None) -> Array:
        return assign_to_out(reduce.__name__, out, reduce(lazy(a), axis=axis, keepdims=keepdims))

    return _described(function, reduce.__name__, doc)


def _cumulative(scan: Function, doc: str) -> Function:
    def function(
        x: Any, axis: int | None = None, dtype: Any = None, out: Any = None, method: str = "sequential"
    ) -> Array:
        return assign_to_out(scan.__name__, out, scan(lazy(x), axis, dtype))

    return _described(function, scan.__name__, doc)


sum = _total(statistical.sum, "Return the sum.")
prod = _total(statistical.prod, "Return the product.")
nansum = _total(nans.nansum, "Return the sum, counting NaN as zero.")
nanprod = _total(nans.nanprod, "Return the product, counting NaN as one.")
min = _extreme(statistical.min, "Return the least element, or NaN if there is one.")
max = _extreme(statistical.max, "Return the greatest element, or NaN if there is one.")
nanmin = _extreme(nans.nanmin, "Return the least element that is not NaN.")
nanmax = _extreme(nans.nanmax, "Return the greatest element that is not NaN.")
mean = _mean(statistical.mean, "Return the arithmetic mean.")
nanmean = _mean(nans.nanmean, "Return the mean of the elements that are not NaN.")
var = _variance(statistical.var, "Return the variance over N - ddof degrees of freedom.")
std = _variance(statistical.std, "Return the square root of `var`.")
nanvar = _variance(nans.nanvar, "Return the variance of the elements that are not NaN.")
nanstd = _variance(nans.nanstd, "Return the square root of `nanvar`.")
any = _truth(utility.any, "Return whether some element is true.")
all = _truth(utility.all, "Return whether every element is true.")
argmin = _position(searching.argmin, "Return the position of the first least element, or of the first NaN.")
argmax = _position(searching.argmax, "Return the position of the first greatest element, or of the first NaN.")
nanargmin = _position(nans.nanargmin, "Return the position of the first least element that is not NaN.")
nanargmax = _position(nans.nanargmax, "Return the position of the first greatest element that is not NaN.")
cumsum = _cumulative(statistical.cumsum, "Return the running sum along an axis, or with no axis in C order.")
cumprod = _cumulative(statistical.cumprod, "Return the running product along an axis, or with no axis in C order.")
nancumsum = _cumulative(nans.nancumsum, "Return the running sum, counting NaN as zero.")
nancumprod = _cumulative(nans.nancumprod, "Return the running product, counting NaN as one.")


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    """Return the number of elements that are not zero. The parameters are those of `sum`."""
    return searching.count_nonzero(lazy(a), axis=axis, keepdims=keepdims)


def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    """Return the distance from the least element to the greatest. The parameters are those of `sum`."""
    return max(a, axis, keepdims) - min(a, axis, keepdims)


def moment(
    a: Any,
    order: int,
    axis: Any = None,
    dtype: Any = None,
    keepdims: bool = False,
    ddof: float = 0,
    split_every: Any = None,
    out: Any = None,
) -> Array:
    """Return the central moment of some order, over N - ddof degrees of freedom.

    Past the second, a run reads the data twice. The other parameters are those of `sum`.
    """
    if not isinstance(order, numbers.Integral) or order < 0:
        raise ValueError(f"moment: order must be an integer that is not negative, not {order!r}.")
    x = lazy(a)
    variance = var(x, axis, dtype, keepdims, ddof)
    if order <= 2:
        return assign_to_out("moment", out, variance if order == 2 else full_like(variance, 1 - order))
    deviations = x - statistical.mean(x, axis=axis, keepdims=True)
    powers = (abs(deviations) if x.dtype.kind == "c" else deviations) ** int(order)
    count = asarray(count_over("moment", axis, x))
    return assign_to_out("moment", out, (sum(powers, axis, None, keepdims) / (count - ddof)).astype(variance.dtype))
