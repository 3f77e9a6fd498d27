"""Masked arrays, as in `dask.array.ma`. Each function does what `numpy.ma`'s of that name does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import lazyops as xp
from lazyops.api.numpy import elementwise, selecting
from lazyops.api.numpy.arguments import axes_of, lazy, lazy_or_scalar, named
from lazyops.array_object.array import Array
from lazyops.da.publishing import publish
from lazyops.ir.errors import IndexingError, ShapeError
from lazyops.kinds.base import Assigned, NoRule
from lazyops.kinds.masked import reductions
from lazyops.kinds.masked.array import Masked, as_masked, is_masked_array, values_of
from lazyops.kinds.masked.elementwise import division, ufunc_of

__all__ = [
    "average",
    "count",
    "empty_like",
    "filled",
    "fix_invalid",
    "getdata",
    "getmaskarray",
    "masked_array",
    "masked_equal",
    "masked_greater",
    "masked_greater_equal",
    "masked_inside",
    "masked_invalid",
    "masked_less",
    "masked_less_equal",
    "masked_not_equal",
    "masked_outside",
    "masked_values",
    "masked_where",
    "nonzero",
    "ones_like",
    "set_fill_value",
    "where",
    "zeros_like",
]


def _one_value(op: str, value: Any) -> Any:
    if isinstance(value, Masked) or np.ndim(value) > 0:
        raise ValueError(f"{op}: a fill value must be a scalar, not an array.")
    if isinstance(value, Array):
        raise NoRule(f"{op}: the fill value is lazy.")
    return value


def _with_fill_value(op: str, x: Masked, fill_value: Any) -> Masked:
    checked = np.ma.MaskedArray(np.empty(0, x.values.dtype), fill_value=_one_value(op, fill_value))
    return Masked(x.values, x.mask, None if fill_value is None else checked.fill_value)


def filled(a: Any, fill_value: Any = None) -> Array:
    """Return the values of `a`, with `fill_value`, by default the array's own, in place of those that are masked."""
    return as_masked(a).filled(_one_value("filled", fill_value)) if is_masked_array(a) else lazy(a).copy()


def getdata(a: Any) -> Array:
    """Return the values of `a`, those under its mask too."""
    return lazy(values_of(a)).copy()


def getmaskarray(a: Any) -> Array:
    """Return which elements of `a` are masked."""
    return as_masked(a).mask.copy()


def masked_array(
    data: Any, mask: Any = np.ma.nomask, fill_value: Any = None, *, dtype: Any = None, chunks: Any = None
) -> Masked:
    """Return an array that is masked where `mask` is true, and where `data` already was. `chunks` changes nothing.

    The values are cast to any `dtype`, and `fill_value` is what `filled` puts in place of the masked ones.

    Examples
    --------
    >>> import lazyops.da as da
    >>> int(da.ma.masked_array(da.arange(4), [False, False, False, True]).sum())
    3
    """
    x, given = as_masked(data), lazy(values_of(mask))
    if given.ndim and given.symbolic_shape != x.values.symbolic_shape:
        if given.size != 1 and given.shape != x.values.shape:
            raise np.ma.MaskError(f"masked_array: the data has shape {x.values.shape}, and the mask {given.shape}.")
        given = given.reshape(()) if given.size == 1 else given
    result = x.like(x.values if dtype is None else x.values.astype(dtype), x.mask | given.astype(bool))
    return result if fill_value is None else _with_fill_value("masked_array", result, fill_value)


def masked_where(condition: Any, a: Any) -> Masked:
    """Return `a`, masked also where the condition is true."""
    x, test = as_masked(a), as_masked(condition).filled(True)
    if test.ndim and test.symbolic_shape != x.values.symbolic_shape and test.shape != x.values.shape:
        raise IndexingError(f"masked_where: the condition has shape {test.shape}, and the array {x.values.shape}.")
    return x.like(x.values, x.mask | test.astype(bool))


def _masked_if(compare: np.ufunc, relation: str) -> Callable[..., Any]:
    def function(a: Any, value: Any) -> Any:
        x, limit = as_masked(a), as_masked(value)
        return x.like(x.values, x.mask | limit.mask | compare(x.values, limit.values))

    return named(function, f"masked_{compare.__name__}", f"Return `a`, masked where it is {relation} a value.")


masked_greater = _masked_if(np.greater, "greater than")
masked_greater_equal = _masked_if(np.greater_equal, "at least")
masked_less = _masked_if(np.less, "less than")
masked_less_equal = _masked_if(np.less_equal, "at most")
masked_not_equal = _masked_if(np.not_equal, "not")
_masked_if_equal = _masked_if(np.equal, "exactly")


def masked_equal(a: Any, value: Any) -> Masked:
    """Return `a`, masked where it equals a value, which becomes its fill value."""
    return _with_fill_value("masked_equal", _masked_if_equal(a, _one_value("masked_equal", value)), value)


def masked_values(x: Any, value: Any, rtol: float = 1e-05, atol: float = 1e-08, shrink: bool = True) -> Masked:
    """Return `masked_equal(x, value)`, except that floats need only be within `atol + rtol * abs(value)` of it.

    `shrink` changes nothing.
    """
    values = filled(x, _one_value("masked_values", value))
    mask = elementwise.isclose(values, value, rtol, atol) if values.dtype.kind == "f" else values == value
    return _with_fill_value("masked_values", Masked(values, mask), value)


