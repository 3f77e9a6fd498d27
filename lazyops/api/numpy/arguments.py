"""What the functions with NumPy's and dask.array's signatures do with their arguments: array-likes, axes and `out=`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from lazyops.api.guards import out_refused
from lazyops.api.standard import searching
from lazyops.api.standard.creation import asarray, zeros
from lazyops.api.standard.manipulation import moveaxis
from lazyops.array_object.array import Array
from lazyops.array_object.operands import are_operands, node_of
from lazyops.ir import dims
from lazyops.ir.dims import Dim, Expr
from lazyops.ir.errors import DTypeError
from lazyops.primitives import build


def unwrap_xarray(value: Any) -> Any:
    """Return the array under one of xarray's, or any other value as it is."""
    xarray = sys.modules.get("xarray")
    return value.data if xarray and isinstance(value, (xarray.DataArray, xarray.Variable)) else value


def lazy(value: Any) -> Array:
    """Return an array-like as a lazy array, which may be the value itself. One of NumPy's is taken by value."""
    value = unwrap_xarray(value)
    if isinstance(value, Array):
        return value
    result = Array(node_of("asarray", value)) if are_operands(value) else asarray(value)
    return in_byte_order_of(result, value.dtype) if isinstance(value, np.ndarray) else result


def in_byte_order_of(x: Array, dtype: Any) -> Array:
    """Return an array that was made in a dtype, if one was given, with that dtype's byte order too."""
    return x if dtype is None else x.astype(dtype, copy=False)


def lazy_or_scalar(value: Any) -> Any:
    """Return `lazy(value)`, unless it is a Python number, which must not decide the dtype of a result."""
    return value if type(value) in (bool, int, float, complex, Expr) else lazy(value)


def number_as_array(value: Any, beside: Array) -> Any:
    """Return a Python number as an array of its default dtype, on another's device, and anything else as it is."""
    return asarray(value, device=beside.device) if type(value) in (int, float, complex) else value


def at_least_rank(rank: int, value: Any) -> Array:
    """Return an array with enough leading axes of length one to have so many."""
    x = lazy(value)
    return x[(None,) * (rank - x.ndim)]


def axis_of(op: str, axis: Any, x: Array, extra: int = 0) -> int:
    """Return one of x's axes, counted from the front."""
    return build.normalize_axis(op, axis, x.symbolic_shape, extra)


def axes_of(op: str, axes: Any, x: Array) -> tuple[int, ...]:
    """Return some of x's axes, or for None all, counted from the front."""
    return build.normalize_axes(op, axes, x.symbolic_shape)


def flat_or_along(op: str, value: Any, axis: int | None) -> tuple[Array, int]:
    """Return an array and one of its axes. With no axis, that is the flattened array and its only one."""
    x = lazy(value).ravel() if axis is None else lazy(value)
    return x, axis_of(op, axis or 0, x)


def length_of(x: Array, axis: int) -> int:
    """Return the length of one axis, which is counted now if it depends on data."""
    return len(moveaxis(x, axis, 0))


def count_over(op: str, axes: Any, x: Array) -> Dim:
    """Return how many elements go into each result of a reduction over some axes."""
    return dims.product(x.symbolic_shape[axis] for axis in axes_of(op, axes, x))


def without_empty(sizes: tuple[int, ...]) -> tuple[int, ...]:
    """Return the sizes of the chunks that hold something. An empty axis keeps one chunk."""
    return tuple(filter(None, sizes)) or (0,)


def is_fortran(op: str, order: str | None) -> bool:
    """Return whether `order=` asks for the first axis to vary fastest. A lazy array's own order is C's."""
    if order is not None and str(order).upper() not in ("C", "F", "A", "K"):
        raise ValueError(f"{op}: order must be 'C', 'F', 'A' or 'K', not {order!r}.")
    return order in ("F", "f")


def assign_to_out(op: str, out: Any, result: Array, where: Any = True, casting: Any = "unsafe") -> Array:
    """Return the result, having assigned it to `out` if there is one. Outside `where` it is `out`'s, or zero."""
    if isinstance(out, tuple) and len(out) == 1:
        (out,) = out
    if out is None and where is True:
        return result
    if out is None:
        return searching.where(where, result, zeros((), dtype=result.dtype, device=result.device))
    if not isinstance(out, Array):
        raise out_refused(op)
    build.broadcast_to(f"{op}: out=", result._node, out.symbolic_shape)
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise DTypeError(f"{op}: the result is {result.dtype}, which out= of {out.dtype} cannot take.")
    result = result.astype(out.dtype)
    out[...] = result if where is True else searching.where(where, result, out)
    return out


def named(function: Callable[..., Array], name: str, doc: str) -> Callable[..., Array]:
    """Return one of a family of functions that share a definition, under its own name and docstring."""
    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return function
