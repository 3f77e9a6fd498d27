"""Medians and quantiles, which are exact: short lines are sorted in one task, and long ones by the sample sort."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device

from lazyops.api.arranging import flatten
from lazyops.api.array import Array
from lazyops.api.extras.guards import concrete
from lazyops.api.operands import ArrayLike, node_of
from lazyops.api.statistical import Axes
from lazyops.ir import build
from lazyops.ir.config import byte_count, setting
from lazyops.ir.errors import DTypeError
from lazyops.ir.node import CPU, Node
from lazyops.ops.reductions import floating
from lazyops_scheduler.program import DType

_LINES_IN_A_CHUNK = 16
"""A line is short if this many fit in a chunk."""

Rank = Callable[[Any, Any, Any], Any]
"""Takes a namespace, the number of values and the fractions. Returns ranks, which need not be whole."""


def _plotting_position(alpha: float, beta: float) -> Rank:
    return lambda xp, n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


_CHOSEN: dict[str, Rank] = {
    "lower": lambda xp, n, q: xp.floor((n - 1) * q),
    "higher": lambda xp, n, q: xp.ceil((n - 1) * q),
    "nearest": lambda xp, n, q: xp.round((n - 1) * q),
    "inverted_cdf": lambda xp, n, q: xp.ceil(n * q - 1),
    "closest_observation": lambda xp, n, q: xp.round(n * q) - 1,
}
_RANKS: dict[str, Rank] = {
    "linear": lambda xp, n, q: (n - 1) * q,
    "midpoint": lambda xp, n, q: (xp.floor((n - 1) * q) + xp.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda xp, n, q: (xp.ceil(n * q - 1) + xp.floor(n * q)) / 2,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(1 / 2, 1 / 2),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
    **_CHOSEN,
}


@dataclass(frozen=True)
class _Quantiles:
    """The quantiles along the last axis. It is written against the standard, to serve for blocks and lazy arrays."""

    fractions: tuple[float, ...]
    method: str
    skip_nan: bool
    dtype: DType
    averages: bool = False
    """Whether neighbours are averaged, as for a median, which unlike interpolation keeps an infinity."""

    def __call__(self, values: Any) -> Any:
        xp = array_namespace(values)
        ordered = xp.sort(values, axis=-1, stable=False)
        count = xp.full((1,) * values.ndim, values.shape[-1], device=device(values))
        has_gaps = values.dtype.kind in "fmM"
        if has_gaps and self.skip_nan:
            count = xp.sum(values == values, axis=-1, keepdims=True)
        rank = _RANKS[self.method](xp, count, xp.asarray(self.fractions, dtype=xp.float64, device=device(values)))
        rank = xp.maximum(xp.minimum(rank, count - 1), 0)

        def at(place: Any) -> Any:
            return xp.astype(xp.take_along_axis(ordered, xp.astype(place, xp.int64), axis=-1), self.dtype)

        with np.errstate(all="ignore"):
            result = at(rank)
            if self.method not in _CHOSEN:
                result = self._between(xp, result, at(xp.ceil(rank)), rank - xp.floor(rank))
        if has_gaps and not self.skip_nan:
            last = ordered[..., -1:]
            result = xp.where(last == last, result, last)
        return xp.astype(result, self.dtype)

    def _between(self, xp: Any, low: Any, high: Any, share: Any) -> Any:
        if self.averages and self.dtype.kind == "f":
            wide = np.promote_types(self.dtype, np.float32)
            inner = (xp.astype(low, wide) + high) / 2
        else:
            inner = xp.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
        return xp.where(low == high, low, inner)


def _of_lines(lines: Node, op: str, quantiles: _Quantiles) -> Node:
    *loop, length = lines.extents
    shape = (*loop, len(quantiles.fractions))
    if not length:
        if quantiles.dtype.kind not in "fmM":
            raise DTypeError(f"{op}: there are no values to choose from, and {quantiles.dtype} cannot hold NaN.")
        return build.full(op, shape, math.nan if quantiles.dtype.kind == "f" else "NaT", quantiles.dtype, lines.device)
    short = length * lines.dtype.itemsize * _LINES_IN_A_CHUNK <= byte_count("lazyops.chunk-size", setting("chunk-size"))
    if short and lines.device == CPU:
        return build.apply(op, quantiles, [lines], [1], [(shape[-1:], quantiles.dtype)], workspace=4)[0]
    return node_of(op, quantiles(Array(lines)))


def _quantile(op: str, x: Array, q: ArrayLike, axis: Axes, method: str, keepdims: bool) -> Array:
    node, fractions = node_of(op, x), concrete(op, "q", q)
    if node.dtype.kind not in "biufmM":
        raise DTypeError(f"{op} is not defined for {node.dtype}.")
    if method not in _RANKS:
        raise ValueError(f"{op}: method must be one of {', '.join(_RANKS)}, not {method!r}.")
    if fractions.dtype.kind not in "biuf" or not ((fractions >= 0) & (fractions <= 1)).all():
        raise ValueError(f"{op}: quantiles must be numbers between 0 and 1, not {q!r}.")
    dtype = node.dtype if method in _CHOSEN else floating(node.dtype)
    if method not in _CHOSEN and dtype.kind == "f" and type(q) not in (int, float):
        dtype = np.promote_types(dtype, fractions.dtype)
    flat = tuple(fractions.astype(float).ravel().tolist())
    quantiles = _Quantiles(flat, method, op.startswith("nan"), dtype, op.endswith("median"))

    axes = sorted(build.normalize_axes(op, axis, node.shape))
    kept = [other for other in range(node.ndim) if other not in axes]
    lines = flatten(op, build.permute(node, (*kept, *axes)), len(kept))
    result = build.deferred(_of_lines, [lines], (op, quantiles), (*lines.shape[:-1], len(flat)), dtype)
    result = build.move_axis(result, len(kept), 0)
    if keepdims:
        result = build.expand(result, [1 + reduced for reduced in axes])
    if not fractions.ndim:
        return Array(build.index(result, (0,)))
    return Array(build.reshape(op, result, (*fractions.shape, *result.shape[1:])))


def quantile(x: Array, /, q: ArrayLike, axis: Axes = None, *, method: str = "linear", keepdims: bool = False) -> Array:
    """Return the quantiles `q`, whose axes come first, or NaN where there is a NaN. The methods are NumPy's.

    >>> import lazyops as xp
    >>> xp.quantile(xp.arange(101, chunks=10), [0.05, 0.95]).compute()
    array([ 5., 95.])
    """
    return _quantile("quantile", x, q, axis, method, keepdims)


def nanquantile(
    x: Array, /, q: ArrayLike, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Array:
    """Return `quantile` of the elements that are not NaN."""
    return _quantile("nanquantile", x, q, axis, method, keepdims)


def median(x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Return the middle value, or the mean of the middle two, or NaN if there is a NaN."""
    return _quantile("median", x, 0.5, axis, "linear", keepdims)


def nanmedian(x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Return `median` of the elements that are not NaN."""
    return _quantile("nanmedian", x, 0.5, axis, "linear", keepdims)
