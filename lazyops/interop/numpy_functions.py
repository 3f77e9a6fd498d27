"""The NumPy functions that stay lazy, each with what stands in for it.

A stand-in takes its arrays by position only, and the rest under NumPy's names.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lazyops as xp
from lazyops.api.array import Array
from lazyops.api.extras.guards import concrete
from lazyops.api.operands import node_of
from lazyops.ir import build

_SAME = """
    all any argmax argmin asarray astype bincount broadcast_arrays broadcast_to can_cast count_nonzero cumprod cumsum
    cumulative_prod cumulative_sum diff einsum empty empty_like expand_dims flip full full_like gradient histogram imag
    isin matrix_transpose max mean median meshgrid min moveaxis nanargmax nanargmin nancumprod nancumsum nanmax nanmean
    nanmedian nanmin nanprod nanquantile nanstd nansum nanvar nonzero ones ones_like pad prod quantile real repeat
    reshape result_type roll searchsorted stack std sum take_along_axis tensordot tile tril triu unique_all
    transpose unique_counts unique_inverse unique_values unstack var zeros zeros_like
"""
_METHODS = "argsort copy dot ravel round squeeze swapaxes take"

FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): getattr(xp, name) for name in _SAME.split()},
    **{getattr(np.fft, name): getattr(xp.fft, name) for name in xp.fft.__all__},
    **{getattr(np.linalg, name): getattr(xp.linalg, name) for name in xp.linalg.__all__ if hasattr(np.linalg, name)},
    np.amax: xp.max,
    np.amin: xp.min,
    np.lib.stride_tricks.sliding_window_view: xp.lib.stride_tricks.sliding_window_view,
    np.shape: lambda x, /: x.shape,
    np.ndim: lambda x, /: x.ndim,
    np.size: lambda x, /, axis=None: x.size if axis is None else x.shape[axis],
    np.iscomplexobj: lambda x, /: x.dtype.kind == "c",
    np.isrealobj: lambda x, /: x.dtype.kind != "c",
    np.isposinf: lambda x, /: x == xp.inf,
    np.isneginf: lambda x, /: x == -xp.inf,
    np.fliplr: lambda x, /: xp.flip(x, axis=1),
    np.flipud: lambda x, /: xp.flip(x, axis=0),
    np.flatnonzero: lambda x, /: x.ravel().nonzero()[0],
    np.argwhere: lambda x, /: xp.stack(x.nonzero(), axis=1),
    np.outer: lambda x1, x2, /: xp.linalg.outer(_lazy(x1).ravel(), _lazy(x2).ravel()),
    np.cross: xp.linalg.cross,
    np.ptp: lambda x, /, axis=None, keepdims=False: x.max(axis, keepdims=keepdims) - x.min(axis, keepdims=keepdims),
    np.sort: lambda x, /, axis=-1: xp.sort(x.ravel()) if axis is None else xp.sort(x, axis=axis),
    np.vstack: lambda arrays, /: xp.concat([_with_axes(2, x) for x in arrays]),
    np.column_stack: lambda arrays, /: xp.concat(
        [x if x.ndim > 1 else x.reshape(-1, 1) for x in map(_lazy, arrays)], axis=1
    ),
}


def _lazy(value: Any) -> Array:
    return Array(node_of("NumPy's function", value))


def _method(name: str) -> Callable[..., Any]:
    method = getattr(Array, name)

    def call(x: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return method(_lazy(x), *arguments, **keywords)

    signature = inspect.signature(method)
    first, *others = signature.parameters.values()
    call.__signature__ = signature.replace(parameters=[first.replace(kind=first.POSITIONAL_ONLY), *others])  # type: ignore[attr-defined]
    return call


FUNCTIONS.update({getattr(np, name): _method(name) for name in _METHODS.split()})
FUNCTIONS[np.around] = FUNCTIONS[np.round]
FUNCTIONS[np.dot] = lambda x1, x2, /: _lazy(x1).dot(x2)


def _implements(function: Any) -> Callable[[Callable[..., Any]], Any]:
    return functools.partial(FUNCTIONS.setdefault, function)


def _with_axes(rank: int, value: Any) -> Array:
    x = _lazy(value)
    return x[(None,) * (rank - x.ndim)]


def _at_least(rank: int, *arrays: Any) -> Array | tuple[Array, ...]:
    results = tuple(_with_axes(rank, x) for x in arrays)
    return results[0] if len(results) == 1 else results


def _percentile(
    quantile: Any, x: Array, /, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False
) -> Any:
    fractions = q / 100 if isinstance(q, (int, float)) else concrete("percentile", "q", q) / 100
    return quantile(x, fractions, axis, method=method, keepdims=keepdims)


FUNCTIONS[np.atleast_1d] = functools.partial(_at_least, 1)
FUNCTIONS[np.atleast_2d] = functools.partial(_at_least, 2)
FUNCTIONS[np.percentile] = functools.partial(_percentile, xp.quantile)
FUNCTIONS[np.nanpercentile] = functools.partial(_percentile, xp.nanquantile)


@_implements(np.concatenate)
def _concatenate(arrays: Sequence[Array], /, axis: int | None = 0) -> Array:
    return xp.concat(arrays, axis=axis)


@_implements(np.hstack)
def _hstack(arrays: Sequence[Array], /) -> Array:
    parts = [_with_axes(1, x) for x in arrays]
    return xp.concat(parts, axis=min(parts[0].ndim - 1, 1))


@_implements(np.append)
def _append(x: Array, values: Array, /, axis: int | None = None) -> Array:
    return xp.concat([x, values], axis=axis)


@_implements(np.where)
def _where(condition: Array, x1: Any = None, x2: Any = None, /) -> Array | tuple[Array, ...]:
    return xp.nonzero(condition) if x1 is None and x2 is None else xp.where(condition, x1, x2)


@_implements(np.clip)
def _clip(x: Array, /, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None) -> Array:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    result = _lazy(x) if low is None else xp.maximum(x, low)
    return result if high is None else xp.minimum(result, high)


@_implements(np.isclose)
def _isclose(x1: Any, x2: Any, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Array:
    x1, x2 = _lazy(x1), _lazy(x2)
    x2 = x2.astype(xp.result_type(x2, 1.0)) if x2.dtype.kind in "biu" else x2
    close = ((abs(x1 - x2) <= atol + rtol * abs(x2)) & xp.isfinite(x2)) | (x1 == x2)
    return close | (xp.isnan(x1) & xp.isnan(x2)) if equal_nan else close  # type: ignore[no-any-return]


@_implements(np.allclose)
def _allclose(x1: Any, x2: Any, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    return _isclose(x1, x2, rtol, atol, equal_nan).all()


@_implements(np.array_equal)
def _array_equal(x1: Any, x2: Any, /, equal_nan: bool = False) -> Array:
    left, right = _lazy(x1), _lazy(x2)
    if left.shape != right.shape:
        return xp.asarray(False)
    return ((left == right) | ((left != left) & (right != right) & equal_nan)).all()


@_implements(np.nan_to_num)
def _nan_to_num(x: Array, /, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Any:
    if x.dtype.kind == "c":
        return _nan_to_num(x.real, nan, posinf, neginf) + 1j * _nan_to_num(x.imag, nan, posinf, neginf)
    if x.dtype.kind != "f":
        return x.copy()
    limits = xp.finfo(x)
    finite = xp.where(x == xp.inf, limits.max if posinf is None else posinf, x)
    finite = xp.where(x == -xp.inf, limits.min if neginf is None else neginf, finite)
    return xp.where(xp.isnan(x), nan, finite).astype(x.dtype)


@_implements(np.average)
def _average(x: Array, /, axis: Any = None, weights: Any = None, keepdims: bool = False) -> Array:
    x = _lazy(x)
    if weights is None:
        return x.mean(axis, keepdims=keepdims)
    given = _lazy(weights)
    if given.ndim != x.ndim:
        axes = build.normalize_axes("average", axis, x.symbolic_shape)
        given = xp.moveaxis(_with_axes(x.ndim, given), tuple(range(-len(axes), 0)), axes)
    dtype = xp.result_type(x, given, *[xp.float64] * (x.dtype.kind in "biu"))
    given = xp.broadcast_to(given.astype(dtype), x.symbolic_shape)
    return (x * given).sum(axis, keepdims=keepdims) / given.sum(axis, keepdims=keepdims)


@_implements(np.unique)
def _unique(x: Array, /, return_counts: bool = False) -> Any:
    values, counts = xp.unique_counts(x)
    if x.dtype.kind in "fc":  # The standard tells every NaN apart, and NumPy keeps one.
        gaps = xp.isnan(values)
        kept = gaps.cumsum() <= 1
        values, counts = values[kept], xp.where(gaps, gaps.sum(), counts)[kept]
    return (values, counts) if return_counts else values


@_implements(np.digitize)
def _digitize(x: Array, /, bins: Any, right: bool = False) -> Array:
    edges = concrete("digitize", "bins", bins)
    np.digitize([], edges)  # raises unless they are monotonic
    if edges.size and edges[0] > edges[-1]:
        return edges.size - _digitize(x, edges[::-1], right)  # type: ignore[no-any-return]
    return xp.searchsorted(xp.asarray(edges), x, side="left" if right else "right")


@_implements(np.diagonal)
def _diagonal(x: Array, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return xp.linalg.diagonal(xp.moveaxis(x, (axis1, axis2), (-2, -1)), offset=offset)


@_implements(np.trace)
def _trace(x: Array, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return _diagonal(x, offset, axis1, axis2).sum(-1, dtype)


@_implements(np.linalg.norm)
def _norm(x: Array, /, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    axes = build.normalize_axes("norm", axis, x.symbolic_shape)
    if ord is None or len(axes) == 1:
        return xp.linalg.vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    result = xp.linalg.matrix_norm(xp.moveaxis(x, axes, (-2, -1)), ord=ord)
    return xp.expand_dims(result, axes) if keepdims else result
