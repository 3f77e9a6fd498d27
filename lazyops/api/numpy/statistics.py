"""Weighted means, covariances, quantiles and counts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lazyops.api.guards import concrete, guarded
from lazyops.api.linalg.products import diagonal
from lazyops.api.numpy import counting
from lazyops.api.numpy.arguments import assign_to_out, at_least_rank, axes_of, lazy, named
from lazyops.api.order_statistics import quantiles
from lazyops.api.standard import elementwise
from lazyops.api.standard.creation import asarray, ones_like
from lazyops.api.standard.data_types import result_type
from lazyops.api.standard.manipulation import concat, moveaxis
from lazyops.array_object.array import Array
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.primitives import build


def _broadcast_weights(op: str, weights: Any, x: Array, axis: Any, dtype: Any) -> Array:
    """Return a weight for each element, from weights that have all of x's axes or just those in `axis`."""
    given = lazy(weights)
    if given.ndim != x.ndim:
        if axis is None:
            raise DTypeError(f"{op}: weights with other axes than the array's need axis=, to say which they are.")
        axes = axes_of(op, axis, x)
        given = moveaxis(at_least_rank(x.ndim, given), tuple(range(-len(axes), 0)), axes)
    return Array(build.broadcast_to(f"{op}: the weights", given.astype(dtype)._node, x.symbolic_shape))


def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, keepdims: bool = False) -> Any:
    """Return the weighted mean, and with `returned` the sum of the weights too. If that is zero, the mean is NaN.

    `a`, `axis` and `keepdims` are those of `sum`.
    """
    x = lazy(a)
    if weights is None:
        mean = x.mean(axis, keepdims=keepdims)
        return (mean, ones_like(x, dtype=mean.dtype).sum(axis, keepdims=keepdims)) if returned else mean
    given = lazy(weights)
    dtype = result_type(x, given, np.float64) if x.dtype.kind in "biu" else result_type(x, given)
    given = _broadcast_weights("average", given, x, axis, dtype)
    total = given.sum(axis, keepdims=keepdims)
    mean = (x * given).sum(axis, keepdims=keepdims) / total
    return (mean, total) if returned else mean


def _variables(value: Any, rowvar: bool) -> Array:
    """Return a matrix with a row for each variable."""
    x = lazy(value)
    if x.ndim > 2:
        raise ShapeError(f"cov: observations have at most two axes, and these have shape {x.symbolic_shape}.")
    return at_least_rank(2, x if rowvar else x.T)


def _observation_weights(name: str, value: Any, x: Array) -> Array:
    weights, count = lazy(value).astype(np.float64), x.symbolic_shape[1:]
    message = f"cov: {name} has shape {{}}, and there are {{}} observations."
    weights = Array(build.conform(weights._node, count, message, weights.symbolic_shape, *count))
    if name == "fweights":
        weights = guarded("cov", weights, weights != elementwise.round(weights), "fweights must be whole numbers.")
    return guarded("cov", weights, weights < 0, f"{name} must not be negative.")


def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Array:
    """Return the matrix of covariances between variables, which are rows unless `rowvar` is false.

    m and any y hold the variables. The divisor is N - `ddof`, by default N - 1, or N with `bias`. `fweights` say how
    often each observation occurred, and `aweights` how much it counts. The work is done in `dtype`. The means come
    first, so a run reads the data twice.

    Examples
    --------
    >>> import lazyops.da as da
    >>> da.cov(da.asarray([[0, 1, 2], [2, 1, 0]])).compute()
    array([[ 1., -1.],
           [-1.,  1.]])
    """
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"cov: ddof must be an integer, not {ddof!r}.")
    ddof = int(not bias) if ddof is None else int(ddof)
    x = concat([_variables(part, rowvar) for part in (m, y) if part is not None])
    x = x.astype(result_type(x, np.float64) if dtype is None else dtype)
    weights = None if fweights is None else _observation_weights("fweights", fweights, x)
    importance = None if aweights is None else _observation_weights("aweights", aweights, x)
    if importance is not None:
        weights = importance if weights is None else weights * importance
    total = asarray(x.symbolic_shape[1], device=x.device) if weights is None else weights.sum()
    freedom = total - ddof * (1 if importance is None or weights is None else (importance * weights).sum() / total)
    centred = x - average(x, 1, weights, keepdims=True).astype(x.dtype)
    weighted = centred if weights is None else centred * weights
    products = centred @ (weighted.conj() if x.dtype.kind == "c" else weighted).T
    return (products / elementwise.maximum(freedom, 0)).astype(products.dtype).squeeze()  # type: ignore[no-any-return]