def masked_inside(x: Any, v1: Any, v2: Any) -> Masked:
    """Return x, masked between v1 and v2 and at them."""
    values, (low, high) = filled(x), sorted((v1, v2))
    return masked_where((values >= low) & (values <= high), x)


def masked_outside(x: Any, v1: Any, v2: Any) -> Masked:
    """Return x, masked below the lesser of v1 and v2 and above the greater."""
    values, (low, high) = filled(x), sorted((v1, v2))
    return masked_where((values < low) | (values > high), x)


def masked_invalid(a: Any) -> Masked:
    """Return `a`, masked where it is NaN or infinite."""
    x = as_masked(a)
    return x.like(x.values, x.mask | ~xp.isfinite(x.values))


def fix_invalid(a: Any, fill_value: Any = None) -> Masked:
    """Return `masked_invalid(a)`, with `fill_value` under the elements that this masks."""
    x = as_masked(a)
    invalid = x.like(x.values, ~xp.isfinite(x.values))
    return x.like(invalid.filled(_one_value("fix_invalid", fill_value)), x.mask | invalid.mask)


def set_fill_value(a: Any, fill_value: Any) -> Any:
    """Give the lazy masked array `a` another `fill_value`. A plain array stays as it is."""
    changed = _with_fill_value("set_fill_value", as_masked(a), fill_value)
    return Assigned(changed) if isinstance(a, Masked) else None


def count(a: Any, axis: Any = None, keepdims: bool = False, split_every: Any = None) -> Array:
    """Return how many elements are not masked. The parameters are those of `lazyops.da.sum`."""
    return reductions.count(as_masked(a), axis, keepdims)


def _weights_along(x: Array, axis: Any, weights: Masked) -> Masked:
    """Return weights that have the shape of x, or of some of its axes, in a shape that broadcasts."""
    shape = weights.values.shape
    if shape == x.shape:
        return weights
    axes = axes_of("average", axis, x)
    if axis is None or shape != tuple(x.shape[each] for each in axes):
        raise ShapeError(f"average: weights of shape {shape} do not go with axis={axis} of shape {x.shape}.")
    key = tuple(slice(None) if each in axes else None for each in range(x.ndim))
    return Masked(*(part.transpose(np.argsort(axes).tolist())[key] for part in (weights.values, weights.mask)))


def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, keepdims: bool = False) -> Any:
    """Return the weighted mean of the elements that are not masked, and with `returned` the sum of their weights.

    `a`, `axis` and `keepdims` are those of `lazyops.da.sum`.
    """
    x = as_masked(a)
    if x.values.dtype.kind not in "biufc":
        raise NoRule("average: lazyops averages only masked arrays of numbers.")
    if weights is None:
        mean = reductions.mean("mean", x, axis, keepdims)
        scale = reductions.count(x, axis, keepdims).astype(mean.values.dtype)
    else:
        given = _weights_along(x.values, axis, as_masked(weights))
        dtype = np.result_type(x.values.dtype, given.values.dtype, "f8" if x.values.dtype.kind in "biu" else "?")
        terms = ufunc_of(np.multiply, x, given, dtype=dtype)
        scale = xp.sum(xp.where(terms.mask, 0, given.values.astype(dtype)), axis=axis, keepdims=keepdims)
        mean = division(np.divide, reductions.total("sum", terms, axis, keepdims), scale)
    result = mean if is_masked_array(a) or is_masked_array(weights) else xp.where(mean.mask, np.nan, mean.values)
    return (result, scale) if returned else result


def _like(create: Callable[..., Array], doc: str) -> Callable[..., Any]:
    def function(a: Any, dtype: Any = None) -> Any:
        x = as_masked(a)
        return x.like(create(x.values, dtype=dtype), x.mask)

    return named(function, create.__name__, doc)


empty_like = _like(
    xp.empty_like, "Return an array with a's shape and mask and any other dtype, whose values are to be assigned."
)
ones_like = _like(xp.ones_like, "Return ones with a's shape and mask, and its dtype unless another is given.")
zeros_like = _like(xp.zeros_like, "Return zeros with a's shape and mask, and its dtype unless another is given.")


def nonzero(a: Any) -> tuple[Array, ...]:
    """Return the coordinates of the elements of `a` that are neither zero nor masked."""
    x = as_masked(a)
    return selecting.nonzero(x.values.astype(bool) & ~x.mask)


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """Return x where a condition holds and y elsewhere, masked where the condition or the chosen element is."""
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ValueError("where: give both x and y, or neither.")
    test, first, second = map(as_masked, (condition, x, y))
    chosen = test.filled(False).astype(bool)
    # The constant `masked` is a float, which must not decide the dtype.
    values = [False if given is np.ma.masked else own.values for given, own in ((x, first), (y, second))]
    mask = test.mask | xp.where(chosen, first.mask, second.mask)
    return Masked(xp.where(chosen, *map(lazy_or_scalar, values)), mask)


publish(__name__)