def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    """Return the matrix of Pearson's correlations between variables, which are rows unless `rowvar` is false.

    x and any y hold the variables. The work is done in `dtype`.
    """
    covariances = cov(x, y, rowvar, dtype=dtype)
    if not covariances.ndim:
        return covariances / covariances
    deviations = elementwise.sqrt(diagonal(covariances).real)
    ratios = covariances / deviations[:, None] / deviations
    return ratios if ratios.dtype.kind == "c" else elementwise.clip(ratios, -1, 1)


def median(a: Any, axis: Any = None, keepdims: bool = False, out: Any = None) -> Array:
    """Return the exact median, whatever the chunks. The parameters are those of `sum`."""
    return assign_to_out("median", out, quantiles.median(lazy(a), axis, keepdims=keepdims))


def nanmedian(a: Any, axis: Any = None, keepdims: bool = False, out: Any = None) -> Array:
    """Return the exact `median` of the elements that are not NaN."""
    return assign_to_out("nanmedian", out, quantiles.nanmedian(lazy(a), axis, keepdims=keepdims))


def _quantile(select: Callable[..., Array], doc: str) -> Callable[..., Array]:
    def function(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: Any = None,
        interpolation: str | None = None,
    ) -> Array:
        x = lazy(a)
        result = select(x, q, axis=axis, method=interpolation or method, keepdims=keepdims, weights=weights)
        if x.dtype.kind in "iu" and result.dtype.kind == getattr(q, "dtype", x.dtype).kind == "f":
            result = result.astype(np.result_type(x.dtype, q.dtype))
        return assign_to_out(select.__name__, out, result)

    return named(function, select.__name__, doc)


quantile = _quantile(
    quantiles.quantile,
    """Return the exact quantiles q, whose axes come first.

    `method` and `weights` are those of `lazyops.quantile`, and `interpolation` is the old name of `method`.
    `overwrite_input` changes nothing. The other parameters are those of `sum`.
    """,
)
nanquantile = _quantile(quantiles.nanquantile, "Return `quantile` of the elements that are not NaN.")


def _fractions(q: Any) -> Any:
    return (q if isinstance(q, (int, float)) else concrete("percentile", "q", q)) / 100


def percentile(a: Any, q: Any, method: str = "linear", internal_method: str = "default", **kwargs: Any) -> Array:
    """Return `quantile` for q in percent. It is exact, where dask.array estimates the percentiles of a vector.

    `internal_method` changes nothing.
    """
    return quantile(a, _fractions(q), method=method, **kwargs)


def nanpercentile(a: Any, q: Any, **kwargs: Any) -> Array:
    """Return `nanquantile` of `a` for q in percent."""
    return nanquantile(a, _fractions(q), **kwargs)


def bincount(x: Any, weights: Any = None, minlength: int = 0, split_every: Any = None) -> Array:
    """Return how often each of 0, 1, ..., max(x) occurs in a vector, or the sum of its weights.

    The result has at least `minlength` elements. `split_every` changes nothing.
    """
    return counting.bincount(lazy(x), weights, minlength)


def histogram(
    a: Any, bins: Any = 10, range: Any = None, normed: bool = False, weights: Any = None, density: bool | None = None
) -> tuple[Array, Array]:
    """Return the counts of the elements of `a` in bins, and the bins' edges. Without a range, the bins span the data.

    The parameters are those of `lazyops.histogram`, and `normed` must be false.
    """
    if normed:
        raise ValueError("histogram: normed= is gone from NumPy. Use density=.")
    return counting.histogram(lazy(a), bins, range, density=bool(density), weights=weights)


def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, normed: Any = None, weights: Any = None, density: Any = None
) -> Any:
    """Return the counts of pairs in a grid of bins, and the edges along each axis.

    The parameters are those of `lazyops.histogram2d`, and `normed` is the old name of `density`.
    """
    return counting.histogram2d(lazy(x), lazy(y), bins, range, density=bool(density or normed), weights=weights)


def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, normed: Any = None, weights: Any = None, density: Any = None
) -> Any:
    """Return the counts of points in a grid of bins, and the edges along each axis.

    The parameters are those of `lazyops.histogramdd`, and `normed` is the old name of `density`.
    """
    return counting.histogramdd(sample, bins, range, density=bool(density or normed), weights=weights)
